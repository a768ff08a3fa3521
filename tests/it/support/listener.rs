//! The HTTP server under each stand-in.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::http::Io;
use super::loopback::Loopback;
use super::wait::eventually;

pub type Body = UnsyncBoxBody<Bytes, io::Error>;
pub type Response = http::Response<Body>;
/// The caller's certificate.
pub type Peer = Option<CertificateDer<'static>>;
/// An error closes the connection without an answer. The future is dropped if the caller leaves.
pub type Handling = BoxFuture<'static, io::Result<Response>>;

pub fn response(status: u16, headers: http::HeaderMap, body: Body) -> Response {
    let mut response = http::Response::builder().status(status).body(body).unwrap();
    *response.headers_mut() = headers;
    response
}

pub fn full(body: impl Into<Bytes>) -> Body {
    Full::new(body.into()).map_err(|never| match never {}).boxed_unsync()
}

/// Serves until it is dropped or taken offline.
pub struct Listener {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    running: Mutex<Option<(DropGuard, JoinHandle<()>)>>,
    _claim: Loopback,
}

struct Shared {
    tls: Mutex<Option<Arc<ServerConfig>>>,
    handler: Box<dyn Fn(http::Request<Incoming>, Peer) -> Handling + Send + Sync>,
    connections: AtomicUsize,
}

impl Listener {
    pub fn start(
        loopback: &Loopback,
        tls: Option<Arc<ServerConfig>>,
        handler: impl Fn(http::Request<Incoming>, Peer) -> Handling + Send + Sync + 'static,
    ) -> Self {
        let shared = Shared { tls: tls.into(), handler: Box::new(handler), connections: 0.into() };
        let listener = Self {
            address: loopback.next_address(),
            shared: Arc::new(shared),
            running: Mutex::default(),
            _claim: loopback.clone(),
        };
        listener.listen().unwrap();
        listener
    }

    pub fn url(&self) -> String {
        let scheme = if self.shared.tls.lock().is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.address)
    }

    /// How many have been accepted, whether or not their handshake passed.
    pub fn connections(&self) -> usize {
        self.shared.connections.load(SeqCst)
    }

    pub fn set_tls(&self, tls: Arc<ServerConfig>) {
        *self.shared.tls.lock() = Some(tls);
    }

    /// Returns once the port and every connection are closed.
    pub async fn go_offline(&self) {
        let (stop, task) = self.running.lock().take().expect("already offline");
        drop(stop);
        task.await.unwrap();
    }

    pub async fn come_online(&self) {
        assert!(self.running.lock().is_none(), "already online");
        // A child that another test is spawning holds a copy of the old socket until it execs.
        eventually("the port is free again", async || self.listen().is_ok()).await;
    }

    fn listen(&self) -> io::Result<()> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind(self.address)?;
        let stop = CancellationToken::new();
        let task = tokio::spawn(accept(socket.listen(1024)?, self.shared.clone(), stop.clone()));
        *self.running.lock() = Some((stop.drop_guard(), task));
        Ok(())
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>, stop: CancellationToken) {
    let mut connections = JoinSet::new();
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        shared.connections.fetch_add(1, SeqCst);
        connections.spawn(serve(accepted.unwrap().0, shared.clone()));
        while connections.try_join_next().is_some() {}
    }
    drop(listener);
    connections.shutdown().await;
}

async fn serve(stream: TcpStream, shared: Arc<Shared>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let tls = shared.tls.lock().clone();
    let (stream, peer): (Box<dyn Io>, Peer) = match tls {
        None => (Box::new(stream), None),
        Some(tls) => {
            let stream = TlsAcceptor::from(tls).accept(stream).await?;
            let peer = stream.get_ref().1.peer_certificates().map(|chain| chain[0].clone());
            (Box::new(stream), peer)
        }
    };
    let service = hyper::service::service_fn(|request| (shared.handler)(request, peer.clone()));
    hyper::server::conn::http1::Builder::new()
        .auto_date_header(false)
        .serve_connection(TokioIo::new(stream), service)
        .await
        .map_err(io::Error::other)
}

/// Counts calls: in all, under way, and the most that were under way at once.
#[derive(Default)]
pub struct Gauge {
    total: AtomicUsize,
    now: AtomicUsize,
    peak: AtomicUsize,
}

/// Its call is under way until this is dropped.
pub struct UnderWay(Arc<Gauge>);

impl Gauge {
    pub fn enter(self: &Arc<Self>) -> UnderWay {
        self.total.fetch_add(1, SeqCst);
        self.peak.fetch_max(self.now.fetch_add(1, SeqCst) + 1, SeqCst);
        UnderWay(self.clone())
    }

    pub fn total(&self) -> usize {
        self.total.load(SeqCst)
    }

    pub fn now(&self) -> usize {
        self.now.load(SeqCst)
    }

    pub fn peak(&self) -> usize {
        self.peak.load(SeqCst)
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        self.0.now.fetch_sub(1, SeqCst);
    }
}
