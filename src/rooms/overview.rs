//! How far behind each cursor is, and what that adds up to for its channel.

use std::collections::{BTreeSet, HashMap};

use super::view::lag;
use crate::{
    model::{Channel, ChannelId, CursorId, CursorRow, Sequence, State, Timestamp},
    protocol::xroad::ClientId,
    store::{Db, Result},
};

/// A filter's true lag takes a scan. Past this many in one channel, whatever waits is counted.
const SCANS_MAX: usize = 64;

pub struct RoomStatus {
    pub channel: ChannelId,
    pub id: ClientId,
    pub access: &'static str,
    /// Whether it takes requests to be let in.
    pub requests: bool,
    /// The newest sequence.
    pub head: Sequence,
    /// How many are kept, and their size.
    pub messages: u64,
    pub bytes: u64,
    pub held: bool,
    pub subscriptions: u64,
    pub healthy: u64,
    pub failing: u64,
    pub suspended: u64,
    pub paused: u64,
    pub pending: u64,
    /// Deliveries still to make, over all subscriptions.
    pub backlog: u64,
    pub oldest_waiting: Option<Timestamp>,
    pub dead_letters: u64,
}

#[derive(Clone)]
pub struct Gauged {
    pub cursor: CursorRow,
    pub lag: u64,
    pub dead_letters: u64,
}

/// Gauges many cursors with few queries.
pub struct Survey {
    dead_letters: HashMap<CursorId, (u64, Timestamp)>,
}

impl Survey {
    pub fn new(db: &mut Db<'_>) -> Result<Self> {
        Ok(Self { dead_letters: db.dead_letter_counts(Sequence::ZERO..=Sequence::MAX, Timestamp(i64::MAX))? })
    }

    pub fn gauge(&self, db: &mut Db<'_>, channel: &Channel) -> Result<Vec<Gauged>> {
        let cursors = db.cursors_in(channel.id)?;
        let mut scanned = HashMap::<(Sequence, BTreeSet<String>), u64>::new();
        let gauge = |cursor: CursorRow| {
            let position = cursor.place.position;
            let filter = &cursor.options.event_types.0;
            let mut behind = if cursor.state.is_admitted() { channel.head.since(position) } else { 0 };
            if behind > 0 && !filter.is_empty() {
                let key = (position, filter.clone());
                if scanned.len() < SCANS_MAX && !scanned.contains_key(&key) {
                    scanned.insert(key.clone(), lag(db, channel, &cursor)?);
                }
                behind = scanned.get(&key).copied().unwrap_or(behind);
            }
            let dead_letters = self.dead_letters.get(&cursor.id).map_or(0, |(count, _)| *count);
            Ok(Gauged { cursor, lag: behind, dead_letters })
        };
        cursors.into_iter().map(gauge).collect()
    }
}

pub fn backlog(db: &mut Db<'_>, channel: &Channel) -> Result<u64> {
    let cursors = db.cursors_in(channel.id)?;
    cursors.iter().filter(|cursor| cursor.state.is_admitted()).map(|cursor| lag(db, channel, cursor)).sum()
}

impl RoomStatus {
    pub fn of(db: &mut Db<'_>, channel: &Channel, cursors: &[Gauged]) -> Result<Self> {
        let count = |holds: &dyn Fn(&CursorRow) -> bool| cursors.iter().filter(|it| holds(&it.cursor)).count() as u64;
        let furthest_behind = cursors.iter().filter(|it| it.lag > 0).map(|it| it.cursor.place.position).min();
        Ok(Self {
            channel: channel.id,
            id: channel.name.clone(),
            access: if channel.rules.public { "public" } else { "private" },
            requests: channel.rules.requests,
            head: channel.head,
            messages: channel.head.since(channel.expired_through),
            bytes: channel.bytes,
            held: channel.held,
            subscriptions: count(&|cursor| cursor.state.is_admitted()),
            healthy: count(&|cursor| cursor.state == State::Active && cursor.health.outage.is_none()),
            failing: count(&|cursor| cursor.state.is_admitted() && cursor.health.outage.is_some()),
            suspended: count(&|cursor| cursor.state == State::Suspended),
            paused: count(&|cursor| cursor.state == State::Paused),
            pending: count(&|cursor| cursor.state == State::Pending),
            backlog: cursors.iter().map(|it| it.lag).sum(),
            oldest_waiting: furthest_behind.map(|at| db.published_at(channel.id, at + 1)).transpose()?.flatten(),
            dead_letters: cursors.iter().map(|it| it.dead_letters).sum(),
        })
    }
}
