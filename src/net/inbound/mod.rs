//! Serving HTTP/1.1, with or without mutual TLS, within bounds that no peer can stretch.

mod body;
mod lobby;
mod names;
mod problem;
mod span;
mod strangers;

use std::{
    convert::Infallible,
    net::{IpAddr, SocketAddr},
    pin::pin,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::Context;
use arc_swap::ArcSwap;
use axum::{
    Router,
    body::HttpBody,
    response::{IntoResponse, Response},
};
pub use body::{Counted, bearer, parse_json, parse_query, read_body, read_counted, read_json, read_object};
use futures_util::FutureExt;
use http::{HeaderValue, header::CONNECTION};
use http_body_util::BodyExt;
use hyper::{Request, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
pub use lobby::{Arrival, accept};
pub use names::{check_names, check_query, query_names};
use parking_lot::Mutex;
pub use problem::{Answered, Problem};
use rustls::ServerConfig;
use socket2::SockRef;
pub use span::{note_room, note_route, note_subscription};
pub use strangers::Strangers;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy, sink},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::{Semaphore, oneshot},
    task::yield_now,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_io_timeout::TimeoutStream;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower_service::Service;
use tracing::Instrument;

use crate::{
    accounts::Place,
    model::Refusal,
    net::tls::{self, Peer},
};

/// For a request's head, which includes the idle time before it.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// A member's answer takes memory until it is read. This includes the idle time after it.
const ANSWER_TIME_MAX: Duration = Duration::from_secs(150);
/// On a listener for anyone, so many connections that have made a request are safe from eviction.
const SEATS: usize = 512;
const HEAD_BYTES_MAX: usize = 64 << 10;
/// Or the kernel would keep megabytes of each unread answer, outside any member's account.
const UNSENT_BYTES_MAX: u32 = 128 << 10;
/// Or a caller that ignores `Retry-After` would keep a core busy with new handshakes.
const TURN_AWAY_DELAY: Duration = Duration::from_secs(2);
const LINGER: Duration = Duration::from_secs(5);
/// About as much work as a handshake.
const DISCARDED_AT_ONCE_BYTES: u64 = 1 << 20;

/// Can be swapped while serving; new connections then use the new one.
pub type Tls = Arc<ArcSwap<ServerConfig>>;

pub fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(4096)
    };
    listen().with_context(|| format!("cannot listen on {address}"))
}

/// Gives a connection its place in the account of whoever has that certificate.
pub type Door = Box<dyn Fn(&Peer) -> Result<Place, Refusal> + Send + Sync>;

enum Audience {
    Members(Door),
    Anyone { seats: Semaphore },
}

/// Serves until `stop`, then until the requests under way are answered. Over TLS, each request has
/// the caller's [`Peer`] in an `Arc` among its extensions.
pub async fn serve(listener: TcpListener, tls: Option<Tls>, router: Router, stop: CancellationToken) {
    let audience = Audience::Anyone { seats: Semaphore::new(SEATS) };
    Server { tls, router, audience, handshakes: Strangers::default(), idlers: Strangers::default(), stop }
        .run(listener)
        .await;
}

/// The same, for callers whose certificates say whose accounts they draw on.
pub async fn serve_members(listener: TcpListener, tls: Tls, door: Door, router: Router, stop: CancellationToken) {
    let audience = Audience::Members(door);
    Server { tls: Some(tls), router, audience, handshakes: Strangers::default(), idlers: Strangers::default(), stop }
        .run(listener)
        .await;
}

struct Server {
    tls: Option<Tls>,
    router: Router,
    audience: Audience,
    handshakes: Strangers,
    /// Those that have made no request yet or are on their way out, so that they cannot crowd out a handshake.
    idlers: Strangers,
    stop: CancellationToken,
}

impl Server {
    async fn run(self, listener: TcpListener) {
        let server = Arc::new(self);
        accept(listener, &server.stop, |arrival| server.clone().connection(arrival)).await;
    }

    async fn connection(self: Arc<Self>, Arrival { mut tcp, from, deadline }: Arrival) {
        tcp.set_nodelay(true).ok();
        SockRef::from(&tcp).set_tcp_notsent_lowat(UNSENT_BYTES_MAX).ok();
        let served = match &self.tls {
            Some(tls) => self.admit_over_tls(tls, Arrival { tcp, from, deadline }).await,
            None => {
                self.admit(&mut tcp, from.ip(), None).await;
                Some(tcp)
            }
        };
        let Some(mut tcp) = served else { return };
        // Closing with unread input resets the connection, and the peer would never see our refusal.
        tcp.shutdown().await.ok();
        let leaving = self.idlers.arrive(from.ip(), &self.stop);
        leaving.unless_evicted(timeout(LINGER, leaving.lane.run(discard_input(tcp)))).await;
    }

