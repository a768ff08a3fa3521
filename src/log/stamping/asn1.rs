//! The structures of RFC 3161, 5035 and 5652, borrowing from their input.
//!
//! The owned types of the `cms` and `x509-cert` crates will not do: they allocate a declared length
//! before they check it, and sort each set in quadratic time, which also reorders what was signed.

use der::{
    Decode, DecodeValue, EncodeValue, FixedTag, Header, Length, Reader, Sequence, SliceReader, Tag, Writer,
    asn1::{AnyRef, BitStringRef, IntRef, ObjectIdentifier, OctetStringRef, Utf8StringRef},
};

pub const fn oid(dotted: &str) -> ObjectIdentifier {
    ObjectIdentifier::new_unwrap(dotted)
}

/// A `SET OF`, kept as it came.
pub struct Set<'a>(&'a [u8]);

impl<'a> Set<'a> {
    /// The encoding of each member.
    pub fn members(&self) -> der::Result<Vec<&'a [u8]>> {
        let mut reader = SliceReader::new(self.0)?;
        let mut members = Vec::new();
        while !reader.is_finished() {
            members.push(reader.tlv_bytes()?);
        }
        Ok(members)
    }

    pub fn decode_all<T: Decode<'a>>(&self) -> der::Result<Vec<T>> {
        self.members()?.into_iter().map(T::from_der).collect()
    }
}

impl FixedTag for Set<'_> {
    const TAG: Tag = Tag::Set;
}

impl<'a> DecodeValue<'a> for Set<'a> {
    fn decode_value<R: Reader<'a>>(reader: &mut R, header: Header) -> der::Result<Self> {
        reader.read_slice(header.length).map(Self)
    }
}

impl EncodeValue for Set<'_> {
    fn value_len(&self) -> der::Result<Length> {
        self.0.len().try_into()
    }

    fn encode_value(&self, writer: &mut impl Writer) -> der::Result<()> {
        writer.write(self.0)
    }
}

#[derive(Sequence)]
pub struct Algorithm<'a> {
    pub id: ObjectIdentifier,
    pub parameters: Option<AnyRef<'a>>,
}

// RFC 3161, 2.4.

#[derive(Sequence)]
pub struct MessageImprint<'a> {
    pub algorithm: Algorithm<'a>,
    pub digest: OctetStringRef<'a>,
}

#[derive(Sequence)]
pub struct TimeStampReq<'a> {
    pub version: u8,
    pub imprint: MessageImprint<'a>,
    pub nonce: u128,
    pub cert_req: bool,
}

#[derive(Sequence)]
pub struct TimeStampResp<'a> {
    pub status: StatusInfo<'a>,
    pub token: Option<AnyRef<'a>>,
}

#[derive(Sequence)]
pub struct StatusInfo<'a> {
    pub status: u32,
    pub text: Option<Vec<Utf8StringRef<'a>>>,
    pub failures: Option<BitStringRef<'a>>,
}

#[derive(Sequence)]
pub struct TstInfo<'a> {
    pub version: u8,
    /// Untyped, because `ObjectIdentifier` cannot hold one that is made from a UUID.
    pub policy: AnyRef<'a>,
    pub imprint: MessageImprint<'a>,
    pub serial: IntRef<'a>,
    /// Untyped, because `GeneralizedTime` refuses fractions of a second.
    pub time: AnyRef<'a>,
    pub accuracy: Option<Vec<AnyRef<'a>>>,
    pub ordering: Option<bool>,
    pub nonce: Option<IntRef<'a>>,
    #[asn1(context_specific = "0", optional = "true")]
    pub name_hint: Option<AnyRef<'a>>,
    #[asn1(context_specific = "1", tag_mode = "IMPLICIT", optional = "true")]
    pub extensions: Option<Vec<Extension<'a>>>,
}

#[derive(Sequence)]
pub struct Extension<'a> {
    pub id: AnyRef<'a>,
    pub critical: Option<bool>,
    pub value: OctetStringRef<'a>,
}

// RFC 5652, 3 and 5.

#[derive(Sequence)]
pub struct ContentInfo<'a> {
    pub content_type: ObjectIdentifier,
    #[asn1(context_specific = "0")]
    pub content: AnyRef<'a>,
}

#[derive(Sequence)]
pub struct SignedData<'a> {
    pub version: u8,
    pub digest_algorithms: Set<'a>,
    pub encapsulated: ContentInfo<'a>,
    #[asn1(context_specific = "0", tag_mode = "IMPLICIT", optional = "true")]
    pub certificates: Option<Set<'a>>,
    #[asn1(context_specific = "1", tag_mode = "IMPLICIT", optional = "true")]
    pub revocations: Option<Set<'a>>,
    pub signers: Set<'a>,
}

#[derive(Sequence)]
pub struct SignerInfo<'a> {
    pub version: u8,
    /// An `IssuerAndSerial`, or a subject key identifier under the tag `[0]`.
    pub id: AnyRef<'a>,
    pub digest_algorithm: Algorithm<'a>,
    #[asn1(context_specific = "0", tag_mode = "IMPLICIT", optional = "true")]
    pub signed: Option<Set<'a>>,
    pub signature_algorithm: Algorithm<'a>,
    pub signature: OctetStringRef<'a>,
    #[asn1(context_specific = "1", tag_mode = "IMPLICIT", optional = "true")]
    pub unsigned: Option<Set<'a>>,
}

#[derive(Sequence)]
pub struct IssuerAndSerial<'a> {
    pub issuer: AnyRef<'a>,
    pub serial: IntRef<'a>,
}

#[derive(Sequence)]
pub struct Attribute<'a> {
    pub id: ObjectIdentifier,
    pub values: Set<'a>,
}

// RFC 5035, 5.4. Version 1 is version 2 without the algorithm.

#[derive(Sequence)]
pub struct SigningCertificate<'a> {
    pub certificates: Vec<EssCertId<'a>>,
    pub policies: Option<AnyRef<'a>>,
}

#[derive(Sequence)]
pub struct EssCertId<'a> {
    pub algorithm: Option<Algorithm<'a>>,
    pub hash: OctetStringRef<'a>,
    pub issuer_serial: Option<AnyRef<'a>>,
}

// RFC 4055, 3.1.

#[derive(Sequence)]
pub struct PssParameters<'a> {
    #[asn1(context_specific = "0", optional = "true")]
    pub hash: Option<Algorithm<'a>>,
    #[asn1(context_specific = "1", optional = "true")]
    pub mask: Option<Algorithm<'a>>,
    #[asn1(context_specific = "2", optional = "true")]
    pub salt_length: Option<u32>,
    #[asn1(context_specific = "3", optional = "true")]
    pub trailer: Option<u8>,
}
