//! The operator's listener: health checks and metrics for anyone, the admin API and the console behind a token.

mod api;
mod console;
mod download;
mod fields;
mod guard;
mod health;
mod history;
pub mod operator;
mod revoked;
mod scrape;
mod token;
mod tokens;
pub mod wire;

use std::{net::SocketAddr, sync::Arc};

use arc_swap::ArcSwap;
use axum::{Router, extract::State, middleware, routing::get};
use fields::Fields;
pub use health::Health;
use http::StatusCode;
use rustls::ServerConfig;
pub use token::Token;
pub use wire::CertificateStatus;
use wire::SealStatus;

use crate::{
    log::Evidence,
    net::inbound::Tls,
    rooms::{Access, Recovery, Rooms},
    store::{self, Operator, Store},
    telemetry::alarms::{Alarms, Subject},
};

#[derive(Clone, Default)]
pub struct Settings {
    pub tls: Option<Arc<ServerConfig>>,
    /// The names that the console answers to, in lower case.
    pub hosts: Vec<String>,
}

pub struct Admin {
    store: Store,
    rooms: Rooms,
    access: Access,
    recovery: Recovery,
    installation: operator::Installation,
    subscriptions: operator::Subscriptions,
    dead_letters: operator::DeadLetters,
    messages: operator::Messages,
    contents: operator::Contents,
    log: operator::MessageLog,
    evidence: Arc<Evidence>,
    alarms: Alarms,
    health: Health,
    address: SocketAddr,
    tls: Option<Tls>,
    hosts: ArcSwap<Vec<String>>,
    certificates: ArcSwap<Vec<CertificateStatus>>,
    tokens: tokens::Tokens,
    sessions: console::Sessions,
    history: history::History,
    scrapes: scrape::Scrapes,
    revocations_turn: tokio::sync::Mutex<()>,
}

type Shared = State<Arc<Admin>>;

impl Admin {
    pub fn new(first: Token, health: Health, address: SocketAddr, settings: &Settings) -> Arc<Self> {
        let Health { store, rooms, evidence, alarms, .. } = health.clone();
        Arc::new(Self {
            tokens: tokens::Tokens::new(first, store.clone()),
            access: Access::new(store.clone()),
            recovery: Recovery::new(store.clone()),
            installation: operator::Installation::new(store.clone(), rooms.clone()),
            subscriptions: operator::Subscriptions::new(store.clone()),
            dead_letters: operator::DeadLetters::new(store.clone()),
            messages: operator::Messages::new(store.clone(), evidence.clone()),
            contents: operator::Contents::new(store.clone()),
            log: operator::MessageLog::new(store.clone()),
            store,
            rooms,
            evidence,
            alarms,
            health,
            address,
            tls: settings.tls.clone().map(|tls| Arc::new(ArcSwap::new(tls))),
            hosts: ArcSwap::default(),
            certificates: ArcSwap::default(),
            sessions: Default::default(),
            history: Default::default(),
            scrapes: Default::default(),
            revocations_turn: Default::default(),
        })
    }

    pub fn configure(&self, settings: &Settings, certificates: Vec<CertificateStatus>) {
        if let Some((running, new)) = self.tls.as_ref().zip(settings.tls.clone()) {
            running.store(new);
        }
        self.hosts.store(Arc::new(settings.hosts.clone()));
        self.certificates.store(Arc::new(certificates));
    }

    pub fn tls(&self) -> Option<Tls> {
        self.tls.clone()
    }

    pub fn router(self: Arc<Self>) -> Router {
        let known_host = middleware::from_fn_with_state(self.clone(), guard::check_host);
        // Under TLS, a page from another site cannot pass for ours by a change of its address.
        let metrics =
            if self.tls.is_some() { get(scrape::serve) } else { get(scrape::serve).layer(known_host.clone()) };
        console::router()
            .layer(known_host)
            .layer(middleware::map_request(console::note_route))
            .nest("/api/v1", api::router(self.clone()))
            .route("/metrics", metrics)
            .route("/healthz", get(async |admin: Shared| verdict(admin.health.alive())))
            .route("/readyz", get(async |admin: Shared| verdict(admin.health.ready().await)))
            .layer(middleware::map_response(guard::harden))
            .with_state(self)
    }

    /// Returns how many rooms were held.
    async fn release(&self, operator: &Operator, is_confirmed: bool) -> store::Result<usize> {
        let released = self.recovery.release(operator, is_confirmed).await?;
        self.alarms.clear(&Subject::Restore);
        Ok(released)
    }

    async fn seal_status(&self) -> store::Result<SealStatus> {
        let is_stamping = self.evidence.is_stamping();
        let read = self.store.read_aside(move |db| {
            let (number, sealed) = db.newest_seal()?.map(|seal| (seal.number, seal.at)).unzip();
            let unstamped_since = db.oldest_unstamped_seal()?.filter(|_| is_stamping).map(|seal| seal.at);
            Ok(SealStatus { number, sealed, unsealed_since: db.unsealed_since()?, unstamped_since })
        });
        read.await
    }
}

fn verdict(health: Result<(), String>) -> (StatusCode, String) {
    health.map_or_else(|reason| (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"), |()| (StatusCode::OK, "ok\n".into()))
}
