//! Signing and verifying bytes with a member's key.

use std::sync::{Arc, LazyLock};

use chrono::{DateTime, Utc};
use ring::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use rustls::SignatureScheme;
use tokio::sync::Semaphore;
use x509_parser::{asn1_rs::FromDer, signature_value::EcdsaSigValue};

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

    pub(super) fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(self.algorithm.parts().1, &self.bytes).verify(message, signature).is_ok()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SigningFailed {
    #[error("the signing certificate expired on {0}")]
    Expired(DateTime<Utc>),
    #[error("the key could not sign: {0}")]
    Key(String),
}

#[derive(Clone, Debug)]
pub struct Signer {
    identity: Arc<Identity>,
    key_id: Arc<str>,
}

/// One slow signature a core: more threads would only take time from publishers.
static CORES: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)));

impl Signer {
    pub fn new(identity: Identity) -> Self {
        Self { key_id: identity.certificate().fingerprint().to_string().into(), identity: Arc::new(identity) }
    }

    pub fn key_id(&self) -> &Arc<str> {
        &self.key_id
    }

    pub fn algorithm(&self) -> Algorithm {
        self.identity.key_kind().into()
    }

    pub fn certificate(&self) -> &Certificate {
        self.identity.certificate()
    }

    pub(super) async fn sign(&self, message: String, now: DateTime<Utc>) -> Result<Vec<u8>, SigningFailed> {
        if now > self.certificate().not_after() {
            return Err(SigningFailed::Expired(self.certificate().not_after()));
        }
        if matches!(self.algorithm(), Algorithm::P256 | Algorithm::Ed25519) {
            return self.sign_here(&message);
        }
        // The others take most of a millisecond, too long for an I/O thread.
        let _core = CORES.acquire().await;
        let signer = self.clone();
        tokio::task::spawn_blocking(move || signer.sign_here(&message)).await.map_err(failed)?
    }

    fn sign_here(&self, message: &str) -> Result<Vec<u8>, SigningFailed> {
        let algorithm = self.algorithm();
        let signer = self.identity.key().choose_scheme(&[algorithm.parts().0]);
        let signature = signer.ok_or_else(|| failed(algorithm.name()))?.sign(message.as_bytes()).map_err(failed)?;
        match algorithm {
            Algorithm::P256 => fixed_width(&signature, 32),
            Algorithm::P384 => fixed_width(&signature, 48),
            _ => Ok(signature),
        }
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
