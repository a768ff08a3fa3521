//! A private key together with the certificate that it belongs to.

use std::sync::Arc;

use p12_keystore::{KeyStore, Pkcs12ImportPolicy};
use rustls::{
    pki_types::PrivateKeyDer,
    sign::{CertifiedKey, SigningKey},
};

use super::{Certificate, Error, KeyKind};

/// A key as read from its file, with any certificates that were stored beside it.
pub struct PrivateKey {
    key: Arc<dyn SigningKey>,
    pub certificates: Vec<Certificate>,
}

impl PrivateKey {
    /// Reads PEM (PKCS#8, PKCS#1 or SEC1) or PKCS#12. The password is for the latter.
    pub fn read(file: &[u8], password: &str) -> Result<Self, Error> {
        let blocks = pem::parse_many(file)?;
        if blocks.is_empty() {
            return Self::from_pkcs12(file, password);
        }
        let block = blocks.into_iter().find(|block| block.tag().ends_with("PRIVATE KEY")).ok_or(Error::NoKey)?;
        if block.tag().starts_with("ENCRYPTED") || block.headers().get("DEK-Info").is_some() {
            return Err(Error::EncryptedKey);
        }
        Self::new(block.into_contents(), Certificate::all_in(file).unwrap_or_default())
    }

    fn from_pkcs12(file: &[u8], password: &str) -> Result<Self, Error> {
        let store = KeyStore::from_pkcs12(file, password, Pkcs12ImportPolicy::Relaxed)
            .map_err(|error| Error::Pkcs12(error.to_string()))?;
        let (_, entry) = store.private_key_chain().ok_or(Error::NoKey)?;
        let certificates = entry.certs().iter().map(|certificate| Certificate::from_der(certificate.as_der()));
        Self::new(entry.key().as_der().to_vec(), certificates.collect::<Result<_, _>>()?)
    }

    fn new(der: Vec<u8>, certificates: Vec<Certificate>) -> Result<Self, Error> {
        let der = PrivateKeyDer::try_from(der).map_err(|_| Error::NoKey)?;
        let key = rustls::crypto::ring::sign::any_supported_type(&der).map_err(|_| Error::UnusableKey)?;
        Ok(Self { key, certificates })
    }
}

/// A key that is known to match its certificate.
#[derive(Clone, Debug)]
pub struct Identity {
    certificate: Certificate,
    key_kind: KeyKind,
    certified: Arc<CertifiedKey>,
}

impl Identity {
    /// `chain` may come in any order: the key says which certificate is the leaf.
    pub fn new(mut chain: Vec<Certificate>, key: &PrivateKey) -> Result<Self, Error> {
        let public = key.key.public_key().ok_or(Error::UnusableKey)?;
        let leaf = chain.iter().position(|certificate| certificate.key_info() == &*public).ok_or(Error::Mismatch)?;
        let certificate = chain.remove(leaf);
        let chain = std::iter::once(&certificate).chain(&chain).map(|link| link.der().clone()).collect();
        let certified = Arc::new(CertifiedKey::new(chain, key.key.clone()));
        Ok(Self { key_kind: certificate.key_kind()?, certificate, certified })
    }

    pub fn certificate(&self) -> &Certificate {
        &self.certificate
    }

    pub fn key_kind(&self) -> KeyKind {
        self.key_kind
    }

    pub fn key(&self) -> &dyn SigningKey {
        &*self.certified.key
    }

    pub(super) fn certified_key(&self) -> Arc<CertifiedKey> {
        self.certified.clone()
    }
}
