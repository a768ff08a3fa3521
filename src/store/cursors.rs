//! The `cursors` table, as seen by everyone but the cursor's own driver.

use uuid::Uuid;

use super::{Db, Result, Tx, notice::Notice, sql::Row};
use crate::{
    model::{
        Actor, Change, Channel, ChannelId, CursorId, CursorRow, Health, NodeId, Place, Record, Refusal, Sequence,
        State, Target, Timestamp,
    },
    protocol::xroad::ClientId,
};

const SELECT: &str = "SELECT id, public_id, channel, owner, target, options_json, state, created, run, floor, position,
                             previous, served, health_json, fence, revision, node FROM cursors";

const NO_BRIDGE: &str = "kind <> 'bridge'";

/// What a step must find unchanged.
#[derive(Clone, Copy, Debug)]
pub struct Version {
    pub(super) cursor: CursorId,
    pub(super) fence: u64,
    pub(super) revision: u64,
    pub(super) place: Place,
}

impl Version {
    pub fn place(&self) -> Place {
        self.place
    }
}

pub struct Loaded {
    pub cursor: CursorRow,
    pub channel: Channel,
    pub version: Version,
    pub has_replays: bool,
    /// In a cluster, the node that pushes to it.
    pub holder: Option<NodeId>,
}

/// What a change means for a delivery that is under way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Impact {
    /// Its outcome still counts, but the next is prepared afresh.
    Revision,
    /// Its outcome is logged, but no longer moves the cursor.
    Fence,
}

fn cursor(row: &mut Row<'_>) -> Result<CursorRow> {
    Ok(CursorRow {
        id: row.take()?,
        public_id: row.take()?,
        channel: row.take()?,
        owner: row.take()?,
        target: row.take()?,
        options: row.take_json()?,
        state: row.take()?,
        created: row.take()?,
        run: row.take()?,
        readable_after: row.take()?,
        place: Place { position: row.take()?, previous: row.take()? },
        served: row.take()?,
        health: row.take::<Option<&[u8]>>()?.map(serde_json::from_slice).transpose()?.unwrap_or_default(),
    })
}

/// For the column `kind`.
fn kind_of(target: &Target) -> &'static str {
    match target {
        Target::Service(_) => "service",
        Target::Name(_) => "name",
        Target::Bridge(_) => "bridge",
    }
}

pub(super) fn health_json(health: &Health) -> Result<Option<String>> {
    Ok((*health != Health::default()).then(|| serde_json::to_string(health)).transpose()?)
}

impl Db<'_> {
    pub fn load_cursor(&mut self, id: CursorId) -> Result<Option<Loaded>> {
        let read = |row: &mut Row<'_>| Ok((cursor(row)?, row.take()?, row.take()?, row.take()?));
        let Some((cursor, fence, revision, holder)) = self.one(&format!("{SELECT} WHERE id = $1"), &[&id], read)?
        else {
            return Ok(None);
        };
        Ok(Some(Loaded {
            channel: self.channel(cursor.channel)?,
            version: Version { cursor: id, fence, revision, place: cursor.place },
            has_replays: self.next_replay(id)?.is_some(),
            holder,
            cursor,
        }))
    }

    /// Another owner's cursor is refused exactly as one that does not exist.
    pub fn own_cursor(&mut self, channel: ChannelId, owner: &ClientId, id: Uuid) -> Result<CursorRow> {
        let sql = format!("{SELECT} WHERE public_id = $1 AND channel = $2 AND owner = $3 AND {NO_BRIDGE}");
        Ok(self.one(&sql, &[&id, &channel, owner], cursor)?.ok_or(Refusal::NoSubscription)?)
    }

    pub fn cursor_by_public_id(&mut self, id: Uuid) -> Result<Option<CursorRow>> {
        self.one(&format!("{SELECT} WHERE public_id = $1"), &[&id], cursor)
    }

    pub fn cursors_with_any_dead_letter(&mut self) -> Result<Vec<CursorRow>> {
        let sql = format!("{SELECT} WHERE EXISTS (SELECT 1 FROM exceptions WHERE cursor = cursors.id) ORDER BY id");
        self.all(&sql, &[], cursor)
    }

    pub fn bridge_cursors(&mut self) -> Result<Vec<CursorRow>> {
        self.all(&format!("{SELECT} WHERE kind = 'bridge'"), &[], cursor)
    }

    pub fn cursor_for(&mut self, channel: ChannelId, owner: &ClientId, target: &Target) -> Result<Option<CursorRow>> {
        let sql = format!("{SELECT} WHERE channel = $1 AND member = $2 AND owner = $3 AND target = $4");
        self.one(&sql, &[&channel, &owner.member(), owner, target], cursor)
    }

    /// In order of target, from the one after `after`.
    pub fn cursors_of(
        &mut self,
        channel: ChannelId,
        owner: &ClientId,
        after: &str,
        limit: usize,
    ) -> Result<Vec<CursorRow>> {
        let sql = format!(
            "{SELECT} WHERE channel = $1 AND member = $2 AND owner = $3 AND target > $4 AND {NO_BRIDGE} ORDER BY target LIMIT $5"
        );
        self.all(&sql, &[&channel, &owner.member(), owner, &after, &limit], cursor)
    }

    pub fn cursors_in(&mut self, channel: ChannelId) -> Result<Vec<CursorRow>> {
        self.cursors_before(channel, Sequence::MAX)
    }

    /// Those that have not yet passed `sequence`.
    pub fn cursors_before(&mut self, channel: ChannelId, sequence: Sequence) -> Result<Vec<CursorRow>> {
        self.all(&format!("{SELECT} WHERE channel = $1 AND position < $2"), &[&channel, &sequence], cursor)
    }

    pub fn active_cursors(&mut self) -> Result<Vec<CursorId>> {
        self.all("SELECT id FROM cursors WHERE state = 'active'", &[], |row| row.take())
    }

    pub fn count_cursors_of(&mut self, channel: ChannelId, member: &ClientId) -> Result<u64> {
        let count = self.value("SELECT COUNT(*) FROM cursors WHERE channel = $1 AND member = $2", &[&channel, member]);
        Ok(count?.unwrap_or(0))
    }

    /// Who has a cursor in this state and when the first was made, in order, from the one after `after`.
    pub fn owners_in_state(
        &mut self,
        channel: ChannelId,
        state: State,
        after: &str,
        limit: usize,
    ) -> Result<Vec<(ClientId, Timestamp)>> {
        self.all(
            "SELECT owner, MIN(created) FROM cursors WHERE channel = $1 AND state = $2 AND owner > $3
             GROUP BY owner ORDER BY owner LIMIT $4",
            &[&channel, &state, &after, &limit],
            |row| Ok((row.take()?, row.take()?)),
        )
    }
}

