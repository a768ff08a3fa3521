//! Identifiers, kept in one canonical encoding so that equal text means equal identity.

use std::{borrow::Cow, fmt, ops::RangeInclusive, str::FromStr, sync::Arc};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

/// X-Road's own limit.
const PART_CHARS_MAX: usize = 255;
/// A delivery names up to four ids, and its head must stay under a gateway's 8 KiB.
const ENCODED_BYTES_MAX: usize = 512;
const RAW_PUNCTUATION: &str = "-._~!$&'()*+,;=:@%";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')')
    .remove(b'+')
    .remove(b',')
    .remove(b'=');

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidId {
    #[error("it has {found} part(s), but the form is {form}")]
    Parts { found: usize, form: &'static str },
    #[error("one of its parts is empty, `.` or `..`")]
    Blank,
    #[error("{0:?} must be percent-encoded")]
    Unescaped(char),
    #[error("X-Road does not allow {0:?} in an id")]
    Forbidden(char),
    #[error("its percent-encoding is not UTF-8")]
    Encoding,
    #[error("it is over {PART_CHARS_MAX} characters in one part or {ENCODED_BYTES_MAX} bytes in all")]
    TooLong,
}

/// A member (`INSTANCE/CLASS/CODE`) or one of its subsystems. The two are different identities.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ClientId(Arc<str>);

impl ClientId {
    /// Reads an id as a person types it: percent-encoding is understood but not required.
    pub fn from_typed(text: &str) -> Result<Self, InvalidId> {
        Self::from_parts(text.split('/').map(str::trim))
    }

    pub fn from_parts<'a>(parts: impl IntoIterator<Item = &'a str>) -> Result<Self, InvalidId> {
        canonical(parts, 3..=4, "INSTANCE/CLASS/CODE or INSTANCE/CLASS/CODE/SUBSYSTEM").map(Self)
    }

    pub fn is_subsystem(&self) -> bool {
        self.0.split('/').count() == 4
    }

    pub fn member(&self) -> Self {
        match self.0.rsplit_once('/') {
            Some((member, _)) if self.is_subsystem() => Self(member.into()),
            _ => self.clone(),
        }
    }

    /// Whether `other` is this id or, when this is a member, one of its subsystems.
    pub fn covers(&self, other: &Self) -> bool {
        other.0.strip_prefix(&*self.0).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// Of a room: its service with the code `room`.
    pub fn room_service(&self) -> ServiceId {
        ServiceId(format!("{self}/room").into())
    }

    /// The decoded parts, instance first.
    pub fn parts(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.0.split('/').map(|part| percent_decode_str(part).decode_utf8_lossy())
    }
}

/// `INSTANCE/CLASS/CODE/SUBSYSTEM/SERVICE`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ServiceId(Arc<str>);

impl ServiceId {
    /// Reads an id as a person types it: percent-encoding is understood but not required.
    pub fn from_typed(text: &str) -> Result<Self, InvalidId> {
        Self::from_parts(text.split('/').map(str::trim))
    }

    pub fn from_parts<'a>(parts: impl IntoIterator<Item = &'a str>) -> Result<Self, InvalidId> {
        canonical(parts, 5..=5, "INSTANCE/CLASS/CODE/SUBSYSTEM/SERVICE").map(Self)
    }

    pub fn owner(&self) -> ClientId {
        ClientId(self.0.rsplit_once('/').unwrap_or_default().0.into())
    }
}

macro_rules! wire_form {
    ($($id:ty),*) => {$(
        impl $id {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        /// Reads an id as X-Road does in a path or header.
        impl FromStr for $id {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                let allowed = |c: char| c.is_ascii_alphanumeric() || c == '/' || RAW_PUNCTUATION.contains(c);
                match text.chars().find(|c| !allowed(*c)) {
                    Some(raw) => Err(InvalidId::Unescaped(raw)),
                    None => Self::from_parts(text.split('/')),
                }
            }
        }

        impl TryFrom<String> for $id {
            type Error = InvalidId;

            fn try_from(text: String) -> Result<Self, InvalidId> {
                text.parse()
            }
        }

        impl fmt::Display for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    )*};
}
wire_form!(ClientId, ServiceId);

fn canonical<'a>(
    parts: impl IntoIterator<Item = &'a str>,
    count: RangeInclusive<usize>,
    form: &'static str,
) -> Result<Arc<str>, InvalidId> {
    let mut id = String::new();
    let mut found = 0;
    for part in parts {
        if found > 0 {
            id.push('/');
        }
        id.extend(utf8_percent_encode(&decode(part)?, ESCAPED));
        found += 1;
        if id.len() > ENCODED_BYTES_MAX {
            return Err(InvalidId::TooLong);
        }
    }
    if count.contains(&found) { Ok(id.into()) } else { Err(InvalidId::Parts { found, form }) }
}

