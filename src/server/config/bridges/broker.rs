//! A bridge's end at Kafka or an AMQP broker.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
};

use chrono::{DateTime, Utc};
use http::uri::Authority;

use super::Side;
use crate::{
    bridges::{
        Start,
        broker::{Address, Broker, Login, Mechanism, Protocol, Tls},
    },
    model::first_line,
    net::tls::{Identity, PrivateKey},
    protocol::certificate::Certificate,
    server::config::{credentials::Term, reader::Section},
};

/// Where Debian and Red Hat keep the CAs that the system trusts.
const SYSTEM_AUTHORITIES: [&str; 2] = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

/// `kind` is both the key that names the topic or address, and the cargo feature.
pub fn read(section: &Section<'_>, kind: &'static str, side: Side) -> Option<Broker> {
    let is_kafka = kind == "kafka";
    let name = section.optional::<String>(kind).and_then(|name| section.check(kind, checked_name(name, is_kafka)));
    let addresses = addresses(section);
    let is_local = addresses
        .iter()
        .flatten()
        .all(|Address { host, .. }| host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()));
    let tls = tls(section, is_local);
    let login = login(section, is_kafka);
    let protocol = match (is_kafka, side) {
        (true, Side::From) => {
            Protocol::Kafka { start: section.start().unwrap_or(Start::Earliest), group: section.optional("group") }
        }
        (true, Side::To) => Protocol::Kafka { start: Start::Earliest, group: None },
        (false, _) => Protocol::Amqp { virtual_host: section.optional("virtual-host") },
    };
    if !protocol.is_built_in() {
        section.fault(kind, format!("this build lacks it; install the .deb, or build with `--features {kind}`"));
    }
    Some(Broker { protocol, name: name?, addresses: addresses?, tls: tls?, login })
}

fn checked_name(name: String, is_kafka: bool) -> Result<String, &'static str> {
    let is_legal = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    match name.len() {
        1..=249 if is_legal || !is_kafka => Ok(name),
        _ if is_kafka => Err("a topic's name has 1 to 249 letters, digits, `-`, `_` and `.`"),
        _ => Err("give an address of 1 to 249 bytes, like \"/queues/births\""),
    }
}

fn addresses(section: &Section<'_>) -> Option<Vec<Address>> {
    const REMEDY: &str = "list each broker as \"host:port\"";
    let address = |text: &String| {
        let authority: Authority = text.parse().ok().filter(|_| !text.contains(['@', ',']))?;
        let host = authority.host().trim_matches(['[', ']']).to_ascii_lowercase();
        Some(Address { port: authority.port_u16().filter(|_| !host.is_empty())?, host })
    };
    let listed: Vec<String> = section.required("brokers", REMEDY)?;
    // The text is not quoted, since a URL may hold a password.
    let addresses = listed.iter().map(address).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty());
    section.check("brokers", addresses.ok_or(format!("{REMEDY}, with no scheme or user")))
}

/// Off this machine, plain text takes the operator's word. The outer `None` is a fault.
fn tls(section: &Section<'_>, is_local: bool) -> Option<Option<Tls>> {
    let has_files = section.has("ca") | section.has("certificate") | section.has("key");
    if !section.optional("tls").unwrap_or(has_files || !is_local) {
        if has_files {
            section.fault("tls", "is false, so `ca`, `certificate` and `key` would do nothing; remove it or them");
        } else if !is_local {
            section.warn("tls", "messages and any password cross the network in plain text");
        }
        return Some(None);
    }
    let system = || SYSTEM_AUTHORITIES.into_iter().map(PathBuf::from).find(|file| file.exists());
    let file = section.optional::<PathBuf>("ca").or_else(system);
    let file = section.check("ca", file.ok_or("is missing, and this system has no CAs; name the broker's CA"));
    let authorities = file.and_then(|file| section.file("ca", &file, Certificate::all_in));
    let identity = if section.has("certificate") || section.has("key") { Some(identity(section)?) } else { None };
    Some(Some(Tls { authorities: pem_of(&authorities?), identity }))
}

/// The certificates and the key, in PEM.
fn identity(section: &Section<'_>) -> Option<(String, String)> {
    let certificate = section.required::<PathBuf>("certificate", "name the certificate that goes with `key`");
    let key_file = section.required::<PathBuf>("key", "name the certificate's private key, in PEM")?;
    let certificate = certificate?;
    let chain = section.file("certificate", &certificate, Certificate::all_in)?;
    let (identity, key) = section.file("key", &key_file, |file| {
        let blocks = pem::parse_many(file).unwrap_or_default();
        let key = blocks.iter().find(|block| block.tag().ends_with("PRIVATE KEY")).ok_or("it has no key in PEM")?;
        let identity = PrivateKey::read(file, "").and_then(|key| Identity::new(chain.clone(), &key));
        identity.map(|identity| (identity, pem::encode(key))).map_err(|error| error.to_string())
    })?;
    let leaf = identity.certificate();
    section.mind_permissions("key", &key_file);
    section.mind_term("certificate", &certificate, leaf, Term { from: DateTime::<Utc>::MIN_UTC, until: None });
    let rest = chain.iter().filter(|link| link.fingerprint() != leaf.fingerprint());
    Some((pem_of(std::iter::once(leaf).chain(rest)), key))
}

fn pem_of<'a>(certificates: impl IntoIterator<Item = &'a Certificate>) -> String {
    certificates.into_iter().map(Certificate::pem).collect()
}

fn login(section: &Section<'_>, is_kafka: bool) -> Option<Login> {
    const MECHANISMS: [(&str, Mechanism); 3] =
        [("plain", Mechanism::Plain), ("scram-sha-256", Mechanism::Scram256), ("scram-sha-512", Mechanism::Scram512)];
    if !(section.has("user") | section.has("password-file") | section.has("sasl")) {
        return None;
    }
    let mechanism = section.choice("sasl", if is_kafka { &MECHANISMS } else { &MECHANISMS[..1] });
    let user = section.required("user", "name the user that the password belongs to");
    let file = section.required::<PathBuf>("password-file", "name a file that holds the password")?;
    Some(Login { mechanism: mechanism.unwrap_or(Mechanism::Plain), password: password(section, &file)?, user: user? })
}

fn password(section: &Section<'_>, file: &Path) -> Option<String> {
    section.mind_permissions("password-file", file);
    section.file("password-file", file, |bytes| {
        let password = first_line(bytes).ok().filter(|password| !password.is_empty());
        password.ok_or("its first line is not a password in UTF-8; write one there")
    })
}
