//! Many messages in one call, of which all are stored or none.

mod entry;
mod json;

use std::sync::Arc;

use bytes::Bytes;
use serde_json::value::RawValue;

use super::{ForSnapshot, Publishing, check_apart};
use crate::{
    accounts::Memory,
    model::{Channel, Draft, Envelope, Receipt, Refusal, cloud_event::Format, without_bom},
    net::inbound::check_names,
    rooms::Room,
    store::{Admission, Packed, Result, Scope, Tx},
};

pub const ENTRIES_MAX: usize = 10_000;
pub const BYTES_MAX: u64 = 32 << 20;
/// Keys and attribute values in all. Each takes many times its bytes in memory, and is indexed in the one commit.
const LABELS_MAX: usize = 300_000;

/// A request's body that has yet to be read.
pub struct Bulk {
    /// The publisher, the media type of the whole body, and the headers that each message passes on.
    pub envelope: Envelope,
    pub body: Bytes,
    /// For the entries that have none of their own.
    pub idempotency_key: Option<String>,
    pub destination: Destination,
}

#[derive(Clone, Copy)]
pub enum Destination {
    Room,
    Snapshot,
}

/// The messages of a [`Bulk`], each of which has met the room's rules.
pub struct Entries {
    messages: Vec<Packed>,
    /// Of each message's entry.
    indexes: Vec<usize>,
    /// With those that are omitted.
    count: usize,
}

pub struct Stored {
    /// In order. An omitted entry has none.
    pub receipts: Vec<Option<Receipt>>,
    /// How many entries had come before, and were not stored again.
    pub repeats: u64,
}

impl Publishing {
    /// Stores nothing. A refusal names the first entry at fault.
    pub async fn admit_bulk(&self, room: &Arc<Room>, bulk: Bulk, memory: Arc<Memory>) -> Result<Entries> {
        let room = Arc::clone(room);
        let admission = self.admission.clone();
        check_apart(move || bulk.admit(&admission, &room, memory)).await
    }

    /// Returns once the messages are synced to disk.
    pub async fn publish_bulk(&self, room: &Room, entries: Entries) -> Result<Stored> {
        let name = room.id.clone();
        let append = move |tx: &mut Tx<'_>| {
            let channel = tx.room(&name)?;
            entries.append_to(tx, channel)
        };
        self.store.write_within(Scope::Append, append).await
    }
}

impl Bulk {
    fn admit(self, admission: &Admission, room: &Room, memory: Arc<Memory>) -> Result<Entries> {
        let clearance = admission.clear(self.body.len() as u64, memory)?;
        let admit = |index, entry| {
            let draft = self.draft(room, index, entry)?;
            let message = match self.destination {
                Destination::Room => clearance.admit(room, draft)?,
                Destination::Snapshot => clearance.admit(&ForSnapshot(room), draft)?,
            };
            room.check_guest(&message.envelope).map(|()| message)
        };
        let mut messages = Vec::new();
        let mut indexes = Vec::new();
        let mut labels = 0;
        let entries = self.entries()?;
        let count = entries.len();
        for (index, entry) in entries.into_iter().enumerate().filter(|(_, entry)| entry.get() != entry::OMITTED) {
            let message = admit(index, entry).map_err(|refusal| entry::at_fault(index, refusal))?;
            let Envelope { related_keys, labels: own, .. } = &message.envelope;
            labels += 1 + related_keys.len() + own.attributes.values().map(|values| values.len()).sum::<usize>();
            if labels > LABELS_MAX {
                let rule =
                    format!("the batch has over {LABELS_MAX} keys and attribute values; send it in smaller ones");
                return Err(Refusal::Invalid(rule).into());
            }
            messages.push(admission.pack(message));
            indexes.push(index);
        }
        Ok(Entries { messages, indexes, count })
    }

    fn has_cloud_events(&self) -> bool {
        Format::of(&self.envelope) == Some(Format::JsonBatch)
    }

    fn entries(&self) -> Result<Vec<&RawValue>, Refusal> {
        let body = without_bom(&self.body);
        if self.has_cloud_events() {
            return json::array("a batch of CloudEvents", body, ENTRIES_MAX);
        }
        let members = json::object("the body", body)?;
        check_names("field", members.iter().map(|(name, _)| name.as_str()), &["messages"])?;
        let missing = || Refusal::Invalid(r#"the body has no `messages`; send {"messages":[…]}"#.into());
        let (_, messages) = members.first().ok_or_else(missing)?;
        json::array("`messages`", messages.get().as_bytes(), ENTRIES_MAX)
    }

    fn draft(&self, room: &Room, index: usize, entry: &RawValue) -> Result<Draft, Refusal> {
        let envelope = Envelope { content_type: None, ..self.envelope.clone() };
        let mut draft = if self.has_cloud_events() {
            entry::of_cloud_event(envelope, entry)?
        } else {
            entry::read(room, envelope, entry)?
        };
        // No key that a publisher sends has a tab, so this is none of those.
        let shared = || self.idempotency_key.as_ref().map(|key| format!("{key}\t{index}"));
        draft.idempotency_key = draft.idempotency_key.or_else(shared);
        Ok(draft)
    }
}

impl Entries {
    /// `channel` is as this transaction read it.
    pub fn append_to(&self, tx: &mut Tx<'_>, channel: Channel) -> Result<Stored> {
        let head = channel.head;
        let appended = tx.append_entries(channel, &self.messages, &|at, refusal| self.at_fault(at, refusal))?;
        let stored = appended.iter().map(|receipt| receipt.sequence.since(head)).max().unwrap_or(0);
        let repeats = appended.len() as u64 - stored;
        let mut receipts = vec![None; self.count];
        for (index, receipt) in self.indexes.iter().zip(appended) {
            receipts[*index] = Some(receipt);
        }
        Ok(Stored { receipts, repeats })
    }

    /// The store counts messages, and the publisher counts entries.
    fn at_fault(&self, message: usize, mut refusal: Refusal) -> Refusal {
        if let Refusal::Erased(others) = &mut refusal {
            others.iter_mut().for_each(|other| *other = self.indexes[*other]);
        }
        entry::at_fault(self.indexes[message], refusal)
    }
}
