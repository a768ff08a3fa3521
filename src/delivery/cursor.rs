//! A consumer's hold on a channel: what is next, and the one write that settles what went before.

use std::sync::Arc;

use tokio::sync::watch;

use super::Delivery;
use crate::{
    model::{
        Channel, CursorId, CursorRow, Event, Failure, Health, NodeId, Place, Record, Sequence,
        batch::{Batch, Entry, Limits},
    },
    store::{Attempt, Effect, Feed, Found, Loaded, Result, Scope, Settled, Stepped, Version, Wanted},
    telemetry::alarms::Subject,
};

pub struct Cursor<'a> {
    delivery: &'a Delivery,
    pub channel: Channel,
    /// Runs ahead of the store by what is `unwritten`.
    pub row: CursorRow,
    /// Set while what was sent awaits its acknowledgement: a step then goes only this far.
    pub held_at: Option<Place>,
    pub holder: Option<NodeId>,
    /// How far [`Cursor::next`] last looked, which with a filter may be beyond what it found.
    pub scanned: Sequence,
    version: Version,
    written: Place,
    unwritten: Vec<Settled>,
    has_replays: bool,
    head: watch::Receiver<Sequence>,
    change: watch::Receiver<()>,
}

/// Someone else has changed the cursor, so it must be opened again.
pub struct Outdated;

impl<'a> Cursor<'a> {
    pub async fn open(delivery: &'a Delivery, id: CursorId) -> Result<Option<Self>> {
        let signals = delivery.store.signals();
        let change = signals.next_change(id);
        let Some(Loaded { cursor, channel, version, has_replays, holder }) =
            delivery.store.read(move |db| db.load_cursor(id)).await?
        else {
            signals.forget(id);
            return Ok(None);
        };
        let (head, written) = (signals.head(channel.id, channel.head), cursor.place);
        Ok(Some(Self {
            delivery,
            channel,
            row: cursor,
            held_at: None,
            scanned: Sequence::ZERO,
            version,
            written,
            unwritten: Vec::new(),
            has_replays,
            holder,
            head,
            change,
        }))
    }

    pub fn head(&self) -> Sequence {
        *self.head.borrow()
    }

    pub fn is_behind(&self) -> bool {
        self.head() > self.row.place.position
    }

    pub fn has_replays(&self) -> bool {
        self.has_replays
    }

    /// Ends once the channel has a message after `sequence`.
    pub fn arrival(&self, sequence: Sequence) -> impl Future<Output = ()> + use<> {
        let mut head = self.head.clone();
        async move { drop(head.wait_for(|head| *head > sequence).await) }
    }

    /// Ends once someone else has changed the cursor.
    pub fn change(&self) -> impl Future<Output = ()> + use<> {
        let mut change = self.change.clone();
        async move { drop(change.changed().await) }
    }

    /// What is due next: live messages first, then replays. Each call looks a bounded way ahead, so
    /// the batch may be empty while the cursor is still behind. What is not to be sent is passed.
    pub async fn next(&mut self, limits: Limits) -> Result<Batch> {
        if !self.is_behind() {
            return self.next_replay().await;
        }
        let Feed { found, scanned, .. } = self.look(self.row.place.position, self.head(), limits).await?;
        self.scanned = scanned;
        let mut batch = Batch::empty(self.row.run);
        let mut previous = self.row.place.previous;
        for found in found {
            let sequence = match found {
                Found::Intact(message) if message.is_withdrawn() && !self.row.options.tombstones => message.sequence,
                Found::Intact(message) => {
                    if batch.entries.is_empty() {
                        self.row.place = Place { position: message.sequence - 1, previous };
                    }
                    batch.entries.push(Entry { message: message.clone(), previous });
                    message.sequence
                }
                Found::Damaged(_) if !batch.entries.is_empty() => break,
                Found::Damaged(sequence) => {
                    let record = Some(self.damage_record(sequence));
                    self.settle(Settled::Dead { sequence, reason: Failure::Damaged, record });
                    sequence
                }
            };
            previous = sequence;
        }
        if batch.entries.is_empty() {
            self.row.place = Place { position: scanned, previous };
        }
        Ok(batch)
    }

    /// The messages after `after` that pass the filter, without moving.
    pub async fn look(&self, after: Sequence, last: Sequence, limits: Limits) -> Result<Feed> {
        let wanted = Wanted { after, last, filter: self.row.options.event_types.clone(), limits };
        self.delivery.store.feed(&self.channel, wanted).await
    }

