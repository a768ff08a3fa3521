//! The message log: writing this node's stream, and searching them all.

use std::sync::Arc;

use super::{
    Db, Result, Tx,
    sql::{Row, ToValue},
};
use crate::{
    metrics::Counts,
    model::{ChannelId, Event, MessageId, NodeId, Record, Sequence, Timestamp},
};

/// The most records that one search looks at, so that no snapshot stays open long.
const PAGE: usize = 2000;
/// Every page of one message's records must sort them all, so there are few such pages.
const PAGE_OF_ONE: usize = 25_000;
/// Records of longer ranges are in the index `records_of_wide_ranges`, which spells this number out.
const WIDE: u64 = 2048;
const UNWRITTEN_MAX: usize = 256;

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
    pub range: (Option<Sequence>, Option<Sequence>),
    pub published: Option<MessageId>,
    pub bytes: Vec<u8>,
    pub erasable: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Default)]
pub struct LogFilter {
    pub channel: Option<ChannelId>,
    /// With `channel`. Finds every record whose range of messages reaches across this one.
    pub sequence: Option<Sequence>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Only those with a token's name. With `sequence`, the caller must see to that.
    pub acts: bool,
    /// Start from [`LogKey::END`] for this.
    pub newest_first: bool,
}

impl LogFilter {
    pub fn about(channel: ChannelId, sequence: Sequence) -> Self {
        Self { channel: Some(channel), sequence: Some(sequence), ..Self::default() }
    }
}

/// What [`stored`] reads after `at`.
pub(super) const COLUMNS: &str = "node, n, channel, first, last, published, bytes, erasable";

pub(super) fn stored(row: &mut Row<'_>) -> Result<StoredRecord> {
    let key = LogKey { at: row.take()?, node: row.take()?, n: row.take()? };
    Ok(StoredRecord {
        key,
        channel: row.take()?,
        range: (row.take()?, row.take()?),
        published: row.take()?,
        bytes: row.take()?,
        erasable: row.take()?,
    })
}

impl Db<'_> {
    pub fn last_stream(&mut self) -> Result<Option<NodeId>> {
        self.value("SELECT MAX(id) FROM nodes", &[])
    }

    pub fn has_publish_record(&mut self, message: MessageId) -> Result<bool> {
        Ok(self.value::<u64>("SELECT n FROM records WHERE published = $1", &[&message])?.is_some())
    }

    /// The next matching records beyond `after`, and where to go on from if there may be more.
    pub fn search_log(&mut self, filter: LogFilter, after: LogKey) -> Result<(Vec<StoredRecord>, Option<LogKey>)> {
        let (since, until) = (filter.since.unwrap_or(LogKey::START.at), filter.until.unwrap_or(LogKey::END.at));
        // The near bound in time is folded into the key, which is where an index scan starts.
        let (from, to, beyond, within, order) = if filter.newest_first {
            (if until <= after.at { LogKey { at: until, ..LogKey::START } } else { after }, since, "<", ">=", "DESC")
        } else {
            (if since > after.at { LogKey { at: since, ..LogKey::START } } else { after }, until, ">", "<", "ASC")
        };
        let (LogKey { at, node, n }, page) = (from, if filter.sequence.is_some() { PAGE_OF_ONE } else { PAGE });
        let tail = format!("ORDER BY 1 {order}, 2 {order}, 3 {order} LIMIT $5");
        let mut found = if let Some(sequence) = filter.sequence {
            // The plus signs keep planners from walking the whole log in order of time.
            let select = format!(
                "SELECT +at, {COLUMNS} FROM records
                 WHERE (+at, +node, +n) {beyond} ($1, $2, $3) AND +at {within} $4 AND channel = $6"
            );
            let sql = format!(
                "{select} AND first = last AND last = $7 UNION ALL
                 {select} AND first < last AND last BETWEEN $7 AND $7 + {WIDE} AND first <= $7
                          AND last - first <= {WIDE} UNION ALL
                 {select} AND last - first > {WIDE} AND last >= $7 AND first <= $7 {tail}"
            );
            self.all(&sql, &[&at, &node, &n, &to, &page, &filter.channel, &sequence], stored)?
        } else {
            let acts = if filter.acts { "AND token IS NOT NULL" } else { "" };
            let sql = format!(
                "SELECT at, {COLUMNS} FROM records
                 WHERE (at, node, n) {beyond} ($1, $2, $3) AND at {within} $4 {acts} {tail}"
            );
            self.all(&sql, &[&at, &node, &n, &to, &page], stored)?
        };
        let next = found.get(page - 1).map(|last| last.key);
        found.retain(|record| filter.channel.is_none() || record.channel == filter.channel);
        Ok((found, next))
    }
}

