//! A message, before and after it is stored.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Timestamp;
use crate::{signing::Digest, xroad::ClientId};

/// A message's number in its channel. They count from 1 with no gaps; 0 is "before the first".
pub type Sequence = u64;

/// A UUID of version 7. Being ordered by time, it keeps the index on it cheap.
pub type MessageId = Uuid;

/// What a signed thing is, so that none can pose as another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Message,
    Tombstone,
    Batch,
    Notice,
    Test,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Message => "message",
            Self::Tombstone => "tombstone",
            Self::Batch => "batch",
            Self::Notice => "notice",
            Self::Test => "test",
        }
    }
}

/// Everything that the publisher said about a body.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    pub publisher: ClientId,
    pub event_type: Option<String>,
    pub key: Option<String>,
    pub content_type: Option<String>,
    /// The headers that are passed on, by lower-case name.
    pub headers: BTreeMap<String, String>,
    /// `None` once the message is withdrawn.
    pub digest: Option<Digest>,
}

impl Envelope {
    /// What a tombstone keeps: enough to be filtered and attributed, and nothing about a person.
    pub fn emptied(self) -> Self {
        Self { key: None, content_type: None, headers: BTreeMap::new(), digest: None, ..self }
    }

    /// Whether this is the same message sent again. Other headers, such as trace ids, change with each try.
    pub fn repeats(&self, first: &Self) -> bool {
        self.digest == first.digest
            && self.content_type == first.content_type
            && self.event_type == first.event_type
            && self.key == first.key
            && self.headers.get("content-encoding") == first.headers.get("content-encoding")
    }
}

#[derive(Clone, Debug)]
pub struct Draft {
    pub envelope: Envelope,
    pub body: Bytes,
    pub idempotency_key: Option<String>,
}

/// How far a source outside the store has been read. It commits with the messages that came from there.
#[derive(Clone, Debug)]
pub struct SourcePosition {
    pub source: String,
    pub position: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub id: MessageId,
    pub sequence: Sequence,
    pub published: Timestamp,
}

#[derive(Clone, Debug)]
pub struct Message {
    pub sequence: Sequence,
    pub id: MessageId,
    pub published: Timestamp,
    pub envelope: Envelope,
    pub body: Bytes,
}

impl Message {
    pub fn is_withdrawn(&self) -> bool {
        self.envelope.digest.is_none()
    }

    pub fn kind(&self) -> Kind {
        if self.is_withdrawn() { Kind::Tombstone } else { Kind::Message }
    }

    /// At least the bytes that the message takes in memory or, in base64, in a batch.
    pub fn weight(&self) -> usize {
        let Envelope { publisher, event_type, key, content_type, headers, .. } = &self.envelope;
        let texts = [event_type, key, content_type].into_iter().flatten().chain(headers.keys()).chain(headers.values());
        // JSON may escape every character of a text.
        512 + publisher.as_str().len() + texts.map(|text| 2 * text.len() + 32).sum::<usize>() + self.body.len() * 4 / 3
    }
}
