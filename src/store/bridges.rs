//! What bridges keep beyond channels and cursors.

use std::{collections::HashSet, ops::Range};

use uuid::Uuid;

use super::{Db, Impact, Result, Tx, cursors::health_json, sql::ToValue};
use crate::{
    model::{
        Actor, Change, Channel, ChannelId, ChannelKind, CursorId, CursorRow, Event, Health, Message, MessageId, Place,
        Receipt, Record, Sequence, State, Target,
    },
    signing::Digest,
};

/// How many arrivals back a repeat is recognised.
const ARRIVALS_REMEMBERED: u64 = 100_000;
const FORGET_EVERY: u64 = 10_000;
/// No aggregate spans more of a room than one read of it does.
const SPAN_MAX: u64 = 1024;
const EXPIRED: &str = "passed the room's retention while the bridge was not configured";
const UNDONE: &str = "its aggregate held a message that was withdrawn";

/// Stands for an arrival's id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint(u128);

impl Fingerprint {
    pub fn of(digest: Digest) -> Self {
        Self(digest.as_bytes().first_chunk().copied().map_or(0, u128::from_be_bytes))
    }

    /// Its row in `sources`, whose position is the arrival's number.
    fn row(self) -> String {
        format!("#{:032x}", self.0)
    }
}

/// Why an arrival is a dead letter.
pub struct Burial {
    pub reason: String,
    /// How many messages it stands for, if there is nothing to replay.
    pub lost: Option<u64>,
}

/// The idempotency key of a message in a hidden channel that was made from `first..=last` of its room.
pub fn derived_key(first: Sequence, last: Sequence) -> String {
    format!("{last:020} {first} {}", Uuid::now_v7())
}

fn sources_in(key: &str) -> Option<(Sequence, Sequence)> {
    let mut words = key.split(' ').map(str::parse);
    let last = words.next()?.ok()?;
    Some((words.next()?.ok()?, last))
}

impl Db<'_> {
    pub fn known_arrivals(&mut self, hidden: ChannelId, fingerprints: &[Fingerprint]) -> Result<HashSet<Fingerprint>> {
        let mut known = HashSet::new();
        for fingerprint in fingerprints {
            known.extend(self.source_position(hidden, &fingerprint.row())?.map(|_| *fingerprint));
        }
        Ok(known)
    }

    /// Whether none of these, which are in order, has been withdrawn.
    pub fn are_intact(&mut self, channel: ChannelId, sequences: &[Sequence]) -> Result<bool> {
        let Some((first, last)) = sequences.first().zip(sequences.last()) else { return Ok(true) };
        let listed = self.list_messages(channel, first - 1, *last)?;
        Ok(!listed.iter().any(|message| message.is_withdrawn && sequences.binary_search(&message.sequence).is_ok()))
    }
}

