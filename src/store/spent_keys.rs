//! The idempotency keys of messages that were erased or withdrawn, here or in a later room. A key may name a person, so
//! only an HMAC of it stays. That is enough to refuse a retry with other bytes, which would get another id and so pass
//! for a new message. It counts for as long as the message would have been kept.

use std::collections::HashSet;

use uuid::Uuid;

use super::{Db, RemovedOrigin, Result, Tx, TypedKey};
use crate::{
    model::{Channel, Heading, Member, MessageId, Refusal, Timestamp},
    protocol::xroad::ClientId,
};

/// The message that had a key.
struct Holder {
    published: Timestamp,
    id: MessageId,
}

impl Holder {
    fn to_bytes(&self) -> Vec<u8> {
        [&self.published.0.to_be_bytes()[..], self.id.0.as_bytes()].concat()
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (published, id) = bytes.split_first_chunk()?;
        Some(Self { published: Timestamp(i64::from_be_bytes(*published)), id: MessageId(Uuid::from_slice(id).ok()?) })
    }
}

fn origin(channel: &Channel, publisher: &ClientId, stored_key: &str) -> Result<String> {
    Ok(serde_json::to_string(&(&channel.name, &channel.kind, publisher, stored_key))?)
}

impl Tx<'_> {
    /// For a message that is to get `id`.
    pub(super) fn check_key_is_free(
        &mut self,
        channel: &Channel,
        publisher: &ClientId,
        key: &str,
        id: MessageId,
    ) -> Result<()> {
        if !self.has_removed_origins()? {
            return Ok(());
        }
        let mut holders = Vec::new();
        // It was stored as it is, if the database was not yet encrypted.
        for stored_key in [&self.vault.idempotency_key(key), key] {
            let removal = self.removal_at(&origin(channel, publisher, stored_key)?)?;
            holders.extend(removal.iter().flat_map(|it| it.parts()).filter_map(Holder::from_bytes));
        }
        let now = self.now();
        for holder in holders.iter().filter(|holder| now.since(holder.published) < channel.rules.retention) {
            if self.is_erased(holder.id)? {
                return Err(Refusal::Erased(Vec::new()).into());
            }
            // One that is known here has expired. Any other was lost in a restore.
            if holder.id != id && self.find_message(holder.id)?.is_none() {
                return Err(Refusal::NotAsBeforeRestore.into());
            }
        }
        Ok(())
    }

    pub(super) fn erase_idempotency_key(&mut self, message: &Heading) -> Result<()> {
        self.key_of(message)?.iter().try_for_each(|key| self.add_removed_origin(key))?;
        let sql = "UPDATE messages SET idempotency_key = NULL WHERE id = $1 AND idempotency_key IS NOT NULL";
        self.execute(sql, &[&message.id]).map(drop)
    }

    /// Before `roots` are removed, or what they say about `key`.
    pub(super) fn spend_keys_behind(&mut self, roots: &[MessageId], key: Option<&TypedKey>) -> Result<()> {
        self.keys_behind(roots, key)?.iter().try_for_each(|key| self.add_removed_origin(key))
    }

    /// For a message that a restore took away, in case it is removed later.
    pub(super) fn keep_undone_keys(&mut self, message: MessageId, keys: &[RemovedOrigin]) -> Result<()> {
        for RemovedOrigin { origin, part } in keys {
            let sql = "INSERT INTO undone_keys (message, origin, part) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
            self.execute(sql, &[&message, origin, part])?;
        }
        Ok(())
    }
}

impl Db<'_> {
    /// Those of `roots`, and of what bridges made them of, as far as that is about `key`.
    pub(super) fn keys_behind(&mut self, roots: &[MessageId], key: Option<&TypedKey>) -> Result<Vec<RemovedOrigin>> {
        let mut keys = Vec::new();
        let mut waiting = roots.to_vec();
        let mut seen = HashSet::new();
        while let Some(id) = waiting.pop() {
            if !seen.insert(id) {
                continue;
            }
            if key.is_none() {
                keys.extend(self.undone_keys(id)?);
            }
            let Some(message) = self.find_message(id)? else { continue };
            if self.channel(message.channel)?.kind.is_room() {
                keys.extend(self.key_of(&message)?);
            }
            waiting.extend(self.sources_in(&message, key)?);
        }
        Ok(keys)
    }

    fn undone_keys(&mut self, message: MessageId) -> Result<Vec<RemovedOrigin>> {
        self.all("SELECT origin, part FROM undone_keys WHERE message = $1", &[&message], |row| {
            Ok(RemovedOrigin { origin: row.take()?, part: row.take()? })
        })
    }

    fn sources_in(&mut self, message: &Heading, key: Option<&TypedKey>) -> Result<Vec<MessageId>> {
        let members =
            if message.is_expired { Vec::new() } else { self.message(message.channel, message.id)?.envelope.members };
        let mut members = Member::all(&members);
        members.retain(|member| member.source.is_some());
        if members.is_empty() {
            return self.sources_of(message.id);
        }
        // Its links would lead to every member of the aggregate that it came from.
        let is_meant = |member: &&Member| {
            let keys = Member::all(std::slice::from_ref(*member)).into_iter().flat_map(|inner| &inner.keys);
            key.is_none_or(|key| keys.into_iter().any(|own| key.matches(own)))
        };
        Ok(members.into_iter().filter(is_meant).filter_map(|member| member.source).collect())
    }

    fn key_of(&mut self, message: &Heading) -> Result<Option<RemovedOrigin>> {
        let sql = "SELECT idempotency_key FROM messages WHERE id = $1 AND idempotency_key IS NOT NULL";
        let Some(stored_key) = self.value::<String>(sql, &[&message.id])? else { return Ok(None) };
        let origin = origin(&self.channel(message.channel)?, &message.publisher, &stored_key)?;
        let holder = Holder { published: message.published, id: message.id };
        Ok(Some(RemovedOrigin { origin: self.origin_hmac(&origin)?.to_vec(), part: holder.to_bytes() }))
    }
}
