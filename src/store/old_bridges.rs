//! Linking what the local bridges of schema 3 made to its sources, so that withdrawal and erasure reach it.
//!
//! Such a message names only the room that it left. But a bridge keeps the order and the bytes, so its source is found
//! by reading both rooms backwards: it is the newest message of that content which is not yet accounted for.

use std::collections::{BTreeSet, VecDeque};

use super::{Db, Result, Tx};
use crate::{
    model::{
        Channel, ChannelId, Envelope, Erasable, Filter, Heading, Member, Sequence, aggregate,
        codec::{self, Salted},
        via, without_bom,
    },
    protocol::{Digest, xroad::header},
};

/// How many messages that the bridge did not copy may lie between two that it did.
const WINDOW: usize = 2000;

/// Which of its source's parts a message is, from 1.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Part {
    number: usize,
    count: usize,
}

impl Part {
    pub(super) fn of(envelope: &Envelope) -> Option<Self> {
        let (number, count) = envelope.header(&header::PART)?.split_once('/')?;
        Some(Self { number: number.parse().ok().filter(|number| *number > 0)?, count: count.parse().ok()? })
    }

    /// Splitting an aggregate gives its members back.
    pub(super) fn members(self, of_whole: &[Member]) -> Vec<Member> {
        let member = of_whole.get(self.number - 1).filter(|_| of_whole.len() == self.count);
        member.map(|member| Member { is_bare: true, ..member.clone() }).into_iter().collect()
    }
}

struct OldRecord {
    bytes: Vec<u8>,
    erasable: Option<Vec<u8>>,
}

/// A message, as far as its row or its publish record still tells.
#[derive(Clone)]
struct Old {
    heading: Heading,
    envelope: Envelope,
    /// Of its body as an aggregate would hold it, once that has been read.
    element: Option<Digest>,
}

impl Old {
    fn has_body(&self) -> bool {
        !self.heading.is_expired && !self.heading.withdrawn
    }

    /// What a copy and a part both keep.
    fn is_labelled_like(&self, made: &Self) -> bool {
        let is_kept = |(name, value): (&String, &String)| {
            let is_rewritten = [header::VIA.as_str(), header::PART.as_str(), "ce-type"].contains(&name.as_str());
            is_rewritten || self.envelope.headers.get(name).is_some_and(|own| value.starts_with(own))
        };
        self.envelope.publisher == made.envelope.publisher
            && self.envelope.key == made.envelope.key
            && made.envelope.headers.iter().all(is_kept)
    }
}

/// The messages that a bridge may have taken from a room, newest first.
struct Sources {
    room: Channel,
    filter: Filter,
    /// The filter may have been wider before.
    types_made: BTreeSet<Option<String>>,
    /// How many places those that are wanted have been through.
    hops: usize,
    window: VecDeque<Old>,
    next: Sequence,
}

impl Sources {
    /// Keeps those that were published before `made`.
    fn move_to(&mut self, db: &mut Db<'_>, made: &Old) -> Result<()> {
        let is_earlier = |source: &Old| source.heading.published <= made.heading.published;
        while self.window.front().is_some_and(|source| !is_earlier(source)) {
            self.window.pop_front();
        }
        while self.window.len() < WINDOW && self.next > Sequence::ZERO {
            let Some(source) = db.old_before(&self.room, &mut self.next)? else { break };
            let event_type = &source.heading.event_type;
            let may_be_taken = self.filter.passes(event_type.as_deref()) || self.types_made.contains(event_type);
            if may_be_taken && is_earlier(&source) && via::places(&source.envelope).count() == self.hops {
                self.window.push_back(source);
            }
        }
        Ok(())
    }

    fn take(&mut self, index: usize) -> Option<Old> {
        let source = self.window.remove(index);
        self.window.drain(..index.saturating_sub(WINDOW / 2));
        source
    }

    fn take_original(&mut self, copy: &Old) -> Option<Old> {
        let is_it = |source: &Old| {
            source.envelope.digest == copy.envelope.digest
                && Part::of(&source.envelope) == Part::of(&copy.envelope)
                && source.is_labelled_like(copy)
        };
        self.window.iter().position(is_it).and_then(|index| self.take(index))
    }