impl Tx<'_> {
    /// Makes these the bridges' cursors. Any other is revoked but keeps its place, so that a bridge
    /// that was left out by mistake loses nothing.
    pub fn keep_bridge_cursors(&mut self, wanted: &[CursorRow]) -> Result<()> {
        for id in self.all("SELECT id FROM cursors WHERE target LIKE 'bridge:%'", &[], |row| row.take())? {
            let Some(loaded) = self.load_cursor(id)? else { continue };
            let (mut cursor, channel) = (loaded.cursor, loaded.channel);
            let change = match wanted.iter().find(|wanted| wanted.id == id) {
                None if cursor.state == State::Revoked => continue,
                None => {
                    (cursor.state, cursor.health) = (State::Revoked, Health::default());
                    Change::Revoke
                }
                Some(wanted) if cursor.state == State::Revoked => {
                    (cursor.state, cursor.options) = (State::Active, wanted.options.clone());
                    self.catch_up(&channel, &mut cursor)?;
                    Change::Subscribe
                }
                Some(wanted) if wanted.options != cursor.options => {
                    cursor.options = wanted.options.clone();
                    Change::Update
                }
                Some(_) => continue,
            };
            self.save_cursor(&cursor, Impact::Revision)?;
            self.log(&Record::of_change(&channel, &cursor, change, Actor::Configuration))?;
        }
        Ok(())
    }

    /// Retention passes a revoked cursor by, so what it took meanwhile is accounted for here.
    fn catch_up(&mut self, channel: &Channel, cursor: &mut CursorRow) -> Result<()> {
        let (first, last) = (cursor.place.position + 1, channel.tail);
        if first <= last {
            let count = last - first + 1;
            self.add_expired_range(cursor, first, last, count, EXPIRED)?;
            let event = Event::DeadLetter { reason: EXPIRED.into(), count };
            self.log(&Record::of_cursor(channel, cursor, event).about(first, last))?;
            cursor.place = Place { position: last, previous: last };
        }
        Ok(())
    }

    /// For a source, which has no step of its own to write it in.
    pub fn set_health(&mut self, cursor: CursorId, health: &Health) -> Result<()> {
        self.execute("UPDATE cursors SET health_json = $2 WHERE id = $1", &[&cursor, &health_json(health)?]).map(drop)
    }

    /// Makes dead letters of what was just appended to a hidden channel, and moves its cursor past them.
    pub fn bury_arrivals(
        &mut self,
        hidden: &Channel,
        mut cursor: CursorRow,
        receipts: &[Receipt],
        burials: &[Burial],
    ) -> Result<()> {
        for (&Receipt { id, sequence, .. }, Burial { reason, lost }) in receipts.iter().zip(burials) {
            match lost {
                Some(count) => self.add_expired_range(&cursor, sequence, sequence, *count, reason)?,
                None => self.add_dead_letter(cursor.id, sequence, reason)?,
            }
            let event = Event::DeadLetter { reason: reason.clone(), count: lost.unwrap_or(1) };
            let record = Record::of_cursor(hidden, &cursor, event).about(sequence, sequence);
            self.log(&Record { message_id: Some(id), ..record })?;
            cursor.place = Place { position: sequence, previous: sequence };
        }
        if receipts.is_empty() { Ok(()) } else { self.save_cursor(&cursor, Impact::Fence) }
    }

    /// `numbers` are those of all the arrivals in this commit. No fingerprint may be known already.
    pub fn remember_arrivals(&mut self, hidden: ChannelId, new: &[Fingerprint], numbers: Range<u64>) -> Result<()> {
        let (rows, number) = (new.iter().map(|it| it.row()).collect::<Vec<_>>(), format!("{:020}", numbers.end));
        let values: Vec<&dyn ToValue> = rows.iter().flat_map(|row| [&hidden as &dyn ToValue, row, &number]).collect();
        self.writes += 1;
        self.sql.insert_rows("sources (channel, source, position)", 3, &values)?;
        if numbers.start / FORGET_EVERY < numbers.end / FORGET_EVERY {
            let oldest = format!("{:020}", numbers.end.saturating_sub(ARRIVALS_REMEMBERED));
            let sql = "DELETE FROM sources WHERE channel = $1 AND source LIKE '#%' AND position < $2";
            self.execute(sql, &[&hidden, &oldest])?;
        }
        Ok(())
    }

    /// Once an arrival's replay is in its room, the hidden copy must not outlive a withdrawal there.
    pub fn release_dead_letter(&mut self, channel: ChannelId, id: MessageId) -> Result<()> {
        let channel = self.channel(channel)?;
        if channel.kind.is_room() { Ok(()) } else { self.withdraw_hidden(&channel, id).map(drop) }
    }

    fn withdraw_hidden(&mut self, hidden: &Channel, id: MessageId) -> Result<Sequence> {
        let message = self.message(hidden.id, id)?;
        self.make_tombstone(hidden, &message)?;
        let record = Record::of_channel(hidden, Event::Withdraw).about(message.sequence, message.sequence);
        self.log(&Record { message_id: Some(id), ..record }).map(|_| message.sequence)
    }

    /// Withdraws what the room's bridges have made of a message and still hold.
    pub(super) fn withdraw_derived(&mut self, room: &Channel, message: &Message) -> Result<()> {
        if !room.kind.is_room() {
            return Ok(());
        }
        let sql = "SELECT id FROM channels WHERE name = $1 AND kind LIKE 'bridge %' AND head > tail";
        for hidden in self.all(sql, &[&room.name], |row| row.take())? {
            let (hidden, sequence) = (self.channel(hidden)?, message.sequence);
            let feeder = self.feeder_of(room, &hidden)?;
            let is_taken =
                |feeder: &CursorRow| feeder.options.event_types.passes(message.envelope.event_type.as_deref());
            let is_member = feeder.as_ref().is_none_or(is_taken);
            let (low, high) = (format!("{sequence:020}"), format!("{:020}", sequence + SPAN_MAX + 1));
            let near: Vec<(MessageId, String)> = self.all(
                "SELECT id, idempotency_key FROM messages WHERE channel = $1 AND publisher IN ($2, $3)
                 AND idempotency_key >= $4 AND idempotency_key < $5 AND body IS NOT NULL",
                &[&hidden.id, &message.envelope.publisher, &room.name, &low, &high],
                |row| Ok((row.take()?, row.take()?)),
            )?;
            for (id, key) in near {
                let Some((first, last)) = sources_in(&key).filter(|(first, _)| *first <= sequence) else { continue };
                if !is_member && first < sequence && sequence < last {
                    continue;
                }
                let derived = self.withdraw_hidden(&hidden, id)?;
                if first < last {
                    self.resend_members(room, &hidden, derived, first..last + 1)?;
                }
            }
        }
        Ok(())
    }

    fn feeder_of(&mut self, room: &Channel, hidden: &Channel) -> Result<Option<CursorRow>> {
        let ChannelKind::Bridge(name) = &hidden.kind else { return Ok(None) };
        self.cursor_for(room.id, &room.name, &Target::bridge(name))
    }

    /// The other members of a withdrawn aggregate take its place, as replays or as dead letters, unless it had left.
    fn resend_members(&mut self, room: &Channel, hidden: &Channel, of: Sequence, members: Range<u64>) -> Result<()> {
        let Some(feeder) = self.feeder_of(room, hidden)? else { return Ok(()) };
        let Some(onward) = self.cursor_for(hidden.id, &room.name, &feeder.target)? else { return Ok(()) };
        let is_waiting = onward.place.position < of;
        if !is_waiting && self.dead_letters(&onward, of, of, 1)?.is_empty() {
            return Ok(());
        }
        self.delete_dead_letters(onward.id, of, of)?;
        for member in self.list_messages(room.id, members.start - 1, members.end - 1)? {
            if !member.is_withdrawn && feeder.options.event_types.passes(member.event_type.as_deref()) {
                self.add_dead_letter(feeder.id, member.sequence, UNDONE)?;
                if is_waiting {
                    self.start_replay(feeder.id, member.sequence)?;
                }
            }
        }
        self.revise_cursor(feeder.id)
    }
}
