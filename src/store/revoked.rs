//! The `revoked_backlogs` and `revoked_dead_letters` tables: what a revocation took from a cursor.

use super::{Db, Result, Tx, sql::Row};
use crate::model::{Channel, CursorId, Sequence, State};

const COLUMNS: &str = "b.alarm, b.state, b.floor, b.position, b.resumed, b.expired";

/// Where a cursor was when it lost access.
#[derive(Clone, Copy)]
pub struct RevokedBacklog {
    /// The configuration did it, so it may have been a slip.
    pub raises_alarm: bool,
    pub state: State,
    pub readable_after: Sequence,
    pub position: Sequence,
    /// The position from which it went on, once it was let in again.
    pub resumed: Option<Sequence>,
    /// How many of its messages retention has removed since.
    pub expired: u64,
}

fn backlog(row: &mut Row<'_>) -> Result<RevokedBacklog> {
    Ok(RevokedBacklog {
        raises_alarm: row.take()?,
        state: row.take()?,
        readable_after: row.take()?,
        position: row.take()?,
        resumed: row.take()?,
        expired: row.take()?,
    })
}

impl Db<'_> {
    pub fn revoked_backlog(&mut self, cursor: CursorId) -> Result<Option<RevokedBacklog>> {
        self.one(&format!("SELECT {COLUMNS} FROM revoked_backlogs b WHERE cursor = $1"), &[&cursor], backlog)
    }

    /// Those that reach into what the channel still keeps, and start before `last`.
    pub fn revoked_backlogs_before(
        &mut self,
        channel: &Channel,
        last: Sequence,
    ) -> Result<Vec<(CursorId, RevokedBacklog)>> {
        let sql = format!(
            "SELECT b.cursor, {COLUMNS} FROM revoked_backlogs b JOIN cursors c ON c.id = b.cursor
             WHERE c.channel = $1 AND b.position < $2 AND (b.resumed IS NULL OR b.resumed > $3)"
        );
        self.all(&sql, &[&channel.id, &last, &channel.expired_through], |row| Ok((row.take()?, backlog(row)?)))
    }

    /// Those that raise an alarm and may hold something.
    pub fn alarming_backlogs(&mut self) -> Result<Vec<(CursorId, RevokedBacklog)>> {
        let sql = format!(
            "SELECT b.cursor, {COLUMNS}
             FROM revoked_backlogs b JOIN cursors c ON c.id = b.cursor JOIN channels h ON h.id = c.channel
             WHERE b.alarm = 1 AND (b.position < COALESCE(b.resumed, h.head)
                 OR EXISTS (SELECT 1 FROM revoked_dead_letters WHERE cursor = b.cursor)
                 OR EXISTS (SELECT 1 FROM exceptions WHERE cursor = b.cursor))
             ORDER BY b.cursor"
        );
        self.all(&sql, &[], |row| Ok((row.take()?, backlog(row)?)))
    }

    pub fn count_revoked_dead_letters(&mut self, cursor: CursorId) -> Result<u64> {
        Ok(self.value("SELECT COUNT(*) FROM revoked_dead_letters WHERE cursor = $1", &[&cursor])?.unwrap_or(0))
    }
}

impl Tx<'_> {
    pub fn put_revoked_backlog(&mut self, cursor: CursorId, backlog: &RevokedBacklog) -> Result<()> {
        let RevokedBacklog { raises_alarm, state, readable_after, position, resumed, expired } = backlog;
        self.execute("DELETE FROM revoked_backlogs WHERE cursor = $1", &[&cursor])?;
        self.execute(
            "INSERT INTO revoked_backlogs (cursor, alarm, state, floor, position, resumed, expired)
             VALUES ($1, $2, $3, $4, $5, $6, $7)",
            &[&cursor, raises_alarm, state, readable_after, position, resumed, expired],
        )
        .map(drop)
    }

    /// With its dead letters.
    pub fn delete_revoked_backlog(&mut self, cursor: CursorId) -> Result<()> {
        self.execute("DELETE FROM revoked_dead_letters WHERE cursor = $1", &[&cursor])?;
        self.execute("DELETE FROM revoked_backlogs WHERE cursor = $1", &[&cursor]).map(drop)
    }

    /// Moves the dead letters up to `last` to where nothing lists or replays them.
    pub fn set_dead_letters_aside(&mut self, cursor: CursorId, last: Sequence) -> Result<()> {
        self.copy_dead_letters("exceptions", "revoked_dead_letters", cursor, last)?;
        self.delete_dead_letters(cursor, Sequence::ZERO, last)
    }

    pub fn restore_dead_letters(&mut self, cursor: CursorId) -> Result<()> {
        self.copy_dead_letters("revoked_dead_letters", "exceptions", cursor, Sequence::MAX)
    }

    fn copy_dead_letters(&mut self, from: &str, to: &str, cursor: CursorId, last: Sequence) -> Result<()> {
        const COLUMNS: &str = "cursor, first, last, count, state, reason, at, run";
        let sql = format!(
            "INSERT INTO {to} ({COLUMNS}) SELECT {COLUMNS} FROM {from} WHERE cursor = $1 AND first <= $2
             ON CONFLICT (cursor, first) DO NOTHING"
        );
        self.execute(&sql, &[&cursor, &last]).map(drop)
    }
}