/// Refuses what no Security Server registers. A broken or doubled escape leaves a `%`, which is such.
fn decode(part: &str) -> Result<Cow<'_, str>, InvalidId> {
    let part = percent_decode_str(part).decode_utf8().map_err(|_| InvalidId::Encoding)?;
    let forbidden = |c: &char| c.is_control() || ":;/\\%\u{200b}\u{feff}".contains(*c);
    if let Some(character) = part.chars().find(forbidden) {
        Err(InvalidId::Forbidden(character))
    } else if matches!(part.trim(), "" | "." | "..") {
        Err(InvalidId::Blank)
    } else if part.chars().count() > PART_CHARS_MAX {
        Err(InvalidId::TooLong)
    } else {
        Ok(part)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn client(text: &str) -> ClientId {
        text.parse().unwrap()
    }

    #[test]
    fn ids_are_decoded_once_and_compared_exactly() {
        assert_eq!(client("D%45V/COM/%31111/consum%65r"), client("DEV/COM/1111/consumer"));
        assert_ne!(client("dev/COM/1111"), client("DEV/COM/1111"));
        assert_eq!(client("DEV/COM/1/s%c3%bcs%20a%2Bb").as_str(), "DEV/COM/1/s%C3%BCs%20a+b");
        assert_eq!(ClientId::from_typed(" DEV / COM/1/süs a+b"), Ok(client("DEV/COM/1/s%C3%BCs%20a+b")));
    }

    #[test]
    fn a_member_covers_its_own_subsystems_only() {
        let member = client("DEV/COM/1");
        assert!(member.covers(&member) && member.covers(&client("DEV/COM/1/a")));
        assert!(!member.covers(&client("DEV/COM/11/a")) && !member.covers(&client("XYZ/COM/1/a")));
        assert!(!client("DEV/COM/1/a").covers(&client("DEV/COM/1/ab")));
        assert!(!client("DEV/COM/1/a").covers(&member));
    }

    #[test]
    fn each_malformed_service_id_names_its_fault() {
        for (last, fault) in [
            ("", InvalidId::Blank),
            ("%20", InvalidId::Blank),
            ("..", InvalidId::Blank),
            ("%2e%2E", InvalidId::Blank),
            ("%252e", InvalidId::Forbidden('%')),
            ("%zz", InvalidId::Forbidden('%')),
            ("a%2Fb", InvalidId::Forbidden('/')),
            ("a%0D%0A", InvalidId::Forbidden('\r')),
            ("a?b", InvalidId::Unescaped('?')),
            ("a#b", InvalidId::Unescaped('#')),
            ("%ff", InvalidId::Encoding),
            (&"x".repeat(256), InvalidId::TooLong),
        ] {
            assert_eq!(format!("A/B/C/D/{last}").parse::<ServiceId>(), Err(fault), "{last}");
        }
        assert!(matches!("A/B/C/D".parse::<ServiceId>(), Err(InvalidId::Parts { found: 4, .. })));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn every_spelling_of_an_id_is_the_same_id(
            parts in prop::collection::vec("[a-zA-Z0-9][a-z ?#+,.=_ä€-]{0,8}", 3..=4),
            escape in prop::collection::vec(any::<bool>(), 32),
        ) {
            let spell = |part: &String| -> String {
                let bytes = part.bytes().zip(&escape);
                bytes.map(|(byte, escape)| match byte {
                    byte if byte.is_ascii_alphanumeric() && !escape => char::from(byte).to_string(),
                    byte => format!("%{byte:02x}"),
                }).collect()
            };
            let id = client(&parts.iter().map(spell).collect::<Vec<_>>().join("/"));
            prop_assert_eq!(id.parts().collect::<Vec<_>>(), parts);
            prop_assert_eq!(&client(id.as_str()), &id);
            prop_assert!(id.member().covers(&id));
        }

        #[test]
        fn an_accepted_service_id_stays_inside_its_own_path(code in "(%2[eEfF5]|%0[ad]|%3F|[./?#a\r\n ]){1,4}") {
            if let Ok(id) = format!("A/B/C/D/{code}").parse::<ServiceId>() {
                let uri: http::Uri = format!("/r1/{id}").parse().unwrap();
                let last = uri.path().strip_prefix("/r1/A/B/C/D/").unwrap();
                let last = percent_decode_str(last).decode_utf8().unwrap();
                prop_assert!(uri.query().is_none() && !last.contains(['/', '%', '\r', '\n']));
                prop_assert!(last != "." && last != "..");
                prop_assert_eq!(id.owner(), client("A/B/C/D"));
            }
        }
    }
}
