//! Where PostgreSQL is, and how to be sure of it.

use std::{fmt, net::IpAddr, path::PathBuf, time::Duration};

use tokio_postgres::{
    Client, Config, Connection, Socket,
    config::{Host, SslMode, TargetSessionAttrs},
    tls::MakeTlsConnect,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{
    model::first_line,
    net::tls::{self, Trust},
    protocol::certificate::Certificate,
    store::{Error, Result},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const SILENCE_MAX: Duration = Duration::from_secs(10);

pub(super) type Stream = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream;

#[derive(Clone)]
pub struct Settings {
    config: Config,
    /// Read at each connection, so that a changed password needs no restart.
    password_file: Option<PathBuf>,
    tls: MakeRustlsConnect,
    /// The operator's word that a standby has every commit, so that its promotion is no restore.
    pub lossless_failover: bool,
}

/// No message quotes the URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
pub enum InvalidSettings {
    #[error(
        "write it like postgres://user@host:5432/name ({0}); for verified TLS name the CA's file beside it, not in it"
    )]
    Url(String),
    #[error(
        "messages would cross the network without verified TLS; name the file of the database's CA, or add ?sslmode=disable"
    )]
    Unverified,
    #[error("the CA is unusable: {0}")]
    Authority(String),
}

impl Settings {
    /// With `authorities`, TLS is required, and the server must have one of them or a certificate
    /// from one of them for its host name.
    pub fn new(
        url: &str,
        password_file: Option<PathBuf>,
        authorities: &[Certificate],
    ) -> Result<Self, InvalidSettings> {
        let mut config: Config = url.parse().map_err(|error| InvalidSettings::Url(super::error::describe(&error)))?;
        if config.get_hosts().is_empty() || config.get_user().is_none() {
            return Err(InvalidSettings::Url("it needs a user and a host".into()));
        }
        let is_local = config.get_hostaddrs().iter().all(IpAddr::is_loopback)
            && config.get_hosts().iter().all(|host| match host {
                Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()),
                Host::Unix(_) => true,
            });
        let mode = match config.get_ssl_mode() {
            _ if !authorities.is_empty() => SslMode::Require,
            SslMode::Disable => SslMode::Disable,
            SslMode::Prefer if is_local => SslMode::Disable,
            _ => return Err(InvalidSettings::Unverified),
        };
        config.ssl_mode(mode).target_session_attrs(TargetSessionAttrs::ReadWrite);
        config.connect_timeout(CONNECT_TIMEOUT).tcp_user_timeout(SILENCE_MAX).keepalives_idle(SILENCE_MAX);
        let tls = tls::client_config(None, Trust::hosts_of(authorities));
        let tls = MakeRustlsConnect::new(tls.map_err(|error| InvalidSettings::Authority(error.to_string()))?);
        Ok(Self { config, password_file, tls, lossless_failover: false })
    }

    pub fn has_password_in_url(&self) -> bool {
        self.config.get_password().is_some()
    }

    pub(super) async fn connect(&self, application: &str) -> Result<(Client, Connection<Socket, Stream>)> {
        let mut config = self.config.clone();
        if let Some(file) = &self.password_file {
            let password = std::fs::read(file).and_then(|bytes| first_line(&bytes).map_err(std::io::Error::other));
            config
                .password(password.map_err(|error| Error::Failed(format!("cannot read {}: {error}", file.display())))?);
        }
        let connecting =
            tokio::time::timeout(SILENCE_MAX, config.application_name(application).connect(self.tls.clone()));
        Ok(connecting.await.map_err(|_| Error::Failed("it does not answer".into()))??)
    }
}

impl PartialEq for Settings {
    fn eq(&self, other: &Self) -> bool {
        (&self.config, &self.password_file, self.lossless_failover)
            == (&other.config, &other.password_file, other.lossless_failover)
    }
}

impl Eq for Settings {}

/// Without the password.
impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        match self.config.get_hosts().first() {
            Some(Host::Tcp(host)) => write!(f, "the PostgreSQL database {name} at {host}"),
            _ => write!(f, "the local PostgreSQL database {name}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_text_needs_loopback_or_the_operators_word() {
        let is_accepted = |rest: &str| Settings::new(&format!("postgres://user{rest}"), None, &[]).is_ok();
        assert!(
            ["@127.0.0.1/a", "@localhost/a", "@%2Frun%2Fpostgresql/a", "@db.example/a?sslmode=disable"]
                .into_iter()
                .all(is_accepted)
        );
        assert!(
            !["@db.example/a", "@localhost,db.example/a", "@localhost/a?sslmode=require"].into_iter().any(is_accepted)
        );
    }
}
