//! A record as the log has it: numbered, timed, and bound to its erasable part.

use serde::{Deserialize, Serialize};

use super::{ChannelName, Event, MessageId, NodeId, Record, Sequence, Timestamp};
use crate::protocol::Digest;

/// As JSON it is a record of version 1, and what `log list --json` prints for either version.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// The version of its format.
    pub v: u8,
    pub node: NodeId,
    pub n: u64,
    pub at: Timestamp,
    #[serde(flatten)]
    pub record: Record,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub erasable_hash: Option<Digest>,
}

/// Where a message is, in terms that hold outside the database too.
pub type Address = (ChannelName, Sequence);

impl Record {
    pub fn channel_name(&self) -> Option<ChannelName> {
        Some((self.room.clone()?, self.channel_kind.clone()))
    }

    /// Whether the sequence is among the record's. The caller knows that the channel is right.
    pub fn covers(&self, sequence: Sequence) -> bool {
        self.sequences.iter().any(|span| (span.first..=span.last).contains(&sequence))
    }

    /// After a restore, another message may have had the same sequence.
    pub fn is_about(&self, id: MessageId, sequence: Sequence) -> bool {
        self.covers(sequence) && self.message_id.is_none_or(|other| other == id)
    }

    /// How many messages it is about.
    pub fn count(&self) -> u64 {
        self.sequences.iter().map(|span| span.last.since(span.first).saturating_add(1)).sum()
    }

    /// The message, if this is the record of its publish.
    pub fn published(&self) -> Option<(MessageId, Address)> {
        let Event::Publish { .. } = self.event else { return None };
        Some((self.message_id?, (self.channel_name()?, self.sequences.first()?.first)))
    }
}
