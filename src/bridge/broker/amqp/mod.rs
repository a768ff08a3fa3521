//! AMQP 1.0, through fe2o3-amqp on a stream of our own.

#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod message;
mod producer;
mod screen;
mod source;
mod values;

use std::{fmt::Display, sync::Arc, time::Duration};

use fe2o3_amqp::{
    Connection, Session, connection::ConnectionHandle, sasl_profile::SaslProfile, session::SessionHandle,
};
pub use producer::Producer;
use rustls::{ClientConfig, pki_types::ServerName};
use screen::screened;
pub use source::Queue;
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;
use uuid::Uuid;

use super::{Address, Link, Protocol, Tls};
use crate::{
    bridge::endpoint::Outage,
    tls::{self, Certificate, Identity, PrivateKey, Trust},
};

const ANSWER_WAIT: Duration = Duration::from_secs(5);
/// A broker that sends nothing for this long, not even a heartbeat, is gone.
const SILENCE_MILLIS_MAX: u32 = 30_000;
const FRAME_BYTES_MAX: u32 = 64 << 10;

/// Dropping it closes the connection.
struct Peer {
    session: SessionHandle<()>,
    connection: ConnectionHandle<()>,
}

fn outage(error: impl Display) -> Outage {
    Outage(format!("AMQP: {error}"))
}

async fn answered<T, E: Display>(call: impl Future<Output = Result<T, E>>) -> Result<T, Outage> {
    timeout(ANSWER_WAIT, call).await.map_err(|_| outage("the broker does not answer"))?.map_err(outage)
}

impl Peer {
    /// To the first broker that will have us. Each of the client's queues holds up to `frames`.
    async fn connect(link: &Link, frames: usize) -> Result<Self, Outage> {
        let mut failures = Vec::new();
        for address in &link.broker.addresses {
            let connect = async { Self::connect_to(link, address, frames).await.map_err(|error| format!("{error:#}")) };
            match answered(connect).await {
                Ok(peer) => return Ok(peer),
                Err(failure) => failures.push(format!("{failure} at {address}")),
            }
        }
        Err(Outage(failures.join("; ")))
    }

    async fn connect_to(link: &Link, address: &Address, frames: usize) -> anyhow::Result<Self> {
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
                builder.open_with_stream(screened(stream)).await?
            }
            None => builder.open_with_stream(screened(stream)).await?,
        };
        Ok(Self { session: Session::builder().buffer_size(frames).begin(&mut connection).await?, connection })
    }
}

fn tls_config(Tls { authorities, identity }: &Tls) -> anyhow::Result<ClientConfig> {
    let identity = identity.as_ref().map(|(certificates, key)| {
        Identity::new(Certificate::all_in(certificates.as_bytes())?, &PrivateKey::read(key.as_bytes(), "")?)
    });
    let trust = Trust::hosts_of(&Certificate::all_in(authorities.as_bytes())?);
    Ok(tls::client_config(identity.transpose()?.as_ref(), trust)?)
}
