//! Event types: which one a message has, and whether it is what the room declared.

use serde::Deserialize;
use serde_json::Value;

use super::Room;
use crate::model::{Draft, Envelope, Refusal, check_event_type, media_type, without_bom};

const CLOUD_EVENT: &str = "application/cloudevents+json";

#[derive(Default)]
pub struct EventType {
    pub description: String,
    pub schema: Option<Schema>,
}

pub struct Schema {
    pub document: Value,
    validator: jsonschema::Validator,
}

impl Schema {
    /// A `$ref` to another file or address is an error: nothing is ever fetched.
    pub fn read(file: &[u8]) -> Result<Self, String> {
        let document = serde_json::from_slice(without_bom(file))
            .map_err(|error| format!("it is not JSON ({error}); correct it"))?;
        let validator = jsonschema::options().should_validate_formats(true).build(&document);
        let validator =
            validator.map_err(|error| format!("it is not a self-contained JSON Schema ({error}); correct it"))?;
        Ok(Self { document, validator })
    }
}

/// Whether [`settle_type`] may parse the body, which is too slow for an I/O thread.
pub fn reads_body(room: &Room, envelope: &Envelope) -> bool {
    is_structured(envelope)
        || envelope.event_type.as_ref().and_then(|name| room.event_types.get(name)?.schema.as_ref()).is_some()
}

/// Takes the type of a structured CloudEvent that was given none, then checks the message against its type.
pub fn settle_type(room: &Room, mut draft: Draft) -> Result<Draft, Refusal> {
    let is_structured = is_structured(&draft.envelope);
    if is_structured && draft.envelope.event_type.is_none() && !is_encoded(&draft.envelope) {
        #[derive(Deserialize)]
        struct Typed {
            r#type: String,
        }
        let Typed { r#type } = parse(&draft, "a structured CloudEvent")?;
        check_event_type(&r#type)
            .map_err(|rule| Refusal::InvalidEvent(format!("the CloudEvent's `type` is unusable: {rule}")))?;
        draft.envelope.event_type = Some(r#type);
    }
    if room.event_types.is_empty() {
        return Ok(draft);
    }
    let Some(declared) = draft.envelope.event_type.as_ref().and_then(|name| room.event_types.get(name)) else {
        return Err(Refusal::InvalidEvent(format!("set X-Road-Room-Event-Type to one of: {}", declared_types(room))));
    };
    if let Some(Schema { validator, .. }) = &declared.schema {
        if is_encoded(&draft.envelope) {
            return Err(Refusal::InvalidEvent("this event type has a schema; send it without Content-Encoding".into()));
        }
        let body: Value = parse(&draft, "JSON, which this event type's schema requires")?;
        // Masked, since the value is personal data and the answer passes through gateways' logs.
        validator.validate(if is_structured { &body["data"] } else { &body }).map_err(|error| {
            let place = error.instance_path();
            Refusal::InvalidEvent(format!("the message does not meet its schema at \"{place}\": {}", error.masked()))
        })?;
    }
    Ok(draft)
}

pub fn declared_types(room: &Room) -> String {
    room.event_types.keys().map(String::as_str).collect::<Vec<_>>().join(", ")
}

fn parse<'a, T: Deserialize<'a>>(draft: &'a Draft, expected: &str) -> Result<T, Refusal> {
    serde_json::from_slice(without_bom(&draft.body))
        .map_err(|error| Refusal::InvalidEvent(format!("the body is not {expected}: {error}")))
}

fn is_structured(envelope: &Envelope) -> bool {
    envelope.content_type.as_deref().is_some_and(|value| media_type(value) == CLOUD_EVENT)
}

fn is_encoded(envelope: &Envelope) -> bool {
    envelope.headers.get("content-encoding").is_some_and(|coding| !coding.eq_ignore_ascii_case("identity"))
}
