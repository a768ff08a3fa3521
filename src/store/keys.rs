//! The `keys` and `revocations` tables: every signing certificate, so that old records can be verified.

use serde::{Deserialize, Serialize};

use super::{
    Db, Result, Tx,
    sql::{FromValue, Row, ToValue, Value, values},
};
use crate::{
    model::{Event, Record, Timestamp},
    protocol::{certificate::Certificate, xroad::ClientId},
};

/// Where nodes differ about a key, the first of these wins.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::EnumString, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum KeyStatus {
    Active,
    Next,
    Retired,
    /// Never stored: it follows from `revoked_from` and the time.
    Revoked,
}

values! {
    KeyStatus: Text, |status| status.into(), |word| word.parse().ok();
}

pub struct Key {
    pub certificate: Vec<u8>,
    pub status: KeyStatus,
    pub since: Timestamp,
    pub until: Option<Timestamp>,
    pub revoked_from: Option<Timestamp>,
}

const SELECT: &str = "SELECT k.certificate, k.status, k.since, k.until, r.revoked_from
                      FROM keys k LEFT JOIN revocations r ON r.key_id = k.key_id";

fn key(row: &mut Row<'_>) -> Result<Key> {
    let certificate = row.take()?;
    let status = row.take()?;
    let since = row.take()?;
    let until = row.take()?;
    let revoked_from: Option<Timestamp> = row.take()?;
    let status = if revoked_from.is_some_and(|from| from <= Timestamp::now()) { KeyStatus::Revoked } else { status };
    Ok(Key { certificate, status, since, until, revoked_from })
}

impl Db<'_> {
    /// The active keys, the next ones, then the others from newest to oldest.
    pub fn keys(&mut self, member: &ClientId, limit: usize) -> Result<Vec<Key>> {
        let sql = format!("{SELECT} WHERE k.member = $1 ORDER BY k.status, k.since DESC LIMIT $2");
        self.all(&sql, &[member, &limit], key)
    }

    /// Members may share a certificate; this is then the entry that is most in use.
    pub fn key(&mut self, key_id: &str) -> Result<Option<Key>> {
        let sql = format!("{SELECT} WHERE k.key_id = $1 ORDER BY k.status, k.since LIMIT 1");
        Ok(self.all(&sql, &[&key_id.to_owned()], key)?.pop())
    }

    pub fn certificates(&mut self) -> Result<Vec<Vec<u8>>> {
        self.all("SELECT certificate FROM keys", &[], |row| row.take())
    }

    pub fn revocations(&mut self) -> Result<Vec<(String, Timestamp)>> {
        self.all("SELECT key_id, revoked_from FROM revocations", &[], |row| Ok((row.take()?, row.take()?)))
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

    /// For good: the time can only move earlier.
    pub fn revoke_key(&mut self, key_id: &str, from: Timestamp) -> Result<()> {
        let key_id = key_id.to_owned();
        let sql = "INSERT INTO revocations (key_id, revoked_from) VALUES ($1, $2)
                   ON CONFLICT (key_id) DO UPDATE SET revoked_from = excluded.revoked_from
                   WHERE excluded.revoked_from < revocations.revoked_from";
        if self.execute(sql, &[&key_id, &from])? > 0 {
            self.log(&Record::of_server(Event::RevokeKey { key_id, from }))?;
        }
        Ok(())
    }

    /// A key is active while any running node signs with it, so that nodes can rotate one by one.
    pub fn settle_keys(&mut self) -> Result<()> {
        let me = self.node;
        let now = self.now();
        let nodes = self.live_nodes(me, now)?;
        let keys: Vec<(ClientId, String, KeyStatus)> =
            self.all("SELECT member, key_id, status FROM keys", &[], |row| {
                Ok((row.take()?, row.take()?, row.take()?))
            })?;
        for (member, key_id, old) in keys {
            let uses = nodes.iter().filter_map(|node| node.offer.keys.get(&member)?.get(&key_id));
            let status = uses.min().copied().unwrap_or(KeyStatus::Retired);
            let until = (status == KeyStatus::Retired).then_some(now);
            if status != old {
                let sql = "UPDATE keys SET status = $3, until = $4 WHERE member = $1 AND key_id = $2";
                self.execute(sql, &[&member, &key_id, &status, &until])?;
            }
        }
        Ok(())
    }
}
