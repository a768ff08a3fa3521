//! A time-stamp token, and what it says.

use chrono::{DateTime, NaiveDateTime, Utc};
use der::{
    Decode, Tag, Tagged,
    asn1::{AnyRef, ObjectIdentifier, OctetStringRef},
};

use super::{
    Error, Stamp, algorithm,
    asn1::{ContentInfo, Set, SignedData, SignerInfo, TstInfo, oid},
    authority, require, signer,
};
use crate::protocol::{Digest, certificate::Certificate};

pub const SIZE_MAX: usize = 64 * 1024;

const SIGNED_DATA: ObjectIdentifier = oid("1.2.840.113549.1.7.2");
const TST_INFO: ObjectIdentifier = oid("1.2.840.113549.1.9.16.1.4");

/// Checks that a DER token stamps `digest`, and that its signer is one of `trusted` or leads to one.
///
/// Certificates are judged at the time in the token, so it outlives them. Revocation is not checked.
pub fn verify(token: &[u8], digest: Digest, trusted: &[Certificate]) -> Result<Stamp, Error> {
    Token::parse(token)?.verify(digest, trusted)
}

/// Well-formed, but not yet verified.
pub struct Token<'a> {
    pub info: TstInfo<'a>,
    /// `info` as it was signed.
    pub content: &'a [u8],
    signer: SignerInfo<'a>,
    certificates: Vec<&'a [u8]>,
}

impl<'a> Token<'a> {
    pub fn parse(der: &'a [u8]) -> Result<Self, Error> {
        require(der.len() <= SIZE_MAX, Error::TooLarge)?;
        // RFC 3161, 2.4.2: signed data around a TSTInfo, with no signature but the authority's.
        let outer = ContentInfo::from_der(der)?;
        require(outer.content_type == SIGNED_DATA, Error::Invalid("it is not signed data"))?;
        let signed: SignedData = outer.content.decode_as()?;
        require(signed.encapsulated.content_type == TST_INFO, Error::Invalid("what is signed is not a time-stamp"))?;
        let [signer] = signed.signers.members()?[..] else {
            return Err(Error::Invalid("it does not have exactly one signer"));
        };
        let content = signed.encapsulated.content.decode_as::<OctetStringRef>()?.as_bytes();
        let info = TstInfo::from_der(content)?;
        info.policy.tag().assert_eq(Tag::ObjectIdentifier)?;
        require(info.version == 1, Error::Invalid("its version is not 1"))?;
        let critical = info.extensions.iter().flatten().any(|extension| extension.critical == Some(true));
        require(!critical, Error::Unsupported("a critical extension".into()))?;
        let certificates = signed.certificates.as_ref().map(Set::members).transpose()?.unwrap_or_default();
        Ok(Self { info, content, signer: SignerInfo::from_der(signer)?, certificates })
    }

    pub fn verify(&self, digest: Digest, trusted: &[Certificate]) -> Result<Stamp, Error> {
        let known = trusted.iter().map(|certificate| &certificate.der()[..]).chain(self.certificates.iter().copied());
        let certificate = signer::verify(&self.signer, TST_INFO, self.content, known)?;
        // RFC 3161, 2.2: both the algorithm and the value of the imprint.
        let imprint = &self.info.imprint;
        let sha256 = algorithm::hash(&imprint.algorithm)? == &ring::digest::SHA256;
        require(sha256 && imprint.digest.as_bytes() == digest.as_bytes(), Error::OtherDigest)?;
        let time = time(self.info.time).ok_or(Error::Invalid("its time is not a date and time in UTC"))?;
        let stamp = Stamp { time, authority: certificate.subject().to_owned() };
        // Last, so that `Untrusted` means that all else holds.
        authority::check(&certificate, &stamp, &self.certificates, trusted)?;
        Ok(stamp)
    }
}

/// RFC 3161, 2.4.2: `YYYYMMDDhhmmss[.s...]Z`.
fn time(value: AnyRef<'_>) -> Option<DateTime<Utc>> {
    value.tag().assert_eq(Tag::GeneralizedTime).ok()?;
    let text = str::from_utf8(value.value()).ok()?;
    // chrono alone would take signs, spaces and short fields.
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let time = NaiveDateTime::parse_from_str(text, "%Y%m%d%H%M%S%.fZ").ok()?;
    (digits == 14).then(|| time.and_utc())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_utc_with_any_fraction() {
        let read = |text: &str| time(AnyRef::new(Tag::GeneralizedTime, text.as_bytes()).unwrap());
        assert_eq!(read("19990609001326Z"), "1999-06-09T00:13:26Z".parse().ok());
        assert_eq!(read("19990609001326.34352Z").unwrap().timestamp_subsec_micros(), 343_520);
        assert_eq!(read("19990609001326.123456789012Z").unwrap().timestamp_subsec_nanos(), 123_456_789);
        for bad in ["", "19990609001326", "19990609001326.Z", "1999060900132Z", "19990230001326Z", "19990609001326+02"]
        {
            assert_eq!(read(bad), None, "{bad}");
        }
    }
}
