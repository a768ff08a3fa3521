//! A record or an erasable part inside a JSON file: version 1 as it is, and version 2 in base64.

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::value::{RawValue, to_raw_value};

use crate::model::codec::is_json;

/// As an export has it, in a string.
pub fn to_text(bytes: &[u8]) -> Result<String> {
    Ok(if is_json(bytes) { str::from_utf8(bytes)?.to_owned() } else { STANDARD.encode(bytes) })
}

pub fn from_text(text: &str) -> Result<Vec<u8>> {
    Ok(if is_json(text.as_bytes()) { text.into() } else { STANDARD.decode(text)? })
}

/// As an archive has it: an object, or else a string.
pub fn to_value(bytes: &[u8]) -> Result<Box<RawValue>> {
    Ok(if is_json(bytes) { serde_json::from_slice(bytes)? } else { to_raw_value(&STANDARD.encode(bytes))? })
}

pub fn from_value(value: &RawValue) -> Result<Vec<u8>> {
    let text = value.get();
    Ok(if is_json(text.as_bytes()) { text.into() } else { STANDARD.decode(serde_json::from_str::<&str>(text)?)? })
}
