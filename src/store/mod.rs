//! All that is kept, and all SQL.
//!
//! An operation is a plain function over [`Db`] (reading) or [`Tx`] (writing), run on the store's
//! own threads. Each is written once: only a [`backend::Backend`] knows which database is underneath.

mod admission;
mod append;
mod archives;
mod backend;
mod bridges;
mod browse;
mod cache;
mod calls;
mod channels;
mod checkpointer;
mod clock;
mod copy;
mod cursors;
mod dead_letters;
mod disclosures;
mod due;
mod encryption;
mod envelopes;
mod erasures;
mod extracts;
mod feed;
mod files;
mod first_loads;
mod followed;
mod for_members;
mod grants;
mod high_water;
mod holds;
mod ids;
mod incoming;
mod index;
mod interests;
mod keys;
mod losses;
mod messages;
mod migrate;
mod move_log;
mod nodes;
mod notice;
pub mod offline;
mod old_bridges;
mod old_copies;
mod origins;
mod paths;
pub mod postgres;
mod reach;
mod readers;
mod recalls;
mod recopied;
mod records;
mod regrouped;
mod replaced;
mod requeued;
mod reserve;
mod restored_recalls;
mod restores;
mod restricted;
mod retentions;
mod revoked;
mod roles;
mod saved_time;
mod seals;
mod search;
mod secret;
mod served;
mod signals;
mod snapshots;
mod sources;
mod spent_keys;
mod sql;
mod sqlite;
mod stall;
mod step;
mod sweep;
mod tags;
mod threads;
mod tickets;
mod tokens;
mod tx;
mod undone;
mod unfinished;
mod unwritten;
mod upgrade;
mod vacuum;
mod withdrawal;

use std::{
    ops::RangeInclusive,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64},
    },
    time::Duration,
};

pub use admission::{Admission, Admitted, Clearance, NoRules, Packed, Rules, check_related_keys};
use anyhow::Context;
pub use append::Provenance;
pub use archives::{ArchiveRow, ArchivedThrough};
use backend::Backend;
pub use backend::Scope;
pub use bridges::{DeadArrival, Derived};
pub use cursors::{Impact, Loaded, Version};
pub use disclosures::Placed;
pub use due::Checked;
pub use encryption::{Encryption, Locked, Part, Protection, SpareKey, StorageKey, Unlock, Vault, rekey};
pub use erasures::Erasure;
pub use extracts::ExtractRow;
pub use feed::{Feed, Found, Wanted};
pub use files::StateDir;
pub use followed::{FollowedKey, KeyList};
pub use grants::{GrantCounts, NewGrant};
use high_water::HighWater;
pub use index::TypedKey;
pub use interests::Interest;
pub use keys::{Key, KeyStatus};
pub use messages::Listed;
pub use nodes::{Holding, Node, Offer};
pub use old_copies::LeftBy;
pub use origins::{RemovedOrigin, Route};
pub use reach::{FoundBy, Reached};
pub use recopied::Remainder;
pub use records::{LogKey, StoredRecord};
pub use regrouped::Lineage;
pub use replaced::{LaterAccess, LaterReader, Replaced};
pub use restores::{Access, Choices, Restore};
pub use restricted::RestrictedKey;
pub use revoked::{Narrowed, RevokedBacklog};
pub use roles::{Administrator, Assignment, Holder, Operator, Reach, Role, ServerAdministrator, WholeServer};
pub use saved_time::{SAVE_TIME_EVERY, WrongClock};
pub use seals::{StoredSeal, Stream};
pub use search::LogFilter;
pub use signals::Signals;
pub use snapshots::Snapshot;
pub use sources::{Fingerprint, HopId, HopProgress};
pub use step::{Effect, Logged, Settled, Step, Unlogged};
pub use sweep::Sweep;
use threads::Threads;
pub use tickets::Ticket;
pub use tokens::NamedToken;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tx::write_alone;
pub use tx::{Db, Tx};
pub use undone::Undone;
pub use upgrade::Unindexed;

use crate::{
    accounts::Accounts,
    model::{NodeId, Refusal, Timestamp, codec},
};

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

impl From<codec::Error> for Error {
    fn from(error: codec::Error) -> Self {
        Self::Failed(format!("a stored record or envelope is unusable: {error}"))
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Failed(format!("stored JSON is unusable: {error}"))
    }
}

/// Where everything is kept.
#[derive(Clone, PartialEq, Eq)]
pub struct Location {
    pub state_dir: PathBuf,
    /// Without this, SQLite in the state folder.
    pub postgres: Option<postgres::Settings>,
    pub unlock: Unlock,
}

