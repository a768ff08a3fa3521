//! Everything that has some of a message in it, and so goes with it when it is withdrawn or erased.

use std::collections::{HashSet, VecDeque};

use super::{Db, Result, TypedKey, origins::original_hmac};
use crate::{
    model::{Draft, Heading, Hmac, Member, MessageId, Original, Secret, aggregate},
    protocol::Digest,
};

pub struct Reached {
    pub message: Heading,
    /// What is left of an aggregate or a batch of events. It is other people's, and must still arrive.
    pub(super) rest: Option<Draft>,
    /// Whether all of it is meant, and not just a member or a person. An expired one has no `rest` either way.
    pub(super) is_whole: bool,
}

impl Reached {
    pub(super) fn alone(message: Heading, rest: Option<Draft>) -> Self {
        Self { message, is_whole: rest.is_none(), rest }
    }
}

/// How the messages that a search starts from were chosen.
#[derive(Clone)]
pub enum FoundBy {
    Id,
    /// What is only about other people is left alone. The message from which a part was cut goes too.
    Key(TypedKey),
    /// The same, but the search does not go back over a bridge.
    KeyInRoom(TypedKey),
}

impl FoundBy {
    pub fn key(&self) -> Option<&TypedKey> {
        match self {
            Self::Id => None,
            Self::Key(key) | Self::KeyInRoom(key) => Some(key),
        }
    }
}

/// How the search came to a message.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Through {
    /// It was asked for by an id that it has, or has had.
    Itself,
    /// A source of it goes whole.
    Source,
    /// Only some of its source goes, or only what is about one person.
    Part,
}

/// What leaves any aggregate that has it.
struct Leaving<'a> {
    /// The messages that go whole.
    sources: HashSet<MessageId>,
    key: Option<&'a TypedKey>,
    /// Of the messages that were asked for by id.
    originals: HashSet<Hmac>,
    /// It is set if members must be known by their originals, since a restore has taken the links away.
    secret: Option<Secret>,
}

impl Leaving<'_> {
    fn takes(&self, member: &Member) -> bool {
        member.source.is_some_and(|source| self.sources.contains(&source))
            || self.key.is_some_and(|key| member.keys.iter().any(|own| key.matches(own)))
            || self.secret.as_ref().zip(member.original.as_ref()).is_some_and(|(secret, original)| {
                original.lineage().any(|id| self.originals.contains(&original_hmac(secret, id)))
            })
    }
}

