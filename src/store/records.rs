//! Writing this node's stream of log records, and the form of a row.
//!
//! A row holds only what is its own. Its id gives the node and the number, and its context is stored once for all the
//! records that share it. The bytes that are sealed are put together again when the row is read.

use super::{
    Db, Part, Result, Tx, Vault,
    encryption::Place,
    sql::{Parameters, Row, ToValue},
    unwritten::{RecordRow, StreamEnd},
};
use crate::{
    model::{
        ChannelId, NodeId, Record, Sequence, Timestamp,
        codec::{self, Context, Header},
    },
    telemetry::metrics::Counts,
};

/// A record's id is its stream's `base` plus its number. Migration 4 spells this out too.
pub(super) const RECORDS_PER_STREAM: i64 = 1 << 35;
/// `record_times` has a row for each so many ids.
pub(super) const RECORDS_PER_CHUNK: i64 = 1024;
const UNWRITTEN_MAX: usize = 256;

/// The number of the last record of a row of `nodes`. Sealed ones may all have left for an archive.
pub(super) const LAST_RECORD: &str = "COALESCE((SELECT MAX(id) FROM records
    WHERE id > nodes.base + nodes.sealed AND id < nodes.base + 34359738368) - nodes.base, nodes.sealed)";

/// What [`stored`] reads.
pub(super) const SELECT: &str = "
    SELECT r.at, s.id, r.id - s.base, r.channel, r.first, r.last, c.bytes, r.bytes, r.erasable
    FROM records r LEFT JOIN nodes s ON s.base = r.id - r.id % 34359738368 LEFT JOIN record_contexts c ON c.id = r.context";

/// A record's place among those of all nodes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogKey {
    pub at: Timestamp,
    pub node: NodeId,
    pub n: u64,
}

impl LogKey {
    pub const START: Self = Self { at: Timestamp(i64::MIN), node: NodeId(0), n: 0 };
    pub const END: Self = Self { at: Timestamp(i64::MAX), node: NodeId(0), n: 0 };
}

pub struct StoredRecord {
    pub key: LogKey,
    pub channel: Option<ChannelId>,
    pub range: Option<(Sequence, Sequence)>,
    /// As they are sealed.
    pub bytes: Vec<u8>,
    pub erasable: Option<Part>,
}

pub(super) fn stored(row: &mut Row<'_>, vault: &Vault) -> Result<StoredRecord> {
    // A row that belongs to no stream is for `log verify` to name.
    let key = LogKey {
        at: row.take()?,
        node: row.take::<Option<_>>()?.unwrap_or_default(),
        n: row.take::<Option<_>>()?.unwrap_or_default(),
    };
    let channel = row.take()?;
    let first: Option<Sequence> = row.take()?;
    let range = row.take::<Option<Sequence>>()?.map(|last| (first.unwrap_or(last), last));
    let context: Option<&[u8]> = row.take()?;
    let own: &[u8] = row.take()?;
    let erasable = row.take::<Option<&[u8]>>()?.map(|stored| {
        let clear = vault.decrypt(Place::Erasable(key.node, key.n), stored);
        clear.map_or_else(|| Part::Encrypted(stored.to_vec()), |clear| Part::Clear(clear.into_owned()))
    });
    let hashed = erasable.as_ref().map(|(Part::Clear(bytes) | Part::Encrypted(bytes))| bytes.as_slice());
    let bytes = if codec::is_json(own) {
        own.to_vec()
    } else {
        codec::assemble(
            Header { node: key.node, n: key.n, at: key.at, range },
            context.unwrap_or_default(),
            own,
            hashed,
        )?
    };
    Ok(StoredRecord { key, channel, range, bytes, erasable })
}

impl Db<'_> {
    pub fn last_stream(&mut self) -> Result<Option<NodeId>> {
        self.value("SELECT MAX(id) FROM nodes", &[])
    }

    pub(super) fn stream_end(&mut self, node: NodeId) -> Result<Option<StreamEnd>> {
        self.one(&format!("SELECT base, {LAST_RECORD} FROM nodes WHERE id = $1"), &[&node], StreamEnd::read)
    }

    pub(super) fn base_of(&mut self, node: NodeId) -> Result<Option<i64>> {
        self.value("SELECT base FROM nodes WHERE id = $1", &[&node])
    }

    /// Those after number `after`, up to `last`. The caller bounds the range.
    pub fn records(&mut self, node: NodeId, after: u64, last: u64) -> Result<Vec<StoredRecord>> {
        let Some(base) = self.base_of(node)? else { return Ok(Vec::new()) };
        let sql = format!("{SELECT} WHERE r.id > $1 AND r.id <= $2 ORDER BY r.id");
        self.all_records(&sql, &[&record_id(base, after), &record_id(base, last)])
    }

    /// For a query that starts with [`SELECT`].
    pub(super) fn all_records(&mut self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<StoredRecord>> {
        let vault = self.vault.clone();
        self.all(sql, parameters, |row| stored(row, &vault))
    }
}

pub(super) fn record_id(base: i64, n: u64) -> i64 {
    base.saturating_add_unsigned(n)
}

