//! Who may read a room, and from where.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Room, revoked};
use crate::{
    model::{
        Actor, Change, Channel, CursorRow, Grant, GrantSource, Page, PageQuery, Record, Refusal, Sequence, State,
        Target, Timestamp,
    },
    protocol::xroad::ClientId,
    store::{Impact, Operator, Result, Store, Tx},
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
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
pub struct Applicant {
    pub client: ClientId,
    pub since: Timestamp,
}

/// The operator's decisions on who is let in.
#[derive(Clone)]
pub struct Access {
    store: Store,
}

impl Access {
    pub fn new(store: Store) -> Self {
        Self { store }
    }

    /// For each subscription from which the configuration has taken something: its id, and what to tell the operator.
    pub async fn revocation_alarms(&self) -> Result<Vec<(Uuid, String)>> {
        self.store.read_aside(revoked::alarms).await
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
        let name = room.id.clone();
        let limit = page.limit()?;
        let after = page.after.unwrap_or_default();
        let owners = self.store.read(move |db| {
            db.room(&name).and_then(|room| db.owners_in_state(room.id, State::Pending, &after, limit + 1))
        });
        let applicants = owners.await?.into_iter().map(|(client, since)| Applicant { client, since });
        Ok(Page::new(applicants.collect(), limit, |applicant| applicant.client.to_string()))
    }

    pub async fn approvals(&self, room: &Room, page: PageQuery<String>) -> Result<Page<Applicant>> {
        let name = room.id.clone();
        let limit = page.limit()?;
        let after = page.after.unwrap_or_default();
        let grants = self.store.read(move |db| db.room(&name).and_then(|room| db.grants(room.id))).await?.into_iter();
        let approved =
            grants.filter(|grant| grant.source == GrantSource::Approved && grant.grantee.as_str() > after.as_str());
        let approvals = approved.map(|grant| Applicant { client: grant.grantee, since: grant.since });
        Ok(Page::new(approvals.collect(), limit, |approval| approval.client.to_string()))
    }
}

/// Whoever stays let in, though on other grounds, keeps its `readable_after`, and so its backlog.
pub(super) fn keeps(room: &Room, grant: &Grant) -> bool {
    let is_approved = grant.source == GrantSource::Approved && room.rules.requests;
    is_approved || room.rules.public || room.subscribers.includes(&grant.grantee)
}

pub(super) fn apply_room(tx: &mut Tx<'_>, room: &Room) -> Result<()> {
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
            tx.lower_readable_after(&channel, listed, grant.readable_after)?;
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
    let readable_after = tx.readable_after(channel, &cursor.owner)?;
    let from = cursor.place.position;
    // The messages that were due to it, and no longer are.
    let mut lost = from;
    let change = match (cursor.state, readable_after) {
        (State::Pending, Some(readable_after)) => {
            cursor.state = State::Active;
            cursor.readable_after = readable_after;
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
