//! What bridges keep beyond channels and cursors.

use super::{Admitted, Db, HopId, HopProgress, Impact, Result, Route, Tx};
use crate::model::{
    Actor, Change, Channel, CursorId, CursorRow, Failure, Health, MessageId, Options, Place, Receipt, Record, State,
};

const FILTERED_OUT: &str = "it was waiting when the bridge's `event-types` were changed to leave it out";

/// Why an arrival is a dead letter.
pub struct DeadArrival {
    pub reason: String,
    /// How many messages it stands for, if there is nothing to replay.
    pub lost: Option<u64>,
}

/// What a bridge made of some messages: a copy, an aggregate, or parts.
pub struct Derived {
    pub sources: Vec<MessageId>,
    pub drafts: Vec<Admitted>,
}

impl Db<'_> {
    /// Whether none of their sources has been withdrawn, or has lost a member.
    pub fn are_intact(&mut self, derived: &[Derived]) -> Result<bool> {
        for source in derived.iter().flat_map(|derived| &derived.sources) {
            if self.find_message(*source)?.is_some_and(|message| message.withdrawn) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Tx<'_> {
    /// Makes these the bridges' cursors. Any other is revoked but keeps its place, so that a bridge
    /// that was left out by mistake loses nothing.
    pub fn keep_bridge_cursors(&mut self, wanted: &[CursorRow]) -> Result<()> {
        for id in self.all("SELECT id FROM cursors WHERE kind = 'bridge'", &[], |row| row.take())? {
            let Some(loaded) = self.load_cursor(id)? else { continue };
            let mut cursor = loaded.cursor;
            let channel = loaded.channel;
            let change = match wanted.iter().find(|wanted| wanted.id == id) {
                None if cursor.state == State::Revoked => continue,
                None => {
                    cursor.state = State::Revoked;
                    cursor.health = Health::default();
                    Change::Revoke
                }
                Some(wanted) if cursor.state == State::Revoked => {
                    cursor.state = State::Active;
                    self.catch_up(&channel, &mut cursor)?;
                    self.change_options(&channel, &mut cursor, &wanted.options)?;
                    Change::Subscribe
                }
                Some(wanted) if wanted.options != cursor.options => {
                    self.change_options(&channel, &mut cursor, &wanted.options)?;
                    Change::Update
                }
                Some(_) => continue,
            };
            self.save_cursor(&cursor, Impact::Revision)?;
            self.log(&Record::of_change(&channel, &cursor, change, Actor::Configuration))?;
        }
        Ok(())
    }

    /// A narrower filter acts at once. It may be a slip, so what it takes from the backlog can be replayed.
    fn change_options(&mut self, channel: &Channel, cursor: &mut CursorRow, options: &Options) -> Result<()> {
        let old = std::mem::replace(&mut cursor.options, options.clone());
        self.sort_dead_letters(cursor, cursor.place.position)?;
        let reason = Failure::Text(FILTERED_OUT.into());
        let filtered_out = self.keep_filtered_backlog(cursor, &old.event_types, &reason)?;
        if filtered_out.is_empty() {
            return Ok(());
        }
        let count = filtered_out.len() as u64;
        tracing::warn!(
            "{}: its new `event-types` make dead letters of {count} waiting message(s)",
            cursor.target.as_str()
        );
        self.log(&Record::of_cursor(channel, cursor, reason.dead_letters(count)).about_each(filtered_out)).map(drop)
    }

    /// Retention passes a revoked cursor by, so what it took meanwhile is accounted for here.
    fn catch_up(&mut self, channel: &Channel, cursor: &mut CursorRow) -> Result<()> {
        let first = cursor.place.position + 1;
        let last = channel.expired_through;
        if first <= last {
            let count = self.count_expired(channel.id, first, last, &cursor.options.event_types)?;
            if count > 0 {
                self.add_expired_range(cursor, first, last, count, &Failure::Expired)?;
                let event = Failure::Expired.dead_letters(count);
                self.log(&Record::of_cursor(channel, cursor, event).about(first, last))?;
            }
            cursor.place = Place { position: last, previous: last };
        }
        Ok(())
    }

    /// For a source, which has no step of its own to write it in.
    pub fn set_health(&mut self, cursor: CursorId, health: &Health) -> Result<()> {
        self.save_health(cursor, health)
    }

    /// Makes dead letters of what was just appended to a hidden channel, and moves its cursor past them.
    pub fn dead_letter_arrivals(
        &mut self,
        hidden: &Channel,
        mut cursor: CursorRow,
        receipts: &[Receipt],
        dead_arrivals: &[DeadArrival],
    ) -> Result<()> {
        for (&Receipt { id, sequence, .. }, DeadArrival { reason, lost }) in receipts.iter().zip(dead_arrivals) {
            let reason = &Failure::Text(reason.clone());
            match lost {
                Some(count) => self.add_expired_range(&cursor, sequence, sequence, *count, reason)?,
                None => self.add_dead_letter(cursor.id, sequence, reason)?,
            }
            let event = reason.dead_letters(lost.unwrap_or(1));
            let record = Record::of_cursor(hidden, &cursor, event).about(sequence, sequence);
            self.log(&Record { message_id: Some(id), ..record })?;
            cursor.place = Place { position: sequence, previous: sequence };
        }
        if receipts.is_empty() { Ok(()) } else { self.save_cursor(&cursor, Impact::Fence) }
    }

    /// As [`Tx::append`], and links each new message to its sources. A hidden channel has no `route`.
    pub fn append_derived(
        &mut self,
        route: Option<&Route>,
        mut into: Channel,
        derived: &[Derived],
        hop: HopId,
        progress: HopProgress,
    ) -> Result<()> {
        self.check_quota(&into, derived.iter().flat_map(|derived| &derived.drafts).map(Into::into))?;
        for Derived { sources, drafts } in derived {
            for (part, draft) in drafts.iter().enumerate() {
                if route.map_or(Ok(false), |route| self.is_part_kept_out(route, draft))? {
                    continue;
                }
                let Some(id) = self.id_for_derived(&into, sources, part, &draft.envelope)? else { continue };
                let body = self.insert_body(draft.into())?;
                self.insert_message(&mut into, id, draft.into(), body)?;
                sources.iter().try_for_each(|source| self.link(*source, id))?;
                route.map_or(Ok(()), |route| self.note_originals(route, id, &draft.envelope))?;
            }
        }
        self.save_head(&into)?;
        self.save_hop(into.id, hop, progress)
    }
}