    async fn next_replay(&mut self) -> Result<Batch> {
        let (id, store, nothing) = (self.row.id, &self.delivery.store, Batch::empty(self.row.run));
        // Until the last replay's end is written, the store would offer it again.
        if !self.has_replays || self.must_step_first() {
            return Ok(nothing);
        }
        let Some((sequence, run)) = store.read(move |db| db.next_replay(id)).await? else {
            self.has_replays = false;
            return Ok(nothing);
        };
        // It was due once, whatever the filter says now.
        let wanted = Wanted { after: sequence - 1, last: sequence, filter: Default::default(), limits: Limits::of(1) };
        let dead = match store.feed(&self.channel, wanted).await?.found.pop() {
            Some(Found::Intact(message)) if !message.is_withdrawn() || self.row.options.tombstones => {
                return Ok(Batch { run, entries: vec![Entry { message, previous: Sequence::ZERO }], is_replay: true });
            }
            Some(Found::Intact(_)) => None,
            _ => Some(Failure::Damaged),
        };
        self.settle(Settled::Replayed { run, dead });
        Ok(nothing)
    }

    /// Whether [`Cursor::next`] can get no further until a step is written.
    pub fn must_step_first(&self) -> bool {
        self.unwritten.iter().any(|settled| matches!(settled, Settled::Replayed { .. }))
    }

    fn damage_record(&self, sequence: Sequence) -> Box<Record> {
        Box::new(self.record(Failure::Damaged.dead_letters(1)).about(sequence, sequence))
    }

    pub fn record(&self, event: Event) -> Record {
        Record::of_cursor(&self.channel, &self.row, event)
    }

    /// Kept for the next step.
    pub fn settle(&mut self, settled: Settled) {
        self.unwritten.push(settled);
    }

    /// Passes a batch: delivered, or dead for this reason.
    pub fn pass(&mut self, batch: &Batch, dead: Option<&Failure>) {
        if batch.is_replay {
            return self.settle(Settled::Replayed { run: batch.run, dead: dead.cloned() });
        }
        if let Some(reason) = dead {
            self.dead_letter(batch, reason);
        }
        self.row.place = batch.end().unwrap_or(self.row.place);
    }

    /// Makes a dead letter of each message, without moving.
    pub fn dead_letter(&mut self, batch: &Batch, reason: &Failure) {
        for Entry { message, .. } in &batch.entries {
            self.settle(Settled::Dead { sequence: message.sequence, reason: reason.clone(), record: None });
        }
    }

    pub fn set_health(&mut self, health: Health) {
        if health != self.row.health {
            self.row.health = health.clone();
            self.settle(Settled::Health(health));
        }
    }

    /// Writes what is settled, if anything is.
    pub async fn flush(&mut self) -> Result<Result<(), Outdated>> {
        let is_clean = self.unwritten.is_empty() && self.written == self.held_at.unwrap_or(self.row.place);
        // Boxed, to keep an idle subscription's task small.
        Ok(if is_clean { Ok(()) } else { Box::pin(self.write(None)).await?.map(drop) })
    }

    /// Writes what is settled and logs `attempt`, in one commit. Only with the record's number may it leave.
    pub async fn step(&mut self, attempt: Attempt) -> Result<Result<u64, Outdated>> {
        Ok(self.write(Some(attempt)).await?.and_then(|number| number.ok_or(Outdated)))
    }

    /// For at most once: passes `batch` in the commit that logs its attempt, and not at all if that is refused.
    pub async fn step_past(&mut self, batch: &Batch, record: Record) -> Result<Result<u64, Outdated>> {
        let effect =
            if batch.is_replay { Some(Effect::EndsReplay(batch.run)) } else { batch.end().map(Effect::Passes) };
        let stepped = self.step(Attempt { record, effect }).await?;
        Ok(stepped.inspect(|_| self.row.place = self.written))
    }

    /// After an error, what was settled is still kept.
    async fn write(&mut self, attempt: Option<Attempt>) -> Result<Result<Option<u64>, Outdated>> {
        let (from, to, settled) =
            (self.version, self.held_at.unwrap_or(self.row.place), Arc::new(std::mem::take(&mut self.unwritten)));
        let shared = settled.clone();
        let scope = if settled.iter().any(|settled| matches!(settled, Settled::Reply { .. })) {
            Scope::Append
        } else {
            Scope::Own
        };
        let stepped =
            self.delivery.store.write_within(scope, move |tx| tx.step(from, to, &shared, attempt.as_ref())).await;
        let stepped = stepped.inspect_err(|_| self.unwritten = settled.to_vec())?;
        self.written = to;
        let Stepped::Done { version, attempt } = stepped else { return Ok(Err(Outdated)) };
        (self.version, self.written) = (version, version.place());
        // Only now is it certain that retention did not simply remove the message under our feet.
        for settled in settled.iter() {
            if let Settled::Dead { sequence, record: Some(_), .. } = settled {
                let alarm =
                    format!("message {sequence} is damaged on disk; check the disk, and have it published again");
                self.delivery.alarms.raise(Subject::Damage(self.channel.name.clone()), alarm);
            }
        }
        Ok(Ok(attempt))
    }
}
