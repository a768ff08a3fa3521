//! Signing and verifying bytes with a member's key.

use std::sync::{Arc, LazyLock};

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use ring::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use rustls::SignatureScheme;
use tokio::sync::Semaphore;
use x509_parser::{asn1_rs::FromDer, signature_value::EcdsaSigValue};

use super::pkcs11::{TokenFault, TokenKey};
use crate::tls::{self, Certificate, Identity, KeyKind};

/// An algorithm of RFC 9421, section 3.3.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    P256,
    P384,
    Ed25519,
    Rsa,
    /// Verified but never chosen: fewer subscribers' libraries and hardware keys have it.
    RsaPss,
}

impl Algorithm {
    pub fn name(self) -> &'static str {
        match self {
            Self::P256 => "ecdsa-p256-sha256",
            Self::P384 => "ecdsa-p384-sha384",
            Self::Ed25519 => "ed25519",
            Self::Rsa => "rsa-v1_5-sha256",
            Self::RsaPss => "rsa-pss-sha512",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::P256, Self::P384, Self::Ed25519, Self::Rsa, Self::RsaPss].into_iter().find(|known| known.name() == name)
    }

    fn parts(self) -> (SignatureScheme, &'static dyn VerificationAlgorithm) {
        match self {
            Self::P256 => (SignatureScheme::ECDSA_NISTP256_SHA256, &signature::ECDSA_P256_SHA256_FIXED),
            Self::P384 => (SignatureScheme::ECDSA_NISTP384_SHA384, &signature::ECDSA_P384_SHA384_FIXED),
            Self::Ed25519 => (SignatureScheme::ED25519, &signature::ED25519),
            Self::Rsa => (SignatureScheme::RSA_PKCS1_SHA256, &signature::RSA_PKCS1_2048_8192_SHA256),
            Self::RsaPss => (SignatureScheme::RSA_PSS_SHA512, &signature::RSA_PSS_2048_8192_SHA512),
        }
    }
}

impl From<KeyKind> for Algorithm {
    fn from(kind: KeyKind) -> Self {
        match kind {
            KeyKind::P256 => Self::P256,
            KeyKind::P384 => Self::P384,
            KeyKind::Ed25519 => Self::Ed25519,
            KeyKind::Rsa => Self::Rsa,
        }
    }
}

#[derive(Clone, Debug)]
pub struct PublicKey {
    pub algorithm: Algorithm,
    pub(super) bytes: Vec<u8>,
}

impl PublicKey {
    pub fn of(certificate: &Certificate) -> Result<Self, tls::Error> {
        Ok(Self { algorithm: certificate.key_kind()?.into(), bytes: certificate.public_key().to_vec() })
    }

    pub fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(self.algorithm.parts().1, &self.bytes).verify(message, signature).is_ok()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SigningFailed {
    #[error("the signing certificate expired on {0}; add a [[signer]] with a new one")]
    Expired(DateTime<Utc>),
    #[error("the signing key is revoked from {0}; add a [[signer]] with a new one")]
    Revoked(DateTime<Utc>),
    #[error("no signing key is in use yet; give a [[signer]] an earlier `from`, or none")]
    NotYet,
    #[error("token {label:?}: {fault}")]
    Token { label: String, fault: TokenFault },
    #[error("the key could not sign: {0}")]
    Key(String),
}

impl SigningFailed {
    /// Whether the key is only out of reach.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Token { fault, .. } if fault.is_outage())
    }
}

#[derive(Clone, Debug)]
enum Secret {
    File(Arc<Identity>),
    Token(Arc<TokenKey>),
}

#[derive(Clone, Debug)]
pub struct Signer {
    secret: Secret,
    key_id: Arc<str>,
    revoked_from: Arc<Mutex<Option<DateTime<Utc>>>>,
}

/// Neither a signature base nor anything else that we sign starts like this.
const PROBE: &str = "probe of a messageroom key";

/// One slow signature a core: more threads would only take time from publishers.
static CORES: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)));

