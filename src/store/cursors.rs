//! The `cursors` table, as seen by everyone but the cursor's own driver.

use uuid::Uuid;

use super::{
    Db, Result, Tx,
    notice::Notice,
    sql::{Parameters, Row},
};
use crate::{
    model::{
        Actor, Change, Channel, ChannelId, CursorId, CursorRow, Health, NodeId, Options, Parent, Place, Record,
        Refusal, Sequence, State, Target, Timestamp, grants::Rights,
    },
    protocol::xroad::ClientId,
};

/// A first load goes by its parent's target, options, state, health and node.
const SELECT: &str = "SELECT * FROM (
    SELECT c.id, c.public_id, c.channel, c.owner, COALESCE(p.target, c.target) AS recipient,
           COALESCE(p.options_json, c.options_json) AS options_json, COALESCE(p.state, c.state) AS state, c.created,
           c.run, c.floor, c.position, c.previous, c.served, COALESCE(p.health_json, c.health_json) AS health_json,
           l.id AS first_load, c.parent, p.public_id AS parent_public_id, c.is_loaded,
           c.fence, c.revision, p.fence + p.revision AS parent_changes, COALESCE(p.node, c.node) AS node,
           c.member, c.kind, c.target
    FROM cursors c LEFT JOIN cursors p ON p.id = c.parent LEFT JOIN cursors l ON l.parent = c.id) AS cursors";

/// Of the cursor `c`: it is active, or has lost its access and is still owed a recall.
pub(super) const IS_SENDING: &str = "(c.state = 'active' OR (c.state IN ('pending', 'rejected', 'revoked')
    AND EXISTS (SELECT 1 FROM recalls WHERE cursor = c.id AND run IS NOT NULL)))";

const NO_BRIDGE: &str = "kind <> 'bridge'";

/// What a step must find unchanged.
#[derive(Clone, Copy, Debug)]
pub struct Version {
    pub(super) cursor: CursorId,
    pub(super) fence: u64,
    pub(super) revision: u64,
    /// For a first load: its parent, and the sum of that one's fence and revision.
    pub(super) parent: Option<(CursorId, u64)>,
    pub(super) place: Place,
    /// No attempt is logged from then on.
    pub(super) valid_until: Option<Timestamp>,
}

impl Version {
    pub fn place(&self) -> Place {
        self.place
    }

    /// Whether neither anyone else nor its own steps have changed the cursor in between.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.fence, self.revision, self.parent, self.place) == (other.fence, other.revision, other.parent, other.place)
    }

    pub fn under(self, rights: &Rights) -> Self {
        Self { valid_until: rights.valid_until, ..self }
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
        first_load: row.take()?,
        parent: parent(row)?,
    })
}

fn parent(row: &mut Row<'_>) -> Result<Option<Parent>> {
    let ids = row.take::<Option<_>>()?.zip(row.take()?);
    let is_loaded: bool = row.take()?;
    Ok(ids.map(|(id, public_id)| Parent { id, public_id, is_waiting: !is_loaded }))
}

/// For the column `kind`.
fn kind_of(target: &Target) -> &'static str {
    match target {
        Target::Service(_) => "service",
        Target::Name(_) => "name",
        Target::Bridge(_) => "bridge",
    }
}

fn health_json(health: &Health) -> Result<Option<String>> {
    Ok((*health != Health::default()).then(|| serde_json::to_string(health)).transpose()?)
}

