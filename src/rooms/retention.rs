//! Removing messages that have been kept long enough, and telling whoever had not taken them.

use std::time::{Duration, Instant};

use super::Rooms;
use crate::{
    model::{Channel, ChannelId, ChannelKind, CursorRow, Failure, Place, Record, Sequence, Timestamp},
    store::{Db, Impact, Listed, Result, Scope, Store, Tx},
};

/// One transaction removes no more than this, so that publishers are not delayed.
const MESSAGES_MAX: u64 = 1000;
const BYTES_MAX: u64 = 8 << 20;

pub struct Retention {
    store: Store,
    rooms: Rooms,
}

impl Retention {
    pub fn new(store: Store, rooms: Rooms) -> Self {
        Self { store, rooms }
    }

    pub async fn prune_forever(self) {
        let mut last = Instant::now();
        self.prune_or_warn().await;
        loop {
            // Looked at afresh each second, since a reload may shorten a retention.
            let settings = self.rooms.settings();
            let retentions = settings.rooms.values().map(|room| room.rules.retention);
            let shortest = retentions
                .chain(settings.senders.values().map(|sender| sender.rules.retention))
                .min()
                .unwrap_or(Duration::MAX);
            let pause = (shortest / 10).clamp(Duration::from_millis(50), Duration::from_mins(1));
            tokio::time::sleep(pause.min(Duration::from_secs(1))).await;
            if last.elapsed() >= pause {
                last = Instant::now();
                self.prune_or_warn().await;
            }
        }
    }

    async fn prune_or_warn(&self) {
        if let Err(error) = self.prune().await {
            tracing::warn!("cannot remove expired messages: {error}");
        }
    }

    /// Goes by the store's channels, so that a room dropped from the configuration empties too.
    async fn prune(&self) -> Result<()> {
        // Looking stops no other node, so pruning does so only when there is something to prune.
        let due = self.store.write_within(Scope::Own, |tx| {
            let mut due = Vec::new();
            for channel in tx.all_channels()? {
                let oldest = tx.list_messages(channel.id, channel.expired_through, channel.expired_through + 1)?.pop();
                let now = tx.running_time();
                let is_kept = oldest.map_or(channel.head == channel.expired_through, |oldest| {
                    !has_expired(&oldest, &channel, now) && oldest.stored.since(now) < Duration::from_mins(1)
                });
                due.extend((!is_kept || spent(tx, &channel)? > channel.expired_through).then_some(channel.id));
            }
            Ok(due)
        });
        for channel in due.await? {
            while self.store.write(move |tx| prune_some(tx, channel)).await? {}
        }
        // Free pages are reused, so the file is cut back only when the disk is short.
        while self.store.check_space(BYTES_MAX * 4).is_err() && self.store.write(|tx| tx.shrink()).await? {}
        Ok(())
    }
}

fn has_expired(message: &Listed, channel: &Channel, now: Timestamp) -> bool {
    now.since(message.stored) >= channel.rules.retention
}

/// A bridge's hidden channel needs no message up to here: each was handed on, or discarded.
fn spent(db: &mut Db<'_>, channel: &Channel) -> Result<Sequence> {
    let ChannelKind::Bridge(_) = channel.kind else { return Ok(Sequence::ZERO) };
    let mut spent = None;
    for cursor in db.cursors_in(channel.id)? {
        let needed =
            db.replayable(cursor.id, 1)?.pop().into_iter().chain(db.next_replay(cursor.id)?.map(|(first, _)| first));
        spent = needed
            .chain(cursor.health.in_doubt)
            .map(|first| first - 1)
            .chain([cursor.place.position])
            .chain(spent)
            .min();
    }
    Ok(spent.unwrap_or(Sequence::ZERO))
}

/// Returns whether there may be more.
fn prune_some(tx: &mut Tx<'_>, channel: ChannelId) -> Result<bool> {
    let channel = tx.channel(channel)?;
    let now = tx.running_time();
    let mut expired = tx.list_messages(channel.id, channel.expired_through, channel.expired_through + MESSAGES_MAX)?;
    // What came before an expired message is older still, whatever the clock said at the time.
    let spent = spent(tx, &channel)?;
    let is_over = |message: &Listed| has_expired(message, &channel, now) || message.sequence <= spent;
    expired.truncate(expired.iter().rposition(is_over).map_or(0, |last| last + 1));
    let mut bytes = 0;
    expired.retain(|message| {
        let has_room = bytes < BYTES_MAX;
        bytes += message.size;
        has_room
    });
    let Some(last) = expired.last().map(|message| message.sequence) else { return Ok(false) };

    for cursor in tx.cursors_with_dead_letters(channel.id, last)? {
        tx.expire_dead_letters(cursor, last)?;
        tx.revise_cursor(cursor)?;
    }
    for cursor in tx.cursors_before(channel.id, last)? {
        if cursor.state.is_admitted() {
            overtake(tx, &channel, cursor, &expired, last)?;
        }
    }
    super::revoked::count_expired(tx, &channel, &expired)?;
    tx.expire_messages(&channel, last)?;
    Ok(bytes >= BYTES_MAX || expired.len() as u64 == MESSAGES_MAX)
}

fn overtake(
    tx: &mut Tx<'_>,
    channel: &Channel,
    mut cursor: CursorRow,
    expired: &[Listed],
    last: Sequence,
) -> Result<()> {
    let Place { position, previous } = cursor.place;
    let is_due = |message: &&Listed| {
        message.sequence > position && cursor.options.event_types.passes(message.event_type.as_deref())
    };
    let due = || expired.iter().filter(is_due);
    let lost: Vec<_> = due().filter(|message| !message.is_withdrawn).map(|message| message.sequence).collect();
    if let Some((first, last)) = lost.first().zip(lost.last()) {
        let count = lost.len() as u64;
        tx.add_expired_range(&cursor, *first, *last, count, &Failure::Expired)?;
        let event = Failure::Expired.dead_letters(count);
        tx.log(&Record::of_cursor(channel, &cursor, event).about_each(lost.iter().copied()))?;
    }
    cursor.place = Place { position: last, previous: due().next_back().map_or(previous, |message| message.sequence) };
    tx.save_cursor(&cursor, Impact::Fence)
}