impl Signer {
    pub fn new(identity: Identity) -> Self {
        let key_id = identity.certificate().fingerprint().to_string().into();
        Self { key_id, secret: Secret::File(Arc::new(identity)), revoked_from: Arc::default() }
    }

    pub fn in_token(key: TokenKey) -> Self {
        let key_id = key.certificate.fingerprint().to_string().into();
        Self { key_id, secret: Secret::Token(Arc::new(key)), revoked_from: Arc::default() }
    }

    pub fn key_id(&self) -> &Arc<str> {
        &self.key_id
    }

    pub fn algorithm(&self) -> Algorithm {
        match &self.secret {
            Secret::File(identity) => identity.key_kind().into(),
            Secret::Token(key) => key.public.algorithm,
        }
    }

    pub fn certificate(&self) -> &Certificate {
        match &self.secret {
            Secret::File(identity) => identity.certificate(),
            Secret::Token(key) => &key.certificate,
        }
    }

    pub fn is_revoked(&self, now: DateTime<Utc>) -> bool {
        matches!(self.check_valid(now), Err(SigningFailed::Revoked(_)))
    }

    pub async fn sign(&self, message: String, now: DateTime<Utc>) -> Result<Vec<u8>, SigningFailed> {
        self.check_valid(now)?;
        self.use_key(message).await
    }

    /// Tries whether the key works and is the certificate's.
    pub async fn probe(&self) -> Result<(), SigningFailed> {
        self.use_key(PROBE.into()).await.map(drop)
    }

    pub(super) fn revoke(&self, from: DateTime<Utc>) {
        let mut revoked_from = self.revoked_from.lock();
        *revoked_from = Some(revoked_from.map_or(from, |known| known.min(from)));
    }

    pub(super) fn check_valid(&self, now: DateTime<Utc>) -> Result<(), SigningFailed> {
        let not_after = self.certificate().not_after();
        match *self.revoked_from.lock() {
            Some(from) if from <= now => Err(SigningFailed::Revoked(from)),
            _ if now > not_after => Err(SigningFailed::Expired(not_after)),
            _ => Ok(()),
        }
    }

    async fn use_key(&self, message: String) -> Result<Vec<u8>, SigningFailed> {
        match &self.secret {
            Secret::Token(key) => {
                key.sign(message).await.map_err(|fault| SigningFailed::Token { label: key.token_label().into(), fault })
            }
            Secret::File(identity) if matches!(self.algorithm(), Algorithm::P256 | Algorithm::Ed25519) => {
                sign_here(identity, &message)
            }
            // The others take most of a millisecond, too long for an I/O thread.
            Secret::File(identity) => {
                let (_core, identity) = (CORES.acquire().await, identity.clone());
                tokio::task::spawn_blocking(move || sign_here(&identity, &message)).await.map_err(failed)?
            }
        }
    }
}

fn sign_here(identity: &Identity, message: &str) -> Result<Vec<u8>, SigningFailed> {
    let algorithm = Algorithm::from(identity.key_kind());
    let signer = identity.key().choose_scheme(&[algorithm.parts().0]);
    let signature = signer.ok_or_else(|| failed(algorithm.name()))?.sign(message.as_bytes()).map_err(failed)?;
    match algorithm {
        Algorithm::P256 => fixed_width(&signature, 32),
        Algorithm::P384 => fixed_width(&signature, 48),
        _ => Ok(signature),
    }
}

/// TLS writes an ECDSA signature as DER; RFC 9421 wants `r` and `s` side by side.
fn fixed_width(der: &[u8], width: usize) -> Result<Vec<u8>, SigningFailed> {
    let (_, value) = EcdsaSigValue::from_der(der).map_err(failed)?;
    let mut fixed = vec![0; 2 * width];
    for (half, integer) in fixed.chunks_mut(width).zip([value.r, value.s]) {
        half.iter_mut().rev().zip(integer.as_ref().iter().rev()).for_each(|(to, from)| *to = *from);
    }
    Ok(fixed)
}

fn failed(cause: impl ToString) -> SigningFailed {
    SigningFailed::Key(cause.to_string())
}
