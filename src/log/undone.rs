//! Keeping the disclosures that were made between a backup and its restore. Only the replaced database has them.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use anyhow::{Context, Result, ensure};

use super::{
    Evidence,
    extractor::{Extractor, extracting},
};
use crate::{
    model::{ChannelId, Hmac, NodeId, codec},
    store::{self, Db, Location, Placed, Undone, Unlock, offline::Reader},
};

const RECORDS_PER_READ: u64 = 2000;
const RECALLS_PER_COMMIT: usize = 20;
const KEY_PARTS: u16 = 4096;

impl Evidence {
    /// The caller holds the lock on the archives.
    pub(super) async fn extract_undone(&self) -> Result<()> {
        for restore in self.store.read(|db| db.unextracted_restores()).await? {
            let location = self.location.clone();
            let undone = restore.clone();
            let is_whole = extracting(&self.store, move |extractor| copy_all(&location, undone, extractor)).await?;
            // A withdrawal that came while this was being read did not know all the recipients.
            for ids in self.store.read_aside(|db| db.withdrawn_ids()).await?.chunks(RECALLS_PER_COMMIT) {
                let ids = ids.to_vec();
                self.store.write(move |tx| ids.iter().try_for_each(|id| tx.recall_undone(*id))).await?;
            }
            self.store.write(move |tx| tx.note_extracted(&restore, is_whole)).await?;
        }
        Ok(())
    }
}

/// The replaced database may itself have been restored a moment before. Returns whether nothing is missing.
fn copy_all(location: &Location, restore: Undone, extractor: &mut Extractor) -> Result<bool> {
    let mut ours = Reader::open(location)?;
    let mut backup = ours.read(|db| db.streams())?;
    backup.retain(|stream| stream.node < restore.node);
    let backup = backup.into_iter().map(|stream| (stream.node, stream.last.max(stream.sealed))).collect();
    let mut copier = Copier { ours, backup, extractor, is_whole: true, goes_on: false };
    let mut waiting = vec![restore.replaced];
    let mut seen = HashSet::new();
    while let Some(name) = waiting.pop() {
        if !seen.insert(name.clone()) {
            continue;
        }
        let path = name.map(|name| location.state_dir.join(name)).context("no copy of it was kept");
        match path.and_then(|path| copier.copy(&path)) {
            Ok(earlier) => waiting.extend(earlier.into_iter().map(|restore| restore.replaced)),
            Err(error) => {
                tracing::warn!("disclosures may be missing, since the replaced database cannot be read: {error:#}");
                copier.is_whole = false;
            }
        }
    }
    Ok(copier.is_whole && copier.goes_on)
}

struct Copier<'a> {
    ours: Reader,
    /// How far each stream had come in the backup.
    backup: HashMap<NodeId, u64>,
    extractor: &'a mut Extractor,
    is_whole: bool,
    /// Whether any of the replaced databases went on from the backup.
    goes_on: bool,
}

impl Copier<'_> {
    /// Returns the restores that this one had yet to read.
    fn copy(&mut self, path: &Path) -> Result<Vec<Undone>> {
        let mut theirs = Reader::open_file(path, &Unlock::Open(self.ours.vault()))?;
        let installation = self.ours.read(|db| db.installation())?;
        ensure!(theirs.read(|db| db.installation())? == installation, "it is another installation's");
        self.copy_records(&mut theirs)?;

        let mut channels = HashMap::new();
        for channel in theirs.read(|db| db.all_channels())? {
            match self.ours.read(|db| db.find_channel(&channel.name, &channel.kind))? {
                Some(ours) => drop(channels.insert(channel.id, ours.id)),
                None => self.is_whole &= channel.head.0 == 0,
            }
        }
        for (&from, &into) in &channels {
            let mut after = (0, Vec::new());
            loop {
                let rows = theirs.read(|db| db.extracts_after(from, &mut after, into))?;
                if rows.is_empty() {
                    break;
                }
                for row in rows {
                    self.keep_ties(&mut theirs, row.publishes()?)?;
                    self.extractor.push(row)?;
                }
            }
        }
        for part in 0..KEY_PARTS {
            let keyed = theirs.read(|db| db.keyed_part(part))?;
            if !keyed.is_empty() {
                let undone = self.ours.read(|db| undone_among(db, keyed, &channels))?;
                self.extractor.keep_keys(undone)?;
            }
        }
        self.is_whole &= theirs.read(|db| db.lossy_restores())?.is_empty();
        Ok(theirs.read(|db| db.unextracted_restores())?)
    }

    fn copy_records(&mut self, theirs: &mut Reader) -> Result<()> {
        let streams = theirs.read(|db| db.streams())?;
        let ends: HashMap<_, _> = streams.iter().map(|stream| (stream.node, stream.last.max(stream.sealed))).collect();
        self.goes_on |= self.backup.iter().all(|(node, end)| ends.get(node) >= Some(end));
        for stream in streams {
            let known = self.backup.get(&stream.node).copied().unwrap_or(0);
            for after in (known..stream.last).step_by(RECORDS_PER_READ as usize) {
                let mut published = Vec::new();
                for record in theirs.read(|db| db.records(stream.node, after, after + RECORDS_PER_READ))? {
                    let entry = codec::decode(&record.bytes)?;
                    self.extractor.enter(&entry)?;
                    let channel = self.extractor.channel_of(&entry.record);
                    published.extend(channel.and_then(|channel| Placed::by_publish(channel, &entry.record)));
                }
                self.keep_ties(theirs, published)?;
            }
        }
        Ok(())
    }

    /// So that a withdrawal of what the restore took away still finds its recipients, and keeps its content out.
    fn keep_ties(&mut self, theirs: &mut Reader, messages: Vec<Placed>) -> Result<()> {
        let undone = self.ours.read(|db| {
            let mut undone = Vec::new();
            for message in messages {
                undone.extend(is_undone(db, &message)?.then_some(message));
            }
            Ok(undone)
        })?;
        let (ties, lineages) = theirs.read(|db| {
            let (mut ties, mut lineages) = (Vec::new(), Vec::new());
            for message in undone {
                ties.extend(db.ties_of(message.id)?.into_iter().map(|hmac| (message.clone(), hmac)));
                lineages.push(db.lineage_of(message.id)?);
            }
            Ok((ties, lineages))
        })?;
        // First, since the ties let it be withdrawn.
        self.extractor.keep_lineages(lineages)?;
        self.extractor.keep_keys(ties)
    }
}

/// Whether this database does not have the message in the same place.
fn is_undone(db: &mut Db<'_>, message: &Placed) -> store::Result<bool> {
    Ok(db.find_message(message.id)?.map(Placed::from).as_ref() != Some(message))
}

fn undone_among(
    db: &mut Db<'_>,
    keyed: Vec<(Placed, Hmac)>,
    channels: &HashMap<ChannelId, ChannelId>,
) -> store::Result<Vec<(Placed, Hmac)>> {
    let mut undone = Vec::new();
    for (message, hmac) in keyed {
        let Some(&channel) = channels.get(&message.channel) else { continue };
        let message = Placed { channel, ..message };
        if is_undone(db, &message)? {
            undone.push((message, hmac));
        }
    }
    Ok(undone)
}