/// A transaction's records go in together, which saves a database server most of its round trips.
#[derive(Default)]
pub(super) struct Unwritten {
    /// The stream's last number, once it has been looked up.
    pub last: Option<u64>,
    rows: Vec<RecordRow>,
    /// Whose act is being carried out.
    pub token: Option<Arc<str>>,
    /// For the metrics, once the transaction commits.
    pub tally: Vec<(ChannelId, Counts)>,
}

struct RecordRow {
    n: u64,
    channel: Option<ChannelId>,
    first: Option<Sequence>,
    last: Option<Sequence>,
    published: Option<MessageId>,
    bytes: Vec<u8>,
    erasable: Option<Vec<u8>>,
    token: Option<String>,
}

impl Tx<'_> {
    /// Returns the record's number.
    pub fn log(&mut self, record: &Record) -> Result<u64> {
        let node = self.node;
        let n = 1 + match self.log.last {
            Some(last) => last,
            None => {
                // Sealed records may all have left for an archive.
                let sql = "SELECT COALESCE((SELECT MAX(n) FROM records WHERE node = $1 AND n > nodes.sealed), sealed)
                           FROM nodes WHERE id = $1";
                self.value(sql, &[&node])?.unwrap_or(0)
            }
        };
        let act = self.log.token.is_some().then(|| Record { token: self.log.token.clone(), ..record.clone() });
        let (bytes, erasable) = act.as_ref().unwrap_or(record).encode(node, n, self.now())?;
        self.log.tally.extend(Counts::of(record));
        self.writes += 1;
        self.log.last = Some(n);
        self.log.rows.push(RecordRow {
            n,
            channel: record.channel,
            first: record.sequences.first().map(|span| span.first),
            last: record.sequences.last().map(|span| span.last),
            published: record.message_id.filter(|_| matches!(record.event, Event::Publish { .. })),
            bytes,
            erasable,
            token: self.log.token.as_deref().map(str::to_owned),
        });
        if self.log.rows.len() >= UNWRITTEN_MAX {
            self.write_log()?;
        }
        Ok(n)
    }

    pub(super) fn write_log(&mut self) -> Result<()> {
        let (node, at, rows) = (self.node, self.now(), std::mem::take(&mut self.log.rows));
        let values = rows.iter().flat_map(|row| -> [&dyn ToValue; 10] {
            [
                &node,
                &row.n,
                &at,
                &row.channel,
                &row.first,
                &row.last,
                &row.published,
                &row.bytes,
                &row.erasable,
                &row.token,
            ]
        });
        let into = "records (node, n, at, channel, first, last, published, bytes, erasable, token)";
        self.sql.insert_rows(into, 10, &values.collect::<Vec<_>>())
    }

    /// Goes on as a new node. Its id is the time, so that two restores of one backup never write
    /// different records under the same number.
    pub fn start_stream(&mut self) -> Result<NodeId> {
        self.write_log()?;
        let now = self.now();
        let node = NodeId(now.0.max(self.last_stream()?.unwrap_or_default().0 + 1));
        self.execute("INSERT INTO nodes (id, started) VALUES ($1, $2)", &[&node, &now])?;
        (self.node, self.log.last) = (node, None);
        Ok(node)
    }
}