impl Db<'_> {
    pub fn load_cursor(&mut self, id: CursorId) -> Result<Option<Loaded>> {
        let read = |row: &mut Row<'_>| Ok((cursor(row)?, row.take()?, row.take()?, row.take()?, row.take()?));
        let Some((cursor, fence, revision, parent_changes, holder)) =
            self.one(&format!("{SELECT} WHERE id = $1"), &[&id], read)?
        else {
            return Ok(None);
        };
        let parent = cursor.parent.map(|parent| parent.id).zip(parent_changes);
        Ok(Some(Loaded {
            channel: self.channel(cursor.channel)?,
            version: Version { cursor: id, fence, revision, parent, place: cursor.place, valid_until: None },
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

    /// In order of id, from `first`.
    pub fn cursors_with_any_dead_letter(&mut self, first: CursorId, limit: usize) -> Result<Vec<CursorRow>> {
        let sql = format!(
            "{SELECT} WHERE id >= $1 AND EXISTS (SELECT 1 FROM exceptions WHERE cursor = cursors.id) ORDER BY id LIMIT $2"
        );
        self.all(&sql, &[&first, &limit], cursor)
    }

    /// Of all channels, in the order in which they were made.
    pub fn cursors_after(&mut self, id: CursorId, limit: usize) -> Result<Vec<CursorRow>> {
        self.all(&format!("{SELECT} WHERE id > $1 ORDER BY id LIMIT $2"), &[&id, &limit], cursor)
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

    /// Up to `limit` of those that are let in and have not yet passed `sequence`.
    pub fn admitted_before(&mut self, channel: ChannelId, sequence: Sequence, limit: usize) -> Result<Vec<CursorId>> {
        self.all(
            "SELECT c.id FROM cursors c LEFT JOIN cursors p ON p.id = c.parent
             WHERE c.channel = $1 AND c.position < $2
             AND COALESCE(p.state, c.state) IN ('active', 'paused', 'suspended') LIMIT $3",
            &[&channel, &sequence, &limit],
            |row| row.take(),
        )
    }

    pub fn is_away(&mut self, cursor: CursorId) -> Result<bool> {
        Ok(self.value("SELECT is_away FROM cursors WHERE id = $1", &[&cursor])?.unwrap_or(false))
    }

    /// Those that have not yet passed `sequence`, or have any dead letter.
    pub fn cursors_awaiting(&mut self, channel: ChannelId, sequence: Sequence) -> Result<Vec<CursorRow>> {
        let sql = format!(
            "{SELECT} WHERE channel = $1 AND (position < $2 OR EXISTS (SELECT 1 FROM exceptions WHERE cursor = cursors.id))"
        );
        self.all(&sql, &[&channel, &sequence], cursor)
    }

    /// The same, and those that have a backlog set aside.
    pub fn cursors_that_may_want(&mut self, channel: ChannelId, sequence: Sequence) -> Result<Vec<CursorRow>> {
        let sql = format!(
            "{SELECT} WHERE channel = $1 AND (position < $2
                 OR EXISTS (SELECT 1 FROM exceptions WHERE cursor = cursors.id AND state <> 'expired')
                 OR EXISTS (SELECT 1 FROM revoked_backlogs WHERE cursor = cursors.id))"
        );
        self.all(&sql, &[&channel, &sequence], cursor)
    }

    /// The subscriptions of a subsystem, or of a member and all its subsystems.
    pub fn cursors_under(&mut self, channel: ChannelId, client: &ClientId) -> Result<Vec<CursorRow>> {
        let sql =
            format!("{SELECT} WHERE channel = $1 AND member = $2 AND (owner = $3 OR member = $3) AND {NO_BRIDGE}");
        self.all(&sql, &[&channel, &client.member(), client], cursor)
    }

    pub(super) fn cursors_taking_recalls(&mut self, channel: ChannelId) -> Result<Vec<CursorRow>> {
        // The pattern only spares reading the options of all the others.
        let sql = format!("{SELECT} WHERE channel = $1 AND options_json LIKE '%\"recalls\"%'");
        Ok(self.all(&sql, &[&channel], cursor)?.into_iter().filter(|cursor| cursor.options.recalls).collect())
    }

    pub fn active_cursors(&mut self) -> Result<Vec<CursorId>> {
        self.all(&format!("SELECT id FROM cursors c WHERE {IS_SENDING}"), &[], |row| row.take())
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
        self.put_cursor_with(channel, owner, target, position, &Options::default())
    }

    /// The same. Only a new one gets `options`.
    pub fn put_cursor_with(
        &mut self,
        channel: &Channel,
        owner: &ClientId,
        target: &Target,
        position: Sequence,
        options: &Options,
    ) -> Result<CursorRow> {
        if let Some(cursor) = self.cursor_for(channel.id, owner, target)? {
            return Ok(cursor);
        }
        let mut cursor =
            CursorRow { state: State::Active, options: options.clone(), ..self.new_cursor(channel.id, owner, target)? };
        cursor.start_run(position);
        self.save_cursor(&cursor, Impact::Fence)?;
        self.log(&Record::of_change(channel, &cursor, Change::Subscribe, Actor::Configuration))?;
        Ok(cursor)
    }

    pub fn save_cursor(&mut self, cursor: &CursorRow, impact: Impact) -> Result<()> {
        if let Some(parent) = cursor.parent {
            return self.save_first_load(cursor, parent, impact);
        }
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
        self.claim_recalls(cursor)
    }

    pub(super) fn save_health(&mut self, cursor: CursorId, health: &Health) -> Result<()> {
        self.execute("UPDATE cursors SET health_json = $2 WHERE id = $1", &[&cursor, &health_json(health)?]).map(drop)
    }

    pub fn set_away(&mut self, cursor: CursorId, is_away: bool) -> Result<()> {
        self.execute("UPDATE cursors SET is_away = $2 WHERE id = $1", &[&cursor, &is_away]).map(drop)
    }

    pub fn delete_cursor(&mut self, cursor: CursorId) -> Result<()> {
        if let Some(first_load) = self.value("SELECT id FROM cursors WHERE parent = $1", &[&cursor])? {
            self.delete_cursor(first_load)?;
        }
        self.log_losses(cursor)?;
        self.forget_losses(cursor)?;
        self.execute("DELETE FROM recalls WHERE cursor = $1", &[&cursor])?;
        self.execute("DELETE FROM exceptions WHERE cursor = $1", &[&cursor])?;
        self.execute("DELETE FROM requeued_dead_letters WHERE cursor = $1", &[&cursor])?;
        self.execute("DELETE FROM served WHERE cursor = $1", &[&cursor])?;
        self.delete_revoked_backlog(cursor)?;
        self.execute("DELETE FROM cursors WHERE id = $1", &[&cursor])?;
        self.notices.push(Notice::Cursor(cursor));
        Ok(())
    }

    /// Makes a cursor be read afresh before it sends more.
    pub fn revise_cursor(&mut self, cursor: CursorId) -> Result<()> {
        self.writes += 1;
        let sql = "UPDATE cursors SET revision = revision + 1 WHERE id = $1 RETURNING COALESCE(parent, id)";
        let subscription = self.value(sql, &[&cursor])?;
        self.notices.extend(subscription.map(Notice::Cursor));
        Ok(())
    }

    /// Those that may yet send this message without being read afresh. One revision does for a whole transaction, so
    /// a second withdrawal revises all, and further ones none.
    pub(super) fn revise_cursors_awaiting(&mut self, channel: ChannelId, sequence: Sequence) -> Result<()> {
        match *self.revisions.entry(channel).and_modify(|times| *times += 1).or_insert(1) {
            1 => self.revise_cursors_where(
                "channel = $1
                 AND (position < $2 OR EXISTS (SELECT 1 FROM exceptions WHERE cursor = cursors.id AND first = $2))",
                &[&channel, &sequence],
            ),
            2 => self.revise_cursors(channel),
            _ => Ok(()),
        }
    }

    pub(super) fn revise_cursors(&mut self, channel: ChannelId) -> Result<()> {
        self.revise_cursors_where("channel = $1", &[&channel])
    }

    fn revise_cursors_where(&mut self, condition: &str, parameters: Parameters<'_>) -> Result<()> {
        let sql =
            format!("UPDATE cursors SET revision = revision + 1 WHERE {condition} RETURNING COALESCE(parent, id)");
        self.writes += 1;
        let subscriptions = self.all(&sql, parameters, |row| row.take())?;
        self.notices.extend(subscriptions.into_iter().map(Notice::Cursor));
        Ok(())
    }
}
