//! The idempotency keys of erased messages. A key may name a person, so only an HMAC of it stays. That is enough to
//! refuse a retry, even one with other bytes, for as long as the message would have been kept.

use super::{Result, Tx};
use crate::{
    model::{Channel, Heading, Timestamp},
    protocol::xroad::ClientId,
};

fn origin(channel: &Channel, publisher: &ClientId, stored_key: &str) -> Result<String> {
    Ok(serde_json::to_string(&(&channel.name, &channel.kind, publisher, stored_key))?)
}

impl Tx<'_> {
    pub(super) fn is_key_erased(&mut self, channel: &Channel, publisher: &ClientId, key: &str) -> Result<bool> {
        if !self.has_removed_origins()? {
            return Ok(false);
        }
        let now = self.now();
        let is_recent = |published: &[u8]| {
            published
                .try_into()
                .is_ok_and(|bytes| now.since(Timestamp(i64::from_be_bytes(bytes))) < channel.rules.retention)
        };
        // It was stored as it is, if the database was not yet encrypted.
        for stored_key in [&self.vault.idempotency_key(key), key] {
            if self.removal_at(&origin(channel, publisher, stored_key)?)?.is_some_and(|it| it.parts().any(is_recent)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) fn erase_idempotency_key(&mut self, channel: &Channel, message: &Heading) -> Result<()> {
        let sql = "SELECT idempotency_key FROM messages WHERE id = $1 AND idempotency_key IS NOT NULL";
        let Some(stored_key) = self.value::<String>(sql, &[&message.id])? else { return Ok(()) };
        self.remove_at(&origin(channel, &message.publisher, &stored_key)?, &message.published.0.to_be_bytes())?;
        self.execute("UPDATE messages SET idempotency_key = NULL WHERE id = $1", &[&message.id]).map(drop)
    }
}
