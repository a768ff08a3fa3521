//! A consumer's place in a channel: what is next, and the one write that settles what went before.

use std::sync::Arc;

use tokio::sync::watch;

use super::{
    Context,
    signing::{Form, Prepared, UNSIGNED},
};
use crate::{
    model::{
        Channel, CursorId, CursorRow, Event, Failure, Health, NodeId, Place, Record, Refusal, Sequence,
        batch::{Batch, BatchEntry, Limits},
    },
    store::{Effect, Feed, Found, Loaded, Logged, Result, Settled, Step, Unlogged, Version, Wanted},
    telemetry::alarms::Subject,
};

pub struct Cursor<'a> {
    context: &'a Context,
    pub channel: Channel,
    /// Runs ahead of the store by what is `unwritten`.
    pub row: CursorRow,
    /// Set while what was sent awaits its acknowledgement: a step then goes only this far.
    pub acknowledged: Option<Place>,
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
    pub async fn open(context: &'a Context, id: CursorId) -> Result<Option<Self>> {
        let signals = context.store.signals();
        let change = signals.next_change(id);
        let Some(Loaded { cursor, channel, version, has_replays, holder }) =
            context.store.read(move |db| db.load_cursor(id)).await?
        else {
            signals.forget(id);
            return Ok(None);
        };
        let head = signals.head(channel.id, channel.head);
        let written = cursor.place;
        Ok(Some(Self {
            context,
            channel,
            row: cursor,
            acknowledged: None,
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

    /// Refuses unless the subscription's owner may read it just now.
    pub async fn open_for_owner(context: &'a Context, id: CursorId) -> Result<Self> {
        match Self::open(context, id).await? {
            None => Err(Refusal::NoSubscription.into()),
            Some(cursor) if !cursor.row.state.is_admitted() => Err(Refusal::NotAdmitted(cursor.row.owner).into()),
            Some(cursor) if cursor.channel.held => Err(Refusal::Held.into()),
            Some(cursor) => Ok(cursor),
        }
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
                    batch.entries.push(BatchEntry { message: message.clone(), previous });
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
        self.context.store.feed(&self.channel, wanted).await
    }

    async fn next_replay(&mut self) -> Result<Batch> {
        let id = self.row.id;
        let store = &self.context.store;
        let nothing = Batch::empty(self.row.run);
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
                return Ok(Batch {
                    run,
                    entries: vec![BatchEntry { message, previous: Sequence::ZERO }],
                    is_replay: true,
                });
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
        for BatchEntry { message, .. } in &batch.entries {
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
        let is_clean = self.unwritten.is_empty() && self.written == self.acknowledged.unwrap_or(self.row.place);
        if is_clean {
            return Ok(Ok(()));
        }
        let step = self.begin_step();
        // Boxed, to keep an idle subscription's task small.
        let stepped = Box::pin(self.context.store.step(step.clone())).await;
        self.end_step(&step, stepped.map(|version| version.map(|version| (version, ()))))
    }

    /// Writes what is settled and logs the next attempt, in one commit.
    pub async fn step<T>(
        &mut self,
        signed: Unlogged<T>,
        effect: Option<Effect>,
    ) -> Result<Result<Logged<T>, Outdated>> {
        let step = self.begin_step();
        let stepped = self.context.store.step_and_log(step.clone(), signed, effect).await;
        self.end_step(&step, stepped)
    }

    /// For at most once: passes `batch` in the commit that logs its attempt, and not at all if that is refused.
    pub async fn step_past<T>(&mut self, batch: &Batch, signed: Unlogged<T>) -> Result<Result<Logged<T>, Outdated>> {
        let effect =
            if batch.is_replay { Some(Effect::EndsReplay(batch.run)) } else { batch.end().map(Effect::Passes) };
        let stepped = self.step(signed, effect).await?;
        Ok(stepped.inspect(|_| self.row.place = self.written))
    }

    /// Signs and logs `batch` as the answer to a pull, or for a stream. It may then be acknowledged.
    pub async fn serve(&mut self, batch: &Batch, nonce: Option<&str>) -> Result<Result<Logged<Prepared>, Outdated>> {
        let signed = self.sign_answer(batch, nonce).await?;
        self.step(signed, batch.end().map(|end| Effect::Serves(batch.run, end.position))).await
    }

    pub async fn sign_answer(&self, batch: &Batch, nonce: Option<&str>) -> Result<Unlogged<Prepared>, Refusal> {
        let form = Form::Answer(batch, nonce);
        self.context.signer.sign(&self.channel, self.row.addressee(), form).await.map_err(|_| UNSIGNED)
    }

    fn begin_step(&mut self) -> Step {
        let settled = Arc::new(std::mem::take(&mut self.unwritten));
        Step { from: self.version, to: self.acknowledged.unwrap_or(self.row.place), settled }
    }

    /// After an error, what was settled is still kept.
    fn end_step<T>(&mut self, step: &Step, stepped: Result<Option<(Version, T)>>) -> Result<Result<T, Outdated>> {
        let stepped = stepped.inspect_err(|_| self.unwritten = step.settled.to_vec())?;
        self.written = step.to;
        let Some((version, logged)) = stepped else { return Ok(Err(Outdated)) };
        self.version = version;
        self.written = version.place();
        // Only now is it certain that retention did not simply remove the message under our feet.
        for settled in step.settled.iter() {
            if let Settled::Dead { sequence, record: Some(_), .. } = settled {
                let alarm =
                    format!("message {sequence} is damaged on disk; check the disk, and have it published again");
                self.context.alarms.raise(Subject::Damage(self.channel.name.clone()), alarm);
            }
        }
        Ok(Ok(logged))
    }
}
