//! What a CloudEvent says about itself, in headers (binary mode) or in the body (structured and batched mode).

use std::{borrow::Cow, collections::BTreeSet, fmt, io::Read};

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http::header::CONTENT_ENCODING;
use percent_encoding::percent_decode_str;
use serde::{
    Deserialize, Deserializer,
    de::{Error, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{Envelope, Refusal, check_event_type, key_bytes, key_text, media_type, without_bom};

/// No room takes a larger body uncompressed.
const DECODED_BYTES_MAX: u64 = 64 << 20;
const EVENTS_MAX: usize = 100_000;

/// Those that the standard defines for an event in JSON.
pub const MEMBERS: [&str; 10] = [
    "specversion",
    "id",
    "source",
    "type",
    "subject",
    "time",
    "datacontenttype",
    "dataschema",
    "data_base64",
    "partitionkey",
];

/// How a body holds whole events.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Json,
    JsonBatch,
    /// Avro, Protobuf or XML, which we do not read.
    Other,
}

impl Format {
    /// `None` in binary mode, and for a message that is no CloudEvent.
    pub fn of(envelope: &Envelope) -> Option<Self> {
        match media_type(envelope.content_type.as_deref()?).as_str() {
            "application/cloudevents+json" => Some(Self::Json),
            "application/cloudevents-batch+json" => Some(Self::JsonBatch),
            other => other.starts_with("application/cloudevents").then_some(Self::Other),
        }
    }
}

/// An event in the JSON format. Its members are not parsed, so one of the wrong kind cannot hide another.
#[derive(Deserialize)]
pub struct JsonEvent<'a> {
    #[serde(borrow)]
    r#type: Option<&'a RawValue>,
    subject: Option<&'a RawValue>,
    partitionkey: Option<&'a RawValue>,
    pub data: Option<&'a RawValue>,
    pub data_base64: Option<&'a RawValue>,
}

/// The bytes in a `data_base64`.
pub fn from_base64(encoded: &RawValue) -> Option<Vec<u8>> {
    STANDARD.decode(serde_json::from_str::<String>(encoded.get()).ok()?).ok()
}

/// The attributes that we act on, with the encoding of their binding removed.
pub struct Attributes {
    event_type: Option<Vec<u8>>,
    /// Its `subject`, then its `partitionkey`.
    keys: Vec<String>,
}

impl Attributes {
    pub fn in_headers(envelope: &Envelope) -> Self {
        let attribute = |name| envelope.headers.get(name).map(|value| header_value(value));
        Self::new(attribute("ce-type"), [attribute("ce-subject"), attribute("ce-partitionkey")])
    }

    pub fn in_json(event: &JsonEvent<'_>) -> Self {
        let string = |value: &RawValue| serde_json::from_str::<String>(value.get()).ok().map(String::into_bytes);
        // A personal code is often written as a number.
        let key = |value: &RawValue| string(value).unwrap_or_else(|| value.get().into());
        // A type that is no string is as unusable as an empty one.
        let event_type = event.r#type.map(|value| string(value).unwrap_or_default());
        Self::new(event_type, [event.subject.map(key), event.partitionkey.map(key)])
    }

    fn new(event_type: Option<Vec<u8>>, keys: [Option<Vec<u8>>; 2]) -> Self {
        let keys = keys.into_iter().flatten().filter(|key| !key.is_empty());
        Self { event_type, keys: keys.map(|key| key_text(&key)).collect() }
    }

    /// As filters spell it, with what is not ASCII percent-encoded.
    pub fn event_type(&self) -> Result<Option<String>, Refusal> {
        let Some(bytes) = &self.event_type else { return Ok(None) };
        let spell = |byte: &u8| if byte.is_ascii() { char::from(*byte).into() } else { format!("%{byte:02X}") };
        let name: String = bytes.iter().map(spell).collect();
        let unusable = |rule| Refusal::InvalidEvent(format!("the CloudEvent's `type` is unusable: {rule}"));
        str::from_utf8(bytes).map_err(|_| unusable("its percent-encoding is not UTF-8"))?;
        check_event_type(&name).map_err(unusable)?;
        Ok(Some(name))
    }

    pub fn keys(&self) -> &[String] {
        &self.keys
    }
}

/// The value of a `ce-` header, as the HTTP binding reads it: unquoted, then percent-decoded once.
pub fn header_value(value: &str) -> Vec<u8> {
    let Some(quoted) = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else {
        return percent_decode_str(value).collect();
    };
    let mut unquoted = String::with_capacity(quoted.len());
    let mut characters = quoted.chars();
    while let Some(character) = characters.next() {
        unquoted.push(if character == '\\' { characters.next().unwrap_or(character) } else { character });
    }
    percent_decode_str(&unquoted).collect()
}

