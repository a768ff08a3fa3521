//! Entering what schema 3 stored into the tables of schema 4, which takes more than SQL.
//!
//! It is finished before a database is encrypted, so it reads rows as they are.

use super::{Db, Result, Tx, envelopes::MessagePlace, old_bridges::Part};
use crate::model::{
    ChannelId, ChannelKind, Envelope, Heading, Member, Message, MessageId, Sequence, Target, aggregate, cloud_event,
    key_bytes,
};

const PAGE: usize = 500;

/// A table that has older rows.
#[derive(Clone, Copy)]
enum Table {
    Messages,
    Expired,
}

impl Table {
    fn name(self) -> &'static str {
        match self {
            Self::Messages => "messages",
            Self::Expired => "expired_messages",
        }
    }
}

/// A message that is not yet in the index.
pub struct Unindexed {
    pub message: Heading,
    pub keys: Vec<String>,
}

/// Reading a page may parse bodies, so it is apart from writing it.
pub struct UnindexedPage {
    table: Table,
    messages: Vec<Unindexed>,
    /// Where the next page starts, unless this is the last.
    next: Option<MessageId>,
}

impl Db<'_> {
    /// `None` once all is indexed.
    pub fn next_unindexed(&mut self) -> Result<Option<UnindexedPage>> {
        for table in [Table::Messages, Table::Expired] {
            let progress =
                self.one("SELECT message FROM unindexed WHERE name = $1", &[&table.name()], |row| row.take())?;
            let Some(after) = progress.map(Option::<MessageId>::unwrap_or_default) else { continue };
            let sql = match table {
                Table::Messages => "SELECT id FROM messages WHERE id > $1 ORDER BY id LIMIT $2",
                Table::Expired => "SELECT message FROM expired_messages WHERE message > $1 ORDER BY message LIMIT $2",
            };
            let ids: Vec<MessageId> = self.all(sql, &[&after, &PAGE], |row| row.take())?;
            let mut messages = Vec::new();
            for id in &ids {
                messages.extend(match table {
                    Table::Messages => self.unindexed_message(*id)?,
                    Table::Expired => self.unindexed_record(*id)?,
                });
            }
            return Ok(Some(UnindexedPage { table, messages, next: ids.get(PAGE - 1).copied() }));
        }
        Ok(None)
    }

    /// One that is damaged is left out, so that it cannot stop the others.
    pub(super) fn intact_envelope(&mut self, id: MessageId) -> Result<Option<Envelope>> {
        Ok(self.stored_envelope(id)?.and_then(|stored| stored.envelope))
    }

    fn unindexed_message(&mut self, id: MessageId) -> Result<Option<Unindexed>> {
        let envelope = self.intact_envelope(id)?;
        let Some((message, envelope)) = self.heading(id)?.zip(envelope) else { return Ok(None) };
        let body = if cloud_event::Format::of(&envelope).is_some() { self.body(id)? } else { None };
        let mut keys = cloud_event::keys_of(&envelope, &body.unwrap_or_default());
        if message.withdrawn {
            keys.extend(self.logged_keys(&message)?);
        }
        Ok(Some(Unindexed { message, keys }))
    }

    fn unindexed_record(&mut self, id: MessageId) -> Result<Option<Unindexed>> {
        let Some(message) = self.expired_heading(id)? else { return Ok(None) };
        Ok(Some(Unindexed { keys: self.logged_keys(&message)?, message }))
    }

    /// The keys of a message that has expired or was withdrawn are only in its publish record.
    fn logged_keys(&mut self, message: &Heading) -> Result<Vec<String>> {
        let parts = self.all(
            "SELECT erasable FROM records WHERE channel = $1 AND first IS NULL AND last = $2 AND erasable IS NOT NULL",
            &[&message.channel, &message.sequence],
            |row| Ok(Envelope::keys_in_record(row.take()?)),
        )?;
        Ok(parts.concat())
    }
}

