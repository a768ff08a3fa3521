//! A message's type and keys, and whether it is what the room declared.

use serde_json::Value;

use super::labels;
use crate::{
    model::{
        Draft, Envelope, Refusal,
        cloud_event::{self, Attributes, Format, JsonEvent},
        without_bom,
    },
    rooms::Room,
    store::check_related_keys,
};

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

    fn check(&self, what: &str, json: &[u8]) -> Result<(), Refusal> {
        let value: Value = serde_json::from_slice(without_bom(json)).map_err(|error| {
            Refusal::InvalidEvent(format!("{what} is not JSON, which this event type's schema requires: {error}"))
        })?;
        // Masked, since the value is personal data and the answer passes through gateways' logs.
        self.validator.validate(&value).map_err(|error| Refusal::SchemaNotMet {
            place: error.instance_path().to_string(),
            fault: error.masked().to_string(),
            rule: error.schema_path().to_string(),
        })
    }

    fn check_event(&self, event: &JsonEvent<'_>) -> Result<(), Refusal> {
        let refuse = |rule: &str| Refusal::InvalidEvent(rule.into());
        match (event.data, event.data_base64) {
            (Some(_), Some(_)) => Err(refuse("the CloudEvent has both `data` and `data_base64`; keep one")),
            (None, Some(encoded)) => {
                let data = cloud_event::from_base64(encoded)
                    .ok_or_else(|| refuse("`data_base64` is not base64; correct it"))?;
                self.check("`data_base64`", &data)
            }
            (data, None) => self.check("`data`", data.map_or("null", |data| data.get()).as_bytes()),
        }
    }
}

/// Whether [`classify`] may parse the body, which is too slow for an I/O thread.
pub fn reads_body(room: &Room, envelope: &Envelope) -> bool {
    Format::of(envelope).is_some()
        || event_type(envelope, &Attributes::in_headers(envelope), &[])
            .is_ok_and(|name| name.and_then(|name| room.event_types.get(&name)?.schema.as_ref()).is_some())
}

/// Gives a CloudEvent its type and keys, then checks the message against its type.
pub fn classify(room: &Room, draft: Draft, may_lack_type: bool) -> Result<Draft, Refusal> {
    let Draft { mut envelope, body, idempotency_key } = draft;
    let text = cloud_event::json_text(&envelope, &body)?;
    let events = cloud_event::json_events(&envelope, &text)?;
    let in_headers = Attributes::in_headers(&envelope);
    let in_body: Vec<_> = events.iter().map(Attributes::in_json).collect();
    envelope.event_type = event_type(&envelope, &in_headers, &in_body)?;
    add_keys(&mut envelope, &in_headers, &in_body)?;
    labels::check_has_key(room, &envelope, &in_body)?;
    labels::add_extensions(room, &mut envelope, &text)?;

    if let Some(schema) = schema(room, &envelope, may_lack_type)? {
        if !cloud_event::content_codings(&envelope).is_empty() {
            return Err(Refusal::InvalidEvent("this event type has a schema; send it without Content-Encoding".into()));
        }
        if text.is_empty() {
            schema.check("the body", &body)?;
        }
        events.iter().try_for_each(|event| schema.check_event(event))?;
    }
    Ok(Draft { envelope, body, idempotency_key })
}

/// The one type that the message has. Filters go by it, so a second would show an event to the wrong subscribers.
fn event_type(envelope: &Envelope, in_headers: &Attributes, in_body: &[Attributes]) -> Result<Option<String>, Refusal> {
    let refuse = |rule: &str| Err(Refusal::InvalidEvent(rule.into()));
    // A plain copy of `ce-type` is still encoded as that is.
    let ours = envelope.event_type.clone().filter(|name| envelope.headers.get("ce-type") != Some(name));
    let binary = in_headers.event_type()?;
    if ours.is_some() && binary.is_some() && ours != binary {
        return refuse("X-Road-Room-Event-Type and ce-type name different types; make them agree, or leave one out");
    }
    let declared = ours.or(binary);

    let mut structured = None;
    for event in in_body {
        let Some(name) = event.event_type()?.or_else(|| declared.clone()) else {
            return refuse("the CloudEvent has no `type`; add it");
        };
        if structured.as_ref().is_some_and(|first| *first != name) {
            return refuse(
                "the batch has events of different types, but a message has one; send a batch for each type",
            );
        }
        structured = Some(name);
    }
    if declared.is_some() && structured.is_some() && declared != structured {
        return refuse(
            "the CloudEvent's `type` is not the type in the headers; make them agree, or leave the header out",
        );
    }
    let event_type = declared.or(structured);
    match Format::of(envelope) {
        Some(Format::Json) if event_type.is_none() => refuse("the body is empty; send the CloudEvent in it"),
        Some(Format::Other) if event_type.is_none() => {
            refuse("a CloudEvent's `type` is read from JSON only; give it in X-Road-Room-Event-Type")
        }
        _ => Ok(event_type),
    }
}

fn add_keys(envelope: &mut Envelope, in_headers: &Attributes, in_body: &[Attributes]) -> Result<(), Refusal> {
    if envelope.key.is_none() {
        // A batch has a main key only if all its events have the same.
        let first = in_body.first().and_then(|event| event.keys().first());
        let common = first.filter(|_| in_body.iter().all(|event| event.keys().first() == first));
        envelope.key = common.or(in_headers.keys().first()).cloned();
        // The main key travels in a header. One that is too long for that still counts as a related key.
        if envelope.header_bytes() > Envelope::HEADER_BYTES_MAX {
            envelope.key = None;
        }
    }
    envelope.relate(in_body.iter().chain([in_headers]).flat_map(Attributes::keys).cloned());
    check_related_keys(envelope)
}

/// Refuses a type that the room has not declared.
fn schema<'a>(room: &'a Room, envelope: &Envelope, may_lack_type: bool) -> Result<Option<&'a Schema>, Refusal> {
    let cause = match envelope.event_type.as_ref().map(|name| room.event_types.get(name)) {
        _ if room.event_types.is_empty() => return Ok(None),
        Some(Some(declared)) => return Ok(declared.schema.as_ref()),
        Some(None) => "this room does not declare the message's event type; use",
        None if may_lack_type => return Ok(None),
        None => "the message has no event type; set X-Road-Room-Event-Type to",
    };
    Err(Refusal::InvalidEvent(format!("{cause} one of: {}", declared_types(room))))
}

pub fn declared_types(room: &Room) -> String {
    room.event_types.keys().map(String::as_str).collect::<Vec<_>>().join(", ")
}
