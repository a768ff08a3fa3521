//! The algorithms, and verifying bytes with a public key.

use ring::signature::{self, UnparsedPublicKey, VerificationAlgorithm};

use crate::protocol::certificate::{self, Certificate, KeyKind};

/// An algorithm of RFC 9421, section 3.3.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
pub enum Algorithm {
    #[strum(serialize = "ecdsa-p256-sha256")]
    P256,
    #[strum(serialize = "ecdsa-p384-sha384")]
    P384,
    #[strum(serialize = "ed25519")]
    Ed25519,
    #[strum(serialize = "rsa-v1_5-sha256")]
    Rsa,
    /// Verified but never chosen: fewer subscribers' libraries and hardware keys have it.
    #[strum(serialize = "rsa-pss-sha512")]
    RsaPss,
}

impl Algorithm {
    pub fn name(self) -> &'static str {
        self.into()
    }

    fn verification(self) -> &'static dyn VerificationAlgorithm {
        match self {
            Self::P256 => &signature::ECDSA_P256_SHA256_FIXED,
            Self::P384 => &signature::ECDSA_P384_SHA384_FIXED,
            Self::Ed25519 => &signature::ED25519,
            Self::Rsa => &signature::RSA_PKCS1_2048_8192_SHA256,
            Self::RsaPss => &signature::RSA_PSS_2048_8192_SHA512,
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
    pub fn of(certificate: &Certificate) -> Result<Self, certificate::Error> {
        Ok(Self { algorithm: certificate.key_kind()?.into(), bytes: certificate.public_key().to_vec() })
    }

    pub fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(self.algorithm.verification(), &self.bytes).verify(message, signature).is_ok()
    }
}
