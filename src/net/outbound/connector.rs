//! Opens connections to one address, for hyper's pool.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use hyper_util::rt::TokioIo;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{StreamUrl, Url, status_line::Watched};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl Stream for TcpStream {}
impl Stream for TlsStream<TcpStream> {}

#[derive(Clone)]
pub struct Connector {
    pub url: Arc<Url>,
    pub tls: Option<Arc<ClientConfig>>,
}

impl Connector {
    async fn connect(self) -> io::Result<Box<dyn Stream>> {
        let tcp = TcpStream::connect((self.url.host(), self.url.port())).await?;
        tcp.set_nodelay(true)?;
        let Some(tls) = self.tls else { return Ok(Box::new(tcp)) };
        let name = ServerName::try_from(self.url.host().to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(TlsConnector::from(tls).connect(name, tcp).await?))
    }
}

/// A TLS connection, for a stream.
pub async fn dial(StreamUrl(url): &StreamUrl, tls: ClientConfig) -> io::Result<Box<dyn Stream>> {
    let connector = Connector { url: Arc::new(url.clone()), tls: Some(Arc::new(tls)) };
    tokio::time::timeout(CONNECT_TIMEOUT, connector.connect()).await?
}

impl tower_service::Service<http::Uri> for Connector {
    type Response = TokioIo<Watched>;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Self::Response>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: http::Uri) -> Self::Future {
        let connecting = tokio::time::timeout(CONNECT_TIMEOUT, self.clone().connect());
        Box::pin(async { connecting.await?.map(Watched::new).map(TokioIo::new) })
    }
}
