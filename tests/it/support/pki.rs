//! Throwaway keys and certificates.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use rcgen::{BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};
use rsa::pkcs8::EncodePrivateKey;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    P256,
    P384,
    Ed25519,
    /// RSA keys are slow to make, so all identities of this kind share one.
    Rsa2048,
    /// A second shared key, which a world's server has, for when two RSA keys must differ.
    OtherRsa2048,
}

impl Kind {
    /// One for each algorithm.
    pub const ALL: [Self; 4] = [Self::P256, Self::P384, Self::Ed25519, Self::Rsa2048];

    fn key(self) -> KeyPair {
        match self {
            Self::P256 => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap(),
            Self::P384 => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap(),
            Self::Ed25519 => KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap(),
            Self::Rsa2048 => rsa_key(&RSA_KEY),
            Self::OtherRsa2048 => rsa_key(&OTHER_RSA_KEY),
        }
    }
}

static RSA_KEY: OnceLock<Vec<u8>> = OnceLock::new();
static OTHER_RSA_KEY: OnceLock<Vec<u8>> = OnceLock::new();
static GATEWAY_KEY: OnceLock<Vec<u8>> = OnceLock::new();

fn rsa_key(cache: &OnceLock<Vec<u8>>) -> KeyPair {
    let der = cache.get_or_init(|| {
        let key = rsa::RsaPrivateKey::new(&mut rsa::rand_core::OsRng, 2048).unwrap();
        key.to_pkcs8_der().unwrap().as_bytes().to_vec()
    });
    KeyPair::from_pkcs8_der_and_sign_algo(&der.as_slice().into(), &rcgen::PKCS_RSA_SHA256).unwrap()
}

/// A certificate and its key.
#[derive(Clone)]
pub struct Identity {
    pub certificate: CertificateDer<'static>,
    pkcs8: Vec<u8>,
}

/// Where an identity was written.
pub struct Files {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Identity {
    /// Self-signed, with `name` as its common name, and valid for a year.
    pub fn new(kind: Kind, name: &str) -> Self {
        Self::self_signed(&params(&[("CN", name)]), &kind.key())
    }

    pub fn expired(kind: Kind, name: &str) -> Self {
        Self::valid_until(kind, name, SystemTime::now() - DAY)
    }

    pub fn expiring_in(kind: Kind, name: &str, left: Duration) -> Self {
        Self::valid_until(kind, name, SystemTime::now() + left)
    }

    /// Like a Security Server's internal certificate, which stock verifiers refuse: it claims to
    /// be a CA, and does not name the address that it is reached at.
    pub fn stock_gateway() -> Self {
        let mut params = params(&[("CN", "ss1")]);
        params.not_after = params.not_before + 7300 * DAY;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![
            KeyUsagePurpose::DigitalSignature,
            KeyUsagePurpose::ContentCommitment,
            KeyUsagePurpose::KeyEncipherment,
            KeyUsagePurpose::KeyCertSign,
        ];
        let names = ["ss1.example", "ss1"].map(String::from);
        params.subject_alt_names = CertificateParams::new(names).unwrap().subject_alt_names;
        Self::self_signed(&params, &rsa_key(&GATEWAY_KEY))
    }

    pub fn key(&self) -> PrivateKeyDer<'static> {
        PrivatePkcs8KeyDer::from(self.pkcs8.clone()).into()
    }

    pub fn certificate_pem(&self) -> String {
        to_pem("CERTIFICATE", &self.certificate)
    }

    pub fn key_pem(&self) -> String {
        to_pem("PRIVATE KEY", &self.pkcs8)
    }

    /// The certificate's SHA-256 in lower-case hex, which is also a signature's `keyid`.
    pub fn fingerprint(&self) -> String {
        hex::encode(ring::digest::digest(&ring::digest::SHA256, &self.certificate))
    }

    /// The public key in the form that `ring::signature::UnparsedPublicKey` takes.
    pub fn public_key(&self) -> Vec<u8> {
        let (_, parsed) = x509_parser::parse_x509_certificate(&self.certificate).unwrap();
        parsed.public_key().subject_public_key.data.to_vec()
    }

    /// Writes `{stem}.crt` and `{stem}.key` in PEM, replacing what was there.
    pub fn write(&self, folder: &Path, stem: &str) -> Files {
        let certificate = folder.join(format!("{stem}.crt"));
        let key = folder.join(format!("{stem}.key"));
        fs::write(&certificate, self.certificate_pem()).unwrap();
        let mut options = fs::File::options();
        options.write(true).create(true).truncate(true).mode(0o600);
        options.open(&key).unwrap().write_all(self.key_pem().as_bytes()).unwrap();
        Files { certificate, key }
    }

    fn valid_until(kind: Kind, name: &str, end: SystemTime) -> Self {
        let mut params = params(&[("CN", name)]);
        params.not_after = end.into();
        Self::self_signed(&params, &kind.key())
    }

    fn self_signed(params: &CertificateParams, key: &KeyPair) -> Self {
        let certificate = params.self_signed(key).unwrap().der().clone();
        Self { certificate, pkcs8: key.serialize_der() }
    }
}

/// A certificate authority.
pub struct Authority {
    pub identity: Identity,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let (mut params, key) = (params(&[("CN", name)]), Kind::P256.key());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Self { identity: Identity::self_signed(&params, &key), issuer: Issuer::new(params, key) }
    }

    pub fn issue_for_host(&self, host: &str) -> Identity {
        let (mut params, key) = (params(&[("CN", host)]), Kind::P256.key());
        params.subject_alt_names = CertificateParams::new([host.to_owned()]).unwrap().subject_alt_names;
        Identity {
            certificate: params.signed_by(&key, &self.issuer).unwrap().der().clone(),
            pkcs8: key.serialize_der(),
        }
    }

    /// `subject` is like `[("C", "DEV"), ("O", "GOV"), ("CN", "1001")]`. Other attributes go by
    /// their dotted object identifier.
    pub fn issue(&self, kind: Kind, subject: &[(&str, &str)]) -> Identity {
        let key = kind.key();
        let certificate = params(subject).signed_by(&key, &self.issuer).unwrap().der().clone();
        Identity { certificate, pkcs8: key.serialize_der() }
    }
}

fn params(subject: &[(&str, &str)]) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    for &(attribute, value) in subject {
        let attribute = match attribute {
            "C" => DnType::CountryName,
            "O" => DnType::OrganizationName,
            "OU" => DnType::OrganizationalUnitName,
            "CN" => DnType::CommonName,
            oid => DnType::CustomDnType(oid.split('.').map(|arc| arc.parse().unwrap()).collect()),
        };
        params.distinguished_name.push(attribute, value);
    }
    // The default derives from the key, so identities that share one could come out identical.
    params.serial_number = Some(fastrand::u64(1..).into());
    let now = SystemTime::now();
    params.not_before = (now - 30 * DAY).into();
    params.not_after = (now + 365 * DAY).into();
    params
}

fn to_pem(label: &str, der: &[u8]) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new(label, der), config)
}
