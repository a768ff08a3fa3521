//! The step between migrations 4 and 5: moving the log's records to their new table. Their bytes stay as they are.
//!
//! Each batch is a transaction of its own, so an upgrade that is killed goes on where it was.

use std::time::{Duration, Instant};

use super::{
    Db, Result, Tx,
    backend::Backend,
    records::{RECORDS_PER_CHUNK, record_id},
    tx::write_alone,
};
use crate::model::{ChannelId, Event, Heading, NodeId, Timestamp, codec};

/// The schema in which `old_records` is being emptied.
pub const SCHEMA: usize = 4;
const BATCH: u64 = 20_000;
const REPORT_EVERY: Duration = Duration::from_secs(1);

/// `is_due` tells whether the database still has that schema, since another node may finish first.
pub fn run(database: &mut dyn Backend, is_due: fn(&mut Db<'_>) -> Result<bool>) -> Result<()> {
    let left = write_alone(database, |tx| {
        if is_due(tx)? { tx.value::<u64>("SELECT COUNT(*) FROM old_records", &[]) } else { Ok(None) }
    })?;
    let Some(left) = left.filter(|left| *left > 0) else { return Ok(()) };
    let mut moved = 0;
    let mut reported: Option<Instant> = None;
    while let Some(count) = write_alone(database, |tx| if is_due(tx)? { tx.move_batch() } else { Ok(None) })? {
        moved += count;
        if reported.is_none_or(|at| at.elapsed() >= REPORT_EVERY) || moved == left {
            tracing::info!("upgrading the log: {}% ({moved} of {left} records)", moved * 100 / left);
            reported = Some(Instant::now());
        }
    }
    Ok(())
}

impl Tx<'_> {
    /// Returns how many it moved, or `None` if there were none left.
    fn move_batch(&mut self) -> Result<Option<u64>> {
        const BATCH_ROWS: &str = "FROM old_records WHERE node = $1 AND n BETWEEN $2 AND $3";
        let sql =
            "SELECT node, n FROM old_records WHERE n > 0 AND node IN (SELECT id FROM nodes) ORDER BY node, n LIMIT 1";
        let next: Option<(NodeId, u64)> = self.one(sql, &[], |row| Ok((row.take()?, row.take()?)))?;
        let Some((node, first)) = next else { return Ok(None) };
        let last = first + BATCH - 1;
        let base = self.base_of(node)?.unwrap_or_default();

        self.execute(
            &format!(
                "INSERT INTO records (id, at, channel, first, last, token, bytes, erasable)
                 SELECT $4 + n, at, channel, NULLIF(first, last), last, token, bytes, erasable {BATCH_ROWS} ORDER BY n"
            ),
            &[&node, &first, &last, &base],
        )?;
        let chunks: Vec<(i64, Timestamp, Timestamp)> = self.all(
            &format!(
                "SELECT id / {RECORDS_PER_CHUNK}, MIN(at), MAX(at) FROM records WHERE id BETWEEN $1 AND $2 GROUP BY 1"
            ),
            &[&record_id(base, first), &record_id(base, last)],
            |row| Ok((row.take()?, row.take()?, row.take()?)),
        )?;
        chunks.into_iter().try_for_each(|(chunk, since, until)| self.widen_chunk(chunk, since, until))?;

        // Only the log knew of an expired message, and of an erasure.
        let notable: Vec<(ChannelId, Vec<u8>)> = self.all(
            &format!(
                "SELECT channel, bytes {BATCH_ROWS} AND channel IS NOT NULL AND (
                     (published IS NOT NULL AND NOT EXISTS (SELECT 1 FROM messages WHERE id = old_records.published))
                     OR (published IS NULL AND token IS NOT NULL)
                 ) ORDER BY n"
            ),
            &[&node, &first, &last],
            |row| Ok((row.take()?, row.take()?)),
        )?;
        notable.iter().try_for_each(|(channel, bytes)| self.index_record(*channel, bytes))?;
        self.execute(&format!("DELETE {BATCH_ROWS}"), &[&node, &first, &last]).map(Some)
    }

    /// A damaged one is for `log verify` to name.
    fn index_record(&mut self, channel: ChannelId, bytes: &[u8]) -> Result<()> {
        let Ok(entry) = codec::decode(bytes) else { return Ok(()) };
        let record = entry.record;
        if let Some(message) = Heading::of_publish(channel, &record) {
            self.index_expired(&message)?;
        }
        if let (Event::Erase { .. }, Some(id), Some(span)) =
            (&record.event, record.message_id, record.sequences.first())
        {
            self.note_erased(id, channel, span.first)?;
        }
        Ok(())
    }
}
