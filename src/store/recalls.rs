//! The `recalls` table. A recall is sent like a replay, alone in a run, and a refused one is a dead letter.

use std::{collections::HashSet, time::Duration};

use bytes::Bytes;

use super::{Db, Reached, Result, Tx};
use crate::model::{
    CursorId, CursorRow, Envelope, Failure, Heading, Message, MessageId, Receipt, Record, Run, Sequence, Timestamp,
    grants::Shown, history::MessageHistory,
};

/// For so long we try to reach a subscriber that has lost its access.
const RECALL_AFTER_END: Duration = Duration::from_hours(30 * 24);
const REST_OF_RECALLED: &str = "it is what is left of an aggregate that was recalled";

impl Db<'_> {
    /// The oldest that is to be sent.
    pub fn next_recall(&mut self, cursor: &CursorRow) -> Result<Option<(Shown, Run)>> {
        if !cursor.options.recalls {
            return Ok(None);
        }
        let sql = "SELECT message, run FROM recalls WHERE cursor = $1 AND run IS NOT NULL ORDER BY sequence LIMIT 1";
        let Some((id, run)) = self.one(sql, &[&cursor.id], |row| Ok((row.take::<MessageId>()?, row.take()?)))? else {
            return Ok(None);
        };
        Ok(self.find_message(id)?.map(|Heading { sequence, published, publisher, .. }| {
            let message = Message::new(Receipt { id, sequence, published }, Envelope::new(publisher), Bytes::new());
            (Shown::recall(message), run)
        }))
    }

    pub fn count_recalls(&mut self, cursor: &CursorRow) -> Result<u64> {
        if !cursor.options.recalls {
            return Ok(0);
        }
        let sql = "SELECT COUNT(*) FROM recalls WHERE cursor = $1 AND run IS NOT NULL";
        Ok(self.value(sql, &[&cursor.id])?.unwrap_or(0))
    }

    /// Those that are old, and are neither waiting for an admitted subscriber nor among its dead letters.
    pub fn stale_recalls(&mut self, now: Timestamp) -> Result<Vec<(CursorId, Sequence)>> {
        let made_before = Timestamp(now.0.saturating_sub_unsigned(RECALL_AFTER_END.as_secs() * 1000));
        self.all(
            "SELECT r.cursor, r.sequence FROM recalls r JOIN cursors c ON c.id = r.cursor
             WHERE r.made < $1 AND (r.run IS NULL OR c.state IN ('pending', 'rejected', 'revoked'))
             AND NOT EXISTS (SELECT 1 FROM exceptions WHERE cursor = r.cursor AND first = r.sequence AND state = 'dead')
             LIMIT 1000",
            &[&made_before],
            |row| Ok((row.take()?, row.take()?)),
        )
    }

    fn has_body_in_place_of(&mut self, message: &Heading) -> Result<bool> {
        let sql = "SELECT id FROM messages WHERE channel = $1 AND sequence = $2 AND body IS NOT NULL";
        Ok(self.value::<MessageId>(sql, &[&message.channel, &message.sequence])?.is_some())
    }

    fn sent_by_log(&mut self, message: &Heading) -> Result<MessageHistory> {
        let mut history = MessageHistory::new(message.clone());
        for entry in self.extract(message.channel, &(message.sequence..=message.sequence))?.entries() {
            history.enter(&entry);
        }
        self.undone_histories(message)?.into_iter().for_each(|undone| history.add_undone(undone));
        Ok(history)
    }
}

impl Tx<'_> {
    /// For each subscription that takes recalls and may have received the message. Returns whether there was any.
    pub(super) fn recall(&mut self, Reached { message, rest, is_whole }: &Reached) -> Result<bool> {
        let is_unclaimed = self.recall_from_absent(message)?;
        let mut cursors = self.cursors_taking_recalls(message.channel)?;
        cursors.retain(|cursor| cursor.parent.is_none());
        if cursors.is_empty() {
            return Ok(is_unclaimed);
        }
        self.write_log()?;
        let history = self.sent_by_log(message)?;
        // One that left and came back has another id.
        let ids: HashSet<_> = history.sent().map(|sent| sent.subscription).collect();
        let targets: HashSet<_> = history.sent().map(|sent| (&sent.subscriber, sent.target.as_str())).collect();
        cursors.retain(|it| ids.contains(&it.public_id) || targets.contains(&(&it.owner, it.target.as_str())));
        // An erasure may have put the rest in its place already.
        let has_rest = rest.is_some() || (!is_whole && message.is_expired && self.has_body_in_place_of(message)?);
        for cursor in &cursors {
            self.insert_recall(cursor.id, message.sequence, message.id)?;
            // What is left of an aggregate is other people's and still true, so it follows the recall.
            if has_rest && cursor.state.is_admitted() && cursor.place.position >= message.sequence {
                self.add_dead_letter(cursor.id, message.sequence, &Failure::Text(REST_OF_RECALLED.into()))?;
                self.start_replay(cursor.id, message.sequence)?;
            }
            self.revise_cursor(cursor.id)?;
        }
        Ok(is_unclaimed || !cursors.is_empty())
    }

    pub(super) fn insert_recall(&mut self, cursor: CursorId, sequence: Sequence, message: MessageId) -> Result<()> {
        self.execute(
            "INSERT INTO recalls (cursor, sequence, message, made, run) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (cursor, sequence) DO NOTHING",
            &[&cursor, &sequence, &message, &self.running_time(), &Run::random()],
        )
        .map(drop)
    }

    pub(super) fn end_recall(&mut self, cursor: CursorId, run: Run, dead: Option<&Failure>) -> Result<()> {
        const RECALL: &str = "WHERE cursor = $1 AND run = $2";
        let Some(sequence) = self.value(&format!("SELECT sequence FROM recalls {RECALL}"), &[&cursor, &run])? else {
            return Ok(());
        };
        let Some(reason) = dead else { return self.delete_recall(cursor, sequence) };
        self.execute(&format!("UPDATE recalls SET run = NULL {RECALL}"), &[&cursor, &run])?;
        self.add_dead_letter(cursor, sequence, reason)
    }

    /// Returns whether the dead letter at `sequence` stands for a recall.
    pub(super) fn recall_again(&mut self, cursor: CursorId, sequence: Sequence) -> Result<bool> {
        let sql = "UPDATE recalls SET run = $3, served = 0 WHERE cursor = $1 AND sequence = $2 AND run IS NULL";
        Ok(self.execute(sql, &[&cursor, &sequence, &Run::random()])? > 0)
    }

    /// One that was still to be sent is logged as a dead letter.
    pub fn give_up_recall(&mut self, cursor: CursorId, sequence: Sequence) -> Result<()> {
        if self.run_of_replay(cursor, sequence)?.is_some()
            && let Some(loaded) = self.load_cursor(cursor)?
        {
            let event = Failure::Text("its recall was not accepted in 30 days".into()).dead_letters(1);
            self.log(&Record::of_cursor(&loaded.channel, &loaded.cursor, event).about(sequence, sequence))?;
            self.revise_cursor(cursor)?;
        }
        self.delete_recall(cursor, sequence)
    }

    fn delete_recall(&mut self, cursor: CursorId, sequence: Sequence) -> Result<()> {
        self.execute("DELETE FROM recalls WHERE cursor = $1 AND sequence = $2", &[&cursor, &sequence]).map(drop)
    }
}
