//! Keeping out of a room what was erased or withdrawn there, when a bridge brings its source again.
//!
//! A copy's id is not enough for that. After a restore, a bridge may group or split messages otherwise, and a batch may
//! have lost an event. So a removal is noted against each original in the message, and against what those were cut from.

use std::{collections::HashSet, ptr, slice};

use super::{
    Db, Result, Route, Tx,
    origins::{Origins, Removal, cut_hmacs, original_hmac},
};
use crate::{
    model::{Draft, Envelope, Member, MessageId, Original, aggregate, cloud_event, key_bytes},
    protocol::xroad::header::PART,
};

/// What may take a route of a message.
pub enum Remainder {
    All,
    Some(Box<Draft>),
    Nothing,
    /// It may hold a removed part, which cannot be told from the rest.
    Inseparable,
}

/// An original in a message.
struct Held<'a> {
    original: &'a Original,
    /// Those that stand for it, and for what it holds. None if the message is no aggregate.
    members: Vec<&'a Member>,
}

impl<'a> Held<'a> {
    fn all_in(envelope: &'a Envelope) -> Vec<Self> {
        Self::innermost(envelope.original.as_ref(), &envelope.members, &envelope.members)
    }

    fn innermost(original: Option<&'a Original>, standing_for_it: &'a [Member], inside: &'a [Member]) -> Vec<Self> {
        let in_member =
            |member: &'a Member| Self::innermost(member.original.as_ref(), slice::from_ref(member), &member.members);
        let inner: Vec<_> = inside.iter().flat_map(in_member).collect();
        match original {
            Some(original) if inner.is_empty() => vec![Self { original, members: Member::all(standing_for_it) }],
            _ => inner,
        }
    }

    /// Whether its keys show what an erasure by key took of it. A batch may have lost that already.
    fn shows(&self, removal: &Removal, Draft { envelope, body, .. }: &Draft) -> bool {
        let has_key = |keys: &[String]| keys.iter().any(|key| removal.takes(&key_bytes(key)));
        match &self.members[..] {
            [] => aggregate::holds_several(envelope) || has_key(&cloud_event::keys_of(envelope, body)),
            [only] => has_key(&only.keys),
            _ => true,
        }
    }
}

/// `message` less what the removals take of its originals.
fn remainder(message: &Draft, removals: &[(&Held<'_>, Removal)]) -> Remainder {
    let Draft { envelope, body, .. } = message;
    let rest = if envelope.members.is_empty() {
        let is_erased = |key: &str| removals.iter().any(|(_, removal)| removal.takes(&key_bytes(key)));
        if removals.iter().any(|(_, removal)| removal.is_whole()) {
            return Remainder::Nothing;
        }
        if removals.is_empty() || !cloud_event::keys_of(envelope, body).iter().any(|key| is_erased(key)) {
            return Remainder::All;
        }
        aggregate::batch_without(envelope, body, &is_erased)
    } else {
        // By address, since a later message about the same person must pass.
        let mut leaving = HashSet::new();
        for (held, removal) in removals {
            let is_leaving =
                |member: &&Member| removal.is_whole() || member.keys.iter().any(|key| removal.takes(&key_bytes(key)));
            leaving.extend(held.members.iter().copied().filter(is_leaving).map(ptr::from_ref));
        }
        if leaving.is_empty() {
            return Remainder::All;
        }
        aggregate::without(envelope, body, &|member| leaving.contains(&ptr::from_ref(member)))
    };
    rest.map_or(Remainder::Nothing, |rest| Remainder::Some(Box::new(rest)))
}

impl Db<'_> {
    /// `split` gives the parts that the bridge will make of a message, if it makes any.
    pub fn remainder_on(
        &mut self,
        route: &Route,
        message: &Draft,
        split: &dyn Fn(&Draft) -> Option<Vec<Draft>>,
    ) -> Result<Remainder> {
        let first = self.without_removed(route, message)?;
        let rest = match &first {
            Remainder::All => message,
            Remainder::Some(rest) => rest,
            Remainder::Nothing | Remainder::Inseparable => return Ok(first),
        };
        let held = Held::all_in(&rest.envelope);
        let removals = self.parts_cut_otherwise(route, &held)?;
        if removals.is_empty() || split(rest).map_or(Ok(false), |parts| self.are_cut_as_before(route, &parts))? {
            return Ok(first);
        }
        if removals.iter().any(|(held, removal)| removal.is_whole() || !held.shows(removal, rest)) {
            return Ok(Remainder::Inseparable);
        }
        Ok(match remainder(rest, &removals) {
            Remainder::All => first,
            less => less,
        })
    }

    /// A part may be an original that did not exist before the split.
    pub(super) fn is_part_kept_out(&mut self, route: &Route, made: &Draft) -> Result<bool> {
        let is_part = made.envelope.header(&PART).is_some();
        Ok(is_part && matches!(self.without_removed(route, made)?, Remainder::Nothing))
    }

    /// Less what was removed of its originals, or of what those were cut from.
    fn without_removed(&mut self, route: &Route, message: &Draft) -> Result<Remainder> {
        let all_held = Held::all_in(&message.envelope);
        let mut removals = Vec::new();
        for held in &all_held {
            for id in held.original.lineage() {
                let origin = route.origin(&original_hmac(self.secret()?, id));
                removals.extend(self.removal_at(&origin)?.map(|removal| (held, removal)));
            }
        }
        Ok(remainder(message, &removals))
    }

    /// The removals of parts that may overlap with these originals, since they were cut in another way.
    fn parts_cut_otherwise<'a>(
        &mut self,
        route: &Route,
        all_held: &'a [Held<'a>],
    ) -> Result<Vec<(&'a Held<'a>, Removal)>> {
        let mut removals = Vec::new();
        for held in all_held {
            for cut in &held.original.cuts {
                let cut @ [whole, _] = cut_hmacs(self.secret()?, cut);
                if let Some(removal) = self.removal_at(&route.origin_of_parts(&whole))?
                    && self.removal_at(&route.origin_of_cut(&cut))?.is_none()
                {
                    removals.push((held, removal));
                }
            }
            let itself = original_hmac(self.secret()?, held.original.id);
            removals.extend(self.removal_at(&route.origin_of_parts(&itself))?.map(|removal| (held, removal)));
        }
        Ok(removals)
    }

    fn are_cut_as_before(&mut self, route: &Route, parts: &[Draft]) -> Result<bool> {
        for part in parts {
            if !self.parts_cut_otherwise(route, &Held::all_in(&part.envelope))?.is_empty() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Tx<'_> {
    /// For the new message `id`.
    pub(super) fn note_originals(&mut self, route: &Route, id: MessageId, envelope: &Envelope) -> Result<()> {
        let secret = self.secret()?;
        let originals: Vec<_> = Held::all_in(envelope).into_iter().map(|held| held.original).collect();
        let origins = Origins {
            route: route.clone(),
            originals: originals.iter().map(|original| original_hmac(secret, original.id)).collect(),
            cuts: originals.iter().flat_map(|original| &original.cuts).map(|cut| cut_hmacs(secret, cut)).collect(),
        };
        if originals.is_empty() { Ok(()) } else { self.note_origins(id, &origins) }
    }
}
