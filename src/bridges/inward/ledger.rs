//! The one commit in which arrivals become messages or dead letters, and their source moves on.

use std::{collections::HashSet, ops::Range, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::{task::spawn_blocking, time::Instant};

use super::oversized;
use crate::{
    bridges::{
        intake::{CHANGED, INSEPARABLE, Intake},
        shape::Piece,
        source::{Arrival, Content, Marks},
    },
    model::{
        Channel, ChannelId, CursorId, Draft, Envelope, Receipt, Record, Refusal, SourcePosition, State, cloud_event,
        printable,
    },
    protocol::Digest,
    store::{
        Admitted, DeadArrival, Error, Fingerprint, Loaded, NoRules, Provenance, Remainder, Result, Route, Scope, Tx,
    },
};

const POSITION: &str = "position";
const DEAD_LETTERS_FULL: &str = "its dead letters take too much space; replay or discard them";
const TOO_MANY_DEAD: Refusal = Refusal::Unavailable(DEAD_LETTERS_FULL);
const GONE: Refusal = Refusal::Unavailable("the bridge has no cursor");

/// An arrival that is not yet stored.
pub struct Pending {
    pub arrival: Arrival,
    pub fingerprint: Option<Fingerprint>,
    pub since: Instant,
}

impl Pending {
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
    #[serde(default)]
    needs: Needs,
}

/// The bytes that the next arrival was last found to have no space for.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Needs {
    in_room: u64,
    in_dead_letters: u64,
}

pub struct Ledger {
    intake: Arc<Intake>,
    cursor: CursorId,
    hidden: ChannelId,
    position: Position,
}

/// Messages for one channel, and the records that go with ranges of them.
struct Load<T = Admitted> {
    drafts: Vec<T>,
    /// One for each draft.
    origins: Vec<Provenance>,
    records: Vec<(Range<usize>, Record)>,
}

impl<T> Default for Load<T> {
    fn default() -> Self {
        Self { drafts: Vec::new(), origins: Vec::new(), records: Vec::new() }
    }
}

impl<T> Load<T> {
    fn add<'a>(&mut self, drafts: impl IntoIterator<Item = T>, sources: impl IntoIterator<Item = &'a Pending>) {
        let first = self.drafts.len();
        self.drafts.extend(drafts);
        let sources: Vec<_> = sources.into_iter().collect();
        let origins: Option<Vec<_>> = sources.iter().map(|pending| pending.arrival.origin.clone()).collect();
        self.origins.extend((0..self.drafts.len() - first).map(|part| Provenance { origins: origins.clone(), part }));
        let records = sources.into_iter().flat_map(|pending| &pending.arrival.records);
        self.records.extend(records.map(|record| (first..self.drafts.len(), record.clone())));
    }
}

