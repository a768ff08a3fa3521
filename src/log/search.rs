//! Reading the whole log in order: the archives, then the database.

use std::{collections::HashMap, path::Path};

use anyhow::{Context, Result};

use super::{
    archive::Archive,
    block::RawRecord,
    catalogue::{ArchiveFile, Catalogue, Gap, Selection},
};
use crate::{
    model::{Entry, Heading, Timestamp, codec, history::MessageHistory},
    store::{LogFilter, LogKey, StoredRecord, offline::Reader},
};

/// The log of one database, and the folder with its archives.
pub struct WholeLog<'a> {
    pub reader: &'a mut Reader,
    pub folder: Option<&'a Path>,
}

impl WholeLog<'_> {
    /// Calls `each` with the records that `filter` picks by time and channel, oldest first. With `message` it may
    /// get some about others too. Returns what is archived but not in the folder.
    ///
    /// A page is read whole before `each` sees it, so a caller that stalls holds no snapshot open.
    pub fn read(
        &mut self,
        filter: LogFilter,
        message: Option<&Heading>,
        mut each: impl FnMut(&RawRecord) -> Result<()>,
    ) -> Result<Vec<Gap>> {
        let channel = self.reader.read(|db| filter.channel.map(|id| db.channel(id)).transpose())?;
        let channel = channel.map(|channel| (channel.name, channel.kind));
        let mut gaps = Selection::default();
        let mut seals_read = 0;
        let mut after = LogKey::START;
        loop {
            let (catalogue, (mut records, next)) = self.reader.read(|db| {
                let is_moved_on = db.archived_through()?.is_some_and(|through| through.seal > seals_read);
                let catalogue = is_moved_on.then(|| match message {
                    Some(message) => Catalogue::of_messages(db, [message]),
                    None => Catalogue::of_period(db, filter.since, filter.until),
                });
                Ok((catalogue.transpose()?, db.search_log(filter, after)?))
            })?;

            // Records may leave for an archive between two pages.
            if let Some((catalogue, through)) = catalogue.as_ref().and_then(|it| Some((it, it.through?.seal))) {
                let Selection { files, missing } = catalogue.select(self.folder)?;
                for gap in missing.into_iter().filter(|gap| *gap.seals.end() > seals_read) {
                    gaps.add_gap(gap.seals, gap.since, gap.until);
                }
                for file in files.iter().filter(|file| *file.seals.end() > seals_read) {
                    read_file(file, |seal, logged, entry| {
                        let is_wanted = (seals_read + 1..=through).contains(&seal)
                            && LogKey { at: entry.at, node: entry.node, n: entry.n } > after
                            && filter.since.is_none_or(|since| since <= entry.at)
                            && filter.until.is_none_or(|until| entry.at < until)
                            && (channel.is_none() || channel == entry.record.channel_name());
                        if is_wanted { each(logged) } else { Ok(()) }
                    })?;
                }
                seals_read = through;
            }

            if message.is_some() {
                sort_as_written(&mut records);
            }
            records.into_iter().try_for_each(|record| each(&record.into()))?;
            let Some(next) = next else { return Ok(gaps.missing) };
            after = next;
        }
    }

    /// With the periods that it lacks.
    pub fn history(&mut self, message: &Heading) -> Result<(MessageHistory, Vec<Gap>)> {
        let mut history = MessageHistory::new(message.clone());
        let missing = self.read(LogFilter::about(message.channel, message.sequence), Some(message), |logged| {
            history.enter(&codec::decode(&logged.bytes)?);
            Ok(())
        })?;
        Ok((history, missing))
    }
}

/// Calls `each` with every record of an archive, and the number of its seal. Its errors are passed on as they are.
pub(super) fn read_file(file: &ArchiveFile, mut each: impl FnMut(u64, &RawRecord, Entry) -> Result<()>) -> Result<()> {
    let name = || file.path.display().to_string();
    let archive = Archive::open(&file.path).with_context(name)?;
    for (seal, block) in archive.seals.clone().zip(archive) {
        for logged in block.with_context(name)?.records {
            each(seal, &logged, codec::decode(&logged.bytes).with_context(name)?)?;
        }
    }
    Ok(())
}

/// By time, but each node's in the order of their numbers, which a clock that was set back does not disturb.
pub fn sort_as_written(records: &mut [StoredRecord]) {
    records.sort_unstable_by_key(|record| (record.key.node, record.key.n));
    let mut keys = HashMap::new();
    for stream in records.chunk_by(|one, other| one.key.node == other.key.node) {
        let mut latest = Timestamp(i64::MIN);
        for StoredRecord { key, .. } in stream {
            latest = latest.max(key.at);
            keys.insert((key.node, key.n), latest);
        }
    }
    records.sort_by_cached_key(|record| keys.get(&(record.key.node, record.key.n)).copied());
}
