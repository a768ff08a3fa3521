//! The records of the message log. `docs/reference/log.md` describes their stored form.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantNames};
use uuid::Uuid;

use super::{
    Addressee, Channel, ChannelId, ChannelKind, CursorRow, Envelope, Failure, Heading, Kind, MessageId, Options,
    Origin, Run, Sequence, SnapshotState, Span, State, Tally, Target, Timestamp,
    grants::{Basis, GrantSource, Terms},
};
use crate::protocol::{Digest, xroad::ClientId};

/// A writer of records, and so also their stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub i64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    #[serde(skip)]
    pub channel: Option<ChannelId>,
    #[serde(flatten)]
    pub event: Event,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub room: Option<ClientId>,
    #[serde(rename = "channel", default, skip_serializing_if = "ChannelKind::is_room")]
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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sequences: Vec<Span>,
    /// The name of the admin listener's token with which it was done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<Arc<str>>,
    #[serde(skip)]
    pub erasable: Option<Erasable>,
}

/// Operators see the kinds listed in this order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, IntoStaticStr, VariantNames)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Event {
    Publish {
        size: usize,
        published: Timestamp,
        event_type: Option<String>,
    },
    /// Written before anything leaves, so it means "may have been sent".
    Attempt {
        sent: Kind,
        pulled: bool,
        run: Run,
        created: i64,
        key_id: Arc<str>,
        algorithm: Cow<'static, str>,
        /// The `X-Road-Id` of a delivery that is not one message, or whose own was too long.
        #[serde(skip_serializing_if = "Option::is_none")]
        xroad_id: Option<Uuid>,
        /// The grants and views under which its messages were sent. Empty if there is nothing to say of any.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        bases: Vec<Basis>,
        /// If there are several, each message's place among them.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        basis_of: Vec<usize>,
        /// If any message was cut to some fields: for each message, the size of what was left.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        view_sizes: Vec<Option<u64>>,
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
        failure: Option<Failure>,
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
        #[serde(skip_serializing_if = "Option::is_none")]
        failure: Option<Failure>,
        count: u64,
    },
    /// It waits behind a dead letter with the same key.
    Hold,
    Subscription {
        change: Change,
        by: Actor,
        state: State,
        run: Run,
        position: Sequence,
        options: Options,
        /// Set if the change is about only so many of the record's messages, which were too scattered to name.
        #[serde(skip_serializing_if = "Option::is_none")]
        count: Option<u64>,
    },
    Grant {
        source: GrantSource,
        /// `None` when access ends.
        #[serde(rename = "floor")]
        readable_after: Option<Sequence>,
        #[serde(skip_serializing_if = "Option::is_none")]
        terms: Option<Arc<Terms>>,
    },
    /// A list of keys changed: the client's, or that of a restriction.
    Keys {
        #[serde(skip_serializing_if = "Option::is_none")]
        restriction: Option<String>,
        added: u64,
        removed: u64,
        by: Actor,
    },
    /// The room's owner began, committed or deleted this snapshot, or it was removed when it had no more use.
    Snapshot {
        state: SnapshotState,
        as_of: Sequence,
        entries: u64,
        by: Actor,
    },
    /// A client opened a stream with this TLS certificate.
    Stream {
        fingerprint: String,
        sends: bool,
    },
    /// A room at another site signed this, or what it was made from.
    Origin,
    Withdraw,
    /// Retention removed these.
    Expire,
    Erase {
        by: Actor,
    },
    /// An operator's act that leaves no other record, or a member's look-up of disclosures.
    Admin {
        act: Cow<'static, str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        about: Option<String>,
    },
    /// The server started, or reloaded its configuration.
    Configure {
        reload: bool,
        version: Cow<'static, str>,
        configuration: Digest,
    },
    /// Signatures by this key are not to be trusted from then on.
    RevokeKey {
        key_id: String,
        from: Timestamp,
    },
    /// The records under these seals moved to a file.
    Archive {
        first_seal: u64,
        last_seal: u64,
    },
    Restore {
        backup: String,
        previous_node: Option<NodeId>,
    },
    Release {
        by: Actor,
    },
}

