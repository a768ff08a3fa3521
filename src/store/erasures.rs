//! The `erasures` table. An erasure takes the bodies at once, and stays here until it has reached every record.

use super::{Db, FoundBy, Reached, Result, Tx, notice::Notice, sql::Row};
use crate::model::{Actor, ChannelId, ChannelKind, Event, Heading, MessageId, Record, Sequence};

#[derive(Clone, Copy)]
pub struct Erasure {
    pub message: MessageId,
    pub number: u64,
    pub channel: ChannelId,
    pub sequence: Sequence,
}

const SELECT: &str = "SELECT e.message, e.number, e.channel, e.sequence FROM erasures e";

fn erasure(row: &mut Row<'_>) -> Result<Erasure> {
    Ok(Erasure { message: row.take()?, number: row.take()?, channel: row.take()?, sequence: row.take()? })
}

impl Db<'_> {
    pub fn is_erased(&mut self, message: MessageId) -> Result<bool> {
        Ok(self.value::<u64>("SELECT number FROM erasures WHERE message = $1", &[&message])?.is_some())
    }

    /// Whether it has lost its body only to an erasure, so that nobody has been told that it was wrong.
    pub fn is_erased_but_not_withdrawn(&mut self, message: MessageId) -> Result<bool> {
        Ok(self.value("SELECT can_be_withdrawn FROM erasures WHERE message = $1", &[&message])?.unwrap_or(false))
    }

    /// The messages that [`Tx::erase`] would return.
    pub fn would_erase(&mut self, roots: &[MessageId], found_by: &FoundBy) -> Result<Vec<Heading>> {
        let mut messages = Vec::new();
        for id in roots.iter().filter(|_| found_by.key().is_none()) {
            self.check_is_separable(*id)?;
            messages.extend(self.undone_message(*id)?);
        }
        messages.extend(self.reach(roots, found_by)?.into_iter().map(|reached| reached.message));
        Ok(messages)
    }

    /// Whether a bridge made it of several messages, or of some to which a restore has taken the links away.
    pub fn has_unnamed_sources(&mut self, message: MessageId) -> Result<bool> {
        let sources = self.sources_of(message)?.len();
        Ok(sources > 1 || (sources == 0 && self.undone_origins(message)?.is_some()))
    }

    pub fn last_erasure(&mut self) -> Result<u64> {
        Ok(self.value("SELECT MAX(number) FROM erasures", &[])?.unwrap_or(0))
    }

    pub fn unfinished_erasures(&mut self, limit: usize) -> Result<Vec<Erasure>> {
        self.all(&format!("{SELECT} WHERE is_finished = 0 ORDER BY number LIMIT $1"), &[&limit], erasure)
    }

    pub fn erasures_between(&mut self, channel: ChannelId, first: Sequence, last: Sequence) -> Result<Vec<Erasure>> {
        let sql = format!("{SELECT} WHERE channel = $1 AND sequence BETWEEN $2 AND $3");
        self.all(&sql, &[&channel, &first, &last], erasure)
    }

    /// Those of messages that this archive has records about.
    pub fn erasures_in_archive(&mut self, first_seal: u64) -> Result<Vec<Erasure>> {
        let sql = format!(
            "{SELECT} JOIN archived_ranges r ON e.channel = r.channel AND e.sequence BETWEEN r.first AND r.last
             WHERE r.first_seal = $1"
        );
        self.all(&sql, &[&first_seal], erasure)
    }
}

impl Tx<'_> {
    /// Takes the bodies of `roots` and of all that was made of them, and returns those messages. The server then
    /// removes the erasable parts of their records, also after a crash.
    pub fn erase(&mut self, roots: &[MessageId], found_by: &FoundBy) -> Result<Vec<Heading>> {
        if found_by.key().is_none() {
            roots.iter().try_for_each(|id| self.check_is_separable(*id))?;
            roots.iter().try_for_each(|id| self.stand_in_if_undone(*id))?;
        }
        let reached = self.reach(roots, found_by)?;
        reached.iter().try_for_each(|reached| self.remove_origins(reached, found_by.key()))?;
        self.spend_keys_behind(roots, found_by.key())?;
        self.erase_reached(reached)
    }

    pub(super) fn erase_reached(&mut self, reached: Vec<Reached>) -> Result<Vec<Heading>> {
        let mut erased = Vec::new();
        for reached in reached {
            let message = reached.message.clone();
            let channel = self.channel(message.channel)?;
            // A publisher's key may name a person. A reply's is ours, and keeps a repeated step from storing it again.
            if !matches!(channel.kind, ChannelKind::Replies(_)) {
                self.erase_idempotency_key(&message)?;
            }
            self.note_erased(message.id, channel.id, message.sequence)?;
            if !message.withdrawn {
                self.set_can_be_withdrawn(message.id, true)?;
            }
            self.empty(
                &channel,
                &reached,
                &Record::of_message(&channel, &message, Event::Erase { by: Actor::Operator }),
            )?;
            erased.push(message);
        }
        Ok(erased)
    }

    pub(super) fn note_erased(&mut self, message: MessageId, channel: ChannelId, sequence: Sequence) -> Result<()> {
        let number = self.last_erasure()? + 1;
        self.execute(
            "INSERT INTO erasures (message, number, channel, sequence, is_finished) VALUES ($1, $2, $3, $4, 0)
             ON CONFLICT (message) DO UPDATE
             SET number = excluded.number, channel = excluded.channel, sequence = excluded.sequence, is_finished = 0",
            &[&message, &number, &channel, &sequence],
        )
        .map(drop)
    }

    pub(super) fn set_can_be_withdrawn(&mut self, message: MessageId, can: bool) -> Result<()> {
        self.execute("UPDATE erasures SET can_be_withdrawn = $2 WHERE message = $1", &[&message, &can]).map(drop)
    }

    /// The message's keys go last, so that an erasure which was cut short can be repeated by key.
    pub fn finish_erasure(&mut self, erasure: &Erasure) -> Result<()> {
        self.keep_former_keys(erasure.message)?;
        self.execute("DELETE FROM message_keys WHERE message = $1", &[&erasure.message])?;
        self.execute("UPDATE erasures SET is_finished = 1 WHERE number = $1", &[&erasure.number]).map(drop)
    }

    /// Once this commits, the database's working files are emptied of what was erased.
    pub fn scrub(&mut self) -> Result<()> {
        self.notices.push(Notice::Erased);
        Ok(())
    }
}
