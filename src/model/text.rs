//! Keeping other people's text harmless.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

/// `text` with control and direction characters escaped, so that it cannot steer a terminal.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if steers(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// One line of JSON, with the characters escaped that JSON allows but a terminal obeys.
pub fn printable_json(value: &serde_json::Value) -> String {
    let escape = |mut json: String, character: char| {
        if steers(character) {
            json.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            json.push(character);
        }
        json
    };
    let json = value.to_string();
    if json.contains(steers) { json.chars().fold(String::new(), escape) } else { json }
}

fn steers(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Windows tools start UTF-8 with a byte order mark, which RFC 8259 lets a JSON parser ignore.
pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// The secret in a file that holds one.
pub fn first_line(file: &[u8]) -> Result<String, std::str::Utf8Error> {
    Ok(str::from_utf8(without_bom(file))?.lines().next().unwrap_or_default().to_owned())
}

/// Any bytes as a message's key, which travels in a header.
pub fn key_text(bytes: &[u8]) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
    percent_encode(bytes, ESCAPED).to_string()
}

/// The reverse of [`key_text`].
pub fn key_bytes(text: &str) -> Vec<u8> {
    percent_decode_str(text).collect()
}

/// The start of `bytes`, as text.
pub fn excerpt(bytes: &[u8], bytes_max: usize) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(bytes_max)]).into_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_and_line_breaks_are_shown_not_obeyed() {
        assert_eq!(super::printable("ä\x1b[2J\r\n\u{202e}"), "ä\\u{1b}[2J\\r\\n\\u{202e}");
        assert_eq!(super::printable_json(&"ä\u{9b}2J\n".into()), r#""ä\u009b2J\n""#);
    }
}
