//! Copying SQLite's WAL into the main file beside the writer, which would otherwise stop for it.

use std::{
    fs::File,
    ops::Range,
    path::Path,
    sync::{
        Arc,
        mpsc::{SyncSender, sync_channel},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use super::sqlite::{Sqlite, stop_for_failed_sync};

const PAUSES: Range<Duration> = Duration::from_millis(10)..Duration::from_millis(250);
/// The pause is the one in which about this many pages are written.
const PAGES: u32 = 500;

/// The writer's own checkpoint still bounds the WAL, but finds little left to do.
pub struct Checkpointer {
    /// Closing it drops the locks of all our connections, so it must outlive them.
    pub file: Arc<File>,
    wake: Option<SyncSender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Checkpointer {
    pub fn start(path: &Path) -> anyhow::Result<Self> {
        let database = Sqlite::plain(path)?;
        let (wake, woken) = sync_channel(1);
        let file = Arc::new(File::open(path)?);
        let synced = file.clone();
        let checkpoint = move || {
            let mut pause = PAUSES.end;
            let mut before = 0;
            for () in woken {
                thread::park_timeout(pause);
                let checkpoint = database.checkpoint("PASSIVE");
                let Ok((_, pages)) = checkpoint.inspect_err(|error| tracing::debug!("cannot checkpoint: {error}"))
                else {
                    continue;
                };
                let new = u32::try_from(if pages < before { pages } else { pages - before }).unwrap_or(0).max(1);
                pause = (pause * PAGES / new).clamp(PAUSES.start, PAUSES.end);
                before = pages;
                // SQLite syncs only once it has caught up, which under load leaves all of that to the writer.
                if pause < PAUSES.end && synced.sync_data().is_err() {
                    stop_for_failed_sync();
                }
            }
        };
        Ok(Self {
            file,
            wake: Some(wake),
            thread: Some(thread::Builder::new().name("store-checkpoint".into()).spawn(checkpoint)?),
        })
    }

    pub fn note_commit(&self) {
        // If it is full, a checkpoint is coming anyway.
        self.wake.as_ref().map(|wake| wake.try_send(()));
    }
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        self.wake = None;
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            thread.join().ok();
        }
    }
}