impl Load {
    fn append(
        &self,
        tx: &mut Tx<'_>,
        channel: &Channel,
        position: Option<&SourcePosition>,
    ) -> Result<Vec<Option<Receipt>>> {
        // A dead letter's route is the room's too, since it may be let in the next time.
        let route = Route::inward(&channel.name);
        let receipts = tx.append_arrivals(channel.clone(), &self.drafts, &self.origins, &route, position)?;
        for (range, record) in &self.records {
            let made: Vec<_> = receipts.get(range.clone()).unwrap_or_default().iter().flatten().collect();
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
        let store = &intake.core.store;
        let intake = intake.clone();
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

    /// Fails while the next arrival could not be stored. A broker counts each time that it hands a message over
    /// in vain, and drops it in the end, so nothing is taken until this passes.
    pub async fn check_space(&self) -> Result<()> {
        let Needs { in_room, in_dead_letters } = self.position.needs;
        self.intake.clear(in_room.max(in_dead_letters))?;
        let intake = self.intake.clone();
        let hidden = self.hidden;
        let check = self.intake.core.store.read(move |db| {
            if let Some(quota) = full_quota(&intake.channel(db)?, in_room) {
                return Err(Refusal::OverQuota(quota).into());
            }
            full_quota(&db.channel(hidden)?, in_dead_letters).map_or(Ok(()), |_| Err(TOO_MANY_DEAD.into()))
        });
        check.await
    }

    /// Kept in the store, so that a restart knows it before it takes anything.
    async fn note_needs(&mut self, needs: Needs) -> Result<()> {
        let position = Position { needs, ..self.position.clone() };
        if position != self.position
            && self.write(position.clone(), Load::default(), Load::default(), Vec::new(), &[]).await?
        {
            self.position = position;
        }
        Ok(())
    }

    /// Those of `fingerprints` that were stored before.
    pub async fn known(&self, fingerprints: Vec<Fingerprint>) -> Result<HashSet<Fingerprint>> {
        if fingerprints.is_empty() {
            return Ok(HashSet::new());
        }
        let hidden = self.hidden;
        self.intake.core.store.read(move |db| db.known_arrivals(hidden, &fingerprints)).await
    }

    /// Takes out of `arrivals` what was erased or withdrawn when they came before.
    pub async fn take_out_removed(&self, arrivals: &mut [Pending]) -> Result<()> {
        let store = &self.intake.core.store;
        let has_origins = arrivals.iter().any(|pending| pending.arrival.origin.is_some());
        if !has_origins || !store.read(|db| db.has_removed_origins()).await? {
            return Ok(());
        }
        let intake = self.intake.clone();
        let drafts: Vec<_> = arrivals.iter().map(|pending| pending.arrival.content.draft().cloned()).collect();
        let remainders = store.read(move |db| {
            let remainder =
                |draft: &Option<Draft>| draft.as_ref().map_or(Ok(Remainder::All), |it| intake.remainder(db, it));
            drafts.iter().map(remainder).collect::<Result<Vec<_>>>()
        });
        for (Pending { arrival, fingerprint, .. }, remainder) in arrivals.iter_mut().zip(remainders.await?) {
            arrival.content = match remainder {
                Remainder::All => continue,
                Remainder::Some(rest) => Content::Message(rest),
                Remainder::Nothing => Content::Nothing,
                // A copy would bring the part back into the database.
                Remainder::Inseparable => {
                    // So that it is not taken for a repeat when it is sent again.
                    *fingerprint = None;
                    let (_bridge, name) =
                        arrival.origin.as_deref().and_then(|it| it.split_once(' ')).unwrap_or_default();
                    Content::Lost { reason: format!("{INSEPARABLE}; its source knows it as {name}"), count: 1 }
                }
            };
        }
        Ok(())
    }

    /// Stores the first of `pending`, and returns how many; `None` if someone else has moved the source on.
    pub async fn commit(&mut self, pending: &mut [Pending]) -> Result<Option<usize>> {
        match self.commit_unchanged(pending).await {
            // Some of it was removed while it waited here.
            Err(Error::Refused(Refusal::Unavailable(CHANGED))) => {
                self.take_out_removed(pending).await?;
                self.commit_unchanged(pending).await
            }
            stored => stored,
        }
    }

    async fn commit_unchanged(&mut self, pending: &[Pending]) -> Result<Option<usize>> {
        let messages: Vec<_> =
            pending.iter().enumerate().filter_map(|(at, pending)| Some((at, pending, pending.draft()?))).collect();
        let pieces = self.intake.pieces(messages.iter().map(|(.., draft)| Draft::clone(draft)).collect()).await?;
        let in_room = pieces.first().map_or(0, Piece::size);
        let pieces = match self.intake.fit(pieces).await {
            Err(full @ Error::Refused(Refusal::OverQuota(_))) => {
                self.note_needs(Needs { in_room, ..Needs::default() }).await?;
                return Err(full);
            }
            pieces => pieces?,
        };
        let unshaped = messages.get(pieces.last().map_or(0, |piece| piece.sources.end));
        let pending = &pending[..unshaped.map_or(pending.len(), |(at, ..)| *at)];

        let mut live = Load::default();
        let mut dead = Load::default();
        let mut dead_arrivals = Vec::new();
        for piece in pieces {
            let sources = &messages[piece.sources];
            match piece.drafts {
                Ok(drafts) => live.add(drafts, sources.iter().map(|(_, pending, _)| *pending)),
                Err(reason) => sources.iter().for_each(|(_, pending, draft)| {
                    let mut copy = Draft::clone(draft);
                    let reason = [&reason, oversized::trim(&mut copy.envelope)].concat();
                    dead.add([copy], [*pending]);
                    dead_arrivals.push(DeadArrival { reason, lost: None });
                }),
            }
        }
        for pending in pending {
            let (mut draft, reason, count) = match &pending.arrival.content {
                Content::Lost { reason, count } => (self.placeholder(), reason, *count),
                Content::Unusable { reason, copy } => (Draft::clone(copy), reason, 1),
                Content::Message(_) | Content::Nothing => continue,
            };
            oversized::trim(&mut draft.envelope);
            dead.add([draft], [pending]);
            dead_arrivals.push(DeadArrival { reason: reason.clone(), lost: Some(count) });
        }
        let drafts = self.admit_dead_letters(dead.drafts).await?;
        let dead = Load { drafts, origins: dead.origins, records: dead.records };
        let in_dead_letters = dead.drafts.iter().map(|draft| draft.body.len() as u64).sum();
        let warning = dead_arrivals
            .first()
            .map(|first| format!("{}, the first: {}", dead_arrivals.len(), printable(&first.reason)));

        let mut position = Position { needs: Needs::default(), ..self.position.clone() };
        position.arrivals += pending.len() as u64;
        position.marks.extend(pending.iter().filter_map(|pending| pending.arrival.mark.clone()));
        match self.write(position.clone(), live, dead, dead_arrivals, pending).await {
            Ok(true) => {}
            Ok(false) => return Ok(None),
            Err(Error::Refused(Refusal::Unavailable(cause))) if cause == DEAD_LETTERS_FULL => {
                self.note_needs(Needs { in_dead_letters, ..Needs::default() }).await?;
                return Err(TOO_MANY_DEAD.into());
            }
            Err(error) => return Err(error),
        }
        warning.inspect(|warning| tracing::warn!("dead letters on the way into {}: {warning}", self.intake.into.0));
        self.position = position;
        Ok(Some(pending.len()))
    }

    async fn write(
        &self,
        to: Position,
        live: Load,
        dead: Load,
        dead_arrivals: Vec<DeadArrival>,
        arrivals: &[Pending],
    ) -> Result<bool> {
        let fingerprints: Vec<_> = arrivals.iter().filter_map(|pending| pending.fingerprint).collect();
        let sources: Vec<_> = arrivals.iter().filter_map(|pending| pending.arrival.content.draft().cloned()).collect();
        let intake = self.intake.clone();
        let cursor = self.cursor;
        let from = self.position.clone();
        let store = &self.intake.core.store;
        let me = store.is_shared().then(|| store.node());
        let position = SourcePosition { source: POSITION.into(), position: serde_json::to_string(&to)? };
        // A dead letter changes the cursor, which is no append.
        let scope = if dead_arrivals.is_empty() { Scope::Append } else { Scope::Any };
        let write = store.write_within(scope, move |tx| {
            let Loaded { cursor, channel: hidden, holder, .. } = tx.load_cursor(cursor)?.ok_or(GONE)?;
            let is_ours = cursor.state == State::Active && (me.is_none() || holder == me);
            if !is_ours || parse(tx.source_position(hidden.id, POSITION)?)? != from {
                return Ok(false);
            }
            if !intake.are_still_whole(tx, &sources)? {
                return Err(Refusal::Unavailable(CHANGED).into());
            }
            let room = intake.channel(tx)?;
            live.append(tx, &room, None)?;
            let receipts = dead.append(tx, &hidden, Some(&position)).map_err(|error| match error {
                Error::Refused(Refusal::OverQuota(_)) => TOO_MANY_DEAD.into(),
                error => error,
            })?;
            let kept =
                receipts.into_iter().zip(&dead_arrivals).filter_map(|(receipt, DeadArrival { reason, lost })| {
                    Some((receipt?, DeadArrival { reason: reason.clone(), lost: *lost }))
                });
            let (receipts, dead_arrivals): (Vec<_>, Vec<_>) = kept.unzip();
            tx.dead_letter_arrivals(&hidden, cursor, &receipts, &dead_arrivals)?;
            tx.remember_arrivals(hidden.id, &fingerprints, from.arrivals..to.arrivals)?;
            Ok(true)
        });
        write.await
    }

    async fn admit_dead_letters(&self, drafts: Vec<Draft>) -> Result<Vec<Admitted>> {
        if drafts.is_empty() {
            return Ok(Vec::new());
        }
        let size = drafts.iter().map(|draft| draft.body.len() as u64).sum();
        let clearance = self.intake.core.admission.clear_hidden(size)?;
        with_keys(drafts).await?.into_iter().map(|draft| Ok(clearance.admit(&NoRules, draft)?)).collect()
    }

    /// A dead letter is known by a message's sequence, so what was lost needs one too.
    fn placeholder(&self) -> Draft {
        let envelope = Envelope { digest: Some(Digest::of(&[])), ..Envelope::new(self.intake.into.0.clone()) };
        Draft { envelope, body: Bytes::new(), idempotency_key: None }
    }
}

/// The channel's quota, if it has no space for `size` now but could have later.
fn full_quota(channel: &Channel, size: u64) -> Option<u64> {
    channel.rules.quota.filter(|quota| (1..=*quota).contains(&size) && channel.bytes + size > *quota)
}

/// A room notes a CloudEvent's keys only when it admits it. Erasure must find one that it refused too.
async fn with_keys(mut drafts: Vec<Draft>) -> Result<Vec<Draft>> {
    let noted = spawn_blocking(move || {
        for draft in &mut drafts {
            draft.envelope.relate(cloud_event::keys_of(&draft.envelope, &draft.body));
        }
        drafts
    });
    Ok(noted.await.map_err(|_| Refusal::Unavailable("the messages could not be checked"))?)
}

fn parse(stored: Option<String>) -> Result<Position> {
    Ok(stored.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default())
}
