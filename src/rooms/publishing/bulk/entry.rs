//! One entry of a bulk publish, whose fields say what a single publish says in headers.

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use percent_encoding::{AsciiSet, utf8_percent_encode};
use serde_json::value::RawValue;

use super::json;
use crate::{
    model::{Draft, Envelope, Refusal, grants::Labels},
    net::inbound::check_names,
    protocol::Digest,
    rooms::{
        Room,
        publishing::{IDEMPOTENCY_KEY_BYTES_MAX, RELATED_KEYS_MAX, labels::ATTRIBUTE_VALUES_MAX},
    },
};

/// Keeps an entry's place, since the request's idempotency key covers the others by their indexes.
pub const OMITTED: &str = r#""omitted""#;
const FIELDS: [&str; 9] = [
    "json",
    "body",
    "content_type",
    "event_type",
    "key",
    "related_keys",
    "attributes",
    "restriction",
    "idempotency_key",
];
/// What the rules of a single publish call a field.
const HEADERS: [(&str, &str); 6] = [
    ("X-Road-Room-Related-Keys", "`related_keys`"),
    ("X-Road-Room-Attributes", "`attributes`"),
    ("X-Road-Room-Restriction", "`restriction`"),
    ("X-Road-Room-Event-Type", "`event_type`"),
    ("X-Road-Room-Key", "`key`"),
    ("header x-road-room-key", "`key`"),
];

pub fn of_cloud_event(envelope: Envelope, event: &RawValue) -> Result<Draft, Refusal> {
    if !event.get().starts_with('{') {
        return Err(Refusal::InvalidEvent("a CloudEvent must be a JSON object".into()));
    }
    let content_type = Some("application/cloudevents+json".into());
    Ok(draft(Envelope { content_type, ..envelope }, as_written(event), None))
}

pub fn read(room: &Room, mut envelope: Envelope, entry: &RawValue) -> Result<Draft, Refusal> {
    let members = json::object("the entry", entry.get().as_bytes())?;
    check_names("field", members.iter().map(|(name, _)| name.as_str()), &FIELDS)?;
    let present = |name| members.iter().find(|(own, _)| own == name).map(|(_, value)| *value);
    // Generated clients send null for what they leave out.
    let field = |name| present(name).filter(|value| value.get() != "null");
    let text = |name| field(name).map(|value| json::string(&format!("`{name}`"), value)).transpose();
    let filled = |name| text(name).map(|text| text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()));

    let (body, default_type) = match (present("json"), text("body")?) {
        (Some(value), None) => (as_written(value), Some("application/json".into())),
        (_, Some(encoded)) if field("json").is_none() => {
            let body = STANDARD.decode(encoded).map_err(|_| invalid("`body` must be in base64, with padding"))?;
            (body.into(), None)
        }
        (None, None) => return Err(invalid("the entry has neither `json` nor `body`; give one")),
        _ => return Err(invalid("the entry has both `json` and `body`; keep one")),
    };
    envelope.content_type = filled("content_type")?.or(default_type);
    envelope.event_type = filled("event_type")?;
    envelope.key = filled("key")?.map(|key| in_ascii("`key`", &key)).transpose()?;
    if let Some(keys) = field("related_keys") {
        envelope.relate(strings("`related_keys`", keys, RELATED_KEYS_MAX)?);
    }
    envelope.labels = labels(field("attributes"), field("restriction"))?;
    room.check_declared(&envelope.labels)?;
    room.check_one_key(&envelope)?;

    let idempotency_key = text("idempotency_key")?;
    let is_usable = |key: &str| (1..=IDEMPOTENCY_KEY_BYTES_MAX).contains(&key.len()) && !key.contains(char::is_control);
    if idempotency_key.as_ref().is_some_and(|key| !is_usable(key)) {
        return Err(invalid("`idempotency_key` must have 1 to 255 bytes, and no control character"));
    }
    Ok(draft(envelope, body, idempotency_key))
}

/// The refusal of a whole batch for one entry, in the names of its fields.
pub fn at_fault(index: usize, refusal: Refusal) -> Refusal {
    let about_key = || refusal.to_string().replace("Idempotency-Key", "idempotency key");
    let message = match &refusal {
        Refusal::KeyReused | Refusal::NotAsBeforeRestore => about_key(),
        Refusal::Erased(_) => {
            format!(
                "{}. To send the others, repeat the request with {OMITTED} in place of each such entry",
                about_key()
            )
        }
        _ => HEADERS.iter().fold(refusal.to_string(), |message, (header, field)| message.replace(header, field)),
    };
    Refusal::InEntry { index, message, cause: Box::new(refusal) }
}

fn labels(attributes: Option<&RawValue>, restriction: Option<&RawValue>) -> Result<Labels, Refusal> {
    let mut labels = Labels::default();
    let attributes = attributes.map(|attributes| json::object("`attributes`", attributes.get().as_bytes()));
    for (name, values) in attributes.transpose()?.unwrap_or_default() {
        let values = strings("each of `attributes`", values, ATTRIBUTE_VALUES_MAX)?;
        labels.attributes.insert(name, values.into_iter().collect());
    }
    if let Some(names) = restriction {
        let names = strings("`restriction`", names, ATTRIBUTE_VALUES_MAX)?;
        labels.restrictions = names.iter().flat_map(|names| names.split(',')).map(|name| name.trim().into()).collect();
    }
    Ok(labels)
}

/// A string, or an array of them.
fn strings(what: &str, value: &RawValue, items_max: usize) -> Result<Vec<String>, Refusal> {
    let is_array = value.get().starts_with('[');
    let items = if is_array { json::array(what, value.get().as_bytes(), items_max)? } else { vec![value] };
    let string = |item| match json::string(what, item) {
        Ok(text) if !text.trim().is_empty() => in_ascii(what, text.trim()),
        _ => Err(Refusal::Invalid(format!("{what} must be a string that is not empty, or an array of those"))),
    };
    items.into_iter().map(string).collect()
}

/// As a header would have it. Keys and values are compared after percent-decoding, so it is still the same one.
fn in_ascii(what: &str, text: &str) -> Result<String, Refusal> {
    let bytes_max = Envelope::HEADER_BYTES_MAX;
    if text.len() > bytes_max || text.contains(char::is_control) {
        return Err(Refusal::Invalid(format!("{what} has a control character, or over {bytes_max} bytes")));
    }
    Ok(utf8_percent_encode(text, &AsciiSet::EMPTY).to_string())
}

/// A copy, since a cached message must not keep the whole request in memory.
fn as_written(value: &RawValue) -> Bytes {
    Bytes::copy_from_slice(value.get().as_bytes())
}

fn draft(envelope: Envelope, body: Bytes, idempotency_key: Option<String>) -> Draft {
    Draft { envelope: Envelope { digest: Some(Digest::of(&body)), ..envelope }, body, idempotency_key }
}

fn invalid(rule: &str) -> Refusal {
    Refusal::Invalid(rule.into())
}
