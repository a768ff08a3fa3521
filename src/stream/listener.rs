//! The listener for streams. Anyone may shake hands; only a ticket gets further.

use std::{convert::Infallible, sync::Arc};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use http::Request;
use hyper::{body::Incoming, server::conn::http1, service::service_fn, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::timeout_at,
};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_util::sync::CancellationToken;

use super::Streams;
use crate::{
    accounts::{Account, Place, Use},
    model::Refusal,
    net::{
        Lane,
        inbound::{self, Arrival, Problem, Strangers},
    },
    protocol::certificate::Fingerprint,
    store::Ticket,
};

const HEAD_BYTES_MAX: usize = 16 << 10;

/// Strangers' guesses reach the store one at a time, so that they cannot fill its queue.
static REDEEMING: Semaphore = Semaphore::const_new(1);

/// A connection whose tickets were good.
struct Accepted {
    upgrade: OnUpgrade,
    tickets: Vec<Ticket>,
    account: Arc<Account>,
    _place: Place,
}

impl Streams {
    /// Serves until `stop`, then until the streams have ended.
    pub async fn listen(self: Arc<Self>, listener: TcpListener, stop: CancellationToken) {
        let strangers = Arc::new(Strangers::default());
        let connection = |Arrival { tcp, from, deadline }: Arrival| {
            let streams = self.clone();
            let strangers = strangers.clone();
            let stop = stop.clone();
            async move {
                // Before the ticket is looked at, so that no reload can fall in between unnoticed.
                let reload = streams.reload.lock().clone();
                let stranger = strangers.arrive(from.ip(), &stop);
                let opening = timeout_at(deadline, streams.handshake(tcp, &stranger.lane));
                let accepted = stranger.unless_evicted(opening).await;
                drop(stranger);
                if let Some(Ok(Some(Accepted { upgrade, tickets, account, _place }))) = accepted
                    && let Ok(socket) = upgrade.await
                {
                    let until = async { stop.run_until_cancelled(reload.cancelled()).await.unwrap_or_default() };
                    streams.session(TokioIo::new(socket), account, &tickets, until).await;
                }
            }
        };
        inbound::accept(listener, &stop, connection).await;
    }

    async fn handshake(&self, tcp: TcpStream, lane: &Lane) -> Option<Accepted> {
        tcp.set_nodelay(true).ok();
        let config = self.settings.load().tls.clone();
        let tls = lane.run(TlsAcceptor::from(config).accept(tcp)).await.ok()?;
        let peer = Fingerprint::of(tls.get_ref().1.peer_certificates()?.first()?);
        let accepted = Mutex::new(None);
        let service = service_fn(async |request| {
            Ok::<_, Infallible>(match self.upgrade(request, peer).await {
                Ok((response, granted)) => {
                    *accepted.lock() = Some(granted);
                    response
                }
                Err(problem) => ([(http::header::CONNECTION, "close")], problem).into_response(),
            })
        });
        let connection =
            http1::Builder::new().max_buf_size(HEAD_BYTES_MAX).serve_connection(TokioIo::new(tls), service);
        connection.with_upgrades().await.ok()?;
        accepted.into_inner()
    }

    async fn upgrade(
        &self,
        mut request: Request<Incoming>,
        peer: Fingerprint,
    ) -> Result<(Response, Accepted), Problem> {
        let response = create_response_with_body(&request, Body::empty)
            .map_err(|error| Refusal::Invalid(format!("this listener takes WebSockets only: {error}")))?;
        let secrets = inbound::bearer(request.headers())
            .ok_or(Refusal::Forbidden("send `Authorization: Bearer` with a ticket from room/streams"))?;
        let turn = REDEEMING.acquire().await;
        let tickets = self.redeem(secrets, peer).await?;
        drop(turn);
        let account = self.store.accounts().of_member(&tickets.first().ok_or(Refusal::NoRoute)?.client);
        let place = account.place_within(Use::Stream, self.settings.load().max_per_member)?;
        Ok((response, Accepted { upgrade: hyper::upgrade::on(&mut request), tickets, account, _place: place }))
    }
}
