//! The `keys` table: every certificate that has signed, so that old records can be verified.

use serde::Serialize;

use super::{Db, Result, Tx};
use crate::{model::Timestamp, tls::Certificate, xroad::ClientId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyStatus {
    Active,
    Retired,
}

pub struct Key {
    pub certificate: Vec<u8>,
    pub status: KeyStatus,
    pub since: Timestamp,
    pub until: Option<Timestamp>,
}

impl Db<'_> {
    /// The active keys, then the others from newest to oldest.
    pub fn keys(&mut self, member: &ClientId, limit: usize) -> Result<Vec<Key>> {
        self.all(
            "SELECT certificate, status, since, until FROM keys WHERE member = $1 ORDER BY status, since DESC LIMIT $2",
            &[member, &limit],
            |row| Ok(Key { certificate: row.take()?, status: row.take()?, since: row.take()?, until: row.take()? }),
        )
    }
}

impl Tx<'_> {
    pub fn add_key(&mut self, member: &ClientId, certificate: &Certificate) -> Result<()> {
        self.execute(
            "INSERT INTO keys (member, key_id, certificate, status, since) VALUES ($1, $2, $3, 'active', $4)
             ON CONFLICT DO NOTHING",
            &[member, &certificate.fingerprint().to_string(), &&certificate.der()[..], &self.now()],
        )
        .map(drop)
    }

    /// A key is active while any running node signs with it, so that nodes can rotate one by one.
    pub fn settle_keys(&mut self) -> Result<()> {
        let (me, now) = (self.node, self.now());
        let nodes = self.live_nodes(me, now)?;
        let keys: Vec<(ClientId, String, KeyStatus)> =
            self.all("SELECT member, key_id, status FROM keys", &[], |row| {
                Ok((row.take()?, row.take()?, row.take()?))
            })?;
        for (member, key_id, old) in keys {
            let is_used = nodes.iter().any(|node| node.offer.keys.get(&member) == Some(&key_id));
            let (status, until) = if is_used { (KeyStatus::Active, None) } else { (KeyStatus::Retired, Some(now)) };
            if status != old {
                let sql = "UPDATE keys SET status = $3, until = $4 WHERE member = $1 AND key_id = $2";
                self.execute(sql, &[&member, &key_id, &status, &until])?;
            }
        }
        Ok(())
    }
}
