//! The listener for streams. Anyone may shake hands; only a ticket gets further.

use std::{convert::Infallible, sync::Arc, time::Duration};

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
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_util::sync::CancellationToken;

use super::Streams;
use crate::{
    model::Refusal,
    net::inbound::{self, Problem, Seating},
    protocol::{certificate::Fingerprint, xroad::ClientId},
    store::Ticket,
};

/// For TLS and the one request together.
const OPENING_TIMEOUT: Duration = Duration::from_secs(10);
const HEAD_BYTES_MAX: usize = 16 << 10;
const STREAMS_MAX: usize = 256;

/// Strangers' guesses reach the store one at a time, so that they cannot fill its queue.
static REDEEMING: Semaphore = Semaphore::const_new(1);

/// One of a member's streams.
struct Seat<'a>(&'a Streams, ClientId);

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut open = self.0.open.lock();
        if let Some(count @ 2..) = open.remove(&self.1) {
            open.insert(self.1.clone(), count - 1);
        }
    }
}

/// A connection whose tickets were good.
struct Accepted<'a> {
    upgrade: OnUpgrade,
    tickets: Vec<Ticket>,
    _seat: Seat<'a>,
}

impl Streams {
    /// Serves until `stop`, then until the streams have ended.
    pub async fn listen(self: Arc<Self>, listener: TcpListener, stop: CancellationToken) {
        let seating = Arc::new(Seating::default());
        let connection = |tcp, _| {
            let streams = self.clone();
            let seating = seating.clone();
            let stop = stop.clone();
            async move {
                // Before the ticket is looked at, so that no reload can fall in between unnoticed.
                let reload = streams.reload.lock().clone();
                let stranger = seating.arrive(&stop);
                let accepted = stranger.unless_evicted(timeout(OPENING_TIMEOUT, streams.handshake(tcp))).await;
                drop(stranger);
                if let Some(Ok(Some(Accepted { upgrade, tickets, _seat }))) = accepted
                    && let Ok(socket) = upgrade.await
                {
                    let until = async { stop.run_until_cancelled(reload.cancelled()).await.unwrap_or_default() };
                    streams.session(TokioIo::new(socket), &tickets, until).await;
                }
            }
        };
        inbound::accept(listener, &stop, connection).await;
    }

    async fn handshake(&self, tcp: TcpStream) -> Option<Accepted<'_>> {
        tcp.set_nodelay(true).ok();
        let tls = TlsAcceptor::from(self.settings.load().tls.clone()).accept(tcp).await.ok()?;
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
    ) -> Result<(Response, Accepted<'_>), Problem> {
        let response = create_response_with_body(&request, Body::empty)
            .map_err(|error| Refusal::Invalid(format!("this listener takes WebSockets only: {error}")))?;
        let secrets = inbound::bearer(request.headers())
            .ok_or(Refusal::Forbidden("send `Authorization: Bearer` with a ticket from room/streams"))?;
        let turn = REDEEMING.acquire().await;
        let tickets = self.redeem(secrets, peer).await?;
        drop(turn);
        let seat = self.seat(tickets.first().ok_or(Refusal::NoRoute)?.client.member())?;
        Ok((response, Accepted { upgrade: hyper::upgrade::on(&mut request), tickets, _seat: seat }))
    }

    fn seat(&self, member: ClientId) -> Result<Seat<'_>, Problem> {
        let mut open = self.open.lock();
        let limit = self.settings.load().max_per_member;
        if open.values().sum::<usize>() >= STREAMS_MAX {
            return Err(Refusal::Unavailable("there are too many open streams").into());
        }
        let count = open.entry(member.clone()).or_default();
        if *count >= limit {
            let message = format!("a member may have {limit} streams open; end one first");
            return Err(Problem::new(http::StatusCode::TOO_MANY_REQUESTS, "Client.TooManyStreams", &message));
        }
        *count += 1;
        Ok(Seat(self, member))
    }
}
