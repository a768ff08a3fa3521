//! Moving old sealed records to files. They leave the database only once their file has been read back and checked.

use std::{fs::DirBuilder, ops::RangeInclusive, os::unix::fs::DirBuilderExt, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use tokio::task::spawn_blocking;

use super::{
    Audit, Evidence, Settings, archive,
    block::{Block, records_under, stored_certificates},
};
use crate::{
    alarms::Subject,
    model::{Event, Record, Timestamp},
    store::{Location, offline::Reader},
};

/// A file is closed once it has this many records, or seals.
const RECORDS_PER_FILE: u64 = 200_000;
const SEALS_PER_FILE: u64 = 10_000;

impl Evidence {
    pub(super) async fn archive_forever(&self) {
        loop {
            let every =
                |retention: Duration| (retention / 10).clamp(Duration::from_millis(100), Duration::from_hours(6));
            self.pause(|settings| settings.retention.map_or(Duration::MAX, every)).await;
            match self.archive().await {
                Ok(()) => self.alarms.clear(&Subject::Archive),
                Err(error) => {
                    self.alarms.raise(Subject::Archive, format!("old records stay in the database: {error:#}"))
                }
            }
        }
    }

    async fn archive(&self) -> Result<()> {
        loop {
            let _alone = self.archives.lock().await;
            let (location, settings) = (self.location.clone(), self.settings.load_full());
            let Some(seals) = spawn_blocking(move || write_next(&location, &settings)).await?? else { return Ok(()) };
            // Logged first, so that no record is ever missing without a word of why.
            let event = Event::Archive { first_seal: *seals.start(), last_seal: *seals.end() };
            self.store.write(move |tx| tx.log(&Record::of_server(event.clone()))).await?;
            for seal in seals {
                self.store.write(move |tx| tx.remove_archived(seal)).await?;
            }
        }
    }
}

/// Returns the seals in the new file, if any were due.
fn write_next(location: &Location, settings: &Arc<Settings>) -> Result<Option<RangeInclusive<u64>>> {
    let mut reader = Reader::open(location)?;
    let Some(seals) = due(&mut reader, settings)? else { return Ok(None) };
    if let Some(rest) = already_filed(&mut reader, &settings.archive_dir, *seals.start())? {
        return Ok(Some(rest));
    }
    let path = archive::path_for(&settings.archive_dir, *seals.start());
    let certificates = reader.read(|db| Ok(stored_certificates(db)))??;
    let blocks = seals.clone().map(|number| {
        let block = reader.read(|db| db.seal_after(number - 1)?.map(|seal| Block::load(db, seal)).transpose())?;
        block.context("a seal has vanished")
    });
    let written = DirBuilder::new().recursive(true).mode(0o700).create(&settings.archive_dir).map_err(Into::into);
    written
        .and_then(|()| archive::write(&path, &seals, &certificates, blocks))
        .with_context(|| format!("cannot write {}", path.display()))?;

    let mut audit = Audit::new(None, None);
    audit.archive(&path, u64::MAX);
    if let Some(fault) = audit.finish_archive().faults.first() {
        std::fs::remove_file(&path)?;
        bail!("{fault}; run `messageroom log verify`");
    }
    Ok(Some(seals))
}

/// The seals from `first` on that the newest file holds, as after a run that was cut short. No file is
/// ever written over: one from before a restore may be the only copy of its records.
fn already_filed(reader: &mut Reader, folder: &Path, first: u64) -> Result<Option<RangeInclusive<u64>>> {
    let Some(path) = archive::list(folder)?.pop() else { return Ok(None) };
    let file = archive::Archive::open(&path).with_context(|| path.display().to_string())?;
    let seals = file.seals.clone();
    if *seals.end() < first {
        return Ok(None);
    }
    let mut is_ours = seals.contains(&first);
    for (number, block) in seals.clone().zip(file) {
        let block = block.with_context(|| path.display().to_string())?;
        is_ours &=
            number < first || reader.read(|db| db.seal_after(number - 1))?.is_some_and(|seal| seal.bytes == block.seal);
    }
    ensure!(is_ours, "{} is from before a restore; move it to another folder", path.display());
    Ok(Some(first..=*seals.end()))
}

fn due(reader: &mut Reader, settings: &Settings) -> Result<Option<RangeInclusive<u64>>> {
    let Some(retention) = settings.retention else { return Ok(None) };
    // The oldest seal in the database may be one whose records have gone already.
    let archived = reader.read(|db| match db.seal_after(0)? {
        Some(oldest) => Ok(oldest.number - u64::from(!records_under(db, &oldest)?.is_empty())),
        None => Ok(0),
    })?;
    let (mut last, mut records) = (archived, 0);
    while records < RECORDS_PER_FILE
        && last - archived < SEALS_PER_FILE
        && let Some(seal) = reader.read(|db| db.seal_after(last))?
        && Timestamp::now().since(seal.at) >= retention
        && (seal.token.is_some() || settings.timestamping.authorities.is_empty())
    {
        (last, records) = (seal.number, records + seal.last.saturating_sub(seal.first) + 1);
    }
    Ok((last > archived).then_some(archived + 1..=last))
}
