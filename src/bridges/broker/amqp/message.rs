//! Our messages as AMQP's, and back.

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use fe2o3_amqp::{
    link::{
        RecvError,
        delivery::{Delivery, DeliveryInfo},
    },
    types::{
        messaging::{
            AmqpValue, ApplicationProperties, Body, Data, Header, Message, MessageId, Properties, annotations::OwnedKey,
        },
        primitives::{Binary, SimpleValue, Symbol, Timestamp, Value},
    },
};

use super::encoding;
use crate::{
    bridges::{
        broker::wire::{self, Incoming},
        source::{Arrival, Content},
    },
    model::{self, grants::Labels},
    protocol::xroad::{ClientId, header},
};

const MALFORMED: &str = "an AMQP message was malformed, or had too many values; it was rejected";
const NOT_PLAIN: &str = "an AMQP message's body was neither bytes nor text; it was rejected, and a copy is kept here";
/// Brokers give up on a message after some 10 or 20 deliveries.
const DELIVERIES_MAX: u32 = 5;

pub fn encode(message: &model::Message, room: &ClientId) -> Message<Data> {
    let envelope = &message.envelope;
    let mut headers = wire::headers_of(message, room, "cloudEvents_");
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

/// A message from a link.
pub struct Taken {
    pub delivery: DeliveryInfo,
    pub arrival: Arrival,
    /// In a RabbitMQ stream.
    pub offset: Option<i64>,
    /// Whether the broker lends it only for a time, as Azure Service Bus does.
    pub is_locked: bool,
}

pub fn read(received: Result<Delivery<Body<Value>>, RecvError>, room: &ClientId) -> Result<Taken, RecvError> {
    match received {
        Ok(delivery) => {
            let (delivery, message) = delivery.into_parts();
            let annotations = message.message_annotations.as_ref();
            let offset = match annotations.and_then(|all| all.0.get(&OwnedKey::from("x-stream-offset"))) {
                Some(Value::Long(offset @ 0..)) => Some(*offset),
                Some(Value::Ulong(offset)) => i64::try_from(*offset).ok(),
                _ => None,
            };
            let is_locked = annotations.is_some_and(|all| all.0.contains_key(&OwnedKey::from("x-opt-locked-until")));
            Ok(Taken { delivery, arrival: decode(message, room), offset, is_locked })
        }
        Err(RecvError::MessageDecode(error)) => {
            let arrival = Content::Lost { reason: MALFORMED.into(), count: 1 }.into();
            Ok(Taken { delivery: error.info, arrival, offset: None, is_locked: false })
        }
        Err(error) => Err(error),
    }
}

pub fn decode(message: Message<Body<Value>>, room: &ClientId) -> Arrival {
    let properties = message.properties.unwrap_or_default();
    let mut incoming = Incoming::default();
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
    // RabbitMQ turns the `x-` headers of an AMQP 0-9-1 publisher into annotations.
    let annotations = message.message_annotations.unwrap_or_default().0.into_iter().filter_map(|(name, value)| {
        let OwnedKey::Symbol(Symbol(name)) = name else { return None };
        Some((name, SimpleValue::try_from(value).unwrap_or(SimpleValue::Null)))
    });
    let mut is_null = false;
    for (name, value) in annotations.chain(message.application_properties.unwrap_or_default().0) {
        is_null |= name.eq_ignore_ascii_case(header::NULL.as_str());
        let value = match value {
            // How CloudEvents writes a binary attribute as text.
            SimpleValue::Binary(bytes) if wire::attribute(&name).is_some() => Some(STANDARD.encode(bytes).into_bytes()),
            // Left out, it would open the message to all.
            value if wire::label(&name).is_some() => Some(bytes_of(value).unwrap_or_else(|| Labels::UNREADABLE.into())),
            value => bytes_of(value),
        };
        value.inspect(|value| incoming.set(name, value));
    }
    let arrival = match plain(message.body) {
        Ok(body) => incoming.into_arrival(body.filter(|body| !is_null || !body.is_empty()), room),
        Err(None) => Content::Lost { reason: MALFORMED.into(), count: 1 }.into(),
        Err(Some(encoded)) => {
            incoming.set("content-type", b"application/octet-stream");
            let mut arrival = incoming.into_arrival(Some(encoded), room);
            if let Content::Message(copy) = arrival.content {
                arrival.content = Content::Unusable { reason: NOT_PLAIN.into(), copy };
            }
            arrival
        }
    };
    Arrival { is_urgent: message.header.is_some_and(|header| header.delivery_count >= DELIVERIES_MAX), ..arrival }
}

/// Bytes, text or null. Any other body is an error, with its AMQP encoding if it has one.
fn plain(body: Body<Value>) -> Result<Option<Bytes>, Option<Bytes>> {
    match body {
        Body::Data(sections) => Ok(Some(sections.into_iter().flat_map(|Data(bytes)| bytes.into_vec()).collect())),
        Body::Value(AmqpValue(Value::Binary(bytes))) => Ok(Some(bytes.into_vec().into())),
        Body::Value(AmqpValue(Value::String(text) | Value::Symbol(Symbol(text)))) => Ok(Some(text.into())),
        Body::Value(AmqpValue(Value::Null)) | Body::Empty => Ok(None),
        Body::Value(value) => Err(encoding::of_value(&value).map(Bytes::from).ok()),
        Body::Sequence(sections) => Err(encoding::of_sequences(&sections).map(Bytes::from).ok()),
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
