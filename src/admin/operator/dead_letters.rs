//! Dead letters across subscriptions: listing, replaying and discarding many at once.

use std::{collections::HashMap, ops::RangeInclusive};

use futures_util::{StreamExt, TryStreamExt, stream};

use super::subscriptions::find;
use crate::{
    admin::wire::{DeadLetterPage, Letter, Selection, Whose},
    model::{Actor, Channel, CursorRow, DeadLetter, DeadState, Page, PageQuery, Refusal, Sequence, Timestamp},
    rooms::progress,
    store::{Db, Operator, Result, Store, Tx},
};

/// One transaction takes no more than this, so that publishers do not wait long.
const PER_WRITE_MAX: usize = 500;
const WRITES_AT_ONCE: usize = 16;

impl Selection {
    fn sequences(&self) -> RangeInclusive<Sequence> {
        self.sequence.map_or(Sequence::ZERO..=Sequence::MAX, |only| only..=only)
    }

    fn latest(&self) -> Timestamp {
        self.as_of.unwrap_or(Timestamp(i64::MAX))
    }

    /// The cursors that have some, in order of id, each with how many and when the newest was made.
    fn cursors(&self, db: &mut Db<'_>) -> Result<Vec<(CursorRow, (u64, Timestamp))>> {
        if self.sequence.is_some() && self.room.is_none() && self.subscription.is_none() {
            return Err(Refusal::Invalid("a `sequence` needs its `room` or `subscription`".into()).into());
        }
        let room = self.room.as_ref().map(|room| db.room(room)).transpose()?;
        let mut cursors = match self.subscription {
            Some(id) => vec![find(db, id)?.1],
            None => db.cursors_with_any_dead_letter()?,
        };
        cursors.retain(|cursor| {
            room.as_ref().is_none_or(|room| room.id == cursor.channel)
                && self.search.as_ref().is_none_or(|search| search.finds_cursor(cursor))
        });
        let counts = db.dead_letter_counts(self.sequences(), self.latest())?;
        Ok(cursors.into_iter().filter_map(|cursor| counts.get(&cursor.id).map(|count| (cursor, *count))).collect())
    }

    fn letters(&self, db: &mut Db<'_>, cursor: &CursorRow, from: Sequence, limit: usize) -> Result<Vec<DeadLetter>> {
        let (first, last) = self.sequences().into_inner();
        db.dead_letters_as_of(cursor, first.max(from)..=last, self.latest(), limit)
    }
}

impl Letter {
    fn of(channel: &Channel, cursor: &CursorRow, letter: DeadLetter) -> Self {
        Self {
            subscription: cursor.public_id,
            whose: Whose::of(channel, cursor),
            first: letter.first,
            last: letter.last,
            count: letter.count,
            message_id: letter.message_id,
            state: letter.state,
            reason: letter.reason.to_string(),
            at: letter.at,
            explanation: letter.reason.explain().map(Into::into),
        }
    }
}

/// Acts on some of a cursor's dead letters, and returns on how many.
type Operation = fn(&mut Tx<'_>, &Channel, &CursorRow, &[DeadLetter]) -> Result<u64>;

/// Lists, replays and discards the dead letters of a [`Selection`].
#[derive(Clone)]
pub struct DeadLetters {
    store: Store,
}

impl DeadLetters {
    pub fn new(store: Store) -> Self {
        Self { store }
    }

    /// By subscription, and then oldest first.
    pub async fn list(&self, selection: Selection, page: PageQuery<String>) -> Result<DeadLetterPage> {
        let parse = |key: &str| key.split_once('.').and_then(|(id, first)| id.parse().ok().zip(first.parse().ok()));
        let unknown = || Refusal::Invalid("`after` must be the `next` of the page before".into());
        let (after_cursor, after): (i64, Sequence) =
            page.after.as_deref().map_or(Some((0, Sequence::ZERO)), parse).ok_or_else(unknown)?;
        let limit = page.limit()?;
        let read = self.store.read_aside(move |db| {
            let cursors = selection.cursors(db)?;
            let channels: HashMap<_, _> = db.all_channels()?.into_iter().map(|channel| (channel.id, channel)).collect();
            let mut letters = Vec::new();
            for (cursor, _) in cursors.iter().filter(|(cursor, _)| cursor.id.0 >= after_cursor) {
                let Some(channel) = channels.get(&cursor.channel).filter(|_| letters.len() <= limit) else { break };
                let from = if cursor.id.0 == after_cursor { after + 1 } else { Sequence::ZERO };
                let found = selection.letters(db, cursor, from, limit + 1 - letters.len())?;
                letters.extend(found.into_iter().map(|letter| (cursor.id, Letter::of(channel, cursor, letter))));
            }
            let Page { items, next } =
                Page::new(letters, limit, |(cursor, letter)| format!("{}.{}", cursor.0, letter.first));
            Ok(DeadLetterPage {
                dead_letters: items.into_iter().map(|(_, letter)| letter).collect(),
                next,
                total: cursors.iter().map(|(_, (count, _))| count).sum(),
                as_of: cursors.iter().map(|(_, (_, newest))| *newest).max().unwrap_or_default(),
            })
        });
        read.await
    }

    /// Returns how many are sent again. Those that have expired, or are on their way already, are left as they are.
    pub async fn replay(&self, operator: &Operator, selection: Selection) -> Result<u64> {
        let replay: Operation = |tx, channel, cursor, letters| {
            let dead = letters.iter().filter(|letter| letter.state == DeadState::Dead && cursor.state.is_admitted());
            let sequences: Vec<_> = dead.map(|letter| letter.first).collect();
            progress::replay(tx, channel, cursor, &sequences, Actor::Operator).map(|()| sequences.len() as u64)
        };
        self.for_each_selected(operator, selection, replay).await
    }

    /// Returns how many are gone.
    pub async fn discard(&self, operator: &Operator, selection: Selection) -> Result<u64> {
        let discard: Operation = |tx, channel, cursor, letters| {
            progress::discard(tx, channel, cursor, letters, Actor::Operator).map(|()| letters.len() as u64)
        };
        self.for_each_selected(operator, selection, discard).await
    }

    async fn for_each_selected(&self, operator: &Operator, selection: Selection, operation: Operation) -> Result<u64> {
        let selected = selection.clone();
        let cursors = self.store.read_aside(move |db| selected.cursors(db)).await?;
        let each = stream::iter(cursors).map(|(cursor, _)| self.for_each_of(operator, &selection, cursor, operation));
        each.buffer_unordered(WRITES_AT_ONCE).try_fold(0, async |sum, count| Ok(sum + count)).await
    }

    /// Goes once through the cursor's letters, so one that dies again meanwhile is not taken twice.
    async fn for_each_of(
        &self,
        operator: &Operator,
        selection: &Selection,
        cursor: CursorRow,
        operation: Operation,
    ) -> Result<u64> {
        let id = cursor.id;
        let mut next = Some(Sequence::ZERO);
        let mut done = 0;
        while let Some(from) = next {
            let selection = selection.clone();
            let write = self.store.write_as(operator, move |tx| {
                let Some(loaded) = tx.load_cursor(id)? else { return Ok((0, None)) };
                let letters = selection.letters(tx, &loaded.cursor, from, PER_WRITE_MAX)?;
                let next = letters.get(PER_WRITE_MAX - 1).map(|last| last.first + 1);
                Ok((operation(tx, &loaded.channel, &loaded.cursor, &letters)?, next))
            });
            let (count, rest) = write.await?;
            next = rest;
            done += count;
        }
        Ok(done)
    }
}
