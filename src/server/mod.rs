//! Wiring the parts together, running them, and stopping them.

pub mod config;
mod housekeeping;
mod keys;
mod open_files;
mod reload;
mod systemd;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use arc_swap::ArcSwap;
use reload::{Occasion, Reloader};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    task::{JoinSet, block_in_place},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    admin::{Admin, Health, Token},
    api::Api,
    bridges::{Bridges, Core},
    delivery::Delivery,
    log::Evidence,
    net::inbound,
    rooms::{Recovery, Retention, Rooms, end_overdue_forever, mark_restored},
    server::config::Config,
    store::{Admission, Store},
    stream::Streams,
    telemetry::alarms::Alarms,
};

/// How long a stop waits for what is in flight. An attempt cut off then is made again after the start.
const GRACE: Duration = Duration::from_secs(10);
const LAST_SEAL: Duration = Duration::from_secs(4);
const PROBE_EVERY: Duration = Duration::from_secs(2);

pub struct Server {
    pub address: SocketAddr,
    pub admin_address: SocketAddr,
    evidence: Arc<Evidence>,
    tasks: JoinSet<()>,
    stop: CancellationToken,
}

/// Runs until SIGTERM or SIGINT.
pub async fn serve(config: Config) -> Result<()> {
    let stopped = stop_signal()?;
    let server = Server::start(config).await?;
    tracing::info!("listening on {}, and for the operator on {}", server.address, server.admin_address);
    systemd::ready();
    server.run_until(stopped).await
}

/// Listens from the call on, not only from the first poll.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

impl Server {
    pub async fn start(config: Config) -> Result<Self> {
        let hangup: Signal = signal(SignalKind::hangup())?;
        open_files::make_room();
        let store = block_in_place(|| Store::open(&config.locations.store, mark_restored))?;
        let token = Token::read_or_create(store.state_dir().path())?;
        let listener = inbound::bind(config.locations.listen)?;
        let admin_listener = inbound::bind(config.locations.admin)?;
        let stream_listener = config.locations.streams.map(inbound::bind).transpose()?;
        let monitoring_listener = config.locations.monitoring.map(inbound::bind).transpose()?;
        let address = listener.local_addr()?;
        let admin_address = admin_listener.local_addr()?;

        let alarms = Alarms::default();
        let stop = CancellationToken::new();
        let rooms = Rooms::new(store.clone());
        let delivery = Delivery::new(store.clone(), alarms.clone(), config.delivery.clone(), stop.clone());
        let evidence = Evidence::new(store.clone(), store.location(), alarms.clone(), config.evidence.clone());
        let admission = Admission::new(store.clone(), {
            let evidence = Arc::clone(&evidence);
            move || evidence.check_publishing()
        });
        let streams = config
            .streams
            .clone()
            .map(|settings| Streams::new(store.clone(), rooms.clone(), delivery.clone(), admission.clone(), settings));
        let api = Api::new(
            config.api.clone(),
            &store,
            rooms.clone(),
            admission.clone(),
            delivery.clone(),
            evidence.clone(),
            streams.clone(),
        );
        let tls = Arc::new(ArcSwap::new(config.tls.clone()));
        let core = Core { store: store.clone(), rooms: rooms.clone(), delivery: delivery.clone(), admission };
        let health = Health {
            evidence: evidence.clone(),
            store: store.clone(),
            rooms: rooms.clone(),
            alarms: alarms.clone(),
            stop: stop.clone(),
        };
        let admin = Admin::new(token, health.clone(), admin_address, &config.admin)?;
        let reloader = Reloader {
            accounts: store.accounts().clone(),
            admin: admin.clone(),
            bridges: Bridges::new(core),
            rooms: rooms.clone(),
            delivery: delivery.clone(),
            api: api.clone(),
            streams: streams.clone(),
            evidence: evidence.clone(),
            tls: tls.clone(),
            alarms: alarms.clone(),
        };
        reloader.apply(&config, Occasion::Start).await.context("cannot apply the configuration")?;

        // Before anyone can call. `release` tries again, and tells the operator what prevents it.
        if let Err(error) = Recovery::new(store.clone()).carry_over().await {
            tracing::warn!("cannot carry erasures and revocations over from the replaced database: {error}");
        }
        housekeeping::look(&store, &alarms).await;

        let mut tasks = JoinSet::new();
        let router = api.router();
        tasks.spawn(inbound::serve_members(
            listener,
            tls,
            Box::new(move |peer| api.let_in(peer)),
            router,
            stop.clone(),
        ));
        if let Some((streams, listener)) = streams.zip(stream_listener) {
            tasks.spawn(streams.listen(listener, stop.clone()));
        }
        tasks.spawn(inbound::serve(admin_listener, admin.tls(), admin.clone().router(), stop.clone()));
        if let Some(listener) = monitoring_listener {
            let router = admin.clone().monitoring_router(listener.local_addr()?);
            tasks.spawn(inbound::serve(listener, None, router, stop.clone()));
        }
        tasks.spawn(until(stop.clone(), admin.sample_forever()));
        tasks.spawn(delivery.run());
        tasks.spawn(until(stop.clone(), evidence.clone().run()));
        tasks.spawn(until(stop.clone(), housekeeping::run(store.clone(), alarms.clone())));
        tasks.spawn(until(stop.clone(), store.clone().follow_database()));
        tasks.spawn(until(stop.clone(), keys::watch(rooms.clone(), alarms.clone())));
        tasks.spawn(until(stop.clone(), end_overdue_forever(store.clone())));
        tasks.spawn(until(stop.clone(), Retention::new(store, rooms, alarms).prune_forever()));
        tasks.spawn(until(stop.clone(), reloader.follow(config, hangup)));
        tasks.spawn(until(stop.clone(), systemd::feed_watchdog(health.clone())));
        tasks.spawn(until(stop.clone(), keep_probing(health)));
        Ok(Self { address, admin_address, evidence, tasks, stop })
    }

