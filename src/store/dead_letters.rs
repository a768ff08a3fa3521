//! Dead letters, in the table `exceptions`: the due messages that a cursor has passed without delivering.

use std::{collections::HashMap, ops::RangeInclusive};

use super::{Db, Result, Tx};
use crate::model::{ChannelId, CursorId, CursorRow, DeadLetter, Failure, Run, Sequence, Span, Timestamp};

/// A cursor's oldest expired dead letters are merged beyond this many, so that the table levels off.
const EXPIRED_MAX: usize = 100;

impl Db<'_> {
    /// Those that start in `first..=last`, in order.
    pub fn dead_letters(
        &mut self,
        cursor: &CursorRow,
        first: Sequence,
        last: Sequence,
        limit: usize,
    ) -> Result<Vec<DeadLetter>> {
        self.dead_letters_as_of(cursor, first..=last, Timestamp(i64::MAX), limit)
    }

    /// Leaves out those made after `as_of`.
    pub fn dead_letters_as_of(
        &mut self,
        cursor: &CursorRow,
        starts: RangeInclusive<Sequence>,
        as_of: Timestamp,
        limit: usize,
    ) -> Result<Vec<DeadLetter>> {
        self.all(
            "SELECT e.first, e.last, e.count, m.id, e.state, e.reason, e.at
             FROM exceptions e LEFT JOIN messages m ON m.channel = $2 AND m.sequence = e.first
             WHERE e.cursor = $1 AND e.first BETWEEN $3 AND $4 AND e.at <= $6 ORDER BY e.first LIMIT $5",
            &[&cursor.id, &cursor.channel, starts.start(), starts.end(), &limit, &as_of],
            |row| {
                Ok(DeadLetter {
                    first: row.take()?,
                    last: row.take()?,
                    count: row.take()?,
                    message_id: row.take()?,
                    state: row.take()?,
                    reason: Failure::from_stored(row.take()?),
                    at: row.take()?,
                })
            },
        )
    }

    /// For each cursor of a channel, the dead letter whose range has this message. Its own comes before a wider one.
    pub fn letters_at(&mut self, channel: ChannelId, sequence: Sequence) -> Result<HashMap<CursorId, DeadLetter>> {
        const LETTERS: &str = "SELECT e.cursor, e.first, e.last, e.count, e.state, e.reason, e.at
                               FROM cursors c JOIN exceptions e ON e.cursor = c.id WHERE c.channel = $1";
        let letters = self.all(
            &format!(
                "{LETTERS} AND e.state = 'expired' AND e.first < $2 AND e.last >= $2 UNION ALL
                 {LETTERS} AND e.first = $2 ORDER BY 2"
            ),
            &[&channel, &sequence],
            |row| {
                let cursor = row.take()?;
                let letter = DeadLetter {
                    first: row.take()?,
                    last: row.take()?,
                    count: row.take()?,
                    message_id: None,
                    state: row.take()?,
                    reason: Failure::from_stored(row.take()?),
                    at: row.take()?,
                };
                Ok((cursor, letter))
            },
        )?;
        Ok(letters.into_iter().collect())
    }

    /// Those beyond the cursor's position, in order, each with its message's event type.
    pub fn dead_letters_after(&mut self, cursor: &CursorRow) -> Result<Vec<(Sequence, Option<String>)>> {
        self.all(
            "SELECT e.first, m.event_type FROM exceptions e JOIN messages m ON m.channel = $2 AND m.sequence = e.first
             WHERE e.cursor = $1 AND e.first > $3 ORDER BY e.first",
            &[&cursor.id, &cursor.channel, &cursor.place.position],
            |row| Ok((row.take()?, row.take()?)),
        )
    }

    /// Those that could be replayed, in order.
    pub fn replayable(&mut self, cursor: CursorId, limit: usize) -> Result<Vec<Sequence>> {
        let sql = "SELECT first FROM exceptions WHERE cursor = $1 AND state = 'dead' ORDER BY first LIMIT $2";
        self.all(sql, &[&cursor, &limit], |row| row.take())
    }

    pub fn count_dead_letters(&mut self, cursor: CursorId) -> Result<u64> {
        Ok(self.value("SELECT COUNT(*) FROM exceptions WHERE cursor = $1", &[&cursor])?.unwrap_or(0))
    }

    /// For each cursor that has any: how many, and when the newest was made.
    pub fn dead_letter_counts(
        &mut self,
        starts: RangeInclusive<Sequence>,
        as_of: Timestamp,
    ) -> Result<HashMap<CursorId, (u64, Timestamp)>> {
        let counts = self.all(
            "SELECT cursor, COUNT(*), MAX(at) FROM exceptions WHERE first BETWEEN $1 AND $2 AND at <= $3 GROUP BY cursor",
            &[starts.start(), starts.end(), &as_of],
            |row| Ok((row.take()?, (row.take()?, row.take()?))),
        );
        Ok(counts?.into_iter().collect())
    }

    pub fn next_replay(&mut self, cursor: CursorId) -> Result<Option<(Sequence, Run)>> {
        self.one(
            "SELECT first, run FROM exceptions WHERE cursor = $1 AND state = 'replaying' ORDER BY first LIMIT 1",
            &[&cursor],
            |row| Ok((row.take()?, row.take()?)),
        )
    }

    /// The message of a replay that a pull has shown.
    pub fn served_replay(&mut self, cursor: CursorId, run: Run) -> Result<Option<Sequence>> {
        self.value(
            "SELECT first FROM exceptions WHERE cursor = $1 AND state = 'replaying' AND run = $2 AND served = 1",
            &[&cursor, &run],
        )
    }

    /// The cursors with a dead letter whose message is at or before `last` and not yet marked expired.
    pub fn cursors_with_dead_letters(&mut self, channel: ChannelId, last: Sequence) -> Result<Vec<CursorId>> {
        self.all(
            "SELECT id FROM cursors c WHERE channel = $1 AND EXISTS (
                 SELECT 1 FROM exceptions WHERE cursor = c.id AND state IN ('dead', 'replaying') AND first <= $2)",
            &[&channel, &last],
            |row| row.take(),
        )
    }
}

