//! A certificate's subject, as an operator writes it.

use std::str::FromStr;

use x509_parser::objects::{oid_registry, oid2abbrev};

/// The attributes of a distinguished name. Their order is ignored, since tools print it both ways.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject(Vec<(String, String)>);

#[derive(Debug, thiserror::Error)]
#[error("write the whole subject like \"CN=registry, O=Population Register, C=EE\", with \\ before a comma in a value")]
pub struct InvalidSubject;

impl Subject {
    fn new(mut attributes: Vec<(String, String)>) -> Self {
        attributes.iter_mut().for_each(|(name, _)| name.make_ascii_uppercase());
        attributes.sort();
        Self(attributes)
    }

    /// Compares attribute by attribute: as one text, `CN=a, O=b` could be forged within a single value.
    pub fn names(&self, certificate: &[u8]) -> bool {
        let Ok((_, certificate)) = x509_parser::parse_x509_certificate(certificate) else { return false };
        let attributes = certificate.subject().iter_attributes().map(|attribute| {
            let oid = attribute.attr_type();
            let name = match oid2abbrev(oid, oid_registry()) {
                Ok("Email") => "emailAddress".to_owned(),
                Ok(name) => name.to_owned(),
                Err(_) => oid.to_id_string(),
            };
            Some((name, attribute.as_str().ok()?.to_owned()))
        });
        attributes.collect::<Option<_>>().is_some_and(|attributes| Self::new(attributes) == *self)
    }
}

impl FromStr for Subject {
    type Err = InvalidSubject;

    fn from_str(text: &str) -> Result<Self, InvalidSubject> {
        // NUL stands in for an escaped comma while the text is split.
        let text = text.trim().trim_start_matches("subject=").replace("\\,", "\0");
        let attributes = text.split(',').map(|attribute| {
            let (name, value) = attribute.split_once('=').ok_or(InvalidSubject)?;
            Ok((name.trim().to_owned(), value.trim().replace('\0', ",")))
        });
        attributes.collect::<Result<_, _>>().map(Self::new)
    }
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
