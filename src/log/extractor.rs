//! Keeping an extract of the records that leave the database, so that disclosures and usage never need an archive.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, anyhow};
use tokio::{sync::mpsc, task::spawn_blocking};

use crate::{
    model::{
        ChannelId, ChannelName, Entry, Hmac, Record, Sequence,
        extract::{Extract, ExtractPage},
    },
    store::{ExtractRow, Lineage, Placed, Store},
};

/// What has been gathered is written out at this many lines, which bounds the memory.
const LINES_MAX: usize = 100_000;
/// A look-up reads whole rows.
const LINES_PER_ROW: usize = 20_000;
/// So that publishers are not held up.
const LINEAGE_ROWS_PER_COMMIT: usize = 2000;
const ROWS_PER_COMMIT: usize = 100;
/// Records from before a restore may be about messages beyond a channel's head. A damaged one may name any.
const BEYOND_HEAD_MAX: u64 = 100_000_000;

pub(super) struct Extractor {
    channels: BTreeMap<ChannelName, (ChannelId, Sequence)>,
    gathered: HashMap<(ChannelId, ExtractPage), Extract>,
    lines: usize,
    ready: Vec<ExtractRow>,
    to_store: mpsc::Sender<Commit>,
}

enum Commit {
    Extracts(Vec<ExtractRow>),
    FormerKeys(Vec<(Placed, Hmac)>),
    Lineages(Vec<Lineage>),
}

/// Runs `read` on a thread that may block, and stores the extracts of the records that it enters. It is safe to repeat.
pub(super) async fn extracting<T: Send + 'static>(
    store: &Store,
    read: impl FnOnce(&mut Extractor) -> Result<T> + Send + 'static,
) -> Result<T> {
    let channels = store.read(|db| db.all_channels()).await?.into_iter();
    let channels = channels.map(|channel| ((channel.name, channel.kind), (channel.id, channel.head))).collect();
    let (to_store, mut from_reader) = mpsc::channel(1);
    let reader = spawn_blocking(move || {
        let mut extractor = Extractor { channels, gathered: HashMap::new(), lines: 0, ready: Vec::new(), to_store };
        let value = read(&mut extractor)?;
        extractor.flush().map(|()| value)
    });
    while let Some(commit) = from_reader.recv().await {
        let write = store.write(move |tx| match &commit {
            Commit::Extracts(rows) => rows.iter().try_for_each(|row| tx.add_extract(row)),
            Commit::FormerKeys(keys) => keys.iter().try_for_each(|(message, hmac)| tx.add_former_key(hmac, message)),
            Commit::Lineages(lineages) => lineages.iter().try_for_each(|lineage| tx.keep_lineage(lineage)),
        });
        write.await?;
    }
    reader.await?
}

impl Extractor {
    /// A record of a channel that this database lacks is left out.
    pub fn enter(&mut self, entry: &Entry) -> Result<()> {
        let Some(name) = entry.record.channel_name() else { return Ok(()) };
        let Some(&(channel, head)) = self.channels.get(&name) else { return Ok(()) };
        for page in ExtractPage::all_of(&entry.record, head + BEYOND_HEAD_MAX) {
            let key = (channel, page);
            let mut extract = self.gathered.remove(&key).unwrap_or_default();
            self.lines -= extract.lines();
            extract.add(entry, &page.sequences())?;
            if extract.lines() >= LINES_PER_ROW {
                self.push(ExtractRow::new(channel, page, extract)?)?;
            } else if extract.lines() > 0 {
                self.lines += extract.lines();
                self.gathered.insert(key, extract);
            }
            if self.lines >= LINES_MAX {
                self.flush()?;
            }
        }
        Ok(())
    }

    pub fn channel_of(&self, record: &Record) -> Option<ChannelId> {
        self.channels.get(&record.channel_name()?).map(|(channel, _)| *channel)
    }

    fn flush(&mut self) -> Result<()> {
        self.lines = 0;
        for ((channel, page), extract) in std::mem::take(&mut self.gathered) {
            self.push(ExtractRow::new(channel, page, extract)?)?;
        }
        self.send()
    }

    /// For messages that the database has no other word of.
    pub fn keep_keys(&mut self, keys: Vec<(Placed, Hmac)>) -> Result<()> {
        if keys.is_empty() { Ok(()) } else { self.commit(Commit::FormerKeys(keys)) }
    }

    pub fn keep_lineages(&mut self, lineages: Vec<Lineage>) -> Result<()> {
        let (mut gathered, mut rows) = (Vec::new(), 0);
        for lineage in lineages.into_iter().filter(|lineage| lineage.rows() > 0) {
            rows += lineage.rows();
            gathered.push(lineage);
            if rows >= LINEAGE_ROWS_PER_COMMIT {
                self.commit(Commit::Lineages(std::mem::take(&mut gathered)))?;
                rows = 0;
            }
        }
        if gathered.is_empty() { Ok(()) } else { self.commit(Commit::Lineages(gathered)) }
    }

    pub fn push(&mut self, row: ExtractRow) -> Result<()> {
        self.ready.push(row);
        if self.ready.len() >= ROWS_PER_COMMIT { self.send() } else { Ok(()) }
    }

    fn send(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.ready);
        if rows.is_empty() { Ok(()) } else { self.commit(Commit::Extracts(rows)) }
    }

    fn commit(&self, commit: Commit) -> Result<()> {
        self.to_store.blocking_send(commit).map_err(|_| anyhow!("nothing stores the extracts"))
    }
}