    fn take_whole(&mut self, db: &mut Db<'_>, parts: &[Old]) -> Result<Option<Old>> {
        let Some(first) = parts.first() else { return Ok(None) };
        let mut bodies = Vec::new();
        for part in parts {
            bodies.extend(db.body(part.heading.id)?);
        }
        // Without the bytes, only a key is reason enough to take it for the source.
        let mut by_key = None;
        for (index, source) in self.window.iter().enumerate().filter(|(_, source)| source.is_labelled_like(first)) {
            if !source.has_body() || bodies.is_empty() {
                let is_likely =
                    source.envelope.key.is_some() && self.filter.passes(source.heading.event_type.as_deref());
                by_key = by_key.or(is_likely.then_some(index));
            } else if holds_in_order(&db.body(source.heading.id)?.unwrap_or_default(), &bodies) {
                return Ok(self.take(index));
            }
        }
        Ok(by_key.and_then(|index| self.take(index)))
    }

    fn take_member(&mut self, db: &mut Db<'_>, element: &str) -> Result<Option<Old>> {
        let wanted = Some(as_element(element.as_bytes()));
        let as_published = ["", "\n", "\r\n"].map(|end| Some(Digest::of([element, end].concat().as_bytes())));
        for (index, source) in self.window.iter_mut().enumerate() {
            if source.has_body() && source.element.is_none() {
                source.element = db.body(source.heading.id)?.map(|body| as_element(&body));
            }
            if source.element == wanted || as_published.contains(&source.envelope.digest) {
                return Ok(self.take(index));
            }
        }
        Ok(None)
    }
}

fn as_element(body: &[u8]) -> Digest {
    let text = without_bom(body).trim_ascii().iter().filter(|byte| !b"\r\n".contains(byte));
    Digest::of(&text.copied().collect::<Vec<_>>())
}

fn holds_in_order(whole: &[u8], parts: &[Vec<u8>]) -> bool {
    let after = |rest: usize, part: &Vec<u8>| {
        (rest..=whole.len()).find(|start| whole[*start..].starts_with(part)).map(|start| start + part.len())
    };
    parts.iter().try_fold(0, after).is_some()
}

impl Db<'_> {
    /// The newest message up to `next` that anything is known of. It moves `next` below that.
    fn old_before(&mut self, room: &Channel, next: &mut Sequence) -> Result<Option<Old>> {
        while *next > Sequence::ZERO {
            let sequence = *next;
            *next = sequence - 1;
            let stored = self.heading_at(room.id, sequence)?;
            if let Some(heading) = stored.clone().filter(|heading| !heading.withdrawn) {
                let Some(envelope) = self.intact_envelope(heading.id)? else { continue };
                return Ok(Some(Old { heading, envelope, element: None }));
            }
            let Some(OldRecord { bytes, erasable }) = self.first_record(room.id, sequence)? else {
                // The records of all earlier ones are archived too.
                *next = if sequence <= room.expired_through { Sequence::ZERO } else { *next };
                continue;
            };
            let logged = codec::decode(&bytes).ok().and_then(|entry| Heading::of_publish(room.id, &entry.record));
            if let Some(heading) = stored.or(logged)
                && let Some(Ok(Salted { part: Erasable::Envelope(envelope), .. })) =
                    erasable.as_deref().map(Salted::decode)
            {
                return Ok(Some(Old { heading, envelope, element: None }));
            }
        }
        Ok(None)
    }

    fn first_record(&mut self, room: ChannelId, sequence: Sequence) -> Result<Option<OldRecord>> {
        self.one(
            "SELECT bytes, erasable FROM records WHERE channel = $1 AND first IS NULL AND last = $2 ORDER BY id LIMIT 1",
            &[&room, &sequence],
            |row| Ok(OldRecord { bytes: row.take()?, erasable: row.take()? }),
        )
    }
}