impl Tx<'_> {
    pub fn add_dead_letter(&mut self, cursor: CursorId, sequence: Sequence, reason: &Failure) -> Result<()> {
        self.execute(
            "INSERT INTO exceptions (cursor, first, last, count, state, reason, at) VALUES ($1, $2, $2, 1, 'dead', $3, $4)
             ON CONFLICT (cursor, first) DO NOTHING",
            &[&cursor, &sequence, &reason.to_stored()?, &self.now()],
        )
        .map(drop)
    }

    pub fn start_replay(&mut self, cursor: CursorId, sequence: Sequence) -> Result<()> {
        self.execute(
            "UPDATE exceptions SET state = 'replaying', run = $3, served = 0
             WHERE cursor = $1 AND first = $2 AND state <> 'expired'",
            &[&cursor, &sequence, &Run::random()],
        )
        .map(drop)
    }

    /// Returns whether `run` is a replay's.
    pub(super) fn serve_replay(&mut self, cursor: CursorId, run: Run) -> Result<bool> {
        let sql = "UPDATE exceptions SET served = 1 WHERE cursor = $1 AND state = 'replaying' AND run = $2";
        Ok(self.execute(sql, &[&cursor, &run])? > 0)
    }

    /// The replay was delivered or, with a reason, is a dead letter again.
    pub fn end_replay(&mut self, cursor: CursorId, run: Run, dead: Option<&Failure>) -> Result<()> {
        const REPLAY: &str = "WHERE cursor = $1 AND state = 'replaying' AND run = $2";
        match dead {
            None => self.execute(&format!("DELETE FROM exceptions {REPLAY}"), &[&cursor, &run]),
            Some(reason) => self.execute(
                &format!("UPDATE exceptions SET state = 'dead', run = NULL, reason = $3, at = $4 {REPLAY}"),
                &[&cursor, &run, &reason.to_stored()?, &self.now()],
            ),
        }
        .map(drop)
    }

    pub fn delete_dead_letters(&mut self, cursor: CursorId, first: Sequence, last: Sequence) -> Result<()> {
        let sql = "DELETE FROM exceptions WHERE cursor = $1 AND first BETWEEN $2 AND $3";
        self.execute(sql, &[&cursor, &first, &last]).map(drop)
    }

    /// For messages that were skipped while their delivery was under way, and arrived after all.
    pub(super) fn clear_delivered(&mut self, cursor: CursorId, spans: &[Span]) -> Result<()> {
        let sql = "DELETE FROM exceptions WHERE cursor = $1 AND state = 'dead' AND first BETWEEN $2 AND $3";
        spans.iter().try_for_each(|span| self.execute(sql, &[&cursor, &span.first, &span.last]).map(drop))
    }

    /// Marks the dead letters up to `last` as beyond replay.
    pub fn expire_dead_letters(&mut self, cursor: CursorId, last: Sequence) -> Result<()> {
        self.execute(
            "UPDATE exceptions SET state = 'expired', run = NULL
             WHERE cursor = $1 AND state IN ('dead', 'replaying') AND first <= $2",
            &[&cursor, &last],
        )?;
        self.merge_expired(cursor)
    }

    /// One dead letter for `count` messages that were never taken. It extends the one that ends at
    /// `previous`, so that a long outage leaves one range.
    pub fn add_expired_range(
        &mut self,
        cursor: &CursorRow,
        first: Sequence,
        last: Sequence,
        count: u64,
        reason: &Failure,
    ) -> Result<()> {
        let extended = self.execute(
            "UPDATE exceptions SET last = $3, count = count + $4, at = $6
             WHERE cursor = $1 AND state = 'expired' AND last = $2 AND reason = $5",
            &[&cursor.id, &cursor.place.previous, &last, &count, &reason.to_stored()?, &self.now()],
        )?;
        if extended == 0 {
            self.execute(
                "INSERT INTO exceptions (cursor, first, last, count, state, reason, at)
                 VALUES ($1, $2, $3, $4, 'expired', $5, $6) ON CONFLICT (cursor, first) DO NOTHING",
                &[&cursor.id, &first, &last, &count, &reason.to_stored()?, &self.now()],
            )?;
        }
        self.merge_expired(cursor.id)
    }

    fn merge_expired(&mut self, cursor: CursorId) -> Result<()> {
        let expired: Vec<(Sequence, Sequence, u64)> = self.all(
            "SELECT first, last, count FROM exceptions WHERE cursor = $1 AND state = 'expired' ORDER BY first",
            &[&cursor],
            |row| Ok((row.take()?, row.take()?, row.take()?)),
        )?;
        let oldest = &expired[..expired.len().saturating_sub(EXPIRED_MAX - 1)];
        let [(first, ..), .., (_, last, _)] = oldest else { return Ok(()) };
        // An inward bridge has replayable ones in between.
        self.execute(
            "DELETE FROM exceptions WHERE cursor = $1 AND state = 'expired' AND first > $2 AND first <= $3",
            &[&cursor, first, last],
        )?;
        let count: u64 = oldest.iter().map(|(.., count)| count).sum();
        self.execute(
            "UPDATE exceptions SET last = $3, count = $4, reason = 'older dead letters, merged; the log lists each'
             WHERE cursor = $1 AND first = $2",
            &[&cursor, first, last, &count],
        )
        .map(drop)
    }
}
