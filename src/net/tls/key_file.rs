//! Reading private keys from the files that openssl, keytool and Windows write.

use der::{
    Decode, Sequence,
    asn1::{AnyRef, OctetStringRef},
};
use p12_keystore::{Pkcs12Archive, error::Error as Pkcs12Error};
use x509_parser::asn1_rs::{Any, FromBer};

use super::{Certificate, Error, certificate, certificate::pem_blocks, secret::Secret};

const JKS: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const JCEKS: [u8; 4] = [0xce; 4];

/// The keys in a file, with any certificates that were stored beside them.
pub struct PrivateKey {
    /// A key store may hold several. The certificate says which one is meant.
    pub(super) secrets: Vec<Secret>,
    pub certificates: Vec<Certificate>,
}

/// RFC 5958, section 3.
#[derive(Sequence)]
struct EncryptedKey<'a> {
    algorithm: Vec<AnyRef<'a>>,
    data: OctetStringRef<'a>,
}

impl PrivateKey {
    /// Reads PKCS#8, PKCS#1 or SEC1, as PEM or DER, or else PKCS#12. The password is for the last.
    pub fn read(file: &[u8], password: &str) -> Result<Self, Error> {
        if file.starts_with(&JKS) || file.starts_with(&JCEKS) {
            return Err(Error::JavaKeyStore);
        }
        if is_pkcs12(file) {
            return Self::from_pkcs12(file, password);
        }
        if EncryptedKey::from_der(file).is_ok() {
            return Err(Error::EncryptedKey);
        }
        let blocks = pem_blocks(file)?;
        if blocks.is_empty() {
            return Ok(Self { secrets: vec![Secret::from_der(file)?], certificates: Vec::new() });
        }
        let block = blocks.iter().find(|block| block.tag().ends_with("PRIVATE KEY")).ok_or(Error::NoKey)?;
        if block.tag().starts_with("ENCRYPTED") || block.headers().get("DEK-Info").is_some() {
            return Err(Error::EncryptedKey);
        }
        if block.tag().starts_with("OPENSSH") {
            return Err(Error::OpenSshKey);
        }
        let certificates = Certificate::all_in(file).unwrap_or_default();
        Ok(Self { secrets: vec![Secret::from_der(block.contents())?], certificates })
    }

    fn from_pkcs12(file: &[u8], password: &str) -> Result<Self, Error> {
        let (trailing, _) = Any::from_ber(file).map_err(|_| Error::Pkcs12Damaged)?;
        let file = &file[..file.len() - trailing.len()];
        AnyRef::from_der(file).map_err(|_| Error::Pkcs12Form("it is encoded as BER, not DER".into()))?;
        let archive = Pkcs12Archive::from_pkcs12(file, password);
        let Pkcs12Archive { mut keys, certs, .. } = archive.map_err(pkcs12_cause)?;
        if keys.is_empty() {
            return Err(Error::NoKey);
        }
        keys.sort_by(|a, b| a.friendly_name.cmp(&b.friendly_name));
        let secrets: Vec<_> = keys.iter().filter_map(|bag| Secret::from_der(bag.key.as_der()).ok()).collect();
        if secrets.is_empty() {
            return Err(certificate::Error::UnusableKey.into());
        }
        let certificates = certs.iter().map(|bag| Certificate::from_der(bag.cert.as_der()));
        Ok(Self { secrets, certificates: certificates.collect::<Result<_, _>>()? })
    }
}

/// Whether it starts as a sequence whose first member is the version, 3. The rest may be BER, or missing.
fn is_pkcs12(file: &[u8]) -> bool {
    let [0x30, length, rest @ ..] = file else { return false };
    let length_bytes = usize::from(length.saturating_sub(0x80));
    rest.get(length_bytes..).is_some_and(|members| members.starts_with(&[0x02, 0x01, 0x03]))
}

fn pkcs12_cause(error: Pkcs12Error) -> Error {
    match error {
        Pkcs12Error::MacError(_) | Pkcs12Error::Pkcs5Error(_) | Pkcs12Error::UnpadError => Error::Pkcs12Password,
        other => Error::Pkcs12Form(other.to_string()),
    }
}
