//! Keeping out of a room what was erased or withdrawn there alone, when a bridge brings its source again.
//!
//! A copy's id is not enough for that. After a restore, an aggregate may have other members, and a batch may have lost
//! an event, so they have other ids. Each original in a copy therefore counts as an origin, like a broker's record.

use std::{collections::HashSet, ptr, slice};

use super::{Db, Result, Tx};
use crate::{
    model::{Channel, Draft, Envelope, Member, MessageId, aggregate, key_bytes},
    protocol::xroad::header::PART,
};

/// From one place into one channel. What is kept out on this route may still come on another.
#[derive(Clone, Copy)]
pub struct Route<'a> {
    pub from: &'a str,
    pub into: &'a Channel,
}

impl Route<'_> {
    fn origin(self, original: MessageId) -> String {
        format!("{} {} {original}", self.from, self.into.name)
    }
}

/// A message that was not put together by a bridge here.
struct Original<'a> {
    id: MessageId,
    /// Those that stand for it, and for what it holds.
    members: Vec<&'a Member>,
}

impl<'a> Original<'a> {
    fn all_in(envelope: &'a Envelope) -> Vec<Self> {
        match (Self::among(&envelope.members), envelope.original) {
            (inner, Some(id)) if inner.is_empty() => vec![Self { id, members: Member::all(&envelope.members) }],
            (inner, _) => inner,
        }
    }

    fn among(members: &'a [Member]) -> Vec<Self> {
        let of_member = |member: &'a Member| {
            let Some(id) = member.original else { return Vec::new() };
            let inner = Self::among(&member.members);
            if inner.is_empty() { vec![Self { id, members: Member::all(slice::from_ref(member)) }] } else { inner }
        };
        members.iter().flat_map(of_member).collect()
    }
}

impl Db<'_> {
    /// What may take `route` of a message. `None` if nothing may.
    pub fn rest_on_route(&mut self, route: Route<'_>, message: Draft) -> Result<Option<Draft>> {
        let Draft { envelope, body, .. } = &message;
        if let Some(id) = envelope.original.filter(|_| envelope.members.is_empty()) {
            return self.rest_of_record(&route.origin(id), message);
        }
        // By address, since a later message about the same person must pass.
        let mut leaving = HashSet::new();
        for Original { id, members } in Original::all_in(envelope) {
            let Some(removal) = self.removal_at(&route.origin(id))? else { continue };
            let is_leaving =
                |member: &&Member| removal.is_whole() || member.keys.iter().any(|key| removal.takes(&key_bytes(key)));
            leaving.extend(members.into_iter().filter(is_leaving).map(ptr::from_ref));
        }
        if leaving.is_empty() {
            return Ok(Some(message));
        }
        Ok(aggregate::without(envelope, body, &|member| leaving.contains(&ptr::from_ref(member))))
    }

    /// A part may be an original that did not exist before the split.
    pub(super) fn is_part_kept_out(&mut self, route: Route<'_>, made: &Draft) -> Result<bool> {
        let is_part = made.envelope.header(&PART).is_some();
        Ok(is_part && route.into.kind.is_room() && self.rest_on_route(route, made.clone())?.is_none())
    }
}

impl Tx<'_> {
    /// For the new message `id`.
    pub(super) fn note_originals(&mut self, route: Route<'_>, id: MessageId, envelope: &Envelope) -> Result<()> {
        if !route.into.kind.is_room() {
            return Ok(());
        }
        let origins: Vec<_> = Original::all_in(envelope).iter().map(|original| route.origin(original.id)).collect();
        self.insert_origins(id, &origins)
    }
}
