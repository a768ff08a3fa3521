//! A certificate's subject, in a form that compares equal however it was encoded or printed.

mod names;
mod parse;

use std::{fmt, str::FromStr};

use parse::InvalidSubject;
use x509_parser::{
    asn1_rs::{Any, Tag, ToDer},
    x509::X509Name,
};

/// The attributes of a distinguished name.
#[derive(Clone, Debug)]
pub struct Subject(Vec<Attribute>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Attribute {
    /// Dotted.
    oid: String,
    value: Value,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Value {
    Text(String),
    /// The DER of what is not text.
    Other(Vec<u8>),
}

impl Subject {
    pub(super) fn of(name: &X509Name<'_>) -> Self {
        let attributes = name
            .iter_attributes()
            .map(|it| Attribute { oid: it.attr_type().to_id_string(), value: Value::of(it.attr_value()) });
        Self(attributes.collect())
    }

    /// Compares attribute by attribute: as one text, `CN=a, O=b` could be forged within a single value.
    pub fn names(&self, certificate: &[u8]) -> bool {
        x509_parser::parse_x509_certificate(certificate).is_ok_and(|(_, parsed)| Self::of(parsed.subject()) == *self)
    }

    fn sorted(&self) -> Vec<&Attribute> {
        let mut attributes: Vec<_> = self.0.iter().collect();
        attributes.sort();
        attributes
    }
}

/// The order is ignored, since tools print it both ways.
impl PartialEq for Subject {
    fn eq(&self, other: &Self) -> bool {
        self.sorted() == other.sorted()
    }
}

impl FromStr for Subject {
    type Err = InvalidSubject;

    fn from_str(text: &str) -> Result<Self, InvalidSubject> {
        parse::attributes(text).map(Self)
    }
}

/// As the configuration takes it.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, Attribute { oid, value }) in self.0.iter().enumerate() {
            write!(f, "{}{}=", if index == 0 { "" } else { ", " }, names::name_of(oid))?;
            match value {
                Value::Text(text)
                    if text.contains([',', '+', ';', '\\']) || text.starts_with(['"', '#']) || text.trim() != text =>
                {
                    write!(f, "\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))?;
                }
                Value::Text(text) => f.write_str(text)?,
                Value::Other(der) => write!(f, "#{}", hex::encode(der))?,
            }
        }
        Ok(())
    }
}

impl Value {
    fn of(value: &Any<'_>) -> Self {
        let bytes = value.data;
        let text = match value.tag() {
            Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::NumericString | Tag::VisibleString => {
                String::from_utf8(bytes.to_vec()).ok()
            }
            // Not what T.61 says, but what openssl and Java do.
            Tag::TeletexString => Some(latin_1(bytes)),
            Tag::BmpString => utf_16(bytes),
            Tag::UniversalString => utf_32(bytes),
            _ => None,
        };
        text.map_or_else(|| Self::Other(value.to_der_vec().unwrap_or_else(|_| bytes.to_vec())), Self::Text)
    }
}

fn latin_1(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

fn utf_16(bytes: &[u8]) -> Option<String> {
    encoding_rs::UTF_16BE.decode_without_bom_handling_and_without_replacement(bytes).map(String::from)
}

fn utf_32(bytes: &[u8]) -> Option<String> {
    let (characters, []) = bytes.as_chunks::<4>() else { return None };
    characters.iter().map(|character| char::from_u32(u32::from_be_bytes(*character))).collect()
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

    use super::*;

    fn certificate(attributes: &[(DnType, &str)]) -> Vec<u8> {
        let mut parameters = CertificateParams::default();
        parameters.distinguished_name = DistinguishedName::new();
        attributes.iter().for_each(|(name, value)| parameters.distinguished_name.push(name.clone(), *value));
        parameters.self_signed(&KeyPair::generate().unwrap()).unwrap().der().to_vec()
    }

    #[test]
    fn a_subject_matches_in_any_order_but_only_whole() {
        let real = certificate(&[(DnType::OrganizationName, "Tax, Customs"), (DnType::CommonName, "a")]);
        let names = |text: &str| text.parse::<Subject>().unwrap().names(&real);
        assert!(names("CN=a,O=Tax\\, Customs") && names("subject=O = Tax\\, Customs, cn = a"));
        assert!(!names("CN=a") && !names("CN=A,O=Tax\\, Customs"));
    }

    #[test]
    fn one_value_cannot_pose_as_two_attributes() {
        let forged = certificate(&[(DnType::CommonName, "a, O=b")]);
        assert!(!"CN=a, O=b".parse::<Subject>().unwrap().names(&forged));
    }
}
