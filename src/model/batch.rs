//! Messages as a cursor hands them out, and the JSON form that push and pull share.

use std::{borrow::Cow, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};

use super::{Message, Place, Run, Sequence, Span};
use crate::protocol::{Digest, batch::Head, merkle, xroad::ClientId};

/// The most that one batch may hold. A first message is taken whatever it weighs.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub messages: usize,
    pub weight: usize,
}

impl Limits {
    /// Well under the 10 MiB that gateways log, and small enough to have many in flight.
    const WEIGHT: usize = 4 << 20;

    pub fn of(messages: usize) -> Self {
        Self { messages, weight: Self::WEIGHT }
    }
}

#[derive(Clone, Debug)]
pub struct BatchEntry {
    pub message: Arc<Message>,
    pub previous: Sequence,
}

impl BatchEntry {
    pub fn leaf(&self) -> serde_json::Result<Digest> {
        Head::of(self).leaf()
    }
}

#[derive(Clone, Debug)]
pub struct Batch {
    pub run: Run,
    pub entries: Vec<BatchEntry>,
    /// A dead letter sent again, alone in a run of its own. Settling it leaves the position alone.
    pub is_replay: bool,
}

impl Batch {
    pub fn empty(run: Run) -> Self {
        Self { run, entries: Vec::new(), is_replay: false }
    }

    /// How far the run has come once this batch is settled.
    pub fn end(&self) -> Option<Place> {
        let last = self.entries.last()?.message.sequence;
        Some(Place { position: last, previous: last })
    }

    pub fn spans(&self) -> Vec<Span> {
        let follows = |a: &BatchEntry, b: &BatchEntry| b.message.sequence == a.message.sequence + 1;
        let span = |entries: &[BatchEntry]| {
            let first = entries.first()?;
            let last = entries.last()?;
            Some(Span { first: first.message.sequence, last: last.message.sequence, previous: Some(first.previous) })
        };
        self.entries.chunk_by(follows).filter_map(span).collect()
    }

    /// The JSON body, and the Merkle leaves of its entries less their bodies.
    pub fn encode(&self, room: &ClientId) -> serde_json::Result<(Vec<u8>, Vec<Digest>)> {
        let mut json = String::with_capacity(1024 + self.entries.iter().map(|e| e.message.weight()).sum::<usize>());
        let mut leaves = Vec::with_capacity(self.entries.len());
        json.push_str(&format!(r#"{{"room":"{room}","run":"{}","messages":["#, self.run));
        for entry in &self.entries {
            let head = serde_json::to_string(&Head::of(entry))?;
            json.push_str(if leaves.is_empty() { r#"{"body":""# } else { r#",{"body":""# });
            STANDARD.encode_string(&entry.message.body, &mut json);
            json.extend(["\",", &head[1..]]);
            leaves.push(merkle::leaf(head.as_bytes()));
        }
        json.push_str("]}");
        Ok((json.into_bytes(), leaves))
    }
}

impl<'a> Head<'a> {
    fn of(BatchEntry { message, previous }: &'a BatchEntry) -> Self {
        let envelope = &message.envelope;
        Self {
            content_type: envelope.content_type.as_deref().map(Cow::from),
            digest: envelope.digest,
            event_type: envelope.event_type.as_deref().map(Cow::from),
            headers: Cow::Borrowed(&envelope.headers),
            id: message.id,
            key: envelope.key.as_deref().map(Cow::from),
            kind: message.kind(),
            previous: *previous,
            published: message.published,
            publisher: envelope.publisher.clone(),
            sequence: message.sequence,
        }
    }
}
