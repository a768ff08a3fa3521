//! From the bytes of a SOAP request to XML that is safe to parse.

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use quick_xml::{Reader, events::Event};
use roxmltree::{Document, ParsingOptions};

use super::soap::InvalidSoap;

pub(super) const DEPTH_MAX: usize = 32;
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
    let Ok(Event::Decl(declaration)) = Reader::from_str(&start).read_event() else { return Some(WINDOWS_1252) };
    let Some(label) = declaration.encoding() else { return Some(WINDOWS_1252) };
    Encoding::for_label(label.ok()?.as_bytes()).filter(|encoding| encoding.is_single_byte())
}

pub(super) fn parse(text: &str) -> Result<Document<'_>, InvalidSoap> {
    let malformed = |error: &dyn std::error::Error| InvalidSoap::Xml(error.to_string());
    // roxmltree has no limit on depth, so a parser that does not recurse goes first.
    let (mut reader, mut depth) = (Reader::from_str(text), 0);
    loop {
        match reader.read_event().map_err(|error| malformed(&error))? {
            Event::DocType(_) => return Err(InvalidSoap::Doctype),
            Event::Start(_) | Event::Empty(_) if depth == DEPTH_MAX => return Err(InvalidSoap::TooComplex),
            Event::Start(_) => depth += 1,
            Event::End(_) => depth = depth.saturating_sub(1),
            Event::Eof => break,
            _ => {}
        }
    }
    let options = ParsingOptions { allow_dtd: false, nodes_limit: NODES_MAX, ..ParsingOptions::default() };
    Document::parse_with_options(text, options).map_err(|error| match error {
        roxmltree::Error::NodesLimitReached => InvalidSoap::TooComplex,
        error => malformed(&error),
    })
}
