//! From one channel into another, exactly once.
//!
//! The cursor's step is a later commit than the append, so a batch can be offered again. How far
//! its run has come is therefore stored with the messages, and what is behind that is left out.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use tokio::time::timeout;
use uuid::Uuid;

use super::{
    aggregate::Waiting,
    intake::{CHANGED, INSEPARABLE, Intake},
    outward::Outward,
};
use crate::{
    delivery::{Portion, Prepared, Report, Sink, Unavailable},
    model::{
        BATCH_MAX, Blame, ChannelId, CursorId, CursorRow, Draft, Message, MessageId, Original, Refusal, Run, Sequence,
        Timestamp,
        batch::{Batch, BatchEntry},
        via,
    },
    store::{Admitted, Db, Derived, HopId, HopProgress, Logged, Remainder, Result, Scope, Tx},
};

/// In a cluster, nothing tells of another node's progress.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

pub struct Hop {
    pub intake: Arc<Intake>,
    from: ChannelId,
    reader: CursorId,
    /// The public id, under which its progress is stored.
    cursor: Uuid,
    /// Where the messages are bound in the end.
    place: String,
    /// What empties the hidden channel that this fills.
    onward: Option<(CursorId, Arc<Outward>)>,
}

/// A message on its way in.
struct Input {
    id: MessageId,
    sequence: Sequence,
    draft: Draft,
}

impl Hop {
    pub fn new(intake: Intake, cursor: &CursorRow, place: String, onward: Option<(CursorId, Arc<Outward>)>) -> Self {
        Self {
            intake: Arc::new(intake),
            from: cursor.channel,
            reader: cursor.id,
            cursor: cursor.public_id,
            place,
            onward,
        }
    }

    async fn take(&self, batch: &Batch) -> Result<Report> {
        let hop = HopId { cursor: self.cursor, is_replay: batch.is_replay };
        let store = &self.intake.core.store;
        let intake = self.intake.clone();
        let stored = store.read(move |db| intake.channel(db).and_then(|into| db.hop_progress(into.id, hop)));
        let mut stored = stored.await?;
        let done = stored.filter(|stored| stored.run == batch.run).map_or(Sequence::ZERO, |stored| stored.sequence);
        let new = &batch.entries[batch.entries.partition_point(|entry| entry.message.sequence <= done)..];
        let (inputs, ending) = self.inputs_of(new).await?;
        let mut rest = &inputs[..];
        while !rest.is_empty() {
            let mut derived = Vec::new();
            let mut taken = 0;
            let mut refusal = None;
            for piece in self.intake.shape(self.drafts_of(rest)?).await? {
                match piece.drafts {
                    Ok(drafts) => derived.push(self.derived(drafts, &rest[piece.sources.clone()])),
                    Err(reason) => {
                        refusal = Some(reason);
                        break;
                    }
                }
                taken = piece.sources.end;
            }
            let sequences: Vec<_> = rest[..taken].iter().map(|input| input.sequence).collect();
            if let Some(last) = sequences.last() {
                let to = HopProgress { run: batch.run, sequence: *last };
                let expected = stored.replace(to);
                let intake = self.intake.clone();
                let from = self.from;
                let replayed = rest.first().filter(|_| batch.is_replay).map(|input| input.id);
                let staging = self.onward.is_some().then_some(self.reader);
                let sources: Vec<_> = rest[..taken].iter().map(|input| input.draft.clone()).collect();
                let append = move |tx: &mut Tx<'_>| {
                    let into = intake.channel(tx)?;
                    let is_current = staging.map_or(Ok(true), |reader| is_in_run(tx, reader, hop, to.run))?;
                    let are_intact = tx.are_intact(&derived)? && intake.are_still_whole(tx, &sources)?;
                    if !is_current || tx.hop_progress(into.id, hop)? != expected || !are_intact {
                        return Err(Refusal::Unavailable(CHANGED).into());
                    }
                    tx.append_derived(intake.route.as_ref(), into, &derived, hop, to)?;
                    replayed.map_or(Ok(()), |id| tx.release_dead_letter(from, id))
                };
                store.write_within(if batch.is_replay { Scope::Any } else { Scope::Append }, append).await?;
            }
            if let Some(reason) = refusal {
                return Ok(Report::declined(reason));
            }
            rest = &rest[taken..];
        }
        Ok(ending)
    }

    /// Less what was erased or withdrawn in the channel when they came before. With the report for when all are stored.
    async fn inputs_of(&self, entries: &[BatchEntry]) -> Result<(Vec<Input>, Report)> {
        let input = |BatchEntry { message, .. }: &BatchEntry| {
            let mut envelope = message.envelope_for_copy();
            envelope.original.get_or_insert(Original::uncut(message.id));
            let draft = Draft { envelope, body: message.body.clone(), idempotency_key: None };
            Input { id: message.id, sequence: message.sequence, draft }
        };
        let inputs: Vec<_> = entries.iter().map(input).collect();
        let intake = self.intake.clone();
        let read = self.intake.core.store.read(move |db| {
            if !db.has_removed_origins()? {
                return Ok((inputs, Report::delivered()));
            }
            let mut kept = Vec::new();
            for input in inputs {
                match intake.remainder(db, &input.draft)? {
                    Remainder::All => kept.push(input),
                    Remainder::Some(rest) => kept.push(Input { draft: *rest, ..input }),
                    Remainder::Nothing => {}
                    Remainder::Inseparable => return Ok((kept, Report::declined(INSEPARABLE.to_owned()))),
                }
            }
            Ok((kept, Report::delivered()))
        });
        read.await
    }

    fn drafts_of(&self, inputs: &[Input]) -> Result<Vec<Draft>> {
        let room = self.intake.room()?;
        let draft = |input: &Input| {
            let mut draft = input.draft.clone();
            room.iter().for_each(|room| room.screen(&mut draft.envelope));
            draft
        };
        Ok(inputs.iter().map(draft).collect())
    }

    /// Each message names its sources, so that withdrawing or erasing one of them finds it.
    fn derived(&self, mut drafts: Vec<Admitted>, inputs: &[Input]) -> Derived {
        let sources: Vec<_> = inputs.iter().map(|input| input.id).collect();
        if self.intake.shaping.aggregate().is_some() {
            drafts.iter_mut().for_each(|aggregate| aggregate.name_members(&sources));
        }
        Derived { sources, drafts }
    }

    /// Through an outage the backlog stays in the room, where it is stored once and can be withdrawn.
    async fn await_space(&self) -> Result<()> {
        let Some((cursor, onward)) = &self.onward else { return Ok(()) };
        loop {
            let cursor = *cursor;
            let progress = onward.progress();
            let loaded = self.intake.core.store.read(move |db| db.load_cursor(cursor)).await?;
            if loaded.is_none_or(|it| it.channel.head.since(it.cursor.place.position) <= BATCH_MAX.into()) {
                return Ok(());
            }
            timeout(LOOK_AGAIN, progress).await.ok();
        }
    }
}

