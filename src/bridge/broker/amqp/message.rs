//! Our messages as AMQP's, and back.

use std::fmt;

use bytes::Bytes;
use fe2o3_amqp::types::{
    messaging::{AmqpValue, ApplicationProperties, Body, Data, Header, Message, MessageId, Properties},
    primitives::{Binary, SimpleValue, Symbol, Timestamp},
};
use serde::de::{Deserialize, Deserializer, Error, Visitor};

use crate::{
    bridge::{
        broker::wire::{self, Incoming},
        endpoint::Arrival,
    },
    model,
    xroad::{ClientId, header},
};

pub fn encode(message: &model::Message, room: &ClientId) -> Message<Data> {
    let (envelope, mut headers) = (&message.envelope, wire::headers_of(message, room, "cloudEvents_"));
    headers.extend(envelope.key.clone().map(|key| (header::KEY.to_string(), key)));
    headers.extend(wire::body_of(message).is_none().then(|| (header::NULL.to_string(), "true".to_owned())));
    let properties = Properties {
        message_id: Some(MessageId::String(message.id.to_string())),
        subject: envelope.event_type.clone(),
        content_type: envelope.content_type.clone().map(Symbol::from),
        content_encoding: headers.remove("content-encoding").map(Symbol::from),
        creation_time: Some(Timestamp::from_milliseconds(message.published.0)),
        ..Properties::default()
    };
    let headers = headers.into_iter().map(|(name, value)| (name, SimpleValue::String(value)));
    Message::builder()
        .header(Header { durable: true, ..Header::default() })
        .properties(properties)
        .application_properties(ApplicationProperties(headers.collect()))
        .data(Binary::from(message.body.to_vec()))
        .build()
}

/// `None` if its body is neither bytes nor text.
pub fn decode(message: Message<Body<Plain>>, room: &ClientId) -> Option<Arrival> {
    let (properties, mut incoming) = (message.properties.unwrap_or_default(), Incoming::default());
    let standard = [
        (header::EVENT_TYPE.to_string(), properties.subject),
        (header::KEY.to_string(), properties.group_id),
        (header::MESSAGE_ID.to_string(), properties.message_id.map(id_text)),
        ("content-type".into(), properties.content_type.map(|symbol| symbol.0)),
        ("content-encoding".into(), properties.content_encoding.map(|symbol| symbol.0)),
    ];
    for (name, value) in standard {
        value.inspect(|value| incoming.set(name, value.as_bytes()));
    }
    let mut is_null = false;
    for (name, value) in message.application_properties.unwrap_or_default().0 {
        is_null |= name == header::NULL.as_str();
        bytes_of(value).inspect(|value| incoming.set(name, value));
    }
    let body: Option<Bytes> = match message.body {
        Body::Data(sections) => Some(sections.into_iter().flat_map(|Data(bytes)| bytes.into_vec()).collect()),
        Body::Value(AmqpValue(Plain(bytes))) => bytes,
        Body::Empty => None,
        Body::Sequence(_) => return None,
    };
    Some(incoming.into_arrival(body.filter(|body| !is_null || !body.is_empty()), room))
}

/// Bytes, text or null.
pub struct Plain(Option<Bytes>);

impl<'de> Deserialize<'de> for Plain {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(None))
    }
}

impl Visitor<'_> for Plain {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("bytes or text")
    }

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Self, E> {
        Ok(Self(Some(Bytes::copy_from_slice(bytes))))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self, E> {
        self.visit_bytes(text.as_bytes())
    }

    fn visit_unit<E: Error>(self) -> Result<Self, E> {
        Ok(self)
    }
}

fn id_text(id: MessageId) -> String {
    match id {
        MessageId::String(text) => text,
        MessageId::Ulong(number) => number.to_string(),
        MessageId::Uuid(id) => uuid::Uuid::from_bytes(id.into_inner()).to_string(),
        MessageId::Binary(bytes) => hex::encode(bytes),
    }
}

fn bytes_of(value: SimpleValue) -> Option<Vec<u8>> {
    let text = match value {
        SimpleValue::Binary(bytes) => return Some(bytes.into_vec()),
        SimpleValue::String(text) | SimpleValue::Symbol(Symbol(text)) => text,
        SimpleValue::Bool(value) => value.to_string(),
        SimpleValue::Ubyte(value) => value.to_string(),
        SimpleValue::Ushort(value) => value.to_string(),
        SimpleValue::Uint(value) => value.to_string(),
        SimpleValue::Ulong(value) => value.to_string(),
        SimpleValue::Byte(value) => value.to_string(),
        SimpleValue::Short(value) => value.to_string(),
        SimpleValue::Int(value) => value.to_string(),
        SimpleValue::Long(value) => value.to_string(),
        SimpleValue::Float(value) => value.to_string(),
        SimpleValue::Double(value) => value.to_string(),
        SimpleValue::Char(value) => value.to_string(),
        SimpleValue::Timestamp(time) => model::Timestamp(time.milliseconds()).to_string(),
        SimpleValue::Uuid(id) => uuid::Uuid::from_bytes(id.into_inner()).to_string(),
        _ => return None,
    };
    Some(text.into_bytes())
}
