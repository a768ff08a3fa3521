//! Everything that holds what a message held, and so goes with it when it is withdrawn or erased.

use std::collections::{HashSet, VecDeque};

use super::{Db, Result, TypedKey};
use crate::model::{Heading, Member, MessageId};

pub struct Reached {
    pub message: Heading,
    /// Of an aggregate, the members that are other people's and must still arrive, each with its place in the body.
    pub(super) other_members: Vec<(usize, Member)>,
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
    /// It was asked for, or its source goes whole.
    Whole,
    /// Only some of its source goes, or only what is about one person.
    Part,
}

impl Db<'_> {
    /// `roots` and all that was made of them.
    pub fn reach(&mut self, roots: &[MessageId], found_by: &FoundBy) -> Result<Vec<Reached>> {
        let key = found_by.key();
        let start = if key.is_some() { Through::Part } else { Through::Whole };
        let mut waiting: VecDeque<_> = roots.iter().map(|id| (*id, start)).collect();
        let mut ids = HashSet::new();
        let mut found = Vec::new();
        while let Some((id, through)) = waiting.pop_front() {
            let Some(message) = self.find_message(id)?.filter(|_| !ids.contains(&id)) else { continue };
            let members =
                if message.is_expired { Vec::new() } else { self.message(message.channel, id)?.envelope.members };
            let has_leaving_member = members.iter().any(|member| is_leaving(member, &ids, key));
            let is_about_others = key.map(|key| self.is_about_others(id, key)).transpose()?.unwrap_or(false);
            if !has_leaving_member && (is_about_others || (!members.is_empty() && through == Through::Part)) {
                continue;
            }

            let sources = self.sources_of(id)?;
            let is_aggregate = has_leaving_member || (members.is_empty() && sources.len() > 1);
            let onward = if is_aggregate { Through::Part } else { through };
            waiting.extend(self.derived_from(id)?.into_iter().map(|derived| (derived, onward)));
            if let (FoundBy::Key(_), [source]) = (found_by, &sources[..]) {
                waiting.push_back((*source, Through::Part));
            }
            ids.insert(id);
            found.push((message, if has_leaving_member { members } else { Vec::new() }));
        }

        let reached = |(message, members): (Heading, Vec<Member>)| {
            let others = members.into_iter().enumerate().filter(|(_, member)| !is_leaving(member, &ids, key));
            Reached { message, other_members: others.collect() }
        };
        Ok(found.into_iter().map(reached).collect())
    }
}

fn is_leaving(member: &Member, reached: &HashSet<MessageId>, key: Option<&TypedKey>) -> bool {
    member.source.is_some_and(|source| reached.contains(&source))
        || key.is_some_and(|key| member.keys.iter().any(|own| key.matches(own)))
}
