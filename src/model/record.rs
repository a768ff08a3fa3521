//! The records of the message log. `docs/log.md` describes their stored form.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    Addressee, Channel, ChannelId, ChannelKind, ChannelName, CursorRow, Envelope, GrantSource, Kind, MessageId,
    Options, Origin, Run, Sequence, State, Target, Timestamp,
};
use crate::{signing::Digest, xroad::ClientId};

const VERSION: u8 = 1;

/// A writer of records, and so also their stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NodeId(pub i64);

/// Consecutive messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub first: Sequence,
    pub last: Sequence,
    /// In an attempt: the message that was due before `first`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<Sequence>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Record {
    #[serde(skip)]
    pub channel: Option<ChannelId>,
    #[serde(flatten)]
    pub event: Event,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub room: Option<ClientId>,
    #[serde(rename = "channel", skip_serializing_if = "ChannelKind::is_room")]
    pub channel_kind: ChannelKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<ClientId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subscription: Option<Uuid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Target>,
    /// Set when the record is about exactly one message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_id: Option<MessageId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sequences: Vec<Span>,
    /// The name of the admin listener's token with which it was done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<Arc<str>>,
    #[serde(skip)]
    pub erasable: Option<Erasable>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Event {
    Publish {
        size: usize,
        published: Timestamp,
        event_type: Option<String>,
    },
    Withdraw,
    /// Written before anything leaves, so it means "may have been sent".
    Attempt {
        sent: Kind,
        pulled: bool,
        run: Run,
        created: i64,
        key_id: Arc<str>,
        algorithm: &'static str,
        /// The `X-Road-Id` of a delivery that is not one message.
        #[serde(skip_serializing_if = "Option::is_none")]
        xroad_id: Option<Uuid>,
    },
    Outcome {
        /// The `n` of the attempt's record.
        attempt: u64,
        result: Verdict,
        #[serde(skip_serializing_if = "Option::is_none")]
        status: Option<u16>,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        request_id: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        request_hash: Option<String>,
    },
    /// A puller has stored what it was served of these.
    Ack {
        run: Run,
    },
    /// One made without an attempt: skipped, expired or damaged.
    DeadLetter {
        reason: String,
        count: u64,
    },
    Subscription {
        change: Change,
        by: Actor,
        state: State,
        run: Run,
        position: Sequence,
        options: Options,
    },
    Grant {
        source: GrantSource,
        /// `None` when access ends.
        floor: Option<Sequence>,
    },
    /// A client opened a stream with this TLS certificate.
    Stream {
        fingerprint: String,
        sends: bool,
    },
    /// A room at another site signed this, or what it was made from.
    Origin,
    /// Retention removed these.
    Expire,
    /// The server started, or reloaded its configuration.
    Configure {
        reload: bool,
        version: &'static str,
        configuration: Digest,
    },
    /// Signatures by this key are not to be trusted from then on.
    RevokeKey {
        key_id: String,
        from: Timestamp,
    },
    Restore {
        backup: String,
        previous_node: Option<NodeId>,
    },
    Erase {
        by: Actor,
    },
    /// The records under these seals moved to a file.
    Archive {
        first_seal: u64,
        last_seal: u64,
    },
    Release {
        by: Actor,
    },
    /// An operator's act that leaves no other record.
    Admin {
        act: &'static str,
        #[serde(skip_serializing_if = "Option::is_none")]
        about: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Delivered,
    Dead,
    Suspended,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Subscribe,
    Unsubscribe,
    Update,
    Seek,
    Replay,
    Discard,
    Approve,
    Reject,
    Revoke,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Actor {
    Owner,
    Operator,
    Configuration,
}

/// Whatever could identify a person, or confirm a guess at a body. It is stored apart, so that it
/// can be erased while the rest still verifies.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Erasable {
    Envelope(Envelope),
    Signature {
        signature: String,
        /// These three are set where the message's own record does not give them.
        #[serde(skip_serializing_if = "Option::is_none")]
        digest: Option<Digest>,
        #[serde(skip_serializing_if = "Option::is_none")]
        leaves: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        nonce: Option<String>,
    },
    Reply {
        reply: String,
    },
    Origin(Origin),
    /// The reply to a call.
    Answer {
        digest: Digest,
        size: usize,
    },
}

impl Record {
    pub fn of_server(event: Event) -> Self {
        Self {
            channel: None,
            event,
            room: None,
            channel_kind: ChannelKind::Room,
            client: None,
            subscription: None,
            target: None,
            message_id: None,
            sequences: Vec::new(),
            token: None,
            erasable: None,
        }
    }

    pub fn of_channel(channel: &Channel, event: Event) -> Self {
        Self {
            channel: Some(channel.id),
            room: Some(channel.name.clone()),
            channel_kind: channel.kind.clone(),
            ..Self::of_server(event)
        }
    }

    pub fn of_cursor(channel: &Channel, cursor: &CursorRow, event: Event) -> Self {
        Self::addressed(channel, cursor.addressee(), event)
    }

    pub fn addressed(channel: &Channel, to: Addressee<'_>, event: Event) -> Self {
        let record = Self::of_channel(channel, event).of_client(to.owner);
        Self { subscription: to.subscription, target: Some(to.target.clone()), ..record }
    }

    pub fn of_change(channel: &Channel, cursor: &CursorRow, change: Change, by: Actor) -> Self {
        let CursorRow { state, run, place, ref options, .. } = *cursor;
        let event = Event::Subscription { change, by, state, run, position: place.position, options: options.clone() };
        Self::of_cursor(channel, cursor, event)
    }

    pub fn of_client(self, client: &ClientId) -> Self {
        Self { client: Some(client.clone()), ..self }
    }

    /// Adds `first..=last` to the messages that the record is about, unless that is empty.
    pub fn about(mut self, first: Sequence, last: Sequence) -> Self {
        self.sequences.extend((first <= last).then_some(Span { first, last, previous: None }));
        self
    }

    /// The immutable bytes, and the erasable part that they bind by its salted hash.
    pub fn encode(&self, node: NodeId, n: u64, at: Timestamp) -> serde_json::Result<(Vec<u8>, Option<Vec<u8>>)> {
        #[derive(Serialize)]
        struct Salted<'a> {
            salt: Uuid,
            #[serde(flatten)]
            part: &'a Erasable,
        }
        #[derive(Serialize)]
        struct Stored<'a> {
            v: u8,
            node: NodeId,
            n: u64,
            at: Timestamp,
            #[serde(flatten)]
            record: &'a Record,
            #[serde(skip_serializing_if = "Option::is_none")]
            erasable_hash: Option<Digest>,
        }
        let salted = self.erasable.as_ref().map(|part| Salted { salt: Uuid::new_v4(), part });
        let erasable = salted.as_ref().map(to_json).transpose()?;
        let erasable_hash = erasable.as_deref().map(Digest::of);
        Ok((to_json(&Stored { v: VERSION, node, n, at, record: self, erasable_hash })?, erasable))
    }
}

