//! What a pair of Security Servers does to headers.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue};
use ring::digest::{SHA512, digest};
use uuid::Uuid;

use super::{Call, Fault, Spelling, ids};

/// In both directions.
const DROPPED: [&str; 15] = [
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "server",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "user-agent",
    "x-road-request-hash",
    "x-road-request-id",
];

/// Jetty looks these up without regard to case, and passes on its own spelling.
const KNOWN_MEDIA_TYPES: [&str; 6] =
    ["application/json", "application/x-www-form-urlencoded", "text/html", "text/json", "text/plain", "text/xml"];
const KNOWN_CHARSETS: [&str; 5] =
    ["", ";charset=UTF-8", "; charset=UTF-8", ";charset=ISO-8859-1", "; charset=ISO-8859-1"];
const KNOWN_VALUES: [(&str, &str); 7] = [
    ("accept-encoding", "gzip"),
    ("accept-encoding", "gzip, deflate"),
    ("accept-encoding", "gzip, deflate, br"),
    ("cache-control", "max-age=0"),
    ("cache-control", "no-cache"),
    ("content-encoding", "deflate"),
    ("content-encoding", "gzip"),
];

/// The width of the message log's column for it.
const ID_CHARS_MAX: usize = 255;

/// The consumer's server parses every copy of these two headers.
pub fn check_identifiers(headers: &HeaderMap) -> Result<(), Fault> {
    for value in headers.get_all("x-road-security-server") {
        let value = String::from_utf8_lossy(value.as_bytes());
        if ids::Id::parse(&value).is_none_or(|id| id.0.len() != 4) {
            return Err(Fault::client_proxy("InternalError", "Invalid SecurityServer Id"));
        }
    }
    for value in headers.get_all("x-road-represented-party") {
        let value = String::from_utf8_lossy(value.as_bytes());
        // Java's `split` drops empty parts at the end.
        let parts: Vec<_> = value.trim_end_matches('/').split('/').collect();
        if parts.len() > 2 || !parts.iter().all(|part| ids::is_well_formed(part, b"")) {
            return Err(Fault::client_proxy("InternalError", "Invalid RepresentedParty Id"));
        }
    }
    Ok(())
}

/// The last `X-Road-Id` goes into the message log, each byte as one character.
pub fn check_loggable(headers: &HeaderMap) -> Result<(), Fault> {
    match headers.get_all("x-road-id").iter().next_back() {
        Some(id) if id.len() > ID_CHARS_MAX => Err(Fault::our_log_refuses_writes()),
        _ => Ok(()),
    }
}

/// What the provider gets, but for `Host` and `Content-Length`.
pub fn towards_provider(call: &Call) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (name, value) in kept(&call.headers) {
        let known = match name.as_str() {
            "content-type" => known_media_type(value),
            _ => known_value(name, value),
        };
        let damage = |&byte| if (0x80..=0x9f).contains(&byte) { b'?' } else { byte };
        let damaged = || value.as_bytes().iter().map(damage).collect();
        headers.append(name, text(known.map_or_else(damaged, String::into_bytes)));
    }
    let instance = call.client.split('/').next().unwrap();
    headers.insert("x-road-request-id", text(Uuid::new_v4().to_string()));
    headers.entry("x-road-id").or_insert_with(|| text(format!("{instance}-{}", Uuid::new_v4())));
    headers.insert("connection", text("Keep-Alive"));
    headers.insert("user-agent", text("Apache-HttpClient/4.5.14 (Java/17.0.15)"));
    headers.entry("accept-encoding").or_insert(text("gzip,deflate"));
    headers
}

/// What the consumer gets, but for `Content-Length`. `sent` is what the provider got.
pub fn towards_consumer(call: &Call, sent: &HeaderMap, answered: &HeaderMap, release: Spelling) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (name, value) in kept(answered) {
        let known = known_media_type(value).filter(|_| name == "content-type" && release == Spelling::Old);
        let respelled = known.map(|known| text(known.to_lowercase().replace(' ', "")));
        headers.append(name, respelled.unwrap_or_else(|| value.clone()));
    }
    headers.insert("x-road-id", sent.get_all("x-road-id").iter().next_back().unwrap().clone());
    headers.insert("x-road-client", text(&call.client));
    headers.append("x-road-service", text(&call.service));
    headers.insert("x-road-request-id", sent["x-road-request-id"].clone());
    headers.insert("x-road-request-hash", text(request_hash(call, sent)));
    headers
}

/// The size of a head that starts with `line`.
pub fn head_size(line: &str, headers: &HeaderMap) -> usize {
    let fields = headers.iter().map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len());
    line.len() + fields.sum::<usize>() + "\r\n\r\n".len()
}

/// Has the real one's form and differs for each call, but cannot be recomputed by X-Road's rule.
fn request_hash(call: &Call, sent: &HeaderMap) -> String {
    let head = digest(&SHA512, sent["x-road-request-id"].as_bytes());
    let body = digest(&SHA512, &call.body);
    STANDARD.encode(digest(&SHA512, &[head.as_ref(), body.as_ref()].concat()))
}

fn kept(headers: &HeaderMap) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
    headers.iter().filter(|(name, _)| !DROPPED.contains(&name.as_str()))
}

fn known_media_type(value: &HeaderValue) -> Option<String> {
    let with_charsets = |base| KNOWN_CHARSETS.map(|charset| format!("{base}{charset}"));
    let mut known = KNOWN_MEDIA_TYPES.into_iter().flat_map(with_charsets);
    known.find(|known| known.as_bytes().eq_ignore_ascii_case(value.as_bytes()))
}

fn known_value(name: &HeaderName, value: &HeaderValue) -> Option<String> {
    KNOWN_VALUES
        .into_iter()
        .find(|(of, known)| name == of && known.as_bytes().eq_ignore_ascii_case(value.as_bytes()))
        .map(|(_, known)| known.into())
}

fn text(value: impl AsRef<[u8]>) -> HeaderValue {
    HeaderValue::from_bytes(value.as_ref()).unwrap()
}