impl Db<'_> {
    /// `roots` and all that was made of them.
    pub fn reach(&mut self, roots: &[MessageId], found_by: &FoundBy) -> Result<Vec<Reached>> {
        let key = found_by.key();
        let start = if key.is_some() { Through::Part } else { Through::Itself };
        let mut waiting: VecDeque<_> = roots.iter().map(|id| (*id, start)).collect();
        let mut leaving = Leaving { sources: HashSet::new(), key, originals: HashSet::new(), secret: None };
        for &root in roots.iter().filter(|_| key.is_none()) {
            leaving.originals.extend(self.origins_of(root)?.into_iter().flat_map(|origins| origins.originals));
            for holder in self.regrouped(root)? {
                leaving.secret = Some(self.secret()?.clone());
                waiting.push_back((holder, Through::Part));
            }
        }
        let mut seen = HashSet::new();
        let mut found = Vec::new();
        while let Some((id, through)) = waiting.pop_front() {
            let Some(message) = self.find_message(id)?.filter(|_| !seen.contains(&id)) else { continue };
            let members =
                if message.is_expired { Vec::new() } else { self.message(message.channel, id)?.envelope.members };
            let has_leaving_member = Member::all(&members).into_iter().any(|member| leaving.takes(member));
            let is_about_others = key.map(|key| self.is_about_others(id, key)).transpose()?.unwrap_or(false);
            let origins = self.origins_of(id)?;
            // An expired message has no members any more, and only its origins show that it is another's.
            let lacks_originals =
                key.is_none() && origins.as_ref().is_some_and(|it| !it.has_any_of(&leaving.originals));
            let is_spared = through == Through::Part && (!members.is_empty() || lacks_originals);
            if !has_leaving_member && (is_about_others || is_spared) {
                continue;
            }
            match origins {
                None => leaving.originals.extend([original_hmac(self.secret()?, id)]),
                Some(origins) if through == Through::Itself => leaving.originals.extend(origins.originals),
                Some(_) => {}
            }

            let sources = self.sources_of(id)?;
            let mut derived = self.derived_from(id)?;
            // A replayed dead letter is linked back from each of its parts. It must not lead on to the others.
            if key.is_none() && through != Through::Itself && !self.channel(message.channel)?.kind.is_room() {
                let parts: HashSet<_> = sources.iter().collect();
                derived.retain(|derived| !parts.contains(derived));
            }
            let is_aggregate = has_leaving_member || (members.is_empty() && sources.len() > 1);
            let is_whole = through == Through::Itself || (through == Through::Source && !is_aggregate);
            if is_whole {
                leaving.sources.insert(id);
                // First, since the search may also come to them as it comes to any copy.
                for form in self.other_forms(&message, &[&sources[..], &derived].concat())? {
                    waiting.push_front((form, Through::Itself));
                }
            }
            let onward = if is_whole { Through::Source } else { Through::Part };
            waiting.extend(derived.into_iter().map(|derived| (derived, onward)));
            let earlier = match (found_by, &sources[..]) {
                (FoundBy::Key(_), [source]) => vec![*source],
                (FoundBy::KeyInRoom(_), _) => self.other_forms(&message, &sources)?,
                _ => Vec::new(),
            };
            waiting.extend(earlier.into_iter().map(|earlier| (earlier, Through::Part)));
            seen.insert(id);
            if key.is_none() || roots.contains(&id) || !self.is_erased_whole(&message)? {
                found.push((message, is_whole));
            }
        }

        let reached = |(message, is_whole): (Heading, bool)| {
            let rest = if is_whole { None } else { self.rest_of(&message, &leaving)? };
            Ok(Reached { message, rest, is_whole })
        };
        found.into_iter().map(reached).collect()
    }

    /// Such a message has lost its keys, and so would pass for anyone's. One of which a rest was left had other
    /// people in it, and its recipients were told of them.
    fn is_erased_whole(&mut self, message: &Heading) -> Result<bool> {
        if !self.is_erased(message.id)? {
            return Ok(false);
        }
        let derived = self.derived_from(message.id)?;
        Ok(self.other_forms(message, &derived)?.is_empty())
    }

    /// Whether something is left of a message that has lost members, even if that has expired since.
    pub fn has_rest(&mut self, mut id: MessageId) -> Result<bool> {
        let mut seen = HashSet::new();
        while let Some(message) = self.find_message(id)?.filter(|_| seen.insert(id)) {
            let derived = self.derived_from(id)?;
            match self.other_forms(&message, &derived)?.first() {
                Some(next) => id = *next,
                None => return Ok(!message.withdrawn),
            }
        }
        Ok(false)
    }

    /// Those of `related` that have had its place in the channel. Bridges may have read it under such an id.
    fn other_forms(&mut self, message: &Heading, related: &[MessageId]) -> Result<Vec<MessageId>> {
        let mut forms = Vec::new();
        for id in related {
            let is_in_its_place = |it: &Heading| (it.channel, it.sequence) == (message.channel, message.sequence);
            forms.extend(self.find_message(*id)?.filter(is_in_its_place).map(|form| form.id));
        }
        Ok(forms)
    }

    fn rest_of(&mut self, message: &Heading, leaving: &Leaving<'_>) -> Result<Option<Draft>> {
        if message.is_expired {
            return Ok(None);
        }
        let mut envelope = self.message(message.channel, message.id)?.envelope;
        envelope.original.get_or_insert(Original::uncut(message.id));
        if !aggregate::holds_several(&envelope) {
            return Ok(None);
        }
        // A damaged body must not get a digest that fits.
        let Some(body) = self.body(message.id)?.filter(|body| envelope.digest == Some(Digest::of(body))) else {
            return Ok(None);
        };
        Ok(if envelope.members.is_empty() {
            leaving.key.and_then(|key| aggregate::batch_without(&envelope, &body, &|own| key.matches(own)))
        } else {
            aggregate::without(&envelope, &body, &|member| leaving.takes(member))
        })
    }
}