/// With room for the usual record, since growing would take the store's one writer longer.
fn to_json(value: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(768);
    serde_json::to_writer(&mut bytes, value).map(|()| bytes)
}

/// The fields of a stored record that searches and checks need.
#[derive(Debug, Deserialize)]
pub struct Outline {
    pub node: NodeId,
    pub n: u64,
    pub room: Option<ClientId>,
    #[serde(default)]
    pub channel: ChannelKind,
    pub message_id: Option<MessageId>,
    pub key_id: Option<String>,
    pub last_seal: Option<u64>,
    pub erasable_hash: Option<Digest>,
    pub at: Timestamp,
    pub kind: String,
    pub client: Option<ClientId>,
    pub subscription: Option<Uuid>,
    pub target: Option<Target>,
    #[serde(default)]
    pub sequences: Vec<Span>,
    pub run: Option<Run>,
    pub result: Option<Verdict>,
    pub change: Option<Change>,
    pub options: Option<Options>,
    pub status: Option<u16>,
    #[serde(alias = "reason")]
    pub error: Option<String>,
    pub token: Option<String>,
}

impl Outline {
    pub fn channel_name(&self) -> Option<ChannelName> {
        Some((self.room.clone()?, self.channel.clone()))
    }

    /// Whatever leaves after this is a tombstone.
    pub fn empties_message(&self) -> bool {
        matches!(self.kind.as_str(), "withdraw" | "erase")
    }

    pub fn is_about(&self, sequence: Sequence) -> bool {
        self.sequences.iter().any(|span| (span.first..=span.last).contains(&sequence))
    }
}
