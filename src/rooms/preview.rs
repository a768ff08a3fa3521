//! What a configuration would take away, worked out before it is applied.

use super::{Room, Settings, access::keeps, overview::backlog, view::lag};
use crate::{
    model::{Channel, ChannelKind, CursorRow, Filter, GrantSource, Interval, Sequence, Target, Timestamp, recipient},
    protocol::xroad::ClientId,
    store::{Db, Result},
};

/// The parts of a configuration that decide who gets messages.
pub struct Preview {
    pub settings: Settings,
    /// For each bridge: the room whose channels it reads, its cursors' target, and what it takes from the room.
    pub bridges: Vec<(ClientId, Target, Filter)>,
    /// Everyone who can call us, unless there is a gateway.
    pub only_callers: Option<Vec<ClientId>>,
}

impl Preview {
    /// A sentence for each loss.
    pub fn losses(&self, db: &mut Db<'_>) -> Result<Vec<String>> {
        let mut losses = Vec::new();
        for channel in db.all_channels()? {
            let mut cursors = db.cursors_in(channel.id)?;
            cursors.retain(|cursor| cursor.state.is_admitted());
            match (&channel.kind, self.settings.rooms.get(&channel.name)) {
                (ChannelKind::Room, Some(room)) => {
                    losses.extend(of_rules(db, &channel, room, &cursors)?);
                    losses.extend(of_grants(db, &channel, room, &cursors)?);
                }
                (ChannelKind::Room, None) if !cursors.is_empty() => losses.push(format!(
                    "room {} is not in this configuration, but has {} subscription(s) and a backlog of {}; \
                     a reload is refused while there is a backlog",
                    channel.name,
                    cursors.len(),
                    backlog(db, &channel)?
                )),
                _ => {}
            }
            for cursor in &cursors {
                if let Some(loss) = self.of_cursor(db, &channel, cursor)? {
                    let who = recipient(&cursor.owner, cursor.target.as_str());
                    let waiting = lag(db, &channel, cursor)?;
                    let dead = db.count_dead_letters(cursor.id)?;
                    losses.push(format!(
                        "{who} {loss}; subscription {} has {waiting} waiting message(s) and {dead} dead letter(s)",
                        cursor.public_id
                    ));
                }
            }
        }
        Ok(losses)
    }

    fn of_cursor(&self, db: &mut Db<'_>, channel: &Channel, cursor: &CursorRow) -> Result<Option<String>> {
        let name = &channel.name;
        if let Target::Bridge(_) = cursor.target {
            let found = self.bridges.iter().find(|(room, target, _)| room == name && *target == cursor.target);
            let Some((.., Filter(new))) = found else {
                return Ok(Some(format!("of {name} would stop, since this configuration lacks it")));
            };
            let Filter(old) = &cursor.options.event_types;
            let is_narrowed = channel.kind.is_room() && !new.is_empty() && (old.is_empty() || !old.is_subset(new));
            return Ok(is_narrowed.then(|| format!("of {name} would now pass over every event type but {new:?}")));
        }
        if !channel.kind.is_room() {
            let is_stranded = !self.settings.senders.contains_key(name) && lag(db, channel, cursor)? > 0;
            return Ok(is_stranded.then(|| format!("would get nothing more from {name}, which is no longer a sender")));
        }
        let Some(room) = self.settings.rooms.get(name) else { return Ok(None) };
        let grants = db.grants_covering(channel.id, &cursor.owner)?;
        let is_approved =
            grants.iter().any(|grant| grant.source == GrantSource::Approved && grant.grantee == cursor.owner);
        if !(room.rules.public || room.subscribers.includes(&cursor.owner) || (is_approved && room.rules.requests)) {
            return Ok(Some(format!("would lose access to {name}")));
        }
        if self.only_callers.as_ref().is_some_and(|callers| !callers.contains(&cursor.owner)) {
            return Ok(Some(format!("would lose access to {name}, since it has no [[client]]")));
        }
        let readable_after = db
            .readable_after(&Channel { rules: room.rules.clone(), ..channel.clone() }, &cursor.owner)?
            .unwrap_or(Sequence::ZERO);
        let is_narrowed = readable_after > cursor.readable_after
            && (readable_after > cursor.place.position
                || !db.dead_letters(cursor, Sequence::ZERO, readable_after, 1)?.is_empty());
        Ok(is_narrowed
            .then(|| format!("would lose access to {name} up to message {readable_after}, without `history`")))
    }
}

fn of_rules(db: &mut Db<'_>, channel: &Channel, room: &Room, cursors: &[CursorRow]) -> Result<Vec<String>> {
    let mut losses = Vec::new();
    if room.rules.public && !channel.rules.public {
        losses.push(format!("room {} is private now, and would become public", room.id));
    }
    if room.rules.retention < channel.rules.retention {
        let age = i64::try_from(room.rules.retention.as_millis()).unwrap_or(i64::MAX);
        let last = db.last_before(channel, Timestamp(Timestamp::now().0.saturating_sub(age)))?;
        let behind = cursors.iter().filter(|cursor| cursor.place.position < last).count();
        if last > channel.expired_through {
            losses.push(format!(
                "a retention of {} would remove {} message(s) of {} at once; {behind} subscription(s) wait for some",
                Interval(room.rules.retention),
                last.since(channel.expired_through),
                room.id
            ));
        }
    }
    Ok(losses)
}

/// Those who are let in, but have no subscription that would name them.
fn of_grants(db: &mut Db<'_>, channel: &Channel, room: &Room, cursors: &[CursorRow]) -> Result<Vec<String>> {
    let mut ending = db.grants(channel.id)?;
    ending.retain(|grant| {
        grant.source != GrantSource::Public
            && !keeps(room, grant)
            && cursors.iter().all(|cursor| cursor.owner != grant.grantee)
    });
    let loss = |grantee: &ClientId| {
        let is_partly_listed = room.subscribers.0.iter().any(|listed| grantee.covers(listed));
        let exception = if is_partly_listed { ", except for its listed subsystems" } else { "" };
        format!("{grantee} would lose access to {}{exception}", room.id)
    };
    Ok(ending.iter().map(|grant| loss(&grant.grantee)).collect())
}
