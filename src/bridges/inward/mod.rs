//! From a source outside this server into a room.
//!
//! It runs beside the cursor on the bridge's hidden channel, and so on one node at a time. That
//! channel holds the dead letters, and replaying one is a hop from there into the room.

mod ledger;
mod oversized;

use std::{collections::HashSet, convert::Infallible, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use ledger::{Ledger, Pending};
use tokio::time::{Instant, timeout};

use super::{
    Bridge, Mode,
    aggregate::Waiting,
    hop::Hop,
    intake::Intake,
    source::{Arrival, Content, Reader, Source},
};
use crate::{
    delivery::{Portion, Prepared, Report, Sink, SourceHealth, Unavailable},
    model::{CursorId, CursorRow, MessageId, Original, batch::Batch, grants::Labels, via},
    protocol::Digest,
    store::{self, Fingerprint, Logged},
};

/// A connection that lasts this long counts as sound, even if nothing arrives.
const QUIET: Duration = Duration::from_secs(1);
/// Repeats count too, so this can be reached before an aggregate is full.
const PENDING_MAX: usize = 2000;

pub struct Inward {
    name: String,
    mode: Mode,
    source: Box<dyn Source>,
    cursor: CursorId,
    replays: Hop,
}

impl Inward {
    pub fn new(bridge: &Bridge, source: Box<dyn Source>, intake: Intake, cursor: &CursorRow) -> Self {
        let room = intake.into.0.to_string();
        let replays = Hop::new(intake, cursor, room, None);
        Self { name: bridge.name.clone(), mode: bridge.mode, source, cursor: cursor.id, replays }
    }

    async fn run(&self) {
        let mut health = SourceHealth::load(&self.replays.intake.core.delivery.context, self.cursor, &self.name).await;
        loop {
            let Err(unavailable) = self.follow(&mut health).await;
            health.back_off(&unavailable.0).await;
        }
    }

    /// One connection's life.
    async fn follow(&self, health: &mut SourceHealth<'_>) -> Result<Infallible, Unavailable> {
        let mut ledger = Ledger::read(&self.replays.intake, self.cursor).await?;
        let mut reader = self.source.open(ledger.marks()).await?;
        while let Err(error) = ledger.check_space().await {
            health.back_off(&error.to_string()).await;
        }
        let mut pending = Vec::new();
        let mut next_note = Instant::now();
        loop {
            let portion = match self.ripe(&pending) {
                // Repeats have taken the places of the members that the aggregate would wait for.
                Portion::Later(_) if reader.is_full() => Portion::First(pending.len()),
                portion => portion,
            };
            match (portion, self.mode) {
                (Portion::Later(wait), _) => {
                    if let Ok(arrivals) = timeout(wait.min(QUIET), reader.receive()).await {
                        self.hold(arrivals?, &ledger, &mut pending).await?;
                        continue;
                    }
                }
                (Portion::First(count), Mode::Transacted) => {
                    let stored = store(&mut ledger, &mut *reader, &mut pending, count, health).await?;
                    reader.acknowledge(stored).await?;
                }
                (Portion::First(mut count), Mode::AtMostOnce) => {
                    reader.acknowledge(count).await?;
                    while count > 0 {
                        count -= store(&mut ledger, &mut *reader, &mut pending, count, health).await?;
                    }
                }
            }
            match reader.problem() {
                None => health.recover().await,
                Some(problem) if next_note <= Instant::now() => {
                    next_note = Instant::now() + health.note(&problem).await
                }
                Some(_) => {}
            }
        }
    }

    /// Of a repeat, or a message that has been in the room before, only the mark is kept.
    async fn hold(&self, arrivals: Vec<Arrival>, ledger: &Ledger, pending: &mut Vec<Pending>) -> store::Result<()> {
        let intake = &self.replays.intake;
        let since = Instant::now();
        let fingerprints: Vec<_> = arrivals.iter().map(fingerprint).collect();
        let mut known: HashSet<_> = ledger.known(fingerprints.iter().flatten().copied().collect()).await?;
        known.extend(pending.iter().filter_map(|pending| pending.fingerprint));
        let room = intake.room()?;
        let mut held = Vec::new();
        for (mut arrival, mut fingerprint) in arrivals.into_iter().zip(fingerprints) {
            if let Content::Message(draft) | Content::Unusable { copy: draft, .. } = &mut arrival.content {
                room.iter().for_each(|room| room.screen(&mut draft.envelope));
                draft.envelope.original = arrival
                    .origin
                    .as_ref()
                    .map(|origin| Original::uncut(MessageId::standing_for(&[origin.as_bytes()])));
                // Erasure must find it by these, also as a dead letter. The room refuses a header that is left.
                Labels::take_related_keys(&mut draft.envelope).ok();
                let is_repeat = fingerprint.is_some_and(|fingerprint| !known.insert(fingerprint));
                if is_repeat || via::lists(&draft.envelope, intake.into.0.as_str()) {
                    arrival.content = Content::Nothing;
                    arrival.records = Vec::new();
                    fingerprint = None;
                }
            }
            held.push(Pending { arrival, fingerprint, since });
        }
        ledger.take_out_removed(&mut held).await?;
        pending.extend(held);
        Ok(())
    }

    /// How many of the arrivals to store now.
    fn ripe(&self, pending: &[Pending]) -> Portion {
        let aggregate = match self.replays.intake.shaping.aggregate() {
            _ if pending.is_empty() => return Portion::Later(QUIET),
            Some(aggregate)
                if pending.len() < PENDING_MAX && !pending.iter().any(|pending| pending.arrival.is_urgent) =>
            {
                aggregate
            }
            _ => return Portion::First(pending.len()),
        };
        // What is no member, such as a repeat, must not use up the source's credit while the aggregate waits.
        if let others @ 1.. = pending.iter().take_while(|pending| pending.draft().is_none()).count() {
            return Portion::First(others);
        }
        let messages =
            || pending.iter().enumerate().filter_map(|(index, pending)| Some((index, pending, pending.draft()?)));
        let waiting = messages().map(|(_, pending, draft)| Waiting {
            envelope: &draft.envelope,
            size: draft.body.len(),
            waited: pending.since.elapsed(),
        });
        match aggregate.ripe(&waiting.collect::<Vec<_>>()) {
            Portion::First(count) => Portion::First(messages().nth(count).map_or(pending.len(), |(index, ..)| index)),
            later @ Portion::Later(_) => later,
        }
    }
}

/// Stores and removes some of the first `count`, and returns how many. It waits out a full room or disk.
async fn store(
    ledger: &mut Ledger,
    reader: &mut dyn Reader,
    pending: &mut Vec<Pending>,
    count: usize,
    health: &mut SourceHealth<'_>,
) -> Result<usize, Unavailable> {
    let commit = async {
        loop {
            match ledger.commit(&mut pending[..count]).await {
                Ok(stored) => return stored,
                Err(error) => health.back_off(&error.to_string()).await,
            }
        }
    };
    let stored = tokio::select! {
        stored = commit => stored,
        never = reader.keep_while_storing() => match never {},
    };
    let overtaken = || Unavailable("the source was read from elsewhere meanwhile, and is opened again".into());
    Ok(pending.drain(..stored.ok_or_else(overtaken)?).count())
}

/// With the body, so that a sender who reuses ids loses nothing.
fn fingerprint(arrival: &Arrival) -> Option<Fingerprint> {
    let Content::Message(draft) = &arrival.content else { return None };
    let digest = draft.envelope.digest?;
    Some(Fingerprint::of(Digest::of_parts(&[digest.as_bytes(), arrival.id.as_ref()?.as_bytes()])))
}

impl Sink for Inward {
    fn send<'a>(&'a self, batch: &'a Batch, signed: Logged<Prepared>) -> BoxFuture<'a, Report> {
        self.replays.send(batch, signed)
    }

    fn attend(&self) -> BoxFuture<'_, ()> {
        self.run().boxed()
    }
}