    /// A part that ends by itself stops the whole, so that nothing looks alive while it does no work.
    pub async fn run_until(mut self, stopped: impl Future<Output = ()>) -> Result<()> {
        let failure = tokio::select! {
            () = stopped => None,
            ended = self.tasks.join_next() => ended,
        };
        systemd::stopping();
        self.stop.cancel();
        if timeout(GRACE, async { while self.tasks.join_next().await.is_some() {} }).await.is_err() {
            tracing::warn!("stopping with calls in flight; deliveries among them are made again after the start");
            self.tasks.shutdown().await;
        }
        let closing = async { self.evidence.seal(false).await.and(self.evidence.stamp().await) };
        if let Err(error) = timeout(LAST_SEAL, closing).await.map_err(Into::into).flatten() {
            tracing::warn!("the log's end is sealed and stamped after the next start: {error:#}");
        }
        if failure.is_some() {
            bail!("a part of the server ended, for the reason logged above; start it again");
        }
        tracing::info!("stopped");
        Ok(())
    }
}

async fn until(stop: CancellationToken, work: impl Future<Output = ()>) {
    stop.run_until_cancelled(work).await;
}

/// Keeps the alarms about the store up to date, even if nobody asks `/readyz`.
async fn keep_probing(health: Health) {
    loop {
        health.ready().await.ok();
        sleep(PROBE_EVERY).await;
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, future::pending};

    use super::*;
    use crate::net::tls::{Generated, Purpose};

    const CONFIGURATION: &str = r#"
        listen = "127.0.0.1:0"
        state-dir = "state"
        tls = { certificate = "tls.crt", key = "tls.key" }
        admin = { listen = "127.0.0.1:0" }
    "#;

    #[tokio::test(flavor = "multi_thread")]
    async fn a_part_that_panics_stops_the_whole_with_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let pair = Generated::new(Purpose::Tls, "test", &[], 365).unwrap();
        for (name, text) in [("tls.crt", &*pair.certificate), ("tls.key", &*pair.key), ("test.toml", CONFIGURATION)] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let mut server = Server::start(Config::load(&folder.path().join("test.toml")).unwrap()).await.unwrap();
        // The dispatcher is one of these tasks.
        server.tasks.spawn(async { panic!("a bug") });
        let ended = timeout(Duration::from_secs(30), server.run_until(pending())).await.unwrap();
        assert!(ended.unwrap_err().to_string().contains("a part of the server ended"));
    }
}
