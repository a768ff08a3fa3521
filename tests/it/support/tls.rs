//! TLS that trusts exact certificates, as X-Road does, with no chain, name or expiry check.

use std::sync::Arc;

use parking_lot::RwLock;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::ring::cipher_suite;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme,
};

use super::pki::Identity;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    /// TLS 1.2 and 1.3.
    Modern,
    /// TLS 1.2 with ECDHE_RSA only: all that rustls and a Security Server have in common.
    Gateway,
}

/// The certificates that a peer may present. Clones share one list.
#[derive(Clone, Debug)]
pub struct Pins(Arc<RwLock<Option<Vec<CertificateDer<'static>>>>>);

impl Pins {
    pub fn of(identities: &[&Identity]) -> Self {
        let pins = Self::any();
        pins.set(identities);
        pins
    }

    /// Any certificate or none. A peer that shows one must still hold its key.
    pub fn any() -> Self {
        Self(Arc::default())
    }

    pub fn set(&self, identities: &[&Identity]) {
        *self.0.write() = Some(identities.iter().map(|it| it.certificate.clone()).collect());
    }

    pub fn list(&self) -> Vec<CertificateDer<'static>> {
        self.0.read().clone().unwrap_or_default()
    }

    pub fn set_list(&self, certificates: Vec<CertificateDer<'static>>) {
        *self.0.write() = Some(certificates);
    }

    pub fn allow(&self, peer: Option<&CertificateDer<'_>>) -> bool {
        self.0.read().as_ref().is_none_or(|pins| pins.iter().any(|pin| Some(pin) == peer))
    }
}

pub fn client_config(own: Option<&Identity>, pins: &Pins, profile: Profile) -> Arc<ClientConfig> {
    let provider = provider(profile);
    let verifier = Verifier::new(pins, &provider);
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(versions(profile))
        .unwrap()
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    Arc::new(match own {
        Some(own) => builder.with_client_auth_cert(vec![own.certificate.clone()], own.key()).unwrap(),
        None => builder.with_no_client_auth(),
    })
}

pub fn server_config(own: &Identity, pins: &Pins, profile: Profile) -> Arc<ServerConfig> {
    let provider = provider(profile);
    let verifier = Verifier::new(pins, &provider);
    let config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(versions(profile))
        .unwrap()
        .with_client_cert_verifier(verifier)
        .with_single_cert(vec![own.certificate.clone()], own.key());
    Arc::new(config.unwrap())
}

#[allow(deprecated)] // Only for its lack of post-quantum algorithms.
fn provider(profile: Profile) -> Arc<CryptoProvider> {
    let mut provider = rustls::crypto::ring::default_provider();
    // P-384 would spend a benchmark's processor time on the harness.
    provider.kx_groups.sort_by_key(|group| group.name() == rustls::NamedGroup::secp384r1);
    if profile == Profile::Gateway {
        provider.cipher_suites = vec![
            cipher_suite::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
            cipher_suite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
        ];
    }
    Arc::new(provider)
}

fn versions(profile: Profile) -> &'static [&'static rustls::SupportedProtocolVersion] {
    static TLS12_ONLY: &[&rustls::SupportedProtocolVersion] = &[&rustls::version::TLS12];
    match profile {
        Profile::Modern => rustls::ALL_VERSIONS,
        Profile::Gateway => TLS12_ONLY,
    }
}

#[derive(Debug)]
struct Verifier {
    pins: Pins,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verdict = Result<HandshakeSignatureValid, Error>;

impl Verifier {
    fn new(pins: &Pins, provider: &CryptoProvider) -> Arc<Self> {
        let algorithms = provider.signature_verification_algorithms;
        Arc::new(Self { pins: pins.clone(), algorithms })
    }

    fn pinned(&self, peer: &CertificateDer<'_>) -> Result<(), Error> {
        let refusal = CertificateError::ApplicationVerificationFailure;
        self.pins.allow(Some(peer)).then_some(()).ok_or(refusal.into())
    }

    fn tls12(&self, text: &[u8], peer: &[u8], signed: &DigitallySignedStruct) -> Verdict {
        let key = public_key(peer)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        // In TLS 1.2 an ECDSA scheme does not fix the curve, so it maps to several algorithms.
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        schemes
            .flat_map(|(_, algorithms)| algorithms.iter())
            .any(|algorithm| key.verify_signature(*algorithm, text, signed.signature()).is_ok())
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn tls13(&self, text: &[u8], peer: &[u8], signed: &DigitallySignedStruct) -> Verdict {
        let key = public_key(peer)?;
        rustls::crypto::verify_tls13_signature_with_raw_key(text, &key, signed, &self.algorithms)
    }
}

/// Read with x509-parser, because webpki refuses X.509 v1.
fn public_key(certificate: &[u8]) -> Result<SubjectPublicKeyInfoDer<'_>, Error> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?;
    Ok(parsed.tbs_certificate.subject_pki.raw.into())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        peer: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.pinned(peer).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        text: &[u8],
        peer: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict {
        self.tls12(text, peer, signed)
    }

    fn verify_tls13_signature(
        &self,
        text: &[u8],
        peer: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict {
        self.tls13(text, peer, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl ClientCertVerifier for Verifier {
    fn client_auth_mandatory(&self) -> bool {
        !self.pins.allow(None)
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        peer: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.pinned(peer).map(|()| ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        text: &[u8],
        peer: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict {
        self.tls12(text, peer, signed)
    }

    fn verify_tls13_signature(
        &self,
        text: &[u8],
        peer: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict {
        self.tls13(text, peer, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
