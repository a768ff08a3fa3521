//! Copying SQLite's WAL into the main file beside the writer, which would otherwise stop for it.

use std::{
    path::Path,
    sync::mpsc::{SyncSender, sync_channel},
    thread::{self, JoinHandle},
    time::Duration,
};

use super::sqlite::Sqlite;

const PAUSE: Duration = Duration::from_millis(250);

/// The writer's own checkpoint still bounds the WAL, but finds little left to do.
pub struct Checkpointer {
    wake: Option<SyncSender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Checkpointer {
    pub fn start(path: &Path) -> anyhow::Result<Self> {
        let (database, (wake, woken)) = (Sqlite::plain(path)?, sync_channel(1));
        let checkpoint = move || {
            for () in woken {
                thread::park_timeout(PAUSE);
                if let Err(error) = database.checkpoint("PASSIVE") {
                    tracing::debug!("cannot checkpoint: {error}");
                }
            }
        };
        Ok(Self {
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
