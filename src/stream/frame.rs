//! The frames of a stream, and their form as WebSocket messages.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::HeaderMap;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use tokio_tungstenite::tungstenite::Message;

use super::breach::Breach;
use crate::{
    delivery::Prepared,
    model::{BATCH_MAX, Run, Sequence, batch::Batch},
    net::inbound::check_names,
    protocol::{verify, xroad::ClientId},
    store::Logged,
};

/// For a text frame, and for the first line of a batch.
pub const HEAD_BYTES_MAX: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Sender,
    Receiver,
}

/// One message, as it was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Mark {
    pub run: Run,
    pub sequence: Sequence,
}

impl Mark {
    pub fn of(message: &verify::Message) -> Result<Self, uuid::Error> {
        Ok(Self { run: message.run.parse()?, sequence: Sequence(message.sequence) })
    }
}

/// What only the first request for a room says.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Opening {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nonce: Option<String>,
}

/// A signed batch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Payload {
    pub room: ClientId,
    pub run: Run,
    pub sequences: Vec<Sequence>,
    pub headers: BTreeMap<String, String>,
    #[serde(skip)]
    pub body: Bytes,
}

impl Payload {
    pub fn signed(room: ClientId, batch: &Batch, signed: Logged<Prepared>) -> Self {
        let Prepared { headers, body, .. } = signed.into_inner();
        let headers =
            headers.iter().filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned())));
        let sequences = batch.entries.iter().map(|entry| entry.message.sequence).collect();
        Self { room, run: batch.run, sequences, headers: headers.collect(), body }
    }

    pub fn marks(&self) -> impl DoubleEndedIterator<Item = Mark> {
        self.sequences.iter().map(|sequence| Mark { run: self.run, sequence: *sequence })
    }

    /// What is no header is left out, and so fails the signature if that covers it.
    pub fn header_map(&self) -> HeaderMap {
        self.headers.iter().filter_map(|(name, value)| Some((name.try_into().ok()?, value.try_into().ok()?))).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Frame {
    Request {
        room: ClientId,
        count: u32,
        #[serde(flatten)]
        opening: Opening,
    },
    Advertise {
        room: ClientId,
        head: Sequence,
        /// Where the room starts and why, if not at the request's `from`.
        #[serde(skip_serializing_if = "Option::is_none")]
        notice: Option<String>,
    },
    Batch(Payload),
    Ack {
        room: ClientId,
        #[serde(flatten)]
        through: Mark,
    },
    Refuse {
        room: ClientId,
        #[serde(flatten)]
        through: Mark,
        reason: String,
    },
    Done {
        role: Role,
    },
    Error {
        message: String,
        /// Whether a new stream may fare better.
        #[serde(default)]
        retry: bool,
    },
}

impl Frame {
    pub fn encode(&self) -> serde_json::Result<Message> {
        let head = serde_json::to_string(self)?;
        Ok(match self {
            Self::Batch(payload) => Message::binary([head.as_bytes(), b"\n", &payload.body].concat()),
            _ => Message::text(head),
        })
    }

    /// `None` for a WebSocket's own frames.
    pub fn decode(message: Message) -> Result<Option<Self>, Breach> {
        let (head, body) = match message {
            Message::Text(text) => (Bytes::from(text), None),
            Message::Binary(bytes) => {
                let end = bytes.iter().take(HEAD_BYTES_MAX).position(|byte| *byte == b'\n').ok_or(Breach::Form)?;
                (bytes.slice(..end), Some(bytes.slice(end + 1..)))
            }
            _ => return Ok(None),
        };
        if head.len() > HEAD_BYTES_MAX {
            return Err(Breach::TooLarge);
        }
        match (serde_json::from_slice(&head).map_err(|error| Breach::Json(error.to_string()))?, body) {
            (Self::Batch(payload), Some(body)) if (1..=BATCH_MAX as usize).contains(&payload.sequences.len()) => {
                Ok(Some(Self::Batch(Payload { body, ..payload })))
            }
            (Self::Batch(_), _) | (_, Some(_)) => Err(Breach::Form),
            (frame @ Self::Request { .. }, None) => check_request_fields(&head).map(|()| Some(frame)),
            (frame, None) => Ok(Some(frame)),
        }
    }
}

/// A request may make a subscription, so a misspelt `from`, or a filter, must not pass for nothing.
fn check_request_fields(head: &[u8]) -> Result<(), Breach> {
    const KNOWN: [&str; 6] = ["type", "room", "count", "name", "from", "nonce"];
    let fields: BTreeMap<String, IgnoredAny> =
        serde_json::from_slice(head).map_err(|error| Breach::Json(error.to_string()))?;
    check_names("field", fields.keys().map(String::as_str), &KNOWN).map_err(|refusal| Breach::Json(refusal.to_string()))
}
