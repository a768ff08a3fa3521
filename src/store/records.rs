//! The message log: writing this node's stream, and searching them all.

use super::{Db, Error, Result, Tx, sql::Row, tx::Stream};
use crate::model::{ChannelId, Event, MessageId, Record, Sequence, Timestamp};

/// The most records that one search looks at, so that no snapshot stays open long.
const PAGE: u64 = 2000;

/// A record's place in the log: its node, then its number there.
pub type LogKey = (i64, u64);

pub struct StoredRecord {
    pub key: LogKey,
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
}

fn stored(row: &mut Row<'_>) -> Result<StoredRecord> {
    Ok(StoredRecord { key: (row.take()?, row.take()?), bytes: row.take()?, erasable: row.take()? })
}

impl Db<'_> {
    pub(super) fn stream(&mut self) -> Result<Stream> {
        let stream = self.one(
            "SELECT id, (SELECT MAX(n) FROM records WHERE node = nodes.id) FROM nodes ORDER BY id DESC LIMIT 1",
            &[],
            |row| Ok(Stream { node: row.take()?, last: row.take::<Option<u64>>()?.unwrap_or(0) }),
        )?;
        stream.ok_or_else(|| Error::Failed("the log has no stream".into()))
    }

    /// Where a message was published. The log knows even after retention has removed it.
    pub fn locate(&mut self, message: MessageId) -> Result<Option<(ChannelId, Sequence)>> {
        self.one("SELECT channel, first FROM records WHERE published = $1", &[&message], |row| {
            Ok((row.take()?, row.take()?))
        })
    }

    /// The next matching records after `after`, and where to go on from if there may be more.
    pub fn search_log(&mut self, filter: LogFilter, after: LogKey) -> Result<(Vec<StoredRecord>, Option<LogKey>)> {
        const SELECT: &str =
            "SELECT node, n, bytes, erasable FROM records WHERE (node, n) > ($1, $2) AND at >= $3 AND at < $4";
        let (since, until) = (filter.since.unwrap_or(Timestamp(i64::MIN)), filter.until.unwrap_or(Timestamp(i64::MAX)));
        if let Some(sequence) = filter.sequence {
            // `+node` keeps the planner from walking the whole log in order instead of using the indexes.
            let select = SELECT.replace("(node, n)", "(+node, +n)").replace("SELECT node, n", "SELECT +node, +n");
            let sql = format!(
                "{select} AND channel = $5 AND first = last AND last = $6 UNION ALL
                 {select} AND channel = $5 AND first < last AND last >= $6 AND first <= $6 ORDER BY 1, 2 LIMIT $7"
            );
            let found =
                self.all(&sql, &[&after.0, &after.1, &since, &until, &filter.channel, &sequence, &PAGE], stored)?;
            let next = found.get(PAGE as usize - 1).map(|last| last.key);
            return Ok((found, next));
        }
        let end: Option<LogKey> = self.one(
            "SELECT node, n FROM records WHERE (node, n) > ($1, $2) ORDER BY node, n LIMIT 1 OFFSET $3",
            &[&after.0, &after.1, &PAGE],
            |row| Ok((row.take()?, row.take()?)),
        )?;
        let last = end.unwrap_or((i64::MAX, u64::MAX));
        let sql = format!("{SELECT} AND (node, n) <= ($6, $7) AND ($5 IS NULL OR channel = $5) ORDER BY node, n");
        Ok((self.all(&sql, &[&after.0, &after.1, &since, &until, &filter.channel, &last.0, &last.1], stored)?, end))
    }
}

impl Tx<'_> {
    /// Returns the record's number.
    pub fn log(&mut self, record: &Record) -> Result<u64> {
        self.stream.last += 1;
        let (Stream { node, last: n }, at) = (self.stream, self.now());
        let (bytes, erasable) = record.encode(node, n, at)?;
        self.execute(
            "INSERT INTO records (node, n, at, channel, first, last, published, bytes, erasable)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)",
            &[
                &node,
                &n,
                &at,
                &record.channel,
                &record.sequences.first().map(|span| span.first),
                &record.sequences.last().map(|span| span.last),
                &record.message_id.filter(|_| matches!(record.event, Event::Publish { .. })),
                &bytes,
                &erasable,
            ],
        )?;
        Ok(n)
    }

    /// Starts a new stream, and returns the node of the old one. Its id is the time, so that two
    /// restores of one backup never write different records under the same number.
    pub fn start_stream(&mut self) -> Result<i64> {
        let (old, now) = (self.stream.node, self.now());
        self.stream = Stream { node: now.0.max(old + 1), last: 0 };
        let node = self.stream.node;
        self.execute("INSERT INTO nodes (id, started) VALUES ($1, $2)", &[&node, &now])?;
        Ok(old)
    }
}
