//! Views, and the pointers that name their fields.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// Cutting recurses once for each.
pub const SEGMENTS_MAX: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    pub name: String,
    /// `None` for no body and none of the publisher's headers.
    pub fields: Option<Vec<Pointer>>,
    /// Whether the key is passed on and, beside fields, the publisher's headers.
    pub key: bool,
}

impl View {
    pub const FULL: &str = "full";
    pub const KEY_ONLY: &str = "key-only";

    pub fn key_only() -> Self {
        Self { name: Self::KEY_ONLY.into(), fields: None, key: true }
    }
}

/// An RFC 6901 pointer, in which `*` is every element of an array.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Pointer(Vec<String>);

impl Pointer {
    pub fn segments(&self) -> &[String] {
        &self.0
    }
}

impl FromStr for Pointer {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let rest =
            text.strip_prefix('/').ok_or("a JSON pointer starts with a slash, like \"/address/municipality\"")?;
        if rest.split('~').skip(1).any(|after| !after.starts_with(['0', '1'])) {
            return Err("in a JSON pointer, write a tilde as ~0, and a slash in a name as ~1");
        }
        let segments: Vec<_> = rest.split('/').map(|segment| segment.replace("~1", "/").replace("~0", "~")).collect();
        if segments.iter().any(String::is_empty) {
            return Err("it has an empty name; remove the extra slash");
        }
        if segments.len() > SEGMENTS_MAX { Err("a pointer goes 32 levels deep at most") } else { Ok(Self(segments)) }
    }
}

impl fmt::Display for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|segment| write!(f, "/{}", segment.replace('~', "~0").replace('/', "~1")))
    }
}

impl TryFrom<String> for Pointer {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Pointer> for String {
    fn from(pointer: Pointer) -> Self {
        pointer.to_string()
    }
}