/// A bridge that gets another view starts new runs, and what it has cut to the earlier one must not be stored.
fn is_in_run(db: &mut Db<'_>, cursor: CursorId, hop: HopId, run: Run) -> Result<bool> {
    let current = if hop.is_replay {
        db.next_replay(cursor)?.map(|(_, run)| run)
    } else {
        db.load_cursor(cursor)?.map(|loaded| loaded.cursor.run)
    };
    Ok(current == Some(run))
}

impl Sink for Hop {
    fn send<'a>(&'a self, batch: &'a Batch, _: Logged<Prepared>) -> BoxFuture<'a, Report> {
        self.take(batch).map(|taken| taken.unwrap_or_else(|error| Report::outage(Blame::Unknown, error))).boxed()
    }

    fn ready(&self) -> BoxFuture<'_, Result<(), Unavailable>> {
        self.await_space().err_into().boxed()
    }

    fn wants(&self, message: &Message) -> bool {
        !via::lists(&message.envelope, &self.place)
    }

    fn portion(&self, due: &Batch, is_all: bool, now: Timestamp) -> Portion {
        let all = Portion::First(due.entries.len());
        let Some(aggregate) = self.intake.shaping.aggregate() else { return all };
        let waiting = due.entries.iter().map(|BatchEntry { message, .. }| Waiting {
            envelope: &message.envelope,
            size: message.body.len(),
            // A clock that was set back must not stretch the wait.
            waited: if message.published > now.plus(aggregate.wait) {
                Duration::MAX
            } else {
                now.since(message.published)
            },
        });
        match aggregate.ripe(&waiting.collect::<Vec<_>>()) {
            Portion::Later(_) if !is_all => all,
            portion => portion,
        }
    }
}
