//! Making a key with a self-signed certificate.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use rcgen::{CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, KeyPair, KeyUsagePurpose};
use rsa::pkcs8::EncodePrivateKey;

use super::{Certificate, Identity, PrivateKey};

const DAY: Duration = Duration::from_hours(24);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// TLS with an RSA key, the only kind for which a Security Server has cipher suites.
    GatewayTls,
    Tls,
    Signing,
}

/// A new key, its certificate and a request for a CA to certify it, all as PEM.
pub struct Generated {
    pub key: String,
    pub certificate: String,
    pub request: String,
}

impl Generated {
    /// `hosts` are for clients that check names, such as curl; we and X-Road pin instead.
    pub fn new(purpose: Purpose, name: &str, hosts: &[String], days: u16) -> Result<Self> {
        let key = match purpose {
            // ring signs with RSA keys but cannot make them.
            Purpose::GatewayTls => {
                let key = rsa::RsaPrivateKey::new(&mut rsa::rand_core::OsRng, 2048)?;
                KeyPair::try_from(key.to_pkcs8_der()?.as_bytes())?
            }
            // rcgen's default is P-384, which ring signs with many times more slowly.
            Purpose::Tls | Purpose::Signing => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?,
        };
        let mut parameters = CertificateParams::new(hosts)?;
        parameters.distinguished_name = DistinguishedName::new();
        parameters.distinguished_name.push(DnType::CommonName, name);
        let now = SystemTime::now();
        parameters.not_before = (now - DAY).into();
        parameters.not_after = (now + DAY * u32::from(days)).into();
        if purpose == Purpose::Signing {
            parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::ContentCommitment];
        } else {
            parameters.extended_key_usages =
                vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        }
        Ok(Self {
            certificate: parameters.self_signed(&key)?.pem(),
            request: parameters.serialize_request(&key)?.pem()?,
            key: key.serialize_pem(),
        })
    }

    pub fn identity(&self) -> Result<Identity, super::Error> {
        Identity::new(Certificate::all_in(self.certificate.as_bytes())?, &PrivateKey::read(self.key.as_bytes(), "")?)
    }
}
