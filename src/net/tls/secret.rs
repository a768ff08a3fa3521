//! One private key, and pairing it with a certificate.

use std::sync::Arc;

use der::{
    Decode, Encode, Sequence,
    asn1::{AnyRef, BitStringRef, ObjectIdentifier, OctetStringRef},
};
use rsa::pkcs8::PrivateKeyInfo;
use rustls::{crypto::ring::sign::any_supported_type, pki_types::PrivateKeyDer, sign::SigningKey};

use super::{Certificate, Error, KeyKind, certificate};

const P256: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.3.1.7");
const P384: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.132.0.34");

pub enum Secret {
    Whole(Arc<dyn SigningKey>),
    /// An EC key without its public point, as Java writes it. ring needs the point, and the certificate has it.
    Scalar(Vec<u8>),
}

/// RFC 5915, section 3.
#[derive(Sequence)]
struct EcPrivateKey<'a> {
    version: u8,
    scalar: OctetStringRef<'a>,
    #[asn1(context_specific = "0", optional = "true")]
    curve: Option<AnyRef<'a>>,
    #[asn1(context_specific = "1", optional = "true")]
    point: Option<BitStringRef<'a>>,
}

impl Secret {
    /// Reads PKCS#8, PKCS#1 or SEC1.
    pub fn from_der(der: &[u8]) -> Result<Self, Error> {
        let key = PrivateKeyDer::try_from(der).map_err(|_| Error::NoKey)?;
        if let Ok(whole) = any_supported_type(&key) {
            return Ok(Self::Whole(whole));
        }
        AnyRef::from_der(der).map_err(|_| Error::DamagedKey)?;
        let (sec1, curve) = match PrivateKeyInfo::from_der(der) {
            Ok(pkcs8) => (pkcs8.private_key, pkcs8.algorithm.parameters),
            Err(_) => (der, None),
        };
        let key = EcPrivateKey::from_der(sec1).map_err(|_| certificate::Error::UnusableKey)?;
        match curve.or(key.curve).and_then(|curve| curve.decode_as::<ObjectIdentifier>().ok()) {
            Some(named) if named != P256 && named != P384 => Err(certificate::Error::UnusableKey.into()),
            _ => Ok(Self::Scalar(key.scalar.as_bytes().to_vec())),
        }
    }

    /// `None` unless this is the certificate's key.
    pub fn key_of(&self, certificate: &Certificate) -> Option<Arc<dyn SigningKey>> {
        let key = match self {
            Self::Whole(key) => key.clone(),
            Self::Scalar(scalar) => with_point(scalar, certificate)?,
        };
        let is_match = *key.public_key()? == *certificate.key_info();
        is_match.then_some(key)
    }
}

/// ring refuses a point that does not follow from the scalar.
fn with_point(scalar: &[u8], certificate: &Certificate) -> Option<Arc<dyn SigningKey>> {
    let width: usize = match certificate.key_kind().ok()? {
        KeyKind::P256 => 32,
        KeyKind::P384 => 48,
        KeyKind::Ed25519 | KeyKind::Rsa => return None,
    };
    // Some tools write it as a number, with fewer or more leading zeros.
    let digits = &scalar[scalar.iter().position(|byte| *byte != 0)?..];
    let mut scalar = vec![0; width.checked_sub(digits.len())?];
    scalar.extend_from_slice(digits);
    let key = EcPrivateKey {
        version: 1,
        scalar: OctetStringRef::new(&scalar).ok()?,
        curve: None,
        point: Some(BitStringRef::from_bytes(certificate.public_key()).ok()?),
    };
    any_supported_type(&PrivateKeyDer::Sec1(key.to_der().ok()?.into())).ok()
}
