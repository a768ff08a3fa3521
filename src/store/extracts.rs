//! The `log_extracts` table, and reading it together with the records that are still in the database.

use std::ops::RangeInclusive;

use super::{
    Db, Placed, Result, Tx,
    records::{RECORDS_PER_CHUNK, SELECT, stored},
    search::WIDE,
};
use crate::{
    model::{
        ChannelId, Sequence, Timestamp, codec,
        extract::{Extract, ExtractPage},
    },
    protocol::Digest,
};

/// So that publishers are not held up.
const REWRITTEN_PER_COMMIT: usize = 20;

/// An extract, ready to be stored.
pub struct ExtractRow {
    pub(super) channel: ChannelId,
    pub(super) page: ExtractPage,
    pub(super) period: Option<RangeInclusive<Timestamp>>,
    pub(super) bytes: Vec<u8>,
}

impl ExtractRow {
    pub fn new(channel: ChannelId, page: ExtractPage, mut extract: Extract) -> Result<Self> {
        Ok(Self { channel, page, period: extract.period(), bytes: extract.encode()? })
    }

    pub fn publishes(&self) -> Result<Vec<Placed>> {
        let mut extract = Extract::default();
        extract.add_stored(&self.bytes, &self.page.sequences())?;
        Ok(extract.publishes().filter_map(|record| Placed::by_publish(self.channel, &record)).collect())
    }

    fn ends(&self) -> (Option<Timestamp>, Option<Timestamp>) {
        self.period.clone().map(RangeInclusive::into_inner).unzip()
    }
}

impl Db<'_> {
    /// What the whole log says of these messages, whether or not it is archived. The caller bounds the range.
    pub fn extract(&mut self, channel: ChannelId, sequences: &RangeInclusive<Sequence>) -> Result<Extract> {
        let (first, last) = sequences.clone().into_inner();
        let mut extract = Extract::default();
        self.all(
            "SELECT bytes FROM log_extracts WHERE channel = $1 AND page BETWEEN $2 AND $3",
            &[&channel, &ExtractPage::of(first).0, &ExtractPage::of(last).0],
            |row| Ok(extract.add_stored(row.take()?, sequences)?),
        )?;
        let ranges = [
            "r.first IS NULL AND r.last IS NOT NULL AND r.last BETWEEN $2 AND $3".to_owned(),
            format!("r.last - r.first <= {WIDE} AND r.last BETWEEN $2 AND $3 + {WIDE} AND r.first <= $3"),
            format!("r.last - r.first > {WIDE} AND r.last >= $2 AND r.first <= $3"),
        ];
        let sql = ranges.map(|range| format!("{SELECT} WHERE r.channel = $1 AND {range}")).join(" UNION ALL ");
        let vault = self.vault.clone();
        self.all(&sql, &[&channel, &first, &last], |row| {
            Ok(extract.add(&codec::decode(&stored(row, &vault)?.bytes)?, sequences)?)
        })?;
        Ok(extract)
    }

    /// The chunks of the database's own records that may have one of this period.
    pub fn chunks_between(&mut self, since: Timestamp, until: Timestamp) -> Result<Vec<i64>> {
        let sql = "SELECT chunk FROM record_times WHERE until >= $1 AND since < $2";
        self.all(sql, &[&since, &until], |row| row.take())
    }

    /// The ranges of messages that a chunk's records are about.
    pub fn ranges_in_chunk(&mut self, chunk: i64) -> Result<Vec<(ChannelId, RangeInclusive<Sequence>)>> {
        let first = chunk.saturating_mul(RECORDS_PER_CHUNK);
        self.all(
            "SELECT DISTINCT channel, COALESCE(first, last), last FROM records
             WHERE id >= $1 AND id < $2 AND channel IS NOT NULL AND last IS NOT NULL",
            &[&first, &first.saturating_add(RECORDS_PER_CHUNK)],
            |row| Ok((row.take()?, row.take()?..=row.take()?)),
        )
    }

    /// The pages that may have an archived transfer in this period.
    pub fn extracted_pages(
        &mut self,
        channel: ChannelId,
        since: Timestamp,
        until: Timestamp,
    ) -> Result<Vec<ExtractPage>> {
        let sql = "SELECT DISTINCT page FROM log_extracts WHERE channel = $1 AND since < $3 AND until >= $2";
        self.all(sql, &[&channel, &since, &until], |row| row.take().map(ExtractPage))
    }
}

impl Tx<'_> {
    /// It is safe to repeat.
    pub fn add_extract(&mut self, row: &ExtractRow) -> Result<()> {
        let (since, until) = row.ends();
        let hash = Digest::of(&row.bytes);
        self.execute(
            "INSERT INTO log_extracts (channel, page, hash, since, until, bytes) VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT DO NOTHING",
            &[&row.channel, &row.page.0, &&hash.as_bytes()[..16], &since, &until, &row.bytes],
        )
        .map(drop)
    }

    /// Takes older transfers out of a few extracts. Returns whether any had one.
    pub(super) fn cut_extracts(&mut self, channel: ChannelId, kept_since: Timestamp) -> Result<bool> {
        let old: Vec<(u64, Vec<u8>, Vec<u8>)> = self.all(
            "SELECT page, hash, bytes FROM log_extracts WHERE channel = $1 AND since < $2 LIMIT $3",
            &[&channel, &kept_since, &REWRITTEN_PER_COMMIT],
            |row| Ok((row.take()?, row.take()?, row.take()?)),
        )?;
        for (page, hash, bytes) in &old {
            let mut extract = Extract::default();
            extract.add_stored(bytes, &ExtractPage(*page).sequences())?;
            let kept = extract.without_transfers_before(kept_since)?;
            const ROW: &str = "channel = $1 AND page = $2 AND hash = $3";
            if kept.lines() == 0 {
                self.execute(&format!("DELETE FROM log_extracts WHERE {ROW}"), &[&channel, page, hash])?;
                continue;
            }
            let row = ExtractRow::new(channel, ExtractPage(*page), kept)?;
            let (since, until) = row.ends();
            let sql = format!("UPDATE log_extracts SET since = $4, until = $5, bytes = $6 WHERE {ROW}");
            self.execute(&sql, &[&channel, page, hash, &since, &until, &row.bytes])?;
        }
        Ok(!old.is_empty())
    }
}