impl Tx<'_> {
    /// Adds a cursor that is pending at the start of the channel, for [`Tx::save_cursor`] to fill in.
    pub fn new_cursor(&mut self, channel: ChannelId, owner: &ClientId, target: &Target) -> Result<CursorRow> {
        let public_id = Uuid::new_v4();
        let now = self.now();
        self.execute(
            "INSERT INTO cursors (public_id, channel, member, owner, target, options_json, state, created, run, floor,
                                  position, previous, served, kind)
             VALUES ($1, $2, $3, $4, $5, '{}', 'pending', $6, $1, 0, 0, 0, 0, $7)",
            &[&public_id, &channel, &owner.member(), owner, target, &now, &kind_of(target)],
        )?;
        Ok(self.cursor_for(channel, owner, target)?.ok_or(Refusal::NoSubscription)?)
    }

    /// A cursor of the server's own: the one that is there, or a new, active one after `position`.
    pub fn put_cursor(
        &mut self,
        channel: &Channel,
        owner: &ClientId,
        target: &Target,
        position: Sequence,
    ) -> Result<CursorRow> {
        if let Some(cursor) = self.cursor_for(channel.id, owner, target)? {
            return Ok(cursor);
        }
        let mut cursor = CursorRow { state: State::Active, ..self.new_cursor(channel.id, owner, target)? };
        cursor.start_run(position);
        self.save_cursor(&cursor, Impact::Fence)?;
        self.log(&Record::of_change(channel, &cursor, Change::Subscribe, Actor::Configuration))?;
        Ok(cursor)
    }

    pub fn save_cursor(&mut self, cursor: &CursorRow, impact: Impact) -> Result<()> {
        self.execute(
            "UPDATE cursors SET target = $2, options_json = $3, state = $4, run = $5, floor = $6, position = $7,
                                previous = $8, served = $9, health_json = $10, fence = fence + $11,
                                revision = revision + 1, kind = $12
             WHERE id = $1",
            &[
                &cursor.id,
                &cursor.target,
                &serde_json::to_string(&cursor.options)?,
                &cursor.state,
                &cursor.run,
                &cursor.readable_after,
                &cursor.place.position,
                &cursor.place.previous,
                &cursor.served,
                &health_json(&cursor.health)?,
                &(impact == Impact::Fence),
                &kind_of(&cursor.target),
            ],
        )?;
        self.notices.push(Notice::Cursor(cursor.id));
        Ok(())
    }

    pub fn delete_cursor(&mut self, cursor: CursorId) -> Result<()> {
        self.execute("DELETE FROM exceptions WHERE cursor = $1", &[&cursor])?;
        self.execute("DELETE FROM served WHERE cursor = $1", &[&cursor])?;
        self.delete_revoked_backlog(cursor)?;
        self.execute("DELETE FROM cursors WHERE id = $1", &[&cursor])?;
        self.notices.push(Notice::Cursor(cursor));
        Ok(())
    }

    /// Makes a cursor be read afresh before it sends more.
    pub fn revise_cursor(&mut self, cursor: CursorId) -> Result<()> {
        self.execute("UPDATE cursors SET revision = revision + 1 WHERE id = $1", &[&cursor])?;
        self.notices.push(Notice::Cursor(cursor));
        Ok(())
    }

    /// Those that may yet send this message without being read afresh.
    pub(super) fn revise_cursors_awaiting(&mut self, channel: ChannelId, sequence: Sequence) -> Result<()> {
        let sql = "SELECT id FROM cursors c WHERE channel = $1
                   AND (position < $2 OR EXISTS (SELECT 1 FROM exceptions WHERE cursor = c.id AND first = $2))";
        let cursors = self.all(sql, &[&channel, &sequence], |row| row.take())?;
        cursors.into_iter().try_for_each(|cursor| self.revise_cursor(cursor))
    }

    pub(super) fn revise_cursors(&mut self, channel: ChannelId) -> Result<()> {
        let cursors = self.all("SELECT id FROM cursors WHERE channel = $1", &[&channel], |row| row.take())?;
        cursors.into_iter().try_for_each(|cursor| self.revise_cursor(cursor))
    }
}
