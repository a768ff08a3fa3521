//! Who may read a room, and from where.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Room, Rooms, Settings, overview::backlog, revoked};
use crate::{
    model::{
        Actor, Change, Channel, ChannelKind, CursorRow, Event, Grant, GrantSource, Page, PageQuery, Record, Refusal,
        Sequence, State, Target, Timestamp,
    },
    protocol::xroad::ClientId,
    store::{Impact, Operator, Result, Tx},
};

/// The operator's word on a client of a room that takes requests.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Approve,
    Reject,
    Revoke,
}

/// A client that has asked to be let in, or has been, and since when.
#[derive(Serialize)]
pub struct Applicant {
    pub client: ClientId,
    pub since: Timestamp,
}

pub struct Configured<T> {
    /// The rooms and senders that have a backlog, but are not configured.
    pub orphans: Vec<ClientId>,
    pub bridges: T,
}

impl Rooms {
    /// Applies a configuration in one transaction with its record and with `bridges`, so that it is all or nothing.
    /// Whoever it no longer lets in is revoked before this returns. It may not drop a running room that has a backlog.
    pub async fn configure<T, F>(
        &self,
        settings: Settings,
        event: Event,
        with_rules: bool,
        bridges: F,
    ) -> Result<Configured<T>>
    where
        T: Send + 'static,
        F: Fn(&mut Tx<'_>) -> Result<T> + Send + 'static,
    {
        let settings = Arc::new(settings);
        let mut offered = self.offered.lock().await;
        let (old, new) = (self.settings(), settings.clone());
        let apply = self.store.write(move |tx| {
            let orphans = orphans(tx, &old, &new)?;
            tx.log(&Record::of_server(event.clone()))?;
            let offer = new.list_keys(tx)?;
            if with_rules {
                new.rooms.values().try_for_each(|room| apply_room(tx, room))?;
                new.apply_queues(tx)?;
            }
            let bridges = revoked::minding_bridges(tx, &bridges)?;
            Ok((Configured { orphans, bridges }, offer))
        });
        let (configured, offer) = apply.await?;
        *offered = Some(offer);
        self.settings.store(settings);
        Ok(configured)
    }

    pub async fn decide(&self, operator: &Operator, room: &Room, client: ClientId, decision: Decision) -> Result<()> {
        if decision == Decision::Revoke && (room.rules.public || room.subscribers.includes(&client)) {
            let reason = "the configuration lets this client in; make the room private and take it off `subscribers`, then reload";
            return Err(Refusal::Conflict(reason.into()).into());
        }
        let name = room.id.clone();
        let decide = self.store.write_as(operator, move |tx| {
            let channel = tx.room(&name)?;
            let cursors = tx.cursors_of(channel.id, &client, "", usize::MAX)?;
            let has_asked = cursors.iter().any(|cursor| cursor.state == State::Pending);
            let mut may_return = false;
            for cursor in cursors.iter().filter(|cursor| channel.rules.requests && cursor.state == State::Revoked) {
                may_return |= tx.revoked_backlog(cursor.id)?.is_some();
            }
            let mut grants = tx.grants_covering(channel.id, &client)?.into_iter();
            match (decision, grants.find(|grant| grant.source == GrantSource::Approved && grant.grantee == client)) {
                (Decision::Approve, None) if has_asked || may_return => {
                    tx.grant(&channel, &client, GrantSource::Approved, channel.head)?
                }
                (Decision::Approve, Some(_)) => {}
                (Decision::Reject, _) if has_asked => {}
                (Decision::Revoke, Some(grant)) => tx.end_grant(&channel, &grant)?,
                _ => return Err(Refusal::NoRequest(client.clone()).into()),
            }
            let may_wait = decision != Decision::Reject;
            cursors.into_iter().try_for_each(|cursor| enforce(tx, &channel, cursor, may_wait, Actor::Operator))
        });
        decide.await
    }

    /// The clients that wait for a decision.
    pub async fn requests(&self, room: &Room, page: PageQuery<String>) -> Result<Page<Applicant>> {
        let (name, limit, after) = (room.id.clone(), page.limit()?, page.after.unwrap_or_default());
        let owners = self.store.read(move |db| {
            db.room(&name).and_then(|room| db.owners_in_state(room.id, State::Pending, &after, limit + 1))
        });
        let applicants = owners.await?.into_iter().map(|(client, since)| Applicant { client, since });
        Ok(Page::new(applicants.collect(), limit, |applicant| applicant.client.to_string()))
    }

    pub async fn approvals(&self, room: &Room, page: PageQuery<String>) -> Result<Page<Applicant>> {
        let (name, limit, after) = (room.id.clone(), page.limit()?, page.after.unwrap_or_default());
        let grants = self.store.read(move |db| db.room(&name).and_then(|room| db.grants(room.id))).await?.into_iter();
        let approved =
            grants.filter(|grant| grant.source == GrantSource::Approved && grant.grantee.as_str() > after.as_str());
        let approvals = approved.map(|grant| Applicant { client: grant.grantee, since: grant.since });
        Ok(Page::new(approvals.collect(), limit, |approval| approval.client.to_string()))
    }
}

fn orphans(tx: &mut Tx<'_>, old: &Settings, new: &Settings) -> Result<Vec<ClientId>> {
    let mut orphans = Vec::new();
    for channel in tx.all_channels()? {
        let is_gone = match channel.kind {
            ChannelKind::Room => !new.rooms.contains_key(&channel.name),
            ChannelKind::Queue(_) | ChannelKind::Replies(_) => !new.senders.contains_key(&channel.name),
            ChannelKind::Proxy(_) | ChannelKind::Bridge(_) => false,
        };
        if !is_gone || backlog(tx, &channel)? == 0 {
            continue;
        }
        // A sender goes at once even so, since its certificate may be in other hands.
        if channel.kind.is_room() && old.rooms.contains_key(&channel.name) {
            return Err(Refusal::Conflict(format!(
                "it drops room {}, which has a backlog; keep the room until that is delivered, \
                 or first make it private with no subscribers",
                channel.name
            ))
            .into());
        }
        orphans.push(channel.name);
    }
    Ok(orphans)
}

/// Whoever stays let in, though on other grounds, keeps its floor and so its backlog.
pub(super) fn keeps(room: &Room, grant: &Grant) -> bool {
    let is_approved = grant.source == GrantSource::Approved && room.rules.requests;
    is_approved || room.rules.public || room.subscribers.includes(&grant.grantee)
}

fn apply_room(tx: &mut Tx<'_>, room: &Room) -> Result<()> {
    let channel = tx.put_room(&room.id, &room.rules)?;
    for listed in &room.subscribers.0 {
        tx.grant(&channel, listed, GrantSource::Listed, channel.head)?;
    }
    let cursors = tx.cursors_in(channel.id)?;
    for cursor in cursors.iter().filter(|cursor| room.rules.public && cursor.state == State::Pending) {
        tx.grant(&channel, &cursor.owner, GrantSource::Public, channel.head)?;
    }
    for grant in tx.grants(channel.id)? {
        if keeps(room, &grant) {
            continue;
        }
        for listed in room
            .subscribers
            .0
            .iter()
            .filter(|listed| grant.source == GrantSource::Listed && grant.grantee.covers(listed))
        {
            tx.lower_floor(&channel, listed, grant.readable_after)?;
        }
        tx.end_grant(&channel, &grant)?;
    }
    cursors.into_iter().try_for_each(|cursor| enforce(tx, &channel, cursor, room.rules.requests, Actor::Configuration))
}

/// Brings a cursor into line with its owner's grants.
pub(super) fn enforce(
    tx: &mut Tx<'_>,
    channel: &Channel,
    mut cursor: CursorRow,
    may_wait: bool,
    by: Actor,
) -> Result<()> {
    if let Target::Bridge(_) = cursor.target {
        return Ok(());
    }
    let (readable_after, from) = (tx.readable_after(channel, &cursor.owner)?, cursor.place.position);
    // The messages that were due to it, and no longer are.
    let mut lost = from;
    let change = match (cursor.state, readable_after) {
        (State::Pending, Some(readable_after)) => {
            (cursor.state, cursor.readable_after) = (State::Active, readable_after);
            cursor.start_run(from.max(channel.expired_through));
            revoked::resume(tx, channel, &cursor)?;
            Change::Approve
        }
        (State::Pending, None) if !may_wait => {
            cursor.state = State::Rejected;
            Change::Reject
        }
        (state, None) if state.is_admitted() => {
            revoked::set_aside(tx, &cursor, Sequence::MAX, by)?;
            cursor.state = State::Revoked;
            lost = channel.head;
            Change::Revoke
        }
        (state, Some(readable_after)) if state.is_admitted() && readable_after != cursor.readable_after => {
            let is_narrowed =
                from < readable_after || !tx.dead_letters(&cursor, Sequence::ZERO, readable_after, 1)?.is_empty();
            if is_narrowed {
                revoked::set_aside(tx, &cursor, readable_after, by)?;
            }
            cursor.readable_after = readable_after;
            if from < readable_after {
                cursor.start_run(readable_after);
                lost = readable_after;
            }
            if is_narrowed {
                revoked::resume(tx, channel, &cursor)?;
            }
            Change::Update
        }
        _ => return Ok(()),
    };
    let has_moved = lost > from || !cursor.state.is_admitted() || change == Change::Approve;
    tx.save_cursor(&cursor, if has_moved { Impact::Fence } else { Impact::Revision })?;
    tx.log(&Record::of_change(channel, &cursor, change, by).about(from + 1, lost)).map(drop)
}