/// What is done to a database that has gone back in time, and the name of what it came from.
pub type Restored = fn(&mut Tx<'_>, &str) -> Result<()>;

#[derive(Clone)]
pub struct Store {
    threads: Arc<Threads>,
    shared: Arc<Shared>,
}

/// What the store's threads and its users both see.
struct Shared {
    node: NodeId,
    cache: cache::Cache,
    signals: Signals,
    postgres: Option<postgres::Settings>,
    vault: Vault,
    clock: clock::Clock,
    high_water: HighWater,
    /// Cancelled once the database has gone back in time, since all that this process remembers may then be wrong.
    superseded: CancellationToken,
    wal_holds_removed: AtomicBool,
    min_free_space: AtomicU64,
    accounts: Arc<Accounts>,
    stall: stall::Stall,
}

impl Store {
    /// Takes the state folder for this process, and creates or migrates the database. It blocks.
    pub fn open(location: &Location, restored: Restored) -> anyhow::Result<Self> {
        let state_dir = StateDir::lock(&location.state_dir)?;
        let superseded = CancellationToken::new();
        let marks = HighWater::read(state_dir.path())?;
        let high_water = HighWater::open(state_dir.path())?;
        let mut readers = Vec::<Box<dyn Backend>>::new();
        let (mut writer, node): (Box<dyn Backend>, _) = if let Some(settings) = &location.postgres {
            offline::ensure_moved(&state_dir, settings)?;
            let (writer, node) = postgres::join(settings, &location.unlock, restored, &marks, superseded.clone())?;
            readers.resize_with(readers::READERS, || Box::new(writer.another()));
            (Box::new(writer), node)
        } else {
            let mut writer = state_dir.open()?;
            encryption::unlock_for_server(&mut writer, &location.unlock)
                .with_context(|| format!("cannot open {}", state_dir.database().display()))?;
            let node = write_alone(&mut writer, |tx| {
                tx.restore_if_gone_back(restored, &marks)?;
                tx.last_stream()?.map_or_else(|| tx.start_stream(), Ok)
            })?;
            for _ in 0..readers::READERS {
                readers.push(Box::new(sqlite::Sqlite::reader(&state_dir.database())?));
            }
            (Box::new(writer), node)
        };
        let vault = writer.vault().clone();
        readers.iter_mut().for_each(|reader| *reader.vault() = vault.clone());
        write_alone(&mut *writer, |tx| tx.make_secret().and_then(|()| tx.link_old_derived()))?;
        let clock = write_alone(&mut *writer, |tx| tx.resume_clock())?;
        let mark = write_alone(&mut *writer, |tx| tx.mark_of(node))?.context("the database has just changed")?;
        high_water.set_own(mark);
        high_water.set_peers(&[]);

        let postgres = location.postgres.clone();
        let checkpointer =
            postgres.is_none().then(|| checkpointer::Checkpointer::start(&state_dir.database())).transpose()?;
        let shared = Arc::new(Shared {
            node,
            cache: Default::default(),
            signals: Signals::default(),
            postgres,
            vault,
            clock,
            high_water,
            superseded,
            // The last run may have ended before it could empty it.
            wal_holds_removed: AtomicBool::new(true),
            min_free_space: AtomicU64::new(0),
            accounts: Arc::default(),
            stall: Default::default(),
        });
        let threads = Threads::start(state_dir, writer, checkpointer, readers, mark, &shared)?;
        Ok(Self { threads: Arc::new(threads), shared })
    }

    /// Ends only if the database has gone back in time. Until then it follows what other nodes commit.
    pub async fn follow_database(self) {
        self.shared.superseded.run_until_cancelled(self.follow_peers()).await;
        tracing::error!("the database may have lost commits, which counts as a restore; this node must start again");
    }

    pub fn node(&self) -> NodeId {
        self.shared.node
    }

    pub fn vault(&self) -> &Vault {
        &self.shared.vault
    }

    /// For a reader of its own. It needs no key file, which `rekey` may change meanwhile.
    pub fn location(&self) -> Location {
        Location {
            state_dir: self.state_dir().path().to_owned(),
            postgres: self.shared.postgres.clone(),
            unlock: Unlock::Open(self.vault().clone()),
        }
    }

    /// Whether other nodes may be using the same database.
    pub fn is_shared(&self) -> bool {
        self.shared.postgres.is_some()
    }

    /// Runs `operation` in a transaction, and returns once that is synced to disk.
    ///
    /// It shares the transaction with whatever else is waiting. If one of those fails, the others are
    /// run again, so `operation` must have no effect but through `Tx`. A refusal after a write counts as a
    /// failure, so whatever a member can ask for is checked before anything is written.
    pub async fn write<T, F>(&self, operation: F) -> Result<T>
    where
        T: Send + 'static,
        F: Fn(&mut Tx<'_>) -> Result<T> + Send + 'static,
    {
        self.write_within(Scope::Any, operation).await
    }

    /// [`Store::write`] for an operation that other nodes need not stop for.
    pub async fn write_within<T, F>(&self, scope: Scope, operation: F) -> Result<T>
    where
        T: Send + 'static,
        F: Fn(&mut Tx<'_>) -> Result<T> + Send + 'static,
    {
        let (job, answer) = threads::write_job(scope, operation);
        submit(&self.threads.writes, job, answer).await
    }

    /// Runs `operation` on one snapshot. It must be brief: an open snapshot keeps the WAL growing.
    pub async fn read<T, F>(&self, operation: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&mut Db<'_>) -> Result<T> + Send + 'static,
    {
        let (job, answer) = readers::read_job(operation);
        submit(&self.threads.reads, job, answer).await
    }

    /// The earliest and the latest that the time of day may really be.
    pub fn time_bounds(&self) -> RangeInclusive<Timestamp> {
        self.shared.clock.now().bounds()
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

#[cfg(test)]
fn temporary() -> (tempfile::TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(
        &Location { state_dir: folder.path().into(), postgres: None, unlock: Unlock::WithoutKey },
        |_, _| Ok(()),
    )
    .unwrap();
    (folder, store)
}
