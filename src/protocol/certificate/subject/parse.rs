//! Reading a subject as openssl and keytool print it. Neither keeps to RFC 4514 by default.

use x509_parser::asn1_rs::{Any, FromDer};

use super::{Attribute, Value, latin_1, names::oid_of, utf_16};

#[derive(Debug, thiserror::Error)]
pub enum InvalidSubject {
    #[error(
        "write the whole subject like \"CN=registry, O=Population Register, C=EE\", with \\ before a comma in a value"
    )]
    Form,
    #[error("{0:?} is not a known attribute; correct it, or write its object identifier, like 2.5.4.97")]
    UnknownAttribute(String),
    #[error("the value of {0} is empty or not text; copy the subject from `openssl x509 -noout -subject`")]
    Value(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    /// `CN=a, O=J\C3\BCri`
    Commas,
    /// `/CN=a/O=J\xC3\xBCri`, as `openssl -subj` takes it and older versions print it.
    Slashes,
}

pub fn attributes(text: &str) -> Result<Vec<Attribute>, InvalidSubject> {
    let text = text.trim();
    let text = ["subject=", "Subject:", "Owner:"].iter().find_map(|label| text.strip_prefix(label)).unwrap_or(text);
    let (style, mut rest) = match text.trim_start().strip_prefix('/') {
        Some(rest) => (Style::Slashes, rest),
        None => (Style::Commas, text),
    };
    let mut attributes = Vec::new();
    loop {
        let (name, after) = rest.split_once('=').ok_or(InvalidSubject::Form)?;
        let name = name.trim();
        if name.is_empty() || name.contains(',') {
            return Err(InvalidSubject::Form);
        }
        let oid = oid_of(name).ok_or_else(|| InvalidSubject::UnknownAttribute(name.to_owned()))?;
        let (written, next) = style.split_value(after.trim_start()).ok_or(InvalidSubject::Form)?;
        let value = style.value(written).ok_or_else(|| InvalidSubject::Value(name.to_owned()))?;
        attributes.push(Attribute { oid, value });
        match next {
            Some(next) => rest = next,
            None => return Ok(attributes),
        }
    }
}

impl Style {
    /// The value at the start of `text` as it is written, and the attributes after it. `None` if a quote is left open.
    fn split_value(self, text: &str) -> Option<(&str, Option<&str>)> {
        let mut is_quoted = false;
        let mut characters = text.char_indices().peekable();
        while let Some((at, character)) = characters.next() {
            let rest = &text[at + character.len_utf8()..];
            let is_end = match (character, self) {
                ('\\', _) => {
                    characters.next_if(|(_, next)| self.escapes(*next));
                    false
                }
                ('"', Self::Commas) => {
                    is_quoted = at == 0;
                    false
                }
                _ if is_quoted => false,
                (',' | '\n', Self::Commas) => true,
                // Not every tool escapes these in a value.
                ('+', _) | (';', Self::Commas) | ('/', Self::Slashes) => {
                    rest.split_once('=').is_some_and(|(name, _)| oid_of(name.trim()).is_some())
                }
                _ => false,
            };
            if is_end {
                return Some((&text[..at], Some(rest)));
            }
        }
        (!is_quoted).then_some((text, None))
    }

    fn escapes(self, character: char) -> bool {
        match self {
            Self::Commas => r#",+"\<>;=# "#.contains(character),
            Self::Slashes => "/+".contains(character),
        }
    }

    fn value(self, written: &str) -> Option<Value> {
        let trimmed = written.trim_end();
        if let Some(der) = trimmed.strip_prefix('#').and_then(|digits| hex::decode(digits).ok())
            && let Ok(([], value)) = Any::from_der(&der)
        {
            return Some(Value::of(&value));
        }
        let text = match self {
            Self::Commas => {
                let quoted = trimmed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
                let backslashes = trimmed.len() - trimmed.trim_end_matches('\\').len();
                let keeps_a_space = backslashes % 2 == 1 && written[trimmed.len()..].starts_with(' ');
                let plain = &written[..trimmed.len() + usize::from(keeps_a_space)];
                String::from_utf8(self.unescape(quoted.unwrap_or(plain))).ok()?
            }
            // These are the certificate's own bytes, whatever its string type.
            Self::Slashes => match self.unescape(written) {
                bytes if bytes.contains(&0) => utf_16(&bytes)?,
                bytes => String::from_utf8(bytes).unwrap_or_else(|error| latin_1(error.as_bytes())),
            },
        };
        (!text.is_empty() && !text.contains(['\0', char::REPLACEMENT_CHARACTER])).then_some(Value::Text(text))
    }

    /// A backslash that escapes nothing stands for itself.
    fn unescape(self, text: &str) -> Vec<u8> {
        let hex_mark = if self == Self::Slashes { "x" } else { "" };
        let mut bytes = Vec::new();
        let mut rest = text;
        while let Some((plain, escape)) = rest.split_once('\\') {
            bytes.extend_from_slice(plain.as_bytes());
            if let Some((digits, after)) = escape.strip_prefix(hex_mark).and_then(|it| it.split_at_checked(2))
                && let Ok(byte) = hex::decode(digits)
            {
                bytes.extend(byte);
                rest = after;
            } else if escape.starts_with(|next| self.escapes(next)) {
                bytes.push(escape.as_bytes()[0]);
                rest = &escape[1..];
            } else {
                bytes.push(b'\\');
                rest = escape;
            }
        }
        bytes.extend_from_slice(rest.as_bytes());
        bytes
    }
}
