//! The `seals` table, and what sealing and archiving do to the records.

use super::{
    Db, Result, Tx,
    records::{LAST_RECORD, RECORDS_PER_CHUNK, record_id},
    sql::Row,
};
use crate::model::{NodeId, Timestamp};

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
        self.all(&format!("SELECT id, sealed, {LAST_RECORD}, alive_until FROM nodes ORDER BY id"), &[], |row| {
            Ok(Stream { node: row.take()?, sealed: row.take()?, last: row.take()?, alive_until: row.take()? })
        })
    }

    /// When the oldest record was written that no seal covers yet.
    pub fn unsealed_since(&mut self) -> Result<Option<Timestamp>> {
        self.value("SELECT MIN((SELECT at FROM records WHERE id = nodes.base + nodes.sealed + 1)) FROM nodes", &[])
    }

    /// The first number of each stream that has records. One that belongs to no node is given to node 0.
    pub fn lowest_records(&mut self) -> Result<Vec<(NodeId, i64)>> {
        self.all(
            "SELECT COALESCE(s.id, 0), MIN(r.id - COALESCE(s.base, 0))
             FROM records r LEFT JOIN nodes s ON s.base = r.id - r.id % 34359738368 GROUP BY 1",
            &[],
            |row| Ok((row.take()?, row.take()?)),
        )
    }

    /// The numbers of those of a seal's records that a search by time would not find.
    pub fn unfindable_records(&mut self, seal: &StoredSeal) -> Result<Vec<u64>> {
        let Some(base) = self.base_of(seal.node)? else { return Ok(Vec::new()) };
        let sql = format!(
            "SELECT id - $1 FROM records r WHERE id BETWEEN $2 AND $3 AND NOT EXISTS (
                 SELECT 1 FROM record_times WHERE chunk = r.id / {RECORDS_PER_CHUNK} AND r.at BETWEEN since AND until)"
        );
        self.all(&sql, &[&base, &record_id(base, seal.first), &record_id(base, seal.last)], |row| row.take())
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
            let base = self.base_of(node)?.unwrap_or_default();
            let end = record_id(base, last);
            self.execute("DELETE FROM records WHERE id BETWEEN $1 AND $2", &[&record_id(base, first), &end])?;
            let sql = "DELETE FROM record_times WHERE chunk >= $1 AND chunk < $2";
            self.execute(sql, &[&(base / RECORDS_PER_CHUNK), &(end / RECORDS_PER_CHUNK)])?;
        }
        self.execute("DELETE FROM seals WHERE number < $1", &[&seal]).map(drop)
    }
}
