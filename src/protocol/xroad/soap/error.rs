//! Why a SOAP request is refused.

use super::xml::{DEPTH_MAX, ENVELOPE};
use crate::protocol::xroad::id::InvalidId;

#[derive(Debug, thiserror::Error)]
pub enum InvalidSoap {
    #[error("the media type is not that of SOAP 1.1; send text/xml, alone or as the first part of a multipart body")]
    MediaType,
    #[error("the multipart body is malformed; check its boundary and the headers of its first part")]
    Multipart,
    #[error("the charset is unknown, or the envelope is not written in it; send UTF-8, and name no other charset")]
    Charset,
    #[error("the envelope is not well-formed XML ({0}); correct it")]
    Xml(String),
    #[error("SOAP does not allow a DOCTYPE; remove it")]
    Doctype,
    #[error("the envelope has too many elements, or nests them over {DEPTH_MAX} deep; leave out what is not needed")]
    TooComplex,
    #[error("the root is not a SOAP 1.1 Envelope; use the namespace {ENVELOPE}")]
    NotEnvelope,
    #[error("`{0}` is missing; add it, in the namespace {1}")]
    Missing(&'static str, &'static str),
    #[error("`{0}` is repeated; send it once")]
    Repeated(String),
    #[error("`{0}` holds elements; give it text only")]
    NotText(String),
    #[error("`protocolVersion` is not supported; set it to 4.0")]
    Version,
    #[error("the objectType of `{0}` does not fit its parts; set it to {1}")]
    ObjectType(&'static str, &'static str),
    #[error("the Body must hold one element, named after the service code; name it `{0}`")]
    Wrapper(String),
    #[error("{0} is not a valid X-Road id: {1}")]
    Id(&'static str, InvalidId),
}
