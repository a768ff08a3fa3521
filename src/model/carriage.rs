//! What Security Servers can never carry. Most such refusals look like outages, so they would be retried for ever.

use percent_encoding::percent_decode_str;

use super::{Envelope, Refusal};
use crate::protocol::xroad::{ServiceId, header};

/// The size of its column in the message log.
const XROAD_ID_BYTES_MAX: usize = 255;
const METHODS: &str = "GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS, TRACE";
/// What a request's head of 8 KiB leaves for the sender, beside our own headers and the longest signature.
const CALL_HEAD_BYTES_MAX: usize = 6000;

impl Envelope {
    /// Whether Security Servers can pass this on as a request of its own. A refusal quotes nothing of the message.
    pub fn check_carried(&self) -> Result<(), Refusal> {
        let refuse = |name: http::HeaderName, rule| Err(Refusal::InvalidHeader(name.to_string(), rule));
        if self.header(&header::ID).is_some_and(|id| id.len() > XROAD_ID_BYTES_MAX) {
            return refuse(header::ID, "is over 255 characters, which Security Servers cannot log; send a shorter one");
        }
        if self.header(&header::SECURITY_SERVER).is_some_and(|id| id_parts(id) != Some(4)) {
            return refuse(header::SECURITY_SERVER, "must be INSTANCE/CLASS/CODE/SERVER, percent-encoded");
        }
        if self.header(&header::REPRESENTED_PARTY).is_some_and(|id| !matches!(id_parts(id), Some(1 | 2))) {
            return refuse(header::REPRESENTED_PARTY, "must be CLASS/CODE or CODE, percent-encoded");
        }
        let Some((method, target)) = self.request() else { return Ok(()) };
        if !METHODS.split(", ").any(|carried| method == carried) {
            return Err(Refusal::WrongMethod(METHODS));
        }
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        check_path(path).map_err(|cause| {
            Refusal::Invalid(format!("Security Servers refuse a path that {cause}; put free text in the query or body"))
        })?;
        if !is_encoded(query, "/?[]") {
            let rule =
                "Security Servers refuse a query with a stray % or any of \" < > \\ ^ ` { | }; percent-encode it";
            return Err(Refusal::Invalid(rule.into()));
        }
        Ok(())
    }

    /// [`Envelope::check_carried`] for a call, whose request line counts towards the size of its head.
    pub fn check_carried_to(&self, service: &ServiceId) -> Result<(), Refusal> {
        self.check_carried()?;
        let target = self.request().map_or(0, |(_, target)| target.len());
        let ids = 2 * (self.publisher.as_str().len() + service.as_str().len());
        if self.header_bytes() + self.event_type.as_ref().map_or(0, String::len) + target + ids > CALL_HEAD_BYTES_MAX {
            let rule =
                "the path, query and headers together are more than Security Servers take; move data into the body";
            return Err(Refusal::Invalid(rule.into()));
        }
        Ok(())
    }
}

/// The provider's server decodes the path, and then reads the result as a Java URI.
fn check_path(path: &str) -> Result<(), &'static str> {
    const ILLEGAL: &str = "%\"<>[\\]^`{|}";
    let decoded = percent_decode_str(path).decode_utf8().map_err(|_| "is not UTF-8")?;
    if decoded.contains(|character: char| character.is_whitespace() || character.is_control()) {
        return Err("has a space or a control character, even percent-encoded");
    }
    if decoded.contains(|character| ILLEGAL.contains(character)) || decoded.matches('#').count() > 1 {
        return Err("has any of % \" < > [ \\ ] ^ ` { | } or a second #, even percent-encoded");
    }
    if decoded.contains("..") {
        return Err("has two dots in a row");
    }
    // Jetty takes what follows a semicolon for a parameter, and no part of the segment.
    let mut inner_segments = path.split('/').rev().skip(1).filter(|segment| !segment.is_empty());
    if path.contains("//") || inner_segments.any(|segment| segment.starts_with(';')) {
        return Err("has an empty segment");
    }
    Ok(())
}

/// How many parts an id has, if X-Road can read each.
fn id_parts(id: &str) -> Option<usize> {
    let is_blank = |part| percent_decode_str(part).decode_utf8_lossy().trim().is_empty();
    id.split('/').try_fold(0, |count, part| (is_encoded(part, "") && !is_blank(part)).then_some(count + 1))
}

/// Whether `text` has only whole escapes, what RFC 3986 allows in a path segment, and the characters in `also`.
fn is_encoded(text: &str, also: &str) -> bool {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "-._~!$&'()*+,;=:@%".contains(it) || also.contains(it);
    let is_escape = |rest: &str| rest.get(..2).is_some_and(|digits| digits.bytes().all(|it| it.is_ascii_hexdigit()));
    text.chars().all(is_allowed) && text.split('%').skip(1).all(is_escape)
}
