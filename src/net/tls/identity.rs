//! A private key together with the certificate that it belongs to.

use std::sync::Arc;

use rustls::sign::{CertifiedKey, SigningKey};

use super::{Certificate, Error, KeyKind, PrivateKey};

/// A key that is known to match its certificate.
#[derive(Clone, Debug)]
pub struct Identity {
    certificate: Certificate,
    key_kind: KeyKind,
    certified: Arc<CertifiedKey>,
}

impl Identity {
    /// `certificates` may come in any order: the key says which one is the leaf.
    pub fn new(certificates: Vec<Certificate>, key: &PrivateKey) -> Result<Self, Error> {
        if !certificates.iter().any(Certificate::has_usable_key) {
            return Err(Error::UnusableCertificate);
        }
        let pair = key.secrets.iter().find_map(|secret| {
            certificates.iter().find_map(|certificate| Some((certificate.clone(), secret.key_of(certificate)?)))
        });
        let (certificate, key) = pair.ok_or(Error::Mismatch)?;
        let chain = chain_of(&certificate, certificates).iter().map(|link| link.der().clone()).collect();
        let certified = Arc::new(CertifiedKey::new(chain, key));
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

/// The leaf, then its issuers in order. A key store may hold other certificates too, which a peer must not be sent.
fn chain_of(leaf: &Certificate, mut others: Vec<Certificate>) -> Vec<Certificate> {
    let mut chain = vec![leaf.clone()];
    while let Some(at) = others.iter().position(|other| chain.iter().any(|link| other.has_issued(link))) {
        chain.push(others.remove(at));
    }
    chain
}
