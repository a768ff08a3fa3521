//! Reading the messages that are due to a reader, in order: from the cache where it can, checked where it cannot.

use std::sync::Arc;

use bytes::Bytes;

use super::{
    Db, Result, Store,
    cache::{Cache, Cached},
    due::Checked,
    encryption::Place,
    envelopes::{self, MessagePlace, StoredEnvelope},
};
use crate::{
    model::{
        Channel, Message, Receipt, Sequence,
        batch::Limits,
        grants::{Denial, Facts, Permit, Rights},
    },
    protocol::Digest,
};

/// The most messages that one read takes from the cache, due or not.
const SCAN_MAX: u64 = 1024;
/// A reader that is further behind than this asks the index, even if the cache has the messages.
const INDEX_FROM: u64 = 64;
/// A cursor that is behind reads this far ahead into the cache, to go to the database less often.
const READ_AHEAD: Limits = Limits { messages: 32, weight: 256 << 10 };

#[derive(Clone)]
pub struct Wanted {
    pub after: Sequence,
    pub last: Sequence,
    pub rights: Arc<Rights>,
    pub limits: Limits,
}

pub enum Found {
    Intact(Arc<Message>, Permit),
    /// Missing, or not what was stored.
    Damaged(Sequence),
}

/// The due messages up to `scanned`.
pub struct Feed {
    pub found: Vec<Found>,
    pub scanned: Sequence,
    weight: usize,
    is_full: bool,
}

impl Feed {
    pub fn new(after: Sequence) -> Self {
        Self { found: Vec::new(), scanned: after, weight: 0, is_full: false }
    }

    /// Moves on to `sequence`, unless it is due and does not fit.
    fn advance(&mut self, sequence: Sequence, due: Option<Found>, limits: Limits) {
        if let Some(found) = due {
            self.weight += found.weight();
            if !self.found.is_empty() && self.weight > limits.weight {
                self.is_full = true;
                return;
            }
            self.found.push(found);
            self.is_full = self.found.len() >= limits.messages;
        }
        self.scanned = sequence;
    }
}

impl Store {
    /// `channel` may be stale. A step that sends a message of an older cache epoch is refused.
    pub async fn feed(&self, channel: &Channel, wanted: Wanted) -> Result<Feed> {
        let Wanted { after, last, ref rights, limits } = wanted;
        let needs_database = rights.lists().is_some() || (rights.tags().is_some() && last.since(after) > INDEX_FROM);
        let mut feed = Feed::new(after);
        while !feed.is_full && feed.scanned < last.min(after + SCAN_MAX) {
            let sequence = feed.scanned + 1;
            let cached = self.shared.cache.get(channel.id, channel.cache_epoch, sequence).filter(|_| !needs_database);
            let Some(cached) = cached else {
                let shared = self.shared.clone();
                let channel = channel.clone();
                return self.read(move |db| db.fill(&shared.cache, &channel, &wanted, feed)).await;
            };
            let due =
                rights.permit(&cached.facts, &[]).ok().map(|permit| Found::Intact(cached.message.clone(), permit));
            feed.advance(sequence, due, limits);
        }
        Ok(feed)
    }
}

impl Db<'_> {
    fn fill(&mut self, cache: &Cache, channel: &Channel, wanted: &Wanted, mut feed: Feed) -> Result<Feed> {
        let Wanted { last, ref rights, limits, .. } = *wanted;
        // Only a reader that takes what follows from the cache gains by reading ahead.
        let reads_ahead = rights.tags().is_none() && rights.lists().is_none();
        let limit = limits.messages.max(if reads_ahead { 2 * READ_AHEAD.messages } else { 4 });
        let candidates = self.candidates(rights, feed.scanned, last, limit)?;
        let messages = self.facts(channel, &candidates.sequences)?;
        let mut ahead = Feed::new(Sequence::ZERO);
        for Checked { facts, verdict } in self.check(channel, rights, messages)? {
            if feed.is_full && (ahead.is_full || !reads_ahead) {
                break;
            }
            let sequence = facts.sequence;
            let size_max = if feed.is_full { READ_AHEAD.weight } else { usize::MAX };
            let due = match verdict {
                Ok(permit) => Some(match self.load(cache, channel, facts, size_max)? {
                    Some(message) => Found::Intact(message, permit),
                    None if feed.is_full => break,
                    None => Found::Damaged(sequence),
                }),
                Err(denial) => (denial == Denial::Damaged).then_some(Found::Damaged(sequence)),
            };
            if feed.is_full { ahead.advance(sequence, due, READ_AHEAD) } else { feed.advance(sequence, due, limits) }
        }
        if !feed.is_full {
            feed.scanned = candidates.scanned;
        }
        Ok(feed)
    }

    /// `None` if it is damaged, or larger than `size_max`.
    fn load(
        &mut self,
        cache: &Cache,
        channel: &Channel,
        facts: Facts,
        size_max: usize,
    ) -> Result<Option<Arc<Message>>> {
        let sequence = facts.sequence;
        if let Some(cached) = cache.get(channel.id, channel.cache_epoch, sequence) {
            return Ok(Some(cached.message.clone()));
        }
        let vault = self.vault.clone();
        let intact = self.one(
            &format!(
                "SELECT {}, b.bytes FROM messages m LEFT JOIN bodies b ON b.id = m.body
                 WHERE m.channel = $1 AND m.sequence = $2 AND m.size <= $3",
                envelopes::COLUMNS
            ),
            &[&channel.id, &sequence, &size_max],
            |row| {
                let stored = StoredEnvelope::read(row, &vault)?;
                let MessagePlace { id, published, .. } = stored.place;
                let Some(envelope) = stored.intact() else { return Ok(None) };
                let body = row.take::<Option<&[u8]>>()?.and_then(|it| vault.decrypt(Place::Body(envelope.digest), it));
                let is_intact = envelope.digest == body.as_deref().map(Digest::of);
                let body = Bytes::from(body.unwrap_or_default().into_owned());
                Ok(is_intact.then(|| Arc::new(Message::new(Receipt { id, sequence, published }, envelope, body))))
            },
        )?;
        let Some(message) = intact.flatten() else { return Ok(None) };
        cache.insert(channel.id, channel.cache_epoch, Cached::new(message.clone(), facts));
        Ok(Some(message))
    }
}

impl Found {
    pub fn weight(&self) -> usize {
        if let Self::Intact(message, _) = self { message.weight() } else { 0 }
    }

    pub fn is_withdrawn(&self) -> bool {
        matches!(self, Self::Intact(message, _) if message.is_withdrawn())
    }
}