/// The JSON that holds the message's events, decompressed. It is empty if there is none.
pub fn json_text<'a>(envelope: &Envelope, body: &'a [u8]) -> Result<Cow<'a, [u8]>, Refusal> {
    if !matches!(Format::of(envelope), Some(Format::Json | Format::JsonBatch)) {
        return Ok(Cow::Borrowed(&[]));
    }
    decoded(envelope, body)
}

/// The body without its `Content-Encoding`.
pub fn decoded<'a>(envelope: &Envelope, body: &'a [u8]) -> Result<Cow<'a, [u8]>, Refusal> {
    let refuse = |cause: &str| Refusal::InvalidEvent(format!("the CloudEvent cannot be read: {cause}"));
    let mut decoder: Box<dyn Read> = match &content_codings(envelope)[..] {
        [] => return Ok(Cow::Borrowed(body)),
        [coding] if coding == "gzip" || coding == "x-gzip" => Box::new(MultiGzDecoder::new(body)),
        [coding] if coding == "deflate" => Box::new(ZlibDecoder::new(body)),
        _ => return Err(refuse("its Content-Encoding is neither gzip nor deflate; use one of those, or binary mode")),
    };
    let mut text = Vec::new();
    if decoder.by_ref().take(DECODED_BYTES_MAX + 1).read_to_end(&mut text).is_err() {
        return Err(refuse("the body is not compressed as its Content-Encoding says; correct one of them"));
    }
    if text.len() as u64 > DECODED_BYTES_MAX {
        return Err(refuse("it is over 64 MiB when decompressed; send a smaller one"));
    }
    Ok(Cow::Owned(text))
}

/// The codings that were applied to the body, in lower case.
pub fn content_codings(envelope: &Envelope) -> Vec<String> {
    let codings = envelope.header(&CONTENT_ENCODING).unwrap_or_default().split(',');
    let codings = codings.map(|coding| coding.trim().to_ascii_lowercase());
    codings.filter(|coding| !coding.is_empty() && coding != "identity").collect()
}

/// The events in what [`json_text`] gave.
pub fn json_events<'a>(envelope: &Envelope, text: &'a [u8]) -> Result<Vec<JsonEvent<'a>>, Refusal> {
    let text = without_bom(text);
    let (events, expected) = match Format::of(envelope) {
        _ if text.is_empty() => return Ok(Vec::new()),
        Some(Format::JsonBatch) => (
            serde_json::from_slice(text).map(|Batch(events)| events),
            format!("a batch of CloudEvents, which is a JSON array of up to {EVENTS_MAX} objects"),
        ),
        _ => (
            serde_json::from_slice(text).map(|event| vec![event]),
            "a structured CloudEvent, which is one JSON object that has no member twice".into(),
        ),
    };
    // Not the parser's own words, which may quote personal data.
    events.map_err(|error| {
        Refusal::InvalidEvent(format!(
            "the body is not {expected}; see line {}, column {}",
            error.line(),
            error.column()
        ))
    })
}

struct Batch<'a>(Vec<JsonEvent<'a>>);

impl<'de> Deserialize<'de> for Batch<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Batch<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut array: A) -> Result<Self, A::Error> {
        while let Some(event) = array.next_element()? {
            if self.0.len() == EVENTS_MAX {
                return Err(A::Error::custom("too many events"));
            }
            self.0.push(event);
        }
        Ok(self)
    }
}

/// Every key of a message, the main one first. It also finds those that an earlier release did not store.
pub fn keys_of(envelope: &Envelope, body: &[u8]) -> Vec<String> {
    let text = json_text(envelope, body).unwrap_or_default();
    let events = json_events(envelope, &text).unwrap_or_default();
    let events = events.iter().map(Attributes::in_json).chain([Attributes::in_headers(envelope)]);
    let stored = envelope.key.iter().chain(&envelope.related_keys).cloned();
    distinct(stored.chain(events.flat_map(|event| event.keys)))
}

impl Envelope {
    /// Adds those of `keys` that the message does not have yet.
    pub fn relate(&mut self, keys: impl IntoIterator<Item = String>) {
        let related = std::mem::take(&mut self.related_keys);
        let all = distinct(self.key.iter().cloned().chain(related).chain(keys));
        self.related_keys = all.into_iter().skip(usize::from(self.key.is_some())).collect();
    }
}

/// Two spellings of a key are one key.
fn distinct(keys: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    keys.filter(|key| seen.insert(key_bytes(key))).collect()
}