impl Tx<'_> {
    pub fn index_page(&mut self, page: &UnindexedPage) -> Result<()> {
        page.messages.iter().try_for_each(|message| self.index_old(message))?;
        match page.next {
            Some(next) => {
                self.execute("UPDATE unindexed SET message = $2 WHERE name = $1", &[&page.table.name(), &next])
            }
            None => self.execute("DELETE FROM unindexed WHERE name = $1", &[&page.table.name()]),
        }
        .map(drop)
    }

    pub fn index_old(&mut self, Unindexed { message, keys }: &Unindexed) -> Result<()> {
        self.index_expired(message)?;
        if !self.is_erased(message.id)? {
            return self.index_keys(message.id, keys);
        }
        for key in keys {
            let hmac = self.key_hmac(&key_bytes(key))?;
            self.add_former_key(&hmac, &message.clone().into())?;
        }
        Ok(())
    }

    /// Schema 3 named the sources of an outward bridge's parts and aggregates in their idempotency keys. They are
    /// linked before the server starts, so that no withdrawal misses them.
    pub(super) fn link_old_derived(&mut self) -> Result<()> {
        if self.execute("DELETE FROM unindexed WHERE name = 'bridges'", &[])? == 0 {
            return Ok(());
        }
        self.link_old_copies()?;
        for hidden in self.all_channels()? {
            let ChannelKind::Bridge(name) = &hidden.kind else { continue };
            let room = self.room(&hidden.name)?;
            let feeder = self.cursor_for(room.id, &room.name, &Target::bridge(name))?;
            let filter = feeder.map(|feeder| feeder.options.event_types).unwrap_or_default();
            let derived: Vec<(MessageId, String)> = self.all(
                "SELECT id, idempotency_key FROM messages
                 WHERE channel = $1 AND idempotency_key IS NOT NULL AND body IS NOT NULL",
                &[&hidden.id],
                |row| Ok((row.take()?, row.take()?)),
            )?;
            for (id, key) in derived {
                let Some((first, last)) = sources_in(&key) else { continue };
                // Those that have expired can no longer be withdrawn, but keep their places in an aggregate.
                let mut members = Vec::new();
                for listed in self.list_messages(room.id, first - 1, last)? {
                    let is_member = !listed.is_withdrawn && filter.passes(listed.event_type.as_deref());
                    let Some(source) = self.heading_at(room.id, listed.sequence)?.filter(|_| is_member) else {
                        continue;
                    };
                    self.link(source.id, id)?;
                    let keys = self.unindexed_message(source.id)?.map(|it| it.keys).unwrap_or_default();
                    let of_source = self.intact_envelope(source.id)?.map(|it| it.members).unwrap_or_default();
                    members.push(Member { source: Some(source.id), keys, members: of_source, ..Member::default() });
                }
                let Some(envelope) = self.intact_envelope(id)? else { continue };
                if let (Some(part), [whole]) = (Part::of(&envelope), &members[..]) {
                    self.name_members(hidden.id, id, part.members(&whole.members))?;
                } else if first < last || members.iter().any(|member| !member.members.is_empty()) {
                    let count = aggregate::elements(&envelope, &self.body(id)?.unwrap_or_default()).len();
                    let expired = vec![Member::default(); count.saturating_sub(members.len())];
                    self.name_members(hidden.id, id, [expired, members].concat())?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn name_members(&mut self, channel: ChannelId, id: MessageId, members: Vec<Member>) -> Result<()> {
        if members.is_empty() {
            return Ok(());
        }
        let Message { sequence, published, mut envelope, .. } = self.message(channel, id)?;
        let place = MessagePlace { channel, sequence, id, published };
        let before = place.checksum(&serde_json::to_vec(&envelope)?);
        envelope.members = members;
        let (encoded, after) = self.envelope_to_store(place, &envelope)?;
        self.index_keys(id, envelope.keys())?;
        // A damaged one must not get a checksum that fits.
        let sql = "UPDATE messages SET envelope = $2, checksum = $3 WHERE id = $1 AND checksum = $4";
        self.execute(sql, &[&id, &encoded, &after.as_bytes(), &before.as_bytes()]).map(drop)
    }
}

/// The key was `{last} {first} {random}`.
fn sources_in(key: &str) -> Option<(Sequence, Sequence)> {
    let mut words = key.split(' ').map(str::parse);
    let last = words.next()?.ok()?;
    Some((words.next()?.ok()?, last))
}
