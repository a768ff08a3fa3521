//! Whether a CA vouches for a peer's certificate, and if not, why.

use der::{Decode, Encode, Tag, asn1::AnyRef};
use rustls::pki_types::{SubjectPublicKeyInfoDer, TrustAnchor, UnixTime};
use webpki::{ALL_VERIFICATION_ALGS, EndEntityCert, KeyUsage, RawPublicKeyEntity};
use x509_parser::{certificate::X509Certificate, parse_x509_certificate, time::ASN1Time, x509::X509Version};

use super::{Peer, Role};

/// Why a peer is not trusted. Each text follows "the peer's certificate".
#[derive(Debug, thiserror::Error)]
pub enum Distrust {
    #[error("is not listed, nor issued for this peer by a listed CA")]
    NotListed,
    #[error("is from a listed CA, but no `subject` in the configuration is the same as its own")]
    OtherSubject,
    #[error("has a listed subject, but is not from the CA listed for it, or came without its intermediate CA's")]
    OtherIssuer,
    #[error("is from a listed CA, but no subjectAltName in it names the host; a CN does not count")]
    OtherHost,
    #[error("has expired, or the certificate of its intermediate CA has")]
    Expired,
    #[error("is not valid yet; check the clocks")]
    NotValidYet,
    #[error("does not have {0} in its extendedKeyUsage")]
    OtherUsage(&'static str),
    #[error("is marked as a CA's own; issue it with CA:FALSE, or pin it")]
    IsAuthority,
    #[error(
        "names a listed CA, but is signed with another key, or with an algorithm that we cannot verify: SHA-1, ECDSA \
         with SHA-512, or RSA-PSS with a salt that is not as long as the hash"
    )]
    BadSignature,
    #[error("is X.509 version 1, which must come straight from a listed CA that has no name constraints")]
    IndirectVersion1,
    #[error("cannot be verified ({0})")]
    Other(webpki::Error),
}

pub fn verify(anchors: &[TrustAnchor<'_>], peer: &Peer, role: Role) -> Result<(), Distrust> {
    // webpki would find fault with the certificate itself first, which misleads if its CA is unknown anyway.
    let mut links = peer.chain().filter_map(|link| parse_x509_certificate(link).ok());
    if !links.any(|(_, link)| anchors.iter().any(|anchor| names_as_issuer(&link, anchor))) {
        return Err(Distrust::NotListed);
    }
    if let Ok((_, leaf)) = parse_x509_certificate(peer.leaf())
        && leaf.version() == X509Version::V1
        && leaf.extensions().is_empty()
    {
        return verify_version_1(anchors, &leaf);
    }
    let (usage, usage_name) = match role {
        Role::Client => (KeyUsage::client_auth(), "clientAuth"),
        Role::Server => (KeyUsage::server_auth(), "serverAuth"),
    };
    let verified = EndEntityCert::try_from(peer.leaf()).and_then(|leaf| {
        let now = UnixTime::now();
        leaf.verify_for_usage(ALL_VERIFICATION_ALGS, anchors, peer.intermediates(), now, usage, None, None).map(drop)
    });
    verified.map_err(|error| match error {
        webpki::Error::UnknownIssuer => Distrust::NotListed,
        webpki::Error::CertExpired { .. } => Distrust::Expired,
        webpki::Error::CertNotValidYet { .. } => Distrust::NotValidYet,
        webpki::Error::RequiredEkuNotFoundContext(_) => Distrust::OtherUsage(usage_name),
        webpki::Error::CaUsedAsEndEntity => Distrust::IsAuthority,
        webpki::Error::InvalidSignatureForPublicKey
        | webpki::Error::UnsupportedSignatureAlgorithmContext(_)
        | webpki::Error::UnsupportedSignatureAlgorithmForPublicKeyContext(_) => Distrust::BadSignature,
        other => Distrust::Other(other),
    })
}

/// `openssl x509 -req` makes these when it is given no extensions, and webpki does not read them.
/// With no extensions and no intermediate, only the signature and the dates are left to check.
fn verify_version_1(anchors: &[TrustAnchor<'_>], leaf: &X509Certificate<'_>) -> Result<(), Distrust> {
    let issuers: Vec<_> =
        anchors.iter().filter(|anchor| anchor.name_constraints.is_none() && names_as_issuer(leaf, anchor)).collect();
    let now = ASN1Time::now();
    if issuers.is_empty() {
        Err(Distrust::IndirectVersion1)
    } else if !issuers.iter().any(|issuer| has_signed(issuer, leaf)) {
        Err(Distrust::BadSignature)
    } else if now < leaf.validity().not_before {
        Err(Distrust::NotValidYet)
    } else if now > leaf.validity().not_after {
        Err(Distrust::Expired)
    } else {
        Ok(())
    }
}

/// An anchor holds its name and its key without the sequence around each.
fn names_as_issuer(certificate: &X509Certificate<'_>, anchor: &TrustAnchor<'_>) -> bool {
    AnyRef::from_der(certificate.issuer().as_raw()).is_ok_and(|name| name.value() == &*anchor.subject)
}

fn has_signed(anchor: &TrustAnchor<'_>, certificate: &X509Certificate<'_>) -> bool {
    let key = AnyRef::new(Tag::Sequence, &anchor.subject_public_key_info).and_then(|key| key.to_der());
    let Ok(key) = key.map(SubjectPublicKeyInfoDer::from) else { return false };
    let signed: &[u8] = certificate.tbs_certificate.as_ref();
    RawPublicKeyEntity::try_from(&key).is_ok_and(|key| {
        let signature = &certificate.signature_value.data;
        ALL_VERIFICATION_ALGS.iter().any(|algorithm| key.verify_signature(*algorithm, signed, signature).is_ok())
    })
}