    /// Gives the connection back, unless the peer has been told nothing.
    async fn admit_over_tls(&self, tls: &Tls, Arrival { tcp, from, deadline }: Arrival) -> Option<TcpStream> {
        let stranger = self.handshakes.arrive(from.ip(), &self.stop);
        let handshake = stranger.lane.run(TlsAcceptor::from(tls.load_full()).accept(tcp).into_fallible());
        let shaken = stranger.unless_evicted(timeout_at(deadline, handshake)).await?.ok()?;
        drop(stranger);
        match shaken {
            Ok(mut stream) => {
                let chain = stream.get_ref().1.peer_certificates().and_then(<[_]>::split_first);
                let peer = chain.map(|(leaf, intermediates)| Arc::new(Peer::new(leaf, intermediates)));
                self.admit(&mut stream, from.ip(), peer).await;
                Some(stream.into_inner().0)
            }
            Err((error, tcp)) if error.kind() == std::io::ErrorKind::InvalidData => {
                tracing::warn!("refused a TLS connection from {from}: {}", tls::explain(&error));
                Some(tcp)
            }
            Err(_) => None,
        }
    }

    async fn admit(&self, stream: impl AsyncRead + AsyncWrite + Unpin, from: IpAddr, peer: Option<Arc<Peer>>) {
        match (&self.audience, peer) {
            (Audience::Anyone { seats }, peer) => self.serve_anyone(stream, from, peer, seats).await,
            (Audience::Members(door), Some(peer)) => match door(&peer) {
                Ok(_place) => self.serve_member(stream, peer).await,
                Err(refusal) => self.turn_away(stream, from, refusal).await,
            },
            (Audience::Members(_), None) => {}
        }
    }

    /// A connection that finds no seat is served all the same. So no number of silent ones keeps a probe out.
    async fn serve_anyone(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        from: IpAddr,
        peer: Option<Arc<Peer>>,
        seats: &Semaphore,
    ) {
        let stranger = self.idlers.arrive_to_be_served(from);
        let seat = OnceLock::new();
        let handle = |request| {
            if seat.get_or_init(|| seats.try_acquire().ok()).is_some() {
                stranger.become_known();
            }
            answer(self.router.clone(), peer.clone(), request)
        };
        stranger.unless_evicted(self.speak(stream, handle, true)).await;
    }

    async fn serve_member(&self, stream: impl AsyncRead + AsyncWrite + Unpin, peer: Arc<Peer>) {
        let answered_at = &Mutex::new(None);
        let handle = |request| {
            *answered_at.lock() = None;
            let answer = answer(self.router.clone(), Some(peer.clone()), request);
            answer.inspect(|_| *answered_at.lock() = Some(Instant::now()))
        };
        let reads_too_slowly = async {
            let time_left =
                || ANSWER_TIME_MAX.checked_sub(answered_at.lock().map_or(Duration::ZERO, |at| at.elapsed()));
            while let Some(left) = time_left() {
                sleep(left).await;
            }
        };
        tokio::select! {
            () = self.speak(stream, handle, true) => {}
            () = reads_too_slowly => tracing::debug!("a connection ended: its answer was read too slowly"),
        }
    }

    async fn turn_away(&self, stream: impl AsyncRead + AsyncWrite + Unpin, from: IpAddr, refusal: Refusal) {
        let refuse = |_| async {
            sleep(TURN_AWAY_DELAY).await;
            Ok(Problem::from(refusal.clone()).into_response())
        };
        self.idlers.arrive(from, &self.stop).unless_evicted(self.speak(stream, refuse, false)).await;
    }

    async fn speak<F>(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        handle: impl Fn(Request<Incoming>) -> F,
        keep_alive: bool,
    ) where
        F: Future<Output = Result<Response, Infallible>>,
    {
        let service = service_fn(|request: Request<Incoming>| {
            let span = span::of_request(request.method());
            handle(request).instrument(span)
        });
        let mut stream = TimeoutStream::new(stream);
        stream.set_write_timeout(Some(WRITE_TIMEOUT));
        let mut connection = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEAD_TIMEOUT)
                .max_buf_size(HEAD_BYTES_MAX)
                .keep_alive(keep_alive)
                .serve_connection(TokioIo::new(Box::pin(stream)), service)
        );
        let ended = match self.stop.run_until_cancelled(connection.as_mut()).await {
            Some(ended) => ended,
            None => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(error) = ended {
            tracing::debug!("a connection ended: {error}");
        }
    }
}

async fn discard_input(mut tcp: TcpStream) {
    while let Ok(DISCARDED_AT_ONCE_BYTES) = copy(&mut (&mut tcp).take(DISCARDED_AT_ONCE_BYTES), &mut sink()).await {
        yield_now().await;
    }
}

/// If a body is left unread, hyper may close the connection without saying so, and the caller's next request is lost.
async fn answer(
    mut router: Router,
    peer: Option<Arc<Peer>>,
    mut request: Request<Incoming>,
) -> Result<Response, Infallible> {
    if let Some(peer) = peer {
        request.extensions_mut().insert(peer);
    }
    let has_body = !request.body().is_end_stream();
    let (end, mut ended) = oneshot::channel();
    let at_the_end = async move { end.send(()).ok().and(None) };
    let mut response = router.call(request.map(|body| body.with_trailers(at_the_end))).await?;
    if has_body && ended.try_recv().is_err() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(response)
}