impl Event {
    pub const KINDS: [&str; Self::VARIANTS.len()] = *Self::VARIANTS.first_chunk().expect("the lengths are equal");

    /// Its `kind` in the log.
    pub fn kind(&self) -> &'static str {
        self.into()
    }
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
    Reinstate,
    /// These waited for it, and are no longer its to read.
    Narrow,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Actor {
    /// The subscription's.
    Owner,
    Operator,
    Configuration,
    /// The room's owner.
    Publisher,
    /// A grant or a followed key reached its `until`, or a snapshot was left unused.
    Expiry,
}

/// Whatever could identify a person, or confirm a guess at a body. It is stored apart, so that it
/// can be erased while the rest still verifies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
#[expect(clippy::large_enum_variant, reason = "each publish makes the large one, and a box would cost an allocation")]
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
        /// If any message was sent in a view: for each message, the digest of its view.
        #[serde(skip_serializing_if = "Option::is_none")]
        views: Option<Vec<Option<Digest>>>,
        /// The headers that told a far room of a restriction. Such a message is sent alone.
        #[serde(skip_serializing_if = "Option::is_none")]
        added: Option<BTreeMap<String, String>>,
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

    pub fn of_message(channel: &Channel, message: &Heading, event: Event) -> Self {
        let record = Self::of_channel(channel, event).about(message.sequence, message.sequence);
        Self { message_id: Some(message.id), ..record }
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
        let options = options.clone();
        let event = Event::Subscription { change, by, state, run, position: place.position, options, count: None };
        Self::of_cursor(channel, cursor, event)
    }

    /// Where one message is among those that the record is about.
    pub fn place_of(&self, sequence: Sequence) -> Option<usize> {
        self.sequences.iter().flat_map(|span| span.first.through(span.last)).position(|other| other == sequence)
    }

    /// For an attempt: the grant and the view under which it sent this message.
    pub fn basis_of(&self, sequence: Sequence) -> Option<&Basis> {
        let Event::Attempt { bases, basis_of, .. } = &self.event else { return None };
        bases.get(if basis_of.is_empty() { 0 } else { *basis_of.get(self.place_of(sequence)?)? })
    }

    /// For an attempt that cut this message to some fields: the size of what was left.
    pub fn view_size_of(&self, sequence: Sequence) -> Option<u64> {
        let Event::Attempt { view_sizes, .. } = &self.event else { return None };
        if view_sizes.is_empty() { None } else { *view_sizes.get(self.place_of(sequence)?)? }
    }

    pub fn of_client(self, client: &ClientId) -> Self {
        Self { client: Some(client.clone()), ..self }
    }

    /// Adds `first..=last` to the messages that the record is about, unless that is empty.
    pub fn about(mut self, first: Sequence, last: Sequence) -> Self {
        self.sequences.extend(Span::new(first, last));
        self
    }

    /// Makes a record of dead letters or of a change one about these messages.
    pub fn about_tally(mut self, tally: &Tally) -> Self {
        if let Event::Subscription { count, .. } = &mut self.event {
            *count = (!tally.is_exact()).then_some(tally.count());
        }
        Self { sequences: tally.spans().to_vec(), ..self }
    }

    /// How many of its messages it is about, if not all of them.
    pub fn partial_count(&self) -> Option<u64> {
        match self.event {
            Event::DeadLetter { count, .. } | Event::Subscription { count: Some(count), .. } => {
                (count < self.count()).then_some(count)
            }
            _ => None,
        }
    }

    /// Makes the record one about exactly these messages.
    pub fn about_each(self, sequences: impl IntoIterator<Item = Sequence>) -> Self {
        Self { sequences: Span::covering(sequences), ..self }
    }
}
