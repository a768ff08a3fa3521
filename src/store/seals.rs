//! The `seals` table, and what sealing and archiving do to the records.

use super::{
    Db, Result, StoredRecord, Tx,
    records::{COLUMNS, stored},
    sql::Row,
};
use crate::{
    model::{NodeId, Timestamp, merkle::leaf},
    signing::Digest,
};

const SELECT: &str = "SELECT number, node, first, last, at, bytes, hints, token FROM seals";

/// `bytes` is the seal; the fields before it only help to find it.
#[derive(Clone, Debug)]
pub struct StoredSeal {
    pub number: u64,
    pub node: NodeId,
    pub first: u64,
    pub last: u64,
    pub at: Timestamp,
    pub bytes: Vec<u8>,
    pub hints: Vec<u8>,
    pub token: Option<Vec<u8>>,
}

/// How far one node's records go.
pub struct Stream {
    pub node: NodeId,
    pub sealed: u64,
    pub last: u64,
    pub alive_until: Timestamp,
}

fn seal(row: &mut Row<'_>) -> Result<StoredSeal> {
    Ok(StoredSeal {
        number: row.take()?,
        node: row.take()?,
        first: row.take()?,
        last: row.take()?,
        at: row.take()?,
        bytes: row.take()?,
        hints: row.take()?,
        token: row.take()?,
    })
}

impl Db<'_> {
    pub fn newest_seal(&mut self) -> Result<Option<StoredSeal>> {
        self.one(&format!("{SELECT} ORDER BY number DESC LIMIT 1"), &[], seal)
    }

    pub fn seal_after(&mut self, number: u64) -> Result<Option<StoredSeal>> {
        self.one(&format!("{SELECT} WHERE number > $1 ORDER BY number LIMIT 1"), &[&number], seal)
    }

    pub fn seal_over(&mut self, node: NodeId, n: u64) -> Result<Option<StoredSeal>> {
        self.one(&format!("{SELECT} WHERE node = $1 AND last >= $2 ORDER BY last LIMIT 1"), &[&node, &n], seal)
    }

    pub fn oldest_unstamped_seal(&mut self) -> Result<Option<StoredSeal>> {
        self.one(&format!("{SELECT} WHERE token IS NULL ORDER BY number LIMIT 1"), &[], seal)
    }

    pub fn streams(&mut self) -> Result<Vec<Stream>> {
        self.all(
            "SELECT id, sealed, COALESCE((SELECT MAX(n) FROM records WHERE node = nodes.id), 0), alive_until
             FROM nodes ORDER BY id",
            &[],
            |row| Ok(Stream { node: row.take()?, sealed: row.take()?, last: row.take()?, alive_until: row.take()? }),
        )
    }

    /// When the oldest record was written that no seal covers yet.
    pub fn unsealed_since(&mut self) -> Result<Option<Timestamp>> {
        self.value(
            "SELECT MIN((SELECT at FROM records WHERE node = nodes.id AND n = nodes.sealed + 1)) FROM nodes",
            &[],
        )
    }

    /// The first number of each node that has records, whether or not it is a known one.
    pub fn lowest_records(&mut self) -> Result<Vec<(NodeId, i64)>> {
        self.all("SELECT node, MIN(n) FROM records GROUP BY node", &[], |row| Ok((row.take()?, row.take()?)))
    }

    /// Those after number `after`, up to `last`. The caller bounds the range.
    pub fn records(&mut self, node: NodeId, after: u64, last: u64) -> Result<Vec<StoredRecord>> {
        let sql = format!("SELECT at, {COLUMNS} FROM records WHERE node = $1 AND n > $2 AND n <= $3 ORDER BY n");
        self.all(&sql, &[&node, &after, &last], stored)
    }

    /// The same, as each one's number, Merkle leaf and whole size.
    pub fn leaves(&mut self, node: NodeId, after: u64, last: u64) -> Result<Vec<(u64, Digest, usize)>> {
        self.all(
            "SELECT n, bytes, CAST(length(bytes) + COALESCE(length(erasable), 0) AS BIGINT) FROM records
             WHERE node = $1 AND n > $2 AND n <= $3",
            &[&node, &after, &last],
            |row| Ok((row.take()?, leaf(row.take()?), row.take()?)),
        )
    }
}

impl Tx<'_> {
    /// Returns false if another node has taken the number, or sealed those records.
    pub fn add_seal(&mut self, seal: &StoredSeal) -> Result<bool> {
        let StoredSeal { number, node, first, last, at, bytes, hints, .. } = seal;
        let added = self.execute(
            "INSERT INTO seals (number, node, first, last, at, bytes, hints)
             SELECT $1, id, $3, $4, $5, $6, $7 FROM nodes WHERE id = $2 AND sealed + 1 = $3 ON CONFLICT DO NOTHING",
            &[number, node, first, last, at, bytes, hints],
        )?;
        Ok(added > 0 && self.execute("UPDATE nodes SET sealed = $2 WHERE id = $1", &[node, last])? > 0)
    }

    pub fn set_token(&mut self, seal: u64, token: &[u8]) -> Result<()> {
        self.execute("UPDATE seals SET token = $2 WHERE number = $1 AND token IS NULL", &[&seal, &token]).map(drop)
    }

    /// Removes what is now in an archive. The seal itself stays until the next goes, for the chain to go on from.
    pub fn remove_archived(&mut self, seal: u64) -> Result<()> {
        if let Some(StoredSeal { node, first, last, .. }) =
            self.seal_after(seal - 1)?.filter(|found| found.number == seal)
        {
            self.execute("DELETE FROM records WHERE node = $1 AND n BETWEEN $2 AND $3", &[&node, &first, &last])?;
        }
        self.execute("DELETE FROM seals WHERE number < $1", &[&seal]).map(drop)
    }
}