impl Tx<'_> {
    pub(super) fn link_old_copies(&mut self) -> Result<()> {
        let bridges: Vec<(ChannelId, uuid::Uuid, Sequence)> =
            self.all("SELECT channel, cursor, sequence FROM hops WHERE is_replay = 0", &[], |row| {
                Ok((row.take()?, row.take()?, row.take()?))
            })?;
        // One hop at a time, since what was made of an aggregate needs to know that one's members.
        let mut hops = 0;
        let mut hops_max = 0;
        while hops <= hops_max {
            for &(into, cursor, reached) in &bridges {
                let Some(cursor) = self.cursor_by_public_id(cursor)? else { continue };
                let room = self.channel(cursor.channel)?;
                let into = self.channel(into)?;
                if !room.kind.is_room() || !into.kind.is_room() {
                    continue;
                }
                tracing::info!("linking the messages of {} to their sources in {}", into.name, room.name);
                let sql = "SELECT DISTINCT event_type FROM messages WHERE channel = $1";
                let types_made = self.all(sql, &[&into.id], |row| row.take())?.into_iter().collect();
                let filter = cursor.options.event_types;
                let sources = Sources { room, filter, types_made, hops, window: VecDeque::new(), next: reached };
                hops_max = hops_max.max(self.link_room(&into, sources)?);
            }
            hops += 1;
        }
        Ok(())
    }

    /// Returns the most places that any of the sources has been through.
    fn link_room(&mut self, into: &Channel, mut sources: Sources) -> Result<usize> {
        let mut hops_max = 0;
        let mut next = into.head;
        while let Some(made) = self.old_before(into, &mut next)? {
            if via::places(&made.envelope).last() != Some(sources.room.name.as_str()) {
                continue;
            }
            let hops = via::places(&made.envelope).count() - 1;
            hops_max = hops_max.max(hops);
            if hops != sources.hops || !self.sources_of(made.heading.id)?.is_empty() {
                continue;
            }
            sources.move_to(self, &made)?;
            if let Some(original) = sources.take_original(&made) {
                self.link_old(&original, &made, original.envelope.members.clone())?;
            } else if Part::of(&made.envelope).is_some() {
                let parts = self.parts_up_to(into, made, &mut next)?;
                let Some(whole) = sources.take_whole(self, &parts)? else { continue };
                for part in &parts {
                    let members = Part::of(&part.envelope).map(|part| part.members(&whole.envelope.members));
                    self.link_old(&whole, part, members.unwrap_or_default())?;
                }
            } else {
                self.link_aggregate(&made, &mut sources)?;
            }
        }
        Ok(hops_max)
    }

    /// The parts of one message, in order. They were stored together.
    fn parts_up_to(&mut self, room: &Channel, last: Old, next: &mut Sequence) -> Result<Vec<Old>> {
        let before = Part::of(&last.envelope).map_or(0, |part| part.number - 1);
        let first = last.heading.sequence - before as u64;
        let mut parts = vec![last];
        let mut ahead = *next;
        while ahead >= first
            && let Some(part) = self.old_before(room, &mut ahead)?.filter(|part| part.heading.sequence >= first)
        {
            parts.push(part);
            *next = ahead;
        }
        parts.reverse();
        Ok(parts)
    }

    fn link_aggregate(&mut self, made: &Old, sources: &mut Sources) -> Result<()> {
        let body = self.body(made.heading.id)?.unwrap_or_default();
        let mut members = Vec::new();
        for element in aggregate::elements(&made.envelope, &body).into_iter().rev() {
            sources.move_to(self, made)?;
            members.push(match sources.take_member(self, element)? {
                Some(Old { heading, envelope, .. }) => {
                    self.link(heading.id, made.heading.id)?;
                    Member { source: Some(heading.id), ..Member::of(&envelope, element) }
                }
                None => Member::of(&made.envelope, element),
            });
        }
        members.reverse();
        // If none is known, it may be no aggregate at all.
        let is_known = members.iter().any(|member| member.source.is_some());
        if is_known { self.name_members(made.heading.channel, made.heading.id, members) } else { Ok(()) }
    }

    fn link_old(&mut self, source: &Old, made: &Old, members: Vec<Member>) -> Result<()> {
        self.link(source.heading.id, made.heading.id)?;
        if made.has_body() { self.name_members(made.heading.channel, made.heading.id, members) } else { Ok(()) }
    }
}
