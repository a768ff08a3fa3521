//! The one commit in which arrivals become messages or dead letters, and their source moves on.

use std::{collections::HashSet, ops::Range, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{
    bridge::{
        endpoint::{Arrival, Content, Marks},
        intake::Intake,
    },
    model::{
        Channel, ChannelId, CursorId, Draft, Envelope, Receipt, Record, Refusal, SourcePosition, State, printable,
    },
    signing::Digest,
    store::{Burial, Error, Fingerprint, Loaded, Result, Scope, Tx},
};

const POSITION: &str = "position";
const TOO_MANY_DEAD: Refusal = Refusal::Unavailable("its dead letters take too much space; replay or discard them");
const GONE: Refusal = Refusal::Unavailable("the bridge has no cursor");

/// An arrival that is not yet stored.
pub struct Held {
    pub arrival: Arrival,
    pub fingerprint: Option<Fingerprint>,
    pub since: Instant,
}

impl Held {
    pub fn draft(&self) -> Option<&Draft> {
        if let Content::Message(draft) = &self.arrival.content { Some(draft) } else { None }
    }
}

/// Each commit changes it, and is refused unless it finds it as the last one left it. So neither a
/// node that has been replaced nor a commit that only seemed to fail can store anything twice.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Position {
    arrivals: u64,
    marks: Marks,
}

pub struct Ledger {
    intake: Arc<Intake>,
    cursor: CursorId,
    hidden: ChannelId,
    position: Position,
}

/// Messages for one channel, and the records that go with ranges of them.
#[derive(Default)]
struct Load {
    drafts: Vec<Draft>,
    records: Vec<(Range<usize>, Record)>,
}

impl Load {
    fn add<'a>(&mut self, drafts: impl IntoIterator<Item = Draft>, sources: impl IntoIterator<Item = &'a Held>) {
        let first = self.drafts.len();
        self.drafts.extend(drafts);
        let records = sources.into_iter().flat_map(|held| &held.arrival.records);
        self.records.extend(records.map(|record| (first..self.drafts.len(), record.clone())));
    }

    fn append(&self, tx: &mut Tx<'_>, channel: &Channel, position: Option<&SourcePosition>) -> Result<Vec<Receipt>> {
        let receipts = tx.append(channel.clone(), &self.drafts, position)?;
        for (range, record) in &self.records {
            let made = receipts.get(range.clone()).unwrap_or_default();
            let Some((first, last)) = made.first().zip(made.last()) else { continue };
            let record = Record {
                channel: Some(channel.id),
                room: Some(channel.name.clone()),
                channel_kind: channel.kind.clone(),
                message_id: (first == last).then_some(first.id),
                ..record.clone()
            };
            tx.log(&record.about(first.sequence, last.sequence))?;
        }
        Ok(receipts)
    }
}

impl Ledger {
    pub async fn read(intake: &Arc<Intake>, cursor: CursorId) -> Result<Self> {
        let (store, intake) = (&intake.core.store, intake.clone());
        let read = store.read(move |db| {
            let hidden = db.load_cursor(cursor)?.ok_or(GONE)?.channel.id;
            let position = parse(db.source_position(hidden, POSITION)?)?;
            Ok(Self { intake, cursor, hidden, position })
        });
        read.await
    }

    pub fn marks(&self) -> &Marks {
        &self.position.marks
    }

    /// Those of `fingerprints` that were stored before.
    pub async fn known(&self, fingerprints: Vec<Fingerprint>) -> Result<HashSet<Fingerprint>> {
        if fingerprints.is_empty() {
            return Ok(HashSet::new());
        }
        let hidden = self.hidden;
        self.intake.core.store.read(move |db| db.known_arrivals(hidden, &fingerprints)).await
    }

    /// Stores the first of `held`, and returns how many; `None` if someone else has moved the source on.
    pub async fn commit(&mut self, held: &[Held]) -> Result<Option<usize>> {
        let messages: Vec<_> =
            held.iter().enumerate().filter_map(|(at, held)| Some((at, held, held.draft()?))).collect();
        let pieces = self.intake.shape(messages.iter().map(|(.., draft)| Draft::clone(draft)).collect()).await?;
        let unshaped = messages.get(pieces.last().map_or(0, |piece| piece.sources.end));
        let held = &held[..unshaped.map_or(held.len(), |(at, ..)| *at)];

        let (mut live, mut dead, mut burials) = (Load::default(), Load::default(), Vec::new());
        for piece in pieces {
            let sources = &messages[piece.sources];
            match piece.drafts {
                Ok(drafts) => live.add(drafts, sources.iter().map(|(_, held, _)| *held)),
                Err(reason) => sources.iter().for_each(|(_, held, draft)| {
                    dead.add([Draft::clone(draft)], [*held]);
                    burials.push(Burial { reason: reason.clone(), lost: None });
                }),
            }
        }
        for held in held {
            if let Content::Lost { reason, count } = &held.arrival.content {
                dead.add([self.placeholder()], [held]);
                burials.push(Burial { reason: reason.clone(), lost: Some(*count) });
            }
        }
        let warning =
            burials.first().map(|first| format!("{}, the first: {}", burials.len(), printable(&first.reason)));

        let mut position = self.position.clone();
        position.arrivals += held.len() as u64;
        position.marks.extend(held.iter().filter_map(|held| held.arrival.mark.clone()));
        let fingerprints = held.iter().filter_map(|held| held.fingerprint).collect();
        if !self.write(position.clone(), live, dead, burials, fingerprints).await? {
            return Ok(None);
        }
        warning.inspect(|warning| tracing::warn!("dead letters on the way into {}: {warning}", self.intake.into.0));
        self.position = position;
        Ok(Some(held.len()))
    }

    async fn write(
        &self,
        to: Position,
        live: Load,
        dead: Load,
        burials: Vec<Burial>,
        fingerprints: Vec<Fingerprint>,
    ) -> Result<bool> {
        let (intake, cursor, from) = (self.intake.clone(), self.cursor, self.position.clone());
        let store = &self.intake.core.store;
        let me = store.is_shared().then(|| store.node());
        let position = SourcePosition { source: POSITION.into(), position: serde_json::to_string(&to)? };
        // A dead letter changes the cursor, which is no append.
        let scope = if burials.is_empty() { Scope::Append } else { Scope::Any };
        let write = store.write_within(scope, move |tx| {
            let Loaded { cursor, channel: hidden, holder, .. } = tx.load_cursor(cursor)?.ok_or(GONE)?;
            let is_ours = cursor.state == State::Active && (me.is_none() || holder == me);
            if !is_ours || parse(tx.source_position(hidden.id, POSITION)?)? != from {
                return Ok(false);
            }
            let room = intake.channel(tx)?;
            live.append(tx, &room, None)?;
            let buried = dead.append(tx, &hidden, Some(&position)).map_err(|error| match error {
                Error::Refused(Refusal::OverQuota(_)) => TOO_MANY_DEAD.into(),
                error => error,
            })?;
            tx.bury_arrivals(&hidden, cursor, &buried, &burials)?;
            tx.remember_arrivals(hidden.id, &fingerprints, from.arrivals..to.arrivals)?;
            Ok(true)
        });
        write.await
    }

    /// A dead letter is known by a message's sequence, so what was lost needs one too.
    fn placeholder(&self) -> Draft {
        let envelope = Envelope { digest: Some(Digest::of(&[])), ..Envelope::new(self.intake.into.0.clone()) };
        Draft { envelope, body: Bytes::new(), idempotency_key: None }
    }
}

fn parse(stored: Option<String>) -> Result<Position> {
    Ok(stored.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default())
}
