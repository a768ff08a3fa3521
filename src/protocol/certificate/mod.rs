//! An X.509 certificate, and reading one from a file.

mod subject;

use std::fmt;

use chrono::{DateTime, Utc};
use ring::digest::{SHA256, digest};
use rustls_pki_types::CertificateDer;
use serde::{Deserialize, Serialize};
use x509_parser::{
    oid_registry::{OID_EC_P256, OID_NIST_EC_P384, OID_SIG_ED25519},
    public_key::PublicKey,
    x509::SubjectPublicKeyInfo,
};

pub use self::subject::Subject;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("its PEM text is damaged ({0}); copy the file again")]
    Pem(#[from] pem::PemError),
    #[error("it holds no X.509 certificate; give one as PEM or DER. openssl takes them out of a .p7b or .p12 file")]
    NoCertificate,
    #[error("its key is not of a usable kind; use P-256, P-384, Ed25519, or RSA of 2048 to 4096 bits")]
    UnusableKey,
}

/// The SHA-256 of a certificate, shown as lower-case hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of(der: &[u8]) -> Self {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(digest(&SHA256, der).as_ref());
        Self(bytes)
    }
}

/// Also as `openssl x509 -fingerprint` prints it.
impl TryFrom<String> for Fingerprint {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut bytes = [0; 32];
        let digits = text.rsplit('=').next().unwrap_or_default().trim().replace(':', "");
        hex::decode_to_slice(digits, &mut bytes).map_err(|_| "give the certificate's SHA-256, as 64 hex digits")?;
        Ok(Self(bytes))
    }
}

impl From<Fingerprint> for String {
    fn from(fingerprint: Fingerprint) -> Self {
        fingerprint.to_string()
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    P256,
    P384,
    Ed25519,
    Rsa,
}

impl KeyKind {
    fn of(key: &SubjectPublicKeyInfo<'_>) -> Option<Self> {
        let curve = key.algorithm.parameters.as_ref().and_then(|parameters| parameters.as_oid().ok());
        match key.parsed().ok()? {
            PublicKey::RSA(rsa) if rsa.modulus.len() >= 2048 / 8 => Some(Self::Rsa),
            PublicKey::EC(_) if curve == Some(OID_EC_P256) => Some(Self::P256),
            PublicKey::EC(_) if curve == Some(OID_NIST_EC_P384) => Some(Self::P384),
            _ if key.algorithm.algorithm == OID_SIG_ED25519 => Some(Self::Ed25519),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Certificate {
    der: CertificateDer<'static>,
    key_kind: Option<KeyKind>,
    key_info: Vec<u8>,
    public_key: Vec<u8>,
    subject: String,
    issuer: String,
    not_before: DateTime<Utc>,
    not_after: DateTime<Utc>,
}

impl Certificate {
    /// Parses with x509-parser, because webpki refuses the X.509 v1 certificates that X-Road accepts.
    pub fn from_der(der: &[u8]) -> Result<Self, Error> {
        let (rest, parsed) = x509_parser::parse_x509_certificate(der).map_err(|_| Error::NoCertificate)?;
        let time = |seconds| DateTime::from_timestamp(seconds, 0).ok_or(Error::NoCertificate);
        Ok(Self {
            der: der[..der.len() - rest.len()].to_vec().into(),
            key_kind: KeyKind::of(parsed.public_key()),
            key_info: parsed.public_key().raw.to_vec(),
            public_key: parsed.public_key().subject_public_key.data.to_vec(),
            subject: Subject::of(parsed.subject()).to_string(),
            issuer: Subject::of(parsed.issuer()).to_string(),
            not_before: time(parsed.validity().not_before.timestamp())?,
            not_after: time(parsed.validity().not_after.timestamp())?,
        })
    }

    /// Every certificate in a PEM or DER file: at least one.
    pub fn all_in(file: &[u8]) -> Result<Vec<Self>, Error> {
        let blocks = pem_blocks(file)?;
        let blocks = blocks.iter().filter(|block| block.tag().ends_with("CERTIFICATE"));
        let found = blocks.map(|block| Self::from_der(block.contents())).collect::<Result<Vec<_>, _>>()?;
        if found.is_empty() { Ok(vec![Self::from_der(file)?]) } else { Ok(found) }
    }

    /// The certificates in a file, less those that only issued another: pinning a chain must not
    /// let its CA in.
    pub fn leaves_in(file: &[u8]) -> Result<Vec<Self>, Error> {
        let all = Self::all_in(file)?;
        let issued = |ca: &Self| all.iter().any(|other| ca.has_issued(other));
        let leaves: Vec<_> = all.iter().filter(|certificate| !issued(certificate)).cloned().collect();
        leaves.iter().try_for_each(|leaf| leaf.key_kind().map(drop))?;
        if leaves.is_empty() { Err(Error::NoCertificate) } else { Ok(leaves) }
    }

    /// By name alone, which is enough to put a file's certificates in order.
    pub fn has_issued(&self, other: &Self) -> bool {
        other.issuer == self.subject && other.subject != self.subject
    }

    pub fn der(&self) -> &CertificateDer<'static> {
        &self.der
    }

    pub fn pem(&self) -> String {
        let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        pem::encode_config(&pem::Pem::new("CERTIFICATE", self.der.to_vec()), config)
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.der)
    }

    pub fn key_kind(&self) -> Result<KeyKind, Error> {
        self.key_kind.ok_or(Error::UnusableKey)
    }

    /// ring takes an EC point only in the uncompressed form.
    pub fn has_usable_key(&self) -> bool {
        match self.key_kind {
            Some(KeyKind::P256 | KeyKind::P384) => self.public_key.first() == Some(&0x04),
            Some(KeyKind::Ed25519 | KeyKind::Rsa) => true,
            None => false,
        }
    }

    /// The whole SubjectPublicKeyInfo.
    pub fn key_info(&self) -> &[u8] {
        &self.key_info
    }

    /// The bare key, as ring takes it.
    pub fn public_key(&self) -> &[u8] {
        &self.public_key
    }

    pub fn subject(&self) -> &str {
        &self.subject
    }

    pub fn not_before(&self) -> DateTime<Utc> {
        self.not_before
    }

    pub fn not_after(&self) -> DateTime<Utc> {
        self.not_after
    }
}

/// Also in UTF-16 with a byte order mark, as PowerShell's `>` writes it.
pub fn pem_blocks(file: &[u8]) -> Result<Vec<pem::Pem>, Error> {
    let (text, ..) = encoding_rs::UTF_8.decode(file);
    Ok(pem::parse_many(text.as_bytes())?)
}
