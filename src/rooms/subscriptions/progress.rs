//! Moving a cursor by choice, as its owner or the operator does: acknowledging, seeking, skipping, and dealing with dead letters.

use super::{Subscription, SubscriptionView, Subscriptions, seek::position_before};
use crate::{
    model::{
        Actor, Change, Channel, CursorRow, DeadLetter, DeadState, Event, Failure, Page, PageQuery, Place, Record,
        Refusal, Run, Sequence, StartAt,
    },
    store::{Db, Impact, Result, Tx},
};

const SKIP_SCAN_MAX: u64 = 1000;
const LOOK_BACK: u64 = 32;
const REPLAYS_PER_CALL_MAX: usize = 1000;

impl Subscriptions {
    /// Runs `change` on the caller's subscription, and returns that as it then is.
    async fn alter<F>(&self, subscription: Subscription, change: F) -> Result<SubscriptionView>
    where
        F: Fn(&mut Tx<'_>, &Channel, &mut CursorRow) -> Result<()> + Send + 'static,
    {
        let alter = self.store.write(move |tx| {
            let (channel, mut cursor) = subscription.find_admitted(tx)?;
            change(tx, &channel, &mut cursor)?;
            SubscriptionView::of(tx, &channel, cursor)
        });
        alter.await
    }

    /// Settles everything up to `sequence`. A repeat changes nothing.
    pub async fn ack(&self, subscription: Subscription, run: Run, sequence: Sequence) -> Result<SubscriptionView> {
        let ack = self.alter(subscription, move |tx, channel, cursor| {
            let Place { position, previous } = cursor.place;
            let first = if run != cursor.run {
                match tx.served_replay(cursor.id, run)? {
                    Some(replayed) if replayed == sequence => tx.end_replay(cursor.id, run, None)?,
                    Some(replayed) => return Err(Refusal::NotServed(replayed).into()),
                    None => return Err(Refusal::OldRun.into()),
                }
                sequence
            } else if sequence <= position {
                return Ok(());
            } else if sequence <= cursor.served {
                let previous = last_due(tx, cursor, sequence)?.unwrap_or(previous);
                cursor.place = Place { position: sequence, previous };
                position + 1
            } else {
                return Err(Refusal::NotServed(cursor.served.max(position)).into());
            };
            tx.save_cursor(cursor, Impact::Fence)?;
            let mut record = Record::of_cursor(channel, cursor, Event::Ack { run }).about(first, sequence);
            // The range also has what the filter dropped.
            if let Some(served) = tx.served_spans(cursor.id, run)? {
                record.sequences = served.iter().filter_map(|span| span.within(first..=sequence)).collect();
            }
            tx.log(&record).map(drop)
        });
        ack.await
    }

    pub async fn skip(&self, subscription: Subscription, expected: Option<Sequence>) -> Result<SubscriptionView> {
        self.alter(subscription, move |tx, channel, cursor| skip(tx, channel, cursor, expected, Actor::Owner)).await
    }

    pub async fn dead_letters(
        &self,
        subscription: Subscription,
        page: PageQuery<Sequence>,
    ) -> Result<Page<DeadLetter>> {
        let first = page.after.unwrap_or(Sequence::ZERO) + 1;
        let limit = page.limit()?;
        let letters = self.store.read(move |db| {
            let (_, cursor) = subscription.find_admitted(db)?;
            db.dead_letters(&cursor, first, Sequence::MAX, limit + 1)
        });
        Ok(Page::new(letters.await?, limit, |letter| letter.first.to_string()))
    }

    /// Sends one dead letter again, or with `None` the oldest thousand that can be.
    pub async fn replay(&self, subscription: Subscription, sequence: Option<Sequence>) -> Result<SubscriptionView> {
        let replay = self.alter(subscription, move |tx, channel, cursor| {
            let sequences = match sequence.map(|sequence| dead_letter(tx, cursor, sequence)).transpose()? {
                None => tx.replayable(cursor.id, REPLAYS_PER_CALL_MAX)?,
                Some(DeadLetter { state: DeadState::Dead, first, .. }) => vec![first],
                Some(DeadLetter { state: DeadState::Replaying, .. }) => Vec::new(),
                Some(DeadLetter { state: DeadState::Expired, .. }) => {
                    return Err(Refusal::Conflict(
                        "the message has passed the room's retention; it can only be discarded".into(),
                    )
                    .into());
                }
            };
            replay(tx, channel, cursor, &sequences, Actor::Owner)
        });
        replay.await
    }

    pub async fn discard(&self, subscription: Subscription, sequence: Sequence) -> Result<SubscriptionView> {
        let discard = self.alter(subscription, move |tx, channel, cursor| {
            let letter = dead_letter(tx, cursor, sequence)?;
            discard(tx, channel, cursor, &[letter], Actor::Owner)
        });
        discard.await
    }
}

/// Starts a new run, no earlier than the subscription may read.
pub fn seek(tx: &mut Tx<'_>, channel: &Channel, cursor: &mut CursorRow, to: StartAt, by: Actor) -> Result<()> {
    let from = cursor.place.position;
    cursor.start_run(position_before(tx, channel, to)?);
    // Those that are due again in the new run are dead letters no longer.
    let letters = tx.dead_letters_after(cursor)?;
    let filter = &cursor.options.event_types;
    for stretch in letters.split(|(_, event_type)| !filter.passes(event_type.as_deref())) {
        if let Some(((first, _), (last, _))) = stretch.first().zip(stretch.last()) {
            tx.delete_dead_letters(cursor.id, *first, *last)?;
        }
    }
    tx.save_cursor(cursor, Impact::Fence)?;
    tx.log(&Record::of_change(channel, cursor, Change::Seek, by).about(from + 1, cursor.place.position)).map(drop)
}

/// Makes a dead letter of the next message that is due. `expected` guards against skipping two by retrying.
pub fn skip(
    tx: &mut Tx<'_>,
    channel: &Channel,
    cursor: &mut CursorRow,
    expected: Option<Sequence>,
    by: Actor,
) -> Result<()> {
    let reason = if let Actor::Owner = by { Failure::SkippedBySubscriber } else { Failure::SkippedByOperator };
    // A subscriber that pulls has no other way to refuse a replay and keep its dead letter.
    if let Some((replayed, run)) = tx.next_replay(cursor.id)?
        && expected == Some(replayed)
    {
        tx.end_replay(cursor.id, run, Some(&reason))?;
        tx.save_cursor(cursor, Impact::Fence)?;
        let event = reason.dead_letters(1);
        return tx.log(&Record::of_cursor(channel, cursor, event).about(replayed, replayed)).map(drop);
    }
    let sequence = match next_due(tx, cursor)? {
        Some(next) if expected.is_none_or(|expected| expected == next) => next,
        Some(next) => {
            return Err(Refusal::Conflict(format!("the next message is {next}, and only that can be skipped")).into());
        }
        None => return Err(Refusal::Conflict("no message is waiting, so there is none to skip".into()).into()),
    };
    cursor.place = Place { position: sequence, previous: sequence };
    cursor.health.outage = None;
    tx.add_dead_letter(cursor.id, sequence, &reason)?;
    tx.save_cursor(cursor, Impact::Fence)?;
    let event = reason.dead_letters(1);
    tx.log(&Record::of_cursor(channel, cursor, event).about(sequence, sequence)).map(drop)
}

pub fn replay(tx: &mut Tx<'_>, channel: &Channel, cursor: &CursorRow, sequences: &[Sequence], by: Actor) -> Result<()> {
    if sequences.is_empty() {
        return Ok(());
    }
    sequences.iter().try_for_each(|sequence| tx.start_replay(cursor.id, *sequence))?;
    tx.save_cursor(cursor, Impact::Revision)?;
    let record = Record::of_change(channel, cursor, Change::Replay, by);
    tx.log(&sequences.iter().fold(record, |record, sequence| record.about(*sequence, *sequence))).map(drop)
}

pub fn discard(
    tx: &mut Tx<'_>,
    channel: &Channel,
    cursor: &CursorRow,
    letters: &[DeadLetter],
    by: Actor,
) -> Result<()> {
    if letters.is_empty() {
        return Ok(());
    }
    letters.iter().try_for_each(|letter| tx.delete_dead_letters(cursor.id, letter.first, letter.first))?;
    tx.save_cursor(cursor, Impact::Revision)?;
    let record = Record::of_change(channel, cursor, Change::Discard, by);
    tx.log(&letters.iter().fold(record, |record, letter| record.about(letter.first, letter.last))).map(drop)
}

pub fn next_due(db: &mut Db<'_>, cursor: &CursorRow) -> Result<Option<Sequence>> {
    let ahead = if cursor.options.event_types.0.is_empty() { 1 } else { SKIP_SCAN_MAX };
    Ok(due(db, cursor, cursor.place.position, cursor.place.position + ahead)?.first().copied())
}

/// Looks back from `last`, which is nearly always the answer, as far as the cursor's position.
fn last_due(db: &mut Db<'_>, cursor: &CursorRow, mut last: Sequence) -> Result<Option<Sequence>> {
    while last > cursor.place.position {
        let after = (last - LOOK_BACK).max(cursor.place.position);
        if let Some(found) = due(db, cursor, after, last)?.pop() {
            return Ok(Some(found));
        }
        last = after;
    }
    Ok(None)
}

/// The messages after `after` and up to `last` that pass the cursor's filter.
fn due(db: &mut Db<'_>, cursor: &CursorRow, after: Sequence, last: Sequence) -> Result<Vec<Sequence>> {
    let messages = db.list_messages(cursor.channel, after, last)?.into_iter();
    Ok(messages
        .filter(|message| cursor.options.event_types.passes(message.event_type.as_deref()))
        .map(|message| message.sequence)
        .collect())
}

fn dead_letter(db: &mut Db<'_>, cursor: &CursorRow, first: Sequence) -> Result<DeadLetter> {
    Ok(db.dead_letters(cursor, first, first, 1)?.pop().ok_or(Refusal::NoDeadLetter)?)
}