impl Tx<'_> {
    /// Returns the record's number.
    pub fn log(&mut self, record: &Record) -> Result<u64> {
        let node = self.node;
        let StreamEnd { base, last } = match self.log.end {
            Some(end) => end,
            None => self.stream_end(node)?.ok_or_else(|| super::Error::Failed("this node has no log stream".into()))?,
        };
        let n = last + 1;
        let act = self.log.token.is_some().then(|| Record { token: self.log.token.clone(), ..record.clone() });
        let header = Header::of(record, node, n, self.now());
        let parts = codec::encode(act.as_ref().unwrap_or(record), header)?;
        let (context, bytes) = if parts.is_context_shared {
            (Some(self.context_id(parts.context)?), parts.rest)
        } else {
            (None, [parts.context.encode()?, parts.rest].concat())
        };

        self.log.bytes += (bytes.len() + parts.erasable.as_ref().map_or(0, Vec::len)) as u64;
        self.log.tally.extend(Counts::of(record));
        self.writes += 1;
        self.log.end = Some(StreamEnd { base, last: n });
        let erasable = parts.erasable.map(|clear| self.vault.encrypt_part(node, n, Part::Clear(clear)));
        self.log.rows.push(RecordRow {
            id: record_id(base, n),
            channel: record.channel,
            first: header.range.and_then(|(first, last)| (first != last).then_some(first)),
            last: header.range.map(|(_, last)| last),
            context,
            token: self.log.token.as_deref().map(str::to_owned),
            bytes,
            erasable: erasable.map(Part::into_bytes),
        });
        if self.log.rows.len() >= UNWRITTEN_MAX {
            self.write_log()?;
        }
        Ok(n)
    }

    fn context_id(&mut self, context: Context) -> Result<i64> {
        if let Some((last, id)) = &self.log.last_context
            && *last == context
        {
            return Ok(*id);
        }
        let id = self.find_or_add_context(&context)?;
        self.log.last_context = Some((context, id));
        Ok(id)
    }

    /// Two nodes may each add the same context, which does no harm.
    fn find_or_add_context(&mut self, context: &Context) -> Result<i64> {
        let hash = context.hash()?;
        let cached = self.log.contexts.0.lock().get(&hash).copied();
        if let Some(id) = cached.or_else(|| self.log.new_contexts.get(&hash).copied()) {
            return Ok(id);
        }
        let bytes = context.encode()?;
        let short = &hash[..8];
        let known =
            self.value("SELECT MIN(id) FROM record_contexts WHERE hash = $1 AND bytes = $2", &[&short, &bytes])?;
        let id = match known {
            Some(id) => id,
            None => self.sql.insert("INSERT INTO record_contexts (hash, bytes) VALUES ($1, $2)", &[&short, &bytes])?,
        };
        self.log.new_contexts.insert(hash, id);
        Ok(id)
    }

    pub(super) fn write_log(&mut self) -> Result<()> {
        let at = self.now();
        let rows = std::mem::take(&mut self.log.rows);
        let values = rows.iter().flat_map(|row| -> [&dyn ToValue; 9] {
            [&row.id, &at, &row.channel, &row.first, &row.last, &row.context, &row.token, &row.bytes, &row.erasable]
        });
        let into = "records (id, at, channel, first, last, context, token, bytes, erasable)";
        self.sql.insert_rows(into, 9, &values.collect::<Vec<_>>())?;
        let Some((first, last)) = rows.first().zip(rows.last()) else { return Ok(()) };
        (first.id / RECORDS_PER_CHUNK..=last.id / RECORDS_PER_CHUNK)
            .try_for_each(|chunk| self.widen_chunk(chunk, at, at))
    }

    pub(super) fn widen_chunk(&mut self, chunk: i64, since: Timestamp, until: Timestamp) -> Result<()> {
        self.execute(
            "INSERT INTO record_times AS t (chunk, since, until) VALUES ($1, $2, $3) ON CONFLICT (chunk) DO UPDATE
             SET since = CASE WHEN $2 < t.since THEN $2 ELSE t.since END,
                 until = CASE WHEN $3 > t.until THEN $3 ELSE t.until END",
            &[&chunk, &since, &until],
        )
        .map(drop)
    }

    /// A record of version 2 keeps the hash of the part in its place, so that it still has the bytes that were sealed.
    pub fn erase_part(&mut self, node: NodeId, n: u64) -> Result<()> {
        let Some(id) = self.base_of(node)?.map(|base| record_id(base, n)) else { return Ok(()) };
        let sql = "SELECT bytes, erasable FROM records WHERE id = $1 AND erasable IS NOT NULL";
        let vault = self.vault.clone();
        let bytes = self.one(sql, &[&id], |row| {
            let bytes: &[u8] = row.take()?;
            let stored = row.take()?;
            let part = vault.decrypt(Place::Erasable(node, n), stored).unwrap_or(stored.into());
            let hash = if codec::is_json(bytes) { Vec::new() } else { codec::hash_item(&part)? };
            Ok([bytes, &hash].concat())
        })?;
        let Some(bytes) = bytes else { return Ok(()) };
        self.execute("UPDATE records SET bytes = $2, erasable = NULL WHERE id = $1", &[&id, &bytes]).map(drop)
    }

    /// Goes on as a new node. Its id is the time, so that two restores of one backup never write
    /// different records under the same number.
    pub fn start_stream(&mut self) -> Result<NodeId> {
        self.write_log()?;
        let now = self.now();
        let node = NodeId(now.0.max(self.last_stream()?.unwrap_or_default().0 + 1));
        let base = self.value::<i64>("SELECT MAX(base) FROM nodes", &[])?.map_or(0, |base| base + RECORDS_PER_STREAM);
        self.execute("INSERT INTO nodes (id, started, base) VALUES ($1, $2, $3)", &[&node, &now, &base])?;
        self.node = node;
        self.log.end = None;
        Ok(node)
    }
}
