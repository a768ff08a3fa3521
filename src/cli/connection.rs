//! The flags with which a member's commands reach a Security Server or a messageroom server.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::{
    client::Client,
    model::first_line,
    net::{
        outbound::{Endpoint, Url},
        tls::{Identity, PrivateKey, Trust},
    },
    protocol::{certificate::Certificate, xroad::ClientId},
};

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// Your Security Server, or a messageroom server that lists you as a client
    #[arg(long, env = "MESSAGEROOM_URL")]
    url: Url,
    /// Your X-Road id
    #[arg(long, value_name = "ID", env = "MESSAGEROOM_CLIENT", value_parser = ClientId::from_typed)]
    pub client: ClientId,
    #[command(flatten)]
    pub tls: Credentials,
}

impl Connection {
    pub fn open(&self) -> Result<Client> {
        self.tls.client(self.url.clone(), &self.client)
    }

    pub fn endpoint(&self) -> Result<Endpoint> {
        self.tls.endpoint(self.url.clone())
    }
}

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Credentials {
    /// Your TLS certificate, unless it is in the key's file
    #[arg(long, value_name = "FILE", env = "MESSAGEROOM_TLS_CERTIFICATE", requires = "tls_key")]
    tls_certificate: Option<PathBuf>,
    /// Your TLS key, as PEM, DER or PKCS#12
    #[arg(long, value_name = "FILE", env = "MESSAGEROOM_TLS_KEY")]
    tls_key: Option<PathBuf>,
    /// A file with the password of a PKCS#12 key
    #[arg(long, value_name = "FILE", env = "MESSAGEROOM_TLS_PASSWORD_FILE", requires = "tls_key")]
    tls_password_file: Option<PathBuf>,
    /// The server's TLS certificate, which is pinned; may be repeated
    #[arg(long, value_name = "FILE", env = "MESSAGEROOM_SERVER_CERTIFICATE")]
    server_certificate: Vec<PathBuf>,
}

impl Credentials {
    pub fn identity(&self) -> Result<Option<Identity>> {
        let Some(key_file) = &self.tls_key else { return Ok(None) };
        let password =
            self.tls_password_file.as_ref().map(|file| read(file, first_line)).transpose()?.unwrap_or_default();
        let key = read(key_file, |file| PrivateKey::read(file, &password))?;
        let chain = self
            .tls_certificate
            .as_ref()
            .map_or(Ok(key.certificates.clone()), |file| read(file, Certificate::all_in))?;
        ensure!(!chain.is_empty(), "{} holds no certificate; add --tls-certificate", key_file.display());
        Ok(Some(Identity::new(chain, &key).with_context(|| key_file.display().to_string())?))
    }

    pub fn server(&self) -> Result<Trust> {
        pins(&self.server_certificate, "--server-certificate")
    }

    pub fn client(&self, url: Url, caller: &ClientId) -> Result<Client> {
        Client::xroad(self.endpoint(url)?, caller)
    }

    fn endpoint(&self, url: Url) -> Result<Endpoint> {
        let server = if url.is_tls() { self.server()? } else { Trust::default() };
        Ok(Endpoint::new(url, self.identity()?.as_ref(), server)?)
    }
}

pub fn pins(files: &[PathBuf], flag: &str) -> Result<Trust> {
    ensure!(!files.is_empty(), "TLS needs the other side's certificate; add {flag}");
    let leaves = files.iter().map(|file| read(file, Certificate::leaves_in)).collect::<Result<Vec<_>>>()?;
    Ok(Trust::pinning(leaves.iter().flatten()))
}

/// An error names the file.
pub fn read<T, E: Into<anyhow::Error>>(file: &Path, parse: impl FnOnce(&[u8]) -> Result<T, E>) -> Result<T> {
    fs::read(file)
        .map_err(Into::into)
        .and_then(|bytes| parse(&bytes).map_err(Into::into))
        .with_context(|| file.display().to_string())
}
