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
    /// The active key, then the others from newest to oldest.
    pub fn keys(&mut self, member: &ClientId, limit: usize) -> Result<Vec<Key>> {
        self.all(
            "SELECT certificate, status, since, until FROM keys WHERE member = $1 ORDER BY status, since DESC LIMIT $2",
            &[member, &limit],
            |row| Ok(Key { certificate: row.take()?, status: row.take()?, since: row.take()?, until: row.take()? }),
        )
    }
}

impl Tx<'_> {
    /// Makes this the member's one active key.
    pub fn activate_key(&mut self, member: &ClientId, certificate: &Certificate) -> Result<()> {
        let (key_id, now) = (certificate.fingerprint().to_string(), self.now());
        self.execute(
            "UPDATE keys SET status = 'retired', until = $3 WHERE member = $1 AND key_id <> $2 AND status = 'active'",
            &[member, &key_id, &now],
        )?;
        self.execute(
            "INSERT INTO keys (member, key_id, certificate, status, since) VALUES ($1, $2, $3, 'active', $4)
             ON CONFLICT (member, key_id) DO UPDATE SET status = 'active', until = NULL",
            &[member, &key_id, &&certificate.der()[..], &now],
        )
        .map(drop)
    }
}
