//! From the bytes of a SOAP request to XML that is safe to parse.

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use roxmltree::{Document, Node, ParsingOptions};

use super::{error::InvalidSoap, xml::DEPTH_MAX};

const NODES_MAX: u32 = 2048;

/// The envelope in a body of this media type: the whole body, or its first part.
pub fn envelope_text(media_type: &str, body: &[u8]) -> Result<String, InvalidSoap> {
    let entity = [b"Content-Type: ", media_type.as_bytes(), b"\r\n\r\n", body].concat();
    let entity = mailparse::parse_mail(&entity).map_err(|_| InvalidSoap::Multipart)?;
    let is_multipart = entity.ctype.mimetype.starts_with("multipart/");
    let part = if is_multipart { entity.subparts.first().ok_or(InvalidSoap::Multipart)? } else { &entity };
    if !matches!((part.ctype.mimetype.as_str(), is_multipart), ("text/xml", _) | ("application/xop+xml", true)) {
        return Err(InvalidSoap::MediaType);
    }
    let charset = part.ctype.params.get("charset");
    let encoding = charset.map_or(Some(UTF_8), |label| Encoding::for_label_no_replacement(label.as_bytes()));
    let bytes = part.get_body_raw().map_err(|_| InvalidSoap::Multipart)?;
    let encoding = encoding.ok_or(InvalidSoap::Charset)?;
    let decode = |encoding: &'static Encoding| match encoding.decode(&bytes) {
        (text, _, false) => Some(text.into_owned()),
        (.., true) => None,
    };
    // A gateway labels every envelope UTF-8, but passes on its bytes as they are.
    let mislabelled = || single_byte_encoding(&bytes).filter(|_| encoding == UTF_8).and_then(decode);
    decode(encoding).or_else(mislabelled).ok_or(InvalidSoap::Charset)
}

/// The encoding in the XML declaration, or else ISO-8859-1. One with longer characters could hide markup from us
/// that the gateway saw, and so change who the client is.
fn single_byte_encoding(envelope: &[u8]) -> Option<&'static Encoding> {
    // Up to the first `>`, a declaration is ASCII.
    let start = envelope.split_inclusive(|byte| *byte == b'>').next()?;
    let start = String::from_utf8_lossy(start);
    let Some(fields) = start.strip_prefix("<?xml").filter(|rest| rest.starts_with([' ', '\t', '\r', '\n'])) else {
        return Some(WINDOWS_1252);
    };
    // roxmltree skips a declaration, but its fields are written as attributes are.
    let element = format!("<declaration{}/>", fields.strip_suffix("?>")?);
    let declaration = parse(&element).ok()?;
    let Some(label) = declaration.root_element().attribute("encoding") else { return Some(WINDOWS_1252) };
    Encoding::for_label(label.as_bytes()).filter(|encoding| encoding.is_single_byte())
}

pub(super) fn parse(text: &str) -> Result<Document<'_>, InvalidSoap> {
    let options = ParsingOptions { allow_dtd: false, nodes_limit: NODES_MAX, ..ParsingOptions::default() };
    let document = Document::parse_with_options(text, options).map_err(|error| match error {
        roxmltree::Error::DtdDetected => InvalidSoap::Doctype,
        roxmltree::Error::NodesLimitReached => InvalidSoap::TooComplex,
        error => InvalidSoap::Xml(error.to_string()),
    })?;
    let is_too_deep = |node: Node<'_, '_>| node.ancestors().filter(Node::is_element).nth(DEPTH_MAX).is_some();
    if document.descendants().any(is_too_deep) {
        return Err(InvalidSoap::TooComplex);
    }
    Ok(document)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn elements_nest_only_so_deep() {
        let nested = |depth: usize| format!("{}text{}", "<a>".repeat(depth), "</a>".repeat(depth));
        assert!(parse(&nested(DEPTH_MAX)).is_ok());
        for depth in [DEPTH_MAX + 1, 2000, 100_000] {
            assert!(matches!(parse(&nested(depth)), Err(InvalidSoap::TooComplex)), "{depth}");
        }
    }
}
