//! Keeping out of a room what was erased or withdrawn there alone, when a bridge brings its source again.
//!
//! A copy's id does that for one message. But after a restore, an aggregate may have other members, and so another id.
//! So each original message in it counts as an origin, like a record in a broker's log.

use std::{collections::HashSet, ptr, slice};

use super::{Db, Result, Tx};
use crate::model::{Channel, Draft, Envelope, Member, MessageId, aggregate, key_bytes};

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

/// Empty if the members do not say where they came from.
fn named_originals(envelope: &Envelope) -> Vec<Original<'_>> {
    let holds_no_other = |member: &&Member| Member::all(&member.members).iter().all(|inner| inner.source.is_none());
    let originals = Member::all(&envelope.members).into_iter().filter(holds_no_other);
    originals
        .filter_map(|member| Some(Original { id: member.source?, members: Member::all(slice::from_ref(member)) }))
        .collect()
}

impl Db<'_> {
    /// What may take `route` of the message `id`. `None` if nothing may.
    pub fn rest_on_route(&mut self, route: Route<'_>, id: MessageId, message: Draft) -> Result<Option<Draft>> {
        let Draft { envelope, body, .. } = &message;
        if envelope.members.is_empty() {
            return self.rest_of_record(&route.origin(id), message);
        }
        let mut originals = named_originals(envelope);
        if originals.is_empty() {
            originals.push(Original { id, members: Member::all(&envelope.members) });
        }
        // By address, since a later message about the same person must pass.
        let mut leaving = HashSet::new();
        for Original { id, members } in originals {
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
}

impl Tx<'_> {
    /// For the new message `id`. `copy_of` is its source, if it is the whole of that.
    pub(super) fn note_originals(
        &mut self,
        route: Route<'_>,
        id: MessageId,
        envelope: &Envelope,
        copy_of: Option<MessageId>,
    ) -> Result<()> {
        let mut originals: Vec<_> = named_originals(envelope).iter().map(|original| original.id).collect();
        if originals.is_empty() && aggregate::holds_several(envelope) {
            originals.extend(copy_of);
        }
        self.insert_origins(id, &originals.into_iter().map(|original| route.origin(original)).collect::<Vec<_>>())
    }
}
