//! Who may read a room, and from where.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Room, Rooms, Settings, overview::backlog};
use crate::{
    model::{
        Actor, Change, Channel, CursorRow, Event, GrantSource, Page, PageQuery, Record, Refusal, Sequence, State,
        Target, Timestamp,
    },
    store::{Impact, Operator, Result, Tx},
    xroad::ClientId,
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

impl Rooms {
    /// Applies a configuration in one transaction with its record. Whoever it no longer lets in is
    /// revoked before this returns. It may not drop a running room that has a backlog; the result is
    /// the rooms with one that were gone already.
    pub async fn configure(&self, settings: Settings, event: Event, with_rules: bool) -> Result<Vec<ClientId>> {
        let settings = Arc::new(settings);
        let mut offered = self.offered.lock().await;
        let (old, new) = (self.settings(), settings.clone());
        let apply = self.store.write(move |tx| {
            let mut orphans = Vec::new();
            for channel in tx.channels()? {
                if !new.rooms.contains_key(&channel.name) && backlog(tx, &channel)? > 0 {
                    orphans.push(channel.name);
                }
            }
            if let Some(dropped) = orphans.iter().find(|room| old.rooms.contains_key(room)) {
                return Err(Refusal::Conflict(format!(
                    "it drops room {dropped}, which has a backlog; keep the room until that is delivered, \
                     or first make it private with no subscribers"
                ))
                .into());
            }
            tx.log(&Record::of_server(event.clone()))?;
            let offer = new.list_keys(tx)?;
            if with_rules {
                new.rooms.values().try_for_each(|room| apply_room(tx, room))?;
            }
            Ok((orphans, offer))
        });
        let (orphans, offer) = apply.await?;
        *offered = Some(offer);
        self.settings.store(settings);
        Ok(orphans)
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
            let mut grants = tx.grants_covering(channel.id, &client)?.into_iter();
            match (decision, grants.find(|grant| grant.source == GrantSource::Approved && grant.grantee == client)) {
                (Decision::Approve, None) if has_asked => {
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
        // Whoever stays let in, though on other grounds, keeps its floor and so its backlog.
        let is_approved = grant.source == GrantSource::Approved && room.rules.requests;
        if is_approved || room.rules.public || room.subscribers.includes(&grant.grantee) {
            continue;
        }
        for listed in room
            .subscribers
            .0
            .iter()
            .filter(|listed| grant.source == GrantSource::Listed && grant.grantee.covers(listed))
        {
            tx.lower_floor(&channel, listed, grant.floor)?;
        }
        tx.end_grant(&channel, &grant)?;
    }
    cursors.into_iter().try_for_each(|cursor| enforce(tx, &channel, cursor, room.rules.requests, Actor::Configuration))
}

/// Brings a cursor into line with its owner's grants.
fn enforce(tx: &mut Tx<'_>, channel: &Channel, mut cursor: CursorRow, may_wait: bool, by: Actor) -> Result<()> {
    if let Target::Bridge(_) = cursor.target {
        return Ok(());
    }
    let (floor, from) = (tx.floor_of(channel, &cursor.owner)?, cursor.place.position);
    // The messages that were due to it, and no longer are.
    let mut lost = from;
    let change = match (cursor.state, floor) {
        (State::Pending, Some(floor)) => {
            (cursor.state, cursor.floor) = (State::Active, floor);
            cursor.start_run(from.max(channel.tail));
            Change::Approve
        }
        (State::Pending, None) if !may_wait => {
            cursor.state = State::Rejected;
            Change::Reject
        }
        (state, None) if state.is_admitted() => {
            (cursor.state, lost) = (State::Revoked, channel.head);
            tx.delete_dead_letters(cursor.id, 0, Sequence::MAX)?;
            Change::Revoke
        }
        (state, Some(floor)) if state.is_admitted() && floor != cursor.floor => {
            cursor.floor = floor;
            if from < floor {
                cursor.start_run(floor);
                lost = floor;
            }
            tx.delete_dead_letters(cursor.id, 0, floor)?;
            Change::Update
        }
        _ => return Ok(()),
    };
    let has_moved = lost > from || !cursor.state.is_admitted() || change == Change::Approve;
    tx.save_cursor(&cursor, if has_moved { Impact::Fence } else { Impact::Revision })?;
    tx.log(&Record::of_change(channel, &cursor, change, by).about(from + 1, lost)).map(drop)
}
