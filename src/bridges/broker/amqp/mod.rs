//! AMQP 1.0, through fe2o3-amqp on a stream of our own.

mod artemis;
mod encoding;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod heard;
mod locks;
mod message;
mod producer;
mod rabbit;
mod screen;
mod source;
mod values;

use std::{fmt::Display, sync::Arc, time::Duration};

use fe2o3_amqp::{
    Connection, Receiver, Session,
    connection::ConnectionHandle,
    link::receiver::CreditMode,
    sasl_profile::SaslProfile,
    session::SessionHandle,
    types::{definitions::SenderSettleMode, messaging::Source},
};
use heard::Heard;
pub use producer::Producer;
use rustls::{ClientConfig, pki_types::ServerName};
use screen::screened;
pub use source::Queue;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use uuid::Uuid;

use super::{Address, Link, Protocol, Tls, wire::MESSAGE_BYTES_MAX};
use crate::{
    delivery::Unavailable,
    net::tls::{self, Identity, PrivateKey, Trust},
    protocol::certificate::Certificate,
};

const ANSWER_WAIT: Duration = Duration::from_secs(5);
/// A broker that sends nothing for this long, not even a heartbeat, is gone.
const SILENCE_MILLIS_MAX: u32 = 30_000;
const FRAME_BYTES_MAX: u32 = 64 << 10;
/// Credit counts messages, so it is the client's queues that bound the bytes.
const READING_FRAMES: usize = 256;

/// Dropping it closes the connection.
struct Peer {
    session: SessionHandle<()>,
    connection: ConnectionHandle<()>,
    heard: Arc<Heard>,
}

fn unavailable(error: impl Display) -> Unavailable {
    Unavailable(format!("AMQP: {error}"))
}

impl Peer {
    async fn connect(link: &Link) -> Result<Self, Unavailable> {
        Self::connect_with(link, READING_FRAMES).await
    }

    /// To the first broker that will have us. Each of the client's queues holds up to `frames`.
    async fn connect_with(link: &Link, frames: usize) -> Result<Self, Unavailable> {
        let mut failures = Vec::new();
        for address in &link.broker.addresses {
            let heard = Arc::new(Heard::new(link.is_check));
            let connect = Self::connect_to(link, address, frames, heard.clone());
            match heard.answered(async { connect.await.map_err(|error| format!("{error:#}")) }).await {
                Ok(peer) => return Ok(peer),
                Err(failure) => failures.push(format!("{failure} at {address}")),
            }
        }
        Err(Unavailable(failures.join("; ")))
    }

    async fn connect_to(link: &Link, address: &Address, frames: usize, heard: Arc<Heard>) -> anyhow::Result<Self> {
        let broker = &link.broker;
        let virtual_host = if let Protocol::Amqp { virtual_host } = &broker.protocol { virtual_host } else { &None };
        let profile = broker.login.as_ref().map_or(SaslProfile::Anonymous, |login| SaslProfile::Plain {
            username: login.user.clone(),
            password: login.password.clone(),
        });
        let builder = Connection::builder()
            .container_id(format!("messageroom.{}.{}", link.bridge, Uuid::new_v4()))
            .hostname(virtual_host.as_deref().unwrap_or(&address.host))
            .sasl_hostname(address.host.as_str())
            .sasl_profile(profile)
            .max_frame_size(FRAME_BYTES_MAX)
            .idle_time_out(SILENCE_MILLIS_MAX)
            .buffer_size(frames);
        let stream = TcpStream::connect((address.host.as_str(), address.port)).await?;
        stream.set_nodelay(true)?;
        let mut connection = match &broker.tls {
            Some(tls) => {
                let connector = TlsConnector::from(Arc::new(tls_config(tls)?));
                let stream = connector.connect(ServerName::try_from(address.host.clone())?, stream).await?;
                builder.open_with_stream(screened(stream, heard.clone())).await?
            }
            None => builder.open_with_stream(screened(stream, heard.clone())).await?,
        };
        Ok(Self { session: Session::builder().buffer_size(frames).begin(&mut connection).await?, connection, heard })
    }

    /// It has no credit yet, so the broker sends nothing.
    async fn attach(&mut self, link: &Link, source: Source) -> Result<Receiver, Unavailable> {
        let mut builder = Receiver::builder()
            .name(format!("{}.{}", link.bridge, Uuid::new_v4()))
            .source(source)
            // A broker need not repeat a stream's filter for a queue that has no use for it.
            .verify_incoming_source(false)
            .sender_settle_mode(SenderSettleMode::Unsettled)
            .max_message_size(MESSAGE_BYTES_MAX as u64)
            .auto_accept(false)
            .credit_mode(CreditMode::Manual);
        builder.buffer_size = READING_FRAMES;
        self.heard.answered(builder.attach(&mut self.session)).await
    }

    async fn attach_and_close(&mut self, link: &Link, source: Source) -> Result<(), Unavailable> {
        let receiver = self.attach(link, source).await?;
        self.heard.answered(receiver.close()).await
    }
}

fn tls_config(Tls { authorities, identity }: &Tls) -> anyhow::Result<ClientConfig> {
    let identity = identity.as_ref().map(|(certificates, key)| {
        Identity::new(Certificate::all_in(certificates.as_bytes())?, &PrivateKey::read(key.as_bytes(), "")?)
    });
    let trust = Trust::hosts_of(&Certificate::all_in(authorities.as_bytes())?);
    Ok(tls::client_config(identity.transpose()?.as_ref(), trust)?)
}
