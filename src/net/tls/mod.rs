//! Certificates, keys, and mutual TLS that trusts exactly whom it was told to.

mod chain;
mod generate;
mod identity;
mod key_file;
mod secret;
mod trust;
mod verifier;

use std::{io, sync::Arc};

pub use generate::{Generated, Purpose};
pub use identity::Identity;
pub use key_file::PrivateKey;
use rustls::{
    AlertDescription, CertificateError, ClientConfig, ServerConfig,
    client::Resumption,
    crypto::{CryptoProvider, ring::kx_group},
    sign::SingleCertAndKey,
};
pub use trust::{Peer, Role, Trust};
use verifier::Verifier;

use crate::protocol::certificate::{self, Certificate, Fingerprint, KeyKind, Subject};

/// rustls keeps eight for each server.
const SESSIONS_MAX: usize = 16;

/// Why a file does not give a usable certificate or key. Each message ends with the remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Certificate(#[from] certificate::Error),
    #[error(
        "the certificate's key is not of a usable kind; use Ed25519, RSA of 2048 to 4096 bits, or P-256 or P-384 as a \
         named curve with an uncompressed point"
    )]
    UnusableCertificate,
    #[error(
        "no CA in it has a key that we can verify, which is P-256, P-384, Ed25519 or RSA of at least 2048 bits; list \
         an intermediate CA that has one, or pin the client's certificate"
    )]
    UnusableAuthority,
    #[error("it holds no private key; give one as PEM or DER (PKCS#8, PKCS#1 or SEC1), or as PKCS#12")]
    NoKey,
    #[error("its key is cut short or damaged; copy the file again")]
    DamagedKey,
    #[error("its key is encrypted; decrypt it with `openssl pkey`, or use PKCS#12 with a password file")]
    EncryptedKey,
    #[error("its key is in OpenSSH's format; convert a copy with `ssh-keygen -p -m PKCS8 -f FILE`")]
    OpenSshKey,
    #[error(
        "it is a Java key store (JKS or JCEKS); convert it with `keytool -importkeystore -srckeystore FILE \
         -destkeystore key.p12 -deststoretype PKCS12`"
    )]
    JavaKeyStore,
    #[error("it is PKCS#12, but the password is wrong or missing; check the file and its password")]
    Pkcs12Password,
    #[error("it is PKCS#12, but cut short or damaged; copy the file again")]
    Pkcs12Damaged,
    #[error(
        "it is PKCS#12 in a form that cannot be read here ({0}); convert it with `openssl pkcs12 -legacy -nodes -in \
         FILE -out key.pem`"
    )]
    Pkcs12Form(String),
    #[error("the key does not match the certificate; give the key that the certificate was made for")]
    Mismatch,
}

/// The CAs that this machine trusts.
pub fn system_authorities() -> Vec<Certificate> {
    let roots = rustls_native_certs::load_native_certs().certs;
    roots.iter().filter_map(|root| Certificate::from_der(root).ok()).collect()
}

pub fn server_config(identity: &Identity, callers: Trust) -> Result<ServerConfig, rustls::Error> {
    let provider = provider();
    Ok(ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(Arc::new(Verifier::new(callers, &provider)))
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity.certified_key()))))
}

/// For callers who prove themselves some other way.
pub fn open_server_config(identity: &Identity) -> Result<ServerConfig, rustls::Error> {
    Ok(ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity.certified_key()))))
}

pub fn client_config(identity: Option<&Identity>, server: Trust) -> Result<ClientConfig, rustls::Error> {
    let provider = provider();
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier::new(server, &provider)));
    let mut config = match identity {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.certified_key()))),
        None => builder.with_no_client_auth(),
    };
    // Each peer has a configuration of its own, and the default sets memory aside for 32 servers in each.
    config.resumption = Resumption::in_memory_sessions(SESSIONS_MAX);
    Ok(config)
}

pub fn error_in(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

/// Why a connection failed, in words where rustls gives the name of a type.
pub fn explain(error: &io::Error) -> String {
    match error_in(error) {
        Some(rustls::Error::InvalidCertificate(CertificateError::Other(cause))) => cause.to_string(),
        Some(rustls::Error::AlertReceived(
            alert @ (AlertDescription::CertificateUnknown
            | AlertDescription::UnknownCA
            | AlertDescription::BadCertificate),
        )) => format!("the peer does not trust our certificate ({alert:?}); its operator must list it"),
        _ => error.to_string(),
    }
}

fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, and neither has a Security Server")]
    let mut provider = rustls::crypto::ring::default_provider();
    // A gateway shakes hands on most calls, and P-384 first would make that five times dearer.
    provider.kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    Arc::new(provider)
}
