//! A record as it stands in the log: numbered, timed, and bound to its erasable part.

use std::borrow::Borrow;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{ChannelName, Erasable, Event, MessageId, NodeId, Record, Sequence, Timestamp};
use crate::signing::Digest;

const VERSION: u8 = 1;

/// The same type is written and read. Writing borrows the record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry<R: Borrow<Record> = Record> {
    v: u8,
    pub node: NodeId,
    pub n: u64,
    pub at: Timestamp,
    #[serde(flatten)]
    pub record: R,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub erasable_hash: Option<Digest>,
}

/// Where a message is, in terms that hold outside the database too.
pub type Address = (ChannelName, Sequence);

#[derive(Serialize)]
struct Salted<'a> {
    salt: Uuid,
    #[serde(flatten)]
    part: &'a Erasable,
}

impl Record {
    /// The immutable bytes, and the erasable part that they bind by its salted hash.
    pub fn encode(&self, node: NodeId, n: u64, at: Timestamp) -> serde_json::Result<(Vec<u8>, Option<Vec<u8>>)> {
        let salted = self.erasable.as_ref().map(|part| Salted { salt: Uuid::new_v4(), part });
        let erasable = salted.as_ref().map(to_json).transpose()?;
        let erasable_hash = erasable.as_deref().map(Digest::of);
        Ok((to_json(&Entry { v: VERSION, node, n, at, record: self, erasable_hash })?, erasable))
    }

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
        self.sequences.iter().map(|span| span.last.saturating_sub(span.first).saturating_add(1)).sum()
    }

    /// The message, if this is the record of its publish.
    pub fn published(&self) -> Option<(MessageId, Address)> {
        let Event::Publish { .. } = self.event else { return None };
        Some((self.message_id?, (self.channel_name()?, self.sequences.first()?.first)))
    }
}

impl Entry {
    /// The erasable part is stored apart, so the result has none.
    pub fn decode(bytes: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(bytes)
    }
}

/// With room for the usual record, since growing would take the store's one writer longer.
fn to_json(value: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(768);
    serde_json::to_writer(&mut bytes, value).map(|()| bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::{Actor, Change, GrantSource, Kind, Options, State},
        signing::Digest,
    };

    #[test]
    fn every_kind_of_record_is_read_back_as_it_was_written() {
        let (run, by, at) = (Uuid::new_v4(), Actor::Operator, Timestamp(1_700_000_000_123));
        let options = Options { rate: Some(0.5), ..Options::default() };
        let outcome = r#"{"kind":"outcome","attempt":7,"result":"failed","status":503}"#;
        let events = [
            Event::Publish { size: 3, published: at, event_type: None },
            Event::Attempt {
                sent: Kind::Batch,
                pulled: true,
                run,
                created: 1,
                key_id: "key".into(),
                algorithm: "ed25519".into(),
                xroad_id: None,
            },
            serde_json::from_str(outcome).unwrap(),
            Event::Ack { run },
            crate::model::Failure::Answered { status: 422 }.dead_letters(1),
            Event::Subscription { change: Change::Seek, by, state: State::Paused, run, position: 4, options },
            Event::Grant { source: GrantSource::Listed, floor: None },
            Event::Stream { fingerprint: "ab".into(), sends: false },
            Event::Origin,
            Event::Withdraw,
            Event::Expire,
            Event::Erase { by },
            Event::Admin { act: "seal".into(), about: None },
            Event::Configure { reload: true, version: "1".into(), configuration: Digest::of(b"") },
            Event::RevokeKey { key_id: "key".into(), from: at },
            Event::Archive { first_seal: 1, last_seal: 2 },
            Event::Restore { backup: "file".into(), previous_node: Some(NodeId(1)) },
            Event::Release { by },
        ];
        assert_eq!(events.each_ref().map(Event::kind), Event::KINDS);
        for event in events {
            let record = Record::of_server(event).of_client(&"A/B/C".parse().unwrap()).about(2, 3).about(5, 5);
            let (bytes, _) = record.encode(NodeId(9), 8, at).unwrap();
            assert_eq!(serde_json::from_slice::<serde_json::Value>(&bytes).unwrap()["kind"], record.event.kind());
            assert_eq!(serde_json::to_vec(&Entry::decode(&bytes).unwrap()).unwrap(), bytes);
        }
    }
}
