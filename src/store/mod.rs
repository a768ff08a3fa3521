//! All that is kept, and all SQL.
//!
//! An operation is a plain function over [`Db`] (reading) or [`Tx`] (writing), run on the store's
//! own threads. Only `sqlite`, `files` and `migrate` know which database is underneath.

mod cache;
mod channels;
mod clock;
mod cursors;
mod exceptions;
mod feed;
pub mod files;
mod grants;
mod keys;
mod messages;
mod migrate;
mod records;
mod signals;
mod sql;
mod sqlite;
mod step;
mod threads;
mod tx;

use std::{path::Path, sync::Arc, time::Duration};

pub use cursors::{Impact, Loaded, Version};
pub use feed::{Feed, Found, Wanted};
pub use files::StateDir;
pub use keys::{Key, KeyStatus};
pub use messages::Listed;
pub use records::{LogFilter, StoredRecord};
pub use signals::Signals;
pub use step::{Attempt, Settled, Stepped};
use threads::Threads;
use tokio::sync::{mpsc, oneshot};
pub use tx::{Db, Tx};

use crate::model::Refusal;

/// How long a caller waits for room in the store's queues.
const QUEUE_WAIT: Duration = Duration::from_secs(10);

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Not a failure: the operation looked, and said no.
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the disk is full")]
    Full,
    #[error("the database failed: {0}")]
    Failed(String),
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Failed(format!("stored JSON is unusable: {error}"))
    }
}

#[derive(Clone)]
pub struct Store {
    threads: Arc<Threads>,
    shared: Arc<Shared>,
}

/// What the store's threads and its users both see.
#[derive(Default)]
struct Shared {
    cache: cache::Cache,
    clock: clock::Clock,
    signals: Signals,
}

impl Store {
    /// Takes the state folder for this process, creating or migrating the database in it.
    pub fn open(state_dir: &Path) -> anyhow::Result<Self> {
        let shared = Arc::<Shared>::default();
        let threads = Threads::start(StateDir::lock(state_dir)?, &shared)?;
        Ok(Self { threads: Arc::new(threads), shared })
    }

    /// Runs `operation` in a transaction, and returns once that is synced to disk.
    ///
    /// It shares the transaction with whatever else is waiting. If one of those fails, the others are
    /// run again, so `operation` must have no effect but through `Tx`.
    pub async fn write<T, F>(&self, operation: F) -> Result<T>
    where
        T: Send + 'static,
        F: Fn(&mut Tx<'_>) -> Result<T> + Send + 'static,
    {
        let (job, answer) = threads::write_job(operation);
        submit(&self.threads.writes, job, answer).await
    }

    /// Runs `operation` on one snapshot. It must be brief: an open snapshot keeps the WAL growing.
    pub async fn read<T, F>(&self, operation: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&mut Db<'_>) -> Result<T> + Send + 'static,
    {
        let (job, answer) = threads::read_job(operation);
        submit(&self.threads.reads, job, answer).await
    }

    pub fn signals(&self) -> &Signals {
        &self.shared.signals
    }

    pub fn state_dir(&self) -> &StateDir {
        &self.threads.state_dir
    }

    /// Whether the writer thread runs, and is not stuck in one transaction.
    pub fn is_alive(&self) -> bool {
        self.threads.is_alive()
    }
}

async fn submit<J, T>(queue: &mpsc::Sender<J>, job: J, answer: oneshot::Receiver<Result<T>>) -> Result<T> {
    queue.send_timeout(job, QUEUE_WAIT).await.map_err(|_| Error::Failed("it is not keeping up".into()))?;
    answer.await.map_err(|_| Error::Failed("the operation was abandoned".into()))?
}
