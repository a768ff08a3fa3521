//! Reading a channel's messages in order, from the cache where it can, checked where it cannot.

use std::sync::Arc;

use bytes::Bytes;

use super::{Db, Result, Store, cache::Cache, messages::checksum};
use crate::{
    model::{Channel, ChannelId, Filter, Message, Sequence, batch::Limits, codec},
    protocol::Digest,
};

/// The most messages that one read looks at, due or not.
const SCAN_MAX: u64 = 1024;
/// A cursor that is behind reads this far ahead into the cache, to go to the database less often.
const READ_AHEAD: Limits = Limits { messages: 32, weight: 256 << 10 };

#[derive(Clone)]
pub struct Wanted {
    pub after: Sequence,
    pub last: Sequence,
    pub filter: Filter,
    pub limits: Limits,
}

pub enum Found {
    Intact(Arc<Message>),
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
    fn new(after: Sequence) -> Self {
        Self { found: Vec::new(), scanned: after, weight: 0, is_full: false }
    }

    /// Moves on by one message, unless it is due and does not fit.
    fn advance(&mut self, due: Option<Found>, limits: Limits) {
        if let Some(found) = due {
            self.weight += if let Found::Intact(message) = &found { message.weight() } else { 0 };
            if !self.found.is_empty() && self.weight > limits.weight {
                self.is_full = true;
                return;
            }
            self.found.push(found);
            self.is_full = self.found.len() >= limits.messages;
        }
        self.scanned += 1;
    }
}

impl Store {
    /// `channel` may be stale. A step that sends a message of an older cache epoch is refused.
    pub async fn feed(&self, channel: &Channel, mut wanted: Wanted) -> Result<Feed> {
        let cache_epoch = channel.cache_epoch;
        let channel = channel.id;
        wanted.last = wanted.last.min(wanted.after + SCAN_MAX);
        let mut feed = Feed::new(wanted.after);
        while !feed.is_full && feed.scanned < wanted.last {
            let Some(message) = self.shared.cache.get(channel, cache_epoch, feed.scanned + 1) else {
                let shared = self.shared.clone();
                return self.read(move |db| db.fill(&shared.cache, channel, cache_epoch, &wanted, feed)).await;
            };
            let is_due = wanted.filter.passes(message.envelope.event_type.as_deref());
            feed.advance(is_due.then_some(Found::Intact(message)), wanted.limits);
        }
        Ok(feed)
    }
}

impl Db<'_> {
    fn fill(
        &mut self,
        cache: &Cache,
        channel: ChannelId,
        cache_epoch: u64,
        wanted: &Wanted,
        mut feed: Feed,
    ) -> Result<Feed> {
        let last = wanted.last.min(feed.scanned + wanted.limits.messages.max(2 * READ_AHEAD.messages) as u64);
        let mut rows = self.list_messages(channel, feed.scanned, last)?.into_iter().peekable();
        let mut ahead = Feed::new(Sequence::ZERO);
        for sequence in (feed.scanned + 1).through(last) {
            let row = rows.next_if(|row| row.sequence == sequence);
            let is_large = row.as_ref().is_some_and(|row| row.size > READ_AHEAD.weight as u64);
            if feed.is_full && (ahead.is_full || is_large) {
                break;
            }
            let is_due = row.is_none_or(|row| wanted.filter.passes(row.event_type.as_deref()));
            let due = is_due.then(|| self.load(cache, channel, cache_epoch, sequence)).transpose()?;
            if feed.is_full { ahead.advance(due, READ_AHEAD) } else { feed.advance(due, wanted.limits) }
        }
        Ok(feed)
    }

    fn load(&mut self, cache: &Cache, channel: ChannelId, cache_epoch: u64, sequence: Sequence) -> Result<Found> {
        if let Some(message) = cache.get(channel, cache_epoch, sequence) {
            return Ok(Found::Intact(message));
        }
        let intact = self.one(
            "SELECT m.id, m.published, m.envelope, m.checksum, b.bytes
             FROM messages m LEFT JOIN bodies b ON b.id = m.body WHERE m.channel = $1 AND m.sequence = $2",
            &[&channel, &sequence],
            |row| {
                let id = row.take()?;
                let published = row.take()?;
                let encoded = row.take()?;
                if checksum(sequence, id, published, encoded).as_bytes() != row.take::<&[u8]>()? {
                    return Ok(None);
                }
                let body = row.take::<Option<Vec<u8>>>()?.map(Bytes::from);
                let envelope = codec::envelope::decode(encoded)?;
                let is_intact = envelope.digest == body.as_deref().map(Digest::of);
                Ok(is_intact
                    .then(|| Arc::new(Message { sequence, id, published, envelope, body: body.unwrap_or_default() })))
            },
        )?;
        let Some(message) = intact.flatten() else { return Ok(Found::Damaged(sequence)) };
        cache.insert(channel, cache_epoch, message.clone());
        Ok(Found::Intact(message))
    }
}

impl Found {
    pub fn is_withdrawn(&self) -> bool {
        matches!(self, Self::Intact(message) if message.is_withdrawn())
    }
}
