//! X-Road identifiers, read apart from the product's own parser so that the two check each other.

use std::fmt;

use percent_encoding::{percent_decode_str, percent_encode_byte};

/// The decoded parts of a member's, a subsystem's or a service's id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(pub Vec<String>);

impl Id {
    pub fn parse(text: &str) -> Option<Self> {
        let parts: Vec<_> = text.split('/').map(decode).collect::<Option<_>>()?;
        (3..=5).contains(&parts.len()).then_some(Self(parts))
    }

    /// An id that a test wrote, where a mistake is the test's own.
    pub fn known(text: &str) -> Self {
        Self::parse(text).unwrap_or_else(|| panic!("{text} is not an X-Road id"))
    }

    /// The first `parts` parts: 3 for the member, 4 for the subsystem.
    pub fn prefix(&self, parts: usize) -> Self {
        Self(self.0[..parts].to_vec())
    }

    pub fn object_type(&self) -> &'static str {
        ["MEMBER", "SUBSYSTEM", "SERVICE"][self.0.len() - 3]
    }

    /// As fault messages print it.
    pub fn labelled(&self) -> String {
        format!("{}:{}", self.object_type(), self.0.join("/"))
    }
}

/// The canonical form, with no more escapes than are needed.
impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, part) in self.0.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "/" })?;
            for byte in part.bytes() {
                if is_plain(byte) {
                    write!(f, "{}", char::from(byte))?;
                } else {
                    f.write_str(percent_encode_byte(byte))?;
                }
            }
        }
        Ok(())
    }
}

/// Whether `text` has only sound escapes, what a path segment may hold, and the bytes in `also`.
pub fn is_well_formed(text: &str, also: &[u8]) -> bool {
    let starts_with_hex = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    text.bytes().all(|byte| is_plain(byte) || byte == b'%' || also.contains(&byte))
        && text.split('%').skip(1).all(starts_with_hex)
}

fn is_plain(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-._~!$&'()*+,;=:@".contains(&byte)
}

fn decode(part: &str) -> Option<String> {
    let decoded = percent_decode_str(part).decode_utf8_lossy();
    (is_well_formed(part, b"") && !decoded.trim().is_empty()).then(|| decoded.into_owned())
}
