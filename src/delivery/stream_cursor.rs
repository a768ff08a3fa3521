//! A cursor as a stream moves it: reading runs ahead, and the position follows the acknowledgements.

use super::{
    Delivery,
    cursor::Cursor,
    on_demand::UNSIGNED,
    prepare::{Payload, Prepared},
};
use crate::{
    model::{
        BATCH_MAX, CursorRow, Event, Failure, Mode, Place, Refusal, Run, Sequence, State,
        batch::{Batch, Limits},
    },
    store::{Attempt, Effect, Result, Settled},
};

/// Small, since each open stream may hold a few batches.
const WEIGHT_MAX: usize = 1 << 20;

pub struct StreamCursor<'a> {
    delivery: &'a Delivery,
    cursor: Cursor<'a>,
    nonce: Option<String>,
    /// How far this run has been sent.
    sent: Place,
    /// The replay that waits to be acknowledged. The store offers no other until it is.
    replay: Option<Run>,
    /// Settled by the receiver but not yet written, so as to settle it again if the cursor is reopened.
    unwritten: Vec<Word>,
}

#[derive(Clone, Copy)]
struct Word {
    run: Run,
    sequence: Sequence,
    is_refusal: bool,
}

impl Delivery {
    pub async fn stream_cursor(&self, subscription: CursorRow, nonce: Option<String>) -> Result<StreamCursor<'_>> {
        let cursor = self.open_for_owner(&subscription).await?;
        Ok(StreamCursor { delivery: self, sent: cursor.row.place, cursor, nonce, replay: None, unwritten: Vec::new() })
    }
}

impl StreamCursor<'_> {
    pub fn head(&self) -> Sequence {
        self.cursor.head()
    }

    /// Whether [`StreamCursor::next`] has something to look at. A paused subscription just waits.
    pub fn is_ready(&self) -> bool {
        let may_replay = self.cursor.has_replays() && self.replay.is_none();
        self.cursor.row.state == State::Active && (self.cursor.is_behind() || may_replay)
    }

    /// A batch that is signed and logged, and so may leave. After `None`, ask [`StreamCursor::is_ready`] again.
    pub async fn next(&mut self, count: usize) -> Result<Option<(Batch, Prepared)>> {
        let batch = self.cursor.next(Limits { messages: count.min(BATCH_MAX as usize), weight: WEIGHT_MAX }).await?;
        let Some(end) = batch.end() else { return self.flush().await.map(|()| None) };
        let (cursor, payload) = (&mut self.cursor, Payload::Answer(&batch, self.nonce.as_deref()));
        let (signed, record) =
            self.delivery.prepare(&cursor.channel, cursor.row.addressee(), payload).await.map_err(|_| UNSIGNED)?;
        if cursor.step(Attempt { record, effect: Some(Effect::Serves(batch.run, end.position)) }).await?.is_err() {
            return self.reopen().await.map(|()| None);
        }
        self.unwritten.clear();
        if batch.is_replay {
            self.replay = Some(batch.run);
        } else {
            cursor.held_at.get_or_insert(cursor.row.place);
            (cursor.row.place, self.sent) = (end, end);
        }
        Ok(Some((batch, signed)))
    }

    /// Takes the receiver's word on messages that were sent, in their order.
    pub fn settle(&mut self, messages: impl Iterator<Item = (Run, Sequence)>, is_refusal: bool) {
        let words: Vec<_> = messages.map(|(run, sequence)| Word { run, sequence, is_refusal }).collect();
        for words in words.chunk_by(|a, b| a.run == b.run) {
            let event = match words.first() {
                Some(&Word { run, .. }) if !is_refusal => Event::Ack { run },
                _ => Failure::RefusedOnStream.dead_letters(words.len() as u64),
            };
            let record = self.cursor.record(event).about_each(words.iter().map(|word| word.sequence));
            self.cursor.settle(Settled::Outcome(Box::new(record)));
        }
        words.iter().for_each(|word| self.apply(*word));
        self.unwritten.extend(words);
    }

    fn apply(&mut self, Word { run, sequence, is_refusal }: Word) {
        let cursor = &mut self.cursor;
        if run != cursor.row.run {
            // A replay, or a run that a seek has ended, for which this changes nothing.
            if self.replay.take_if(|replay| *replay == run).is_some() {
                cursor.settle(Settled::Replayed { run, dead: is_refusal.then_some(Failure::RefusedOnStream) });
            }
        } else if cursor.held_at.is_some_and(|held| held.position < sequence) {
            if is_refusal {
                cursor.settle(Settled::Dead { sequence, reason: Failure::RefusedOnStream, record: None });
            }
            cursor.held_at =
                (sequence < self.sent.position).then_some(Place { position: sequence, previous: sequence });
        }
    }

    /// Writes what the receiver has settled.
    pub async fn flush(&mut self) -> Result<()> {
        while self.cursor.flush().await?.is_err() {
            self.reopen().await?;
        }
        self.unwritten.clear();
        Ok(())
    }

    /// Waits for `event`, for a message after `head`, or for a change to the subscription.
    pub async fn idle(&mut self, head: Sequence, event: impl Future) -> Result<()> {
        tokio::select! {
            biased;
            () = self.cursor.change() => self.reopen().await,
            _ = event => Ok(()),
            () = self.cursor.arrival(head) => Ok(()),
        }
    }

    /// Fails if the subscriber has lost its access.
    async fn reopen(&mut self) -> Result<()> {
        let mut cursor = self.delivery.open_for_owner(&self.cursor.row).await?;
        if cursor.row.options.mode != Mode::Pull {
            return Err(Refusal::Conflict("the subscription is no longer one to pull from".into()).into());
        }
        if cursor.row.run == self.cursor.row.run && cursor.row.place.position < self.sent.position {
            cursor.held_at = Some(std::mem::replace(&mut cursor.row.place, self.sent));
        } else {
            self.sent = cursor.row.place;
        }
        self.cursor = cursor;
        self.unwritten.clone().into_iter().for_each(|word| self.apply(word));
        Ok(())
    }
}
