//! The keys of `[gateway]` that only `gateway sync` and `gateway check` use.

use std::path::{Path, PathBuf};

use super::{Source, reader::Section};
use crate::{
    net::outbound::{Endpoint, Url},
    protocol::xroad::ClientId,
};

/// The files are only named here: the server neither needs nor watches them.
#[derive(Clone)]
pub struct Settings {
    /// The gateway's port for information systems, called with our certificate.
    pub endpoint: Endpoint,
    pub management_url: Url,
    pub management_certificates: Vec<PathBuf>,
    pub api_key_file: Option<PathBuf>,
    /// How the gateway reaches us.
    pub our_url: Url,
    /// Those that the operator accepts anyone who reaches the gateway may send as.
    pub open_subsystems: Vec<ClientId>,
}

const MANAGEMENT_PORT: u16 = 4000;

pub fn read(section: &Section<'_>, endpoint: Option<&Endpoint>, listen_port: u16) -> Option<Settings> {
    let management_url = https(section, "management-url", "the API key must not travel in the clear; use https");
    let our_url = https(section, "our-url", "this server speaks TLS only; use https");
    let certificates = section.optional::<Vec<PathBuf>>("management-certificates").unwrap_or_default();
    let api_key_file = section.optional::<PathBuf>("api-key-file").map(|path| section.resolve(&path));
    let open_subsystems = section.optional("open-subsystems").unwrap_or_default();

    let endpoint = endpoint?.clone();
    let host = endpoint.url().host();
    let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
    // X-Road's manuals give the address with the API's own path.
    let management_url = management_url.map(|url| url.to_string().trim_end_matches("/api/v1").to_owned());
    let management_url = management_url.unwrap_or(format!("https://{host}:{MANAGEMENT_PORT}"));
    Some(Settings {
        endpoint,
        management_url: section.check("management-url", management_url.parse())?,
        management_certificates: certificates.iter().map(|path| section.resolve(path)).collect(),
        api_key_file,
        open_subsystems,
        our_url: our_url.or_else(|| format!("https://127.0.0.1:{listen_port}").parse().ok())?,
    })
}

fn https(section: &Section<'_>, key: &'static str, remedy: &str) -> Option<Url> {
    let url: Url = section.optional(key)?;
    section.check(key, if url.is_tls() { Ok(url) } else { Err(remedy) })
}

/// Reads no more than this, so that a configuration that is not yet filled in has an answer too.
pub fn names_api_key(path: &Path) -> anyhow::Result<bool> {
    Source::read_part(path, |root| {
        let Some(section) = root.section("gateway") else { return false };
        let has_key = section.has("api-key-file");
        section.skip_rest();
        has_key
    })
}
