//! Serving HTTP/1.1, with or without mutual TLS, within bounds that no peer can stretch.

mod body;
mod names;
mod problem;
mod seating;
mod span;

use std::{convert::Infallible, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use anyhow::Context;
use arc_swap::ArcSwap;
use axum::{Router, body::HttpBody, response::Response};
pub use body::{bearer, parse_json, parse_query, read_body, read_json, read_object, read_with_trailers};
use http::{HeaderValue, header::CONNECTION};
use http_body_util::BodyExt;
use hyper::{Request, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
pub use names::{check_names, check_query, query_names};
pub use problem::Problem;
use rustls::ServerConfig;
pub use seating::Seating;
use seating::Stranger;
pub use span::{note_room, note_route, note_subscription};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::oneshot,
    time::{sleep, timeout},
};
use tokio_io_timeout::TimeoutStream;
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower_service::Service;
use tracing::Instrument;

use crate::{model::Refusal, net::tls::Peer};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// For a request's head, which includes the idle time before it.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const HEAD_BYTES_MAX: usize = 64 << 10;
const LINGER: Duration = Duration::from_secs(5);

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

/// Serves until `stop`, then until the requests under way are answered. Over TLS, each request has
/// the caller's [`Peer`] in an `Arc` among its extensions.
pub async fn serve(listener: TcpListener, tls: Option<Tls>, router: Router, stop: CancellationToken) {
    let server = Arc::new(Server { tls, router, seating: Seating::default(), stop });
    accept(listener, &server.stop, |tcp, from| server.clone().connection(tcp, from)).await;
}

/// Gives each connection a task until `stop`, then waits for those.
pub async fn accept<F>(listener: TcpListener, stop: &CancellationToken, connection: impl Fn(TcpStream, SocketAddr) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let connections = TaskTracker::new();
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((tcp, from)) => drop(connections.spawn(connection(tcp, from))),
            Err(error) => {
                // Most likely out of file descriptors, which closing connections will give back.
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

struct Server {
    tls: Option<Tls>,
    router: Router,
    seating: Seating,
    stop: CancellationToken,
}

impl Server {
    async fn connection(self: Arc<Self>, mut tcp: TcpStream, from: SocketAddr) {
        tcp.set_nodelay(true).ok();
        let stranger = self.seating.arrive(&self.stop);
        match &self.tls {
            None => self.admit(&mut tcp, None, stranger).await,
            Some(tls) => {
                let handshake = timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(tls.load_full()).accept(&mut tcp));
                match stranger.unless_evicted(handshake).await {
                    Some(Ok(Ok(stream))) => {
                        let chain = stream.get_ref().1.peer_certificates().and_then(<[_]>::split_first);
                        let peer = chain.map(|(leaf, intermediates)| Arc::new(Peer::new(leaf, intermediates)));
                        self.admit(stream, peer, stranger).await;
                    }
                    Some(Ok(Err(error))) if error.kind() == std::io::ErrorKind::InvalidData => {
                        tracing::warn!("refused a TLS connection from {from}: {error}");
                        drop(stranger);
                    }
                    _ => return,
                }
            }
        }
        // Closing with unread input resets the connection, and the peer would never see our refusal.
        tcp.shutdown().await.ok();
        let mut nowhere = tokio::io::sink();
        let leaving = self.seating.arrive(&self.stop);
        leaving.unless_evicted(timeout(LINGER, tokio::io::copy(&mut tcp, &mut nowhere))).await;
    }

    async fn admit(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        peer: Option<Arc<Peer>>,
        stranger: Stranger<'_>,
    ) {
        if let Some(_seat) = self.seating.seat(peer.as_ref().map(|peer| peer.fingerprint())) {
            drop(stranger);
            self.speak(stream, peer, &self.router, true).await;
        } else {
            let refuse = async || Problem::from(Refusal::Unavailable("there are too many open connections"));
            stranger.unless_evicted(self.speak(stream, peer, &Router::new().fallback(refuse), false)).await;
        }
    }

    async fn speak(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        peer: Option<Arc<Peer>>,
        router: &Router,
        keep_alive: bool,
    ) {
        let service = service_fn(|mut request: Request<Incoming>| {
            if let Some(peer) = &peer {
                request.extensions_mut().insert(peer.clone());
            }
            let span = span::of_request(request.method());
            answer(router.clone(), request).instrument(span)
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

/// If a body is left unread, hyper may close the connection without saying so, and the caller's next request is lost.
async fn answer(mut router: Router, request: Request<Incoming>) -> Result<Response, Infallible> {
    let has_body = !request.body().is_end_stream();
    let (end, mut ended) = oneshot::channel();
    let at_the_end = async move { end.send(()).ok().and(None) };
    let mut response = router.call(request.map(|body| body.with_trailers(at_the_end))).await?;
    if has_body && ended.try_recv().is_err() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(response)
}
