//! One writer thread that commits whatever is waiting in one transaction, and a few readers.

use std::{
    fs::File,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, atomic::Ordering::Relaxed},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::{
    Db, Error, Result, Shared, StateDir, Store, Tx,
    backend::{Backend, Scope},
    checkpointer::Checkpointer,
    high_water::Mark,
    notice::Notice,
    readers::{self, ReadJob},
    unwritten::ContextCache,
};
use crate::telemetry::metrics::Metrics;

const QUEUE_MAX: usize = 4096;
const GROUP_MAX: usize = 1024;
/// A transaction takes no more work once it has run this long, so that no group holds up the next.
const GROUP_TIME_MAX: Duration = Duration::from_millis(50);
const STUCK_AFTER: Duration = Duration::from_secs(120);
/// How long emptying the WAL may wait for readers: when somebody waits for that, and when only writers do.
const TIDY_WAIT: Duration = Duration::from_secs(5);
const BRIEF_TIDY_WAIT: Duration = Duration::from_millis(100);
const TIDY_GAP: Duration = Duration::from_secs(2);

pub trait WriteJob: Send {
    fn scope(&self) -> Scope;
    /// An error means that the transaction is spoilt, and must go on without this job.
    fn run(&mut self, tx: &mut Tx<'_>) -> Result<()>;
    fn finish(self: Box<Self>, committed: Result<()>);
}

struct Write<T, F> {
    scope: Scope,
    operation: F,
    result: Option<Result<T>>,
    answer: oneshot::Sender<Result<T>>,
}

impl<T: Send, F: Fn(&mut Tx<'_>) -> Result<T> + Send> WriteJob for Write<T, F> {
    fn scope(&self) -> Scope {
        self.scope
    }

    fn run(&mut self, tx: &mut Tx<'_>) -> Result<()> {
        if self.scope != Scope::Publish {
            tx.save_last_room()?;
        }
        let before = tx.writes;
        self.result = Some(match guarded(|| (self.operation)(tx)) {
            Ok(value) => Ok(value),
            // A refusal that wrote nothing leaves nothing to undo.
            Err(refusal @ Error::Refused(_)) if tx.writes == before => Err(refusal),
            Err(error) => return Err(error),
        });
        Ok(())
    }

    fn finish(self: Box<Self>, committed: Result<()>) {
        if let Some(result) = committed.err().map(Err).or(self.result) {
            // The caller may have stopped waiting.
            self.answer.send(result).ok();
        }
    }
}

pub fn write_job<T, F>(scope: Scope, operation: F) -> (Box<dyn WriteJob>, oneshot::Receiver<Result<T>>)
where
    T: Send + 'static,
    F: Fn(&mut Tx<'_>) -> Result<T> + Send + 'static,
{
    let (answer, receiver) = oneshot::channel();
    (Box::new(Write { scope, operation, result: None, answer }), receiver)
}

/// A bug in one operation must not take the thread, and with it every other, down.
pub(super) fn guarded<T>(operation: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(operation)).unwrap_or_else(|_| Err(Error::Failed("an operation panicked".into())))
}

/// When the transaction in progress began.
type BusySince = Arc<Mutex<Option<Instant>>>;

/// Fields drop in order: closing the queues ends the threads, and only then is the folder unlocked.
pub struct Threads {
    pub writes: mpsc::Sender<Box<dyn WriteJob>>,
    pub reads: mpsc::Sender<ReadJob>,
    _running: Joined,
    _database: Option<Arc<File>>,
    busy_since: BusySince,
    metrics: Arc<Metrics>,
    aside: Arc<Semaphore>,
    pub state_dir: StateDir,
}

impl Store {
    /// [`Store::read`] for an operator's view. These take turns, which leaves the other readers to deliveries.
    pub async fn read_aside<T, F>(&self, operation: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&mut Db<'_>) -> Result<T> + Send + 'static,
    {
        let turn = tokio::time::timeout(super::QUEUE_WAIT, self.threads.aside.clone().acquire_owned()).await;
        let turn = turn.map_err(|_| Error::Failed("it is not keeping up".into()))?;
        // The turn lasts as long as the read does, even if the caller hangs up.
        let read = self.read(move |db| {
            let _turn = turn;
            operation(db)
        });
        read.await
    }

    pub fn metrics(&self) -> &Metrics {
        &self.threads.metrics
    }
}

struct Joined(Vec<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        self.0.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Threads {
    pub fn start(
        state_dir: StateDir,
        writer: Box<dyn Backend>,
        checkpointer: Option<Checkpointer>,
        readers: Vec<Box<dyn Backend>>,
        mark: Mark,
        shared: &Arc<Shared>,
    ) -> std::io::Result<Self> {
        let busy_since = BusySince::default();
        let metrics = Arc::<Metrics>::default();
        let _database = checkpointer.as_ref().map(|checkpointer| checkpointer.file.clone());
        let writer = Writer {
            database: writer,
            checkpointer,
            mark,
            next_tidy: Instant::now(),
            has_long_reader: false,
            shared: shared.clone(),
            busy_since: busy_since.clone(),
            metrics: metrics.clone(),
            contexts: ContextCache::default(),
        };
        let (writes, queue) = mpsc::channel(QUEUE_MAX);
        let mut running = vec![thread::Builder::new().name("store-writer".into()).spawn(|| writer.run(queue))?];

        let (reads, queue) = mpsc::channel::<ReadJob>(QUEUE_MAX);
        running.extend(readers::start(readers, queue)?);
        Ok(Self {
            writes,
            reads,
            _running: Joined(running),
            _database,
            busy_since,
            metrics,
            aside: Arc::new(Semaphore::new(1)),
            state_dir,
        })
    }

    pub fn is_alive(&self) -> bool {
        !self.writes.is_closed() && self.busy_since.lock().is_none_or(|since| since.elapsed() < STUCK_AFTER)
    }
}

struct Writer {
    database: Box<dyn Backend>,
    checkpointer: Option<Checkpointer>,
    /// How far this node's stream is known to be committed.
    mark: Mark,
    next_tidy: Instant,
    /// Whether one kept the WAL from being emptied the last time.
    has_long_reader: bool,
    shared: Arc<Shared>,
    busy_since: BusySince,
    metrics: Arc<Metrics>,
    contexts: ContextCache,
}

enum Spoilt {
    /// By the job at this index.
    Job(usize, Error),
    Whole(Error),
}

impl Writer {
    fn run(mut self, mut queue: mpsc::Receiver<Box<dyn WriteJob>>) {
        let mut waiting = Vec::new();
        while !waiting.is_empty() || queue.blocking_recv_many(&mut waiting, GROUP_MAX) > 0 {
            *self.busy_since.lock() = Some(Instant::now());
            self.shared.stall.begin_work();
            let result = self.transact(&mut waiting);
            self.database.roll_back();
            *self.busy_since.lock() = None;
            self.shared.stall.end();
            match result {
                Ok(done) => waiting.drain(..done).for_each(|job| job.finish(Ok(()))),
                Err(Spoilt::Job(index, error)) => {
                    self.metrics.rollbacks.inc();
                    waiting.remove(index).finish(Err(error));
                }
                Err(Spoilt::Whole(error)) => {
                    if matches!(error, Error::Full) {
                        // Pruning, which frees more, needs some room itself.
                        self.database.tidy(TIDY_WAIT);
                    }
                    waiting.drain(..).for_each(|job| job.finish(Err(error.clone())));
                }
            }
        }
        self.checkpointer = None;
        // So that a copy of the one file, taken after a clean stop, is whole.
        self.database.tidy(TIDY_WAIT);
    }

    /// Commits the first of `jobs`, and returns how many.
    fn transact(&mut self, jobs: &mut [Box<dyn WriteJob>]) -> Result<usize, Spoilt> {
        let scope = jobs.iter().map(|job| job.scope()).max().unwrap_or(Scope::Own);
        let mut tx =
            Tx::begin(&mut *self.database, scope, self.shared.node, &self.shared.clock).map_err(Spoilt::Whole)?;
        tx.log.contexts = self.contexts.clone();
        if self.shared.superseded.is_cancelled() || !tx.continues(self.mark).map_err(Spoilt::Whole)? {
            self.shared.superseded.cancel();
            return Err(Spoilt::Whole(Error::Failed("it has gone back in time, or was restored".into())));
        }
        let started = Instant::now();
        let mut done = 0;
        while let Some(job) = jobs.get_mut(done).filter(|_| done == 0 || started.elapsed() < GROUP_TIME_MAX) {
            job.run(&mut tx).map_err(|error| Spoilt::Job(done, error))?;
            done += 1;
        }
        let has_written = tx.writes > 0;
        let has_changed_data = tx.writes > tx.clock_writes;
        let tally = std::mem::take(&mut tx.log.tally);
        let last_record = tx.log.end.map(|end| end.last);
        self.shared.stall.begin_commit();
        let notices = tx.commit().map_err(Spoilt::Whole)?;
        self.shared.stall.begin_work();
        if let Some(n) = last_record.filter(|n| *n > self.mark.n) {
            self.mark.n = n;
            self.shared.high_water.set_own(self.mark);
        }
        if has_written {
            self.checkpointer.iter().for_each(Checkpointer::note_commit);
            self.metrics.note_commit(started.elapsed(), tally);
        }
        if has_changed_data {
            self.metrics.note_change();
        }
        self.clear_wal(&notices);
        notices.into_iter().for_each(|notice| self.announce(notice));
        Ok(done)
    }

    /// Removed bodies stay in the WAL until it is emptied. What a reader prevents is tried again after later
    /// transactions, of which the health probe makes enough.
    fn clear_wal(&mut self, notices: &[Notice]) {
        let is_erasure = notices.iter().any(|notice| matches!(notice, Notice::Erased));
        let is_withdrawal = notices.iter().any(|notice| matches!(notice, Notice::Withdrawn));
        let holds_removed = &self.shared.wal_holds_removed;
        if is_withdrawal || notices.iter().any(|notice| matches!(notice, Notice::Expired)) {
            holds_removed.store(true, Relaxed);
        }
        let is_due = holds_removed.load(Relaxed) && Instant::now() >= self.next_tidy;
        if is_erasure || is_due || (is_withdrawal && !self.has_long_reader) {
            self.has_long_reader = !self.database.tidy(if is_erasure { TIDY_WAIT } else { BRIEF_TIDY_WAIT });
            holds_removed.store(self.has_long_reader, Relaxed);
            self.next_tidy = Instant::now() + TIDY_GAP;
        }
    }

    fn announce(&self, notice: Notice) {
        let Shared { cache, signals, .. } = &*self.shared;
        match notice {
            Notice::Appended { channel, cache_epoch, messages } => {
                let Some((first, last)) = messages.first().zip(messages.last()) else { return };
                for cached in messages.iter().filter_map(|message| message.cached.clone()) {
                    cache.insert(channel, cache_epoch, cached);
                }
                let tags = messages.iter().map(|message| (message.sequence, &message.tags[..]));
                signals.announce(channel, first.sequence - 1, last.sequence, tags);
            }
            Notice::Cursor(cursor) => signals.touch(cursor),
            Notice::Withdrawn | Notice::Erased => cache.clear(),
            Notice::Expired => {}
            Notice::Nodes => signals.nodes.notify_one(),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        model::{Actor, Event, Record, Refusal},
        store::{Error, Result, Tx},
    };

    fn log(tx: &mut Tx<'_>) -> Result<u64> {
        tx.log(&Record::of_server(Event::Release { by: Actor::Operator }))
    }

    #[tokio::test]
    async fn a_job_that_fails_or_panics_leaves_no_trace_and_spares_its_group() {
        let (_folder, store) = crate::store::temporary();
        let (first, refused, panicked, last) = tokio::join!(
            store.write(log),
            store.write(|tx| log(tx).and(Err::<(), _>(Refusal::NoRoute.into()))),
            store.write(|tx| log(tx).map(|_| panic!("a bug"))),
            store.write(log),
        );
        assert_eq!((first.unwrap(), last.unwrap()), (1, 2));
        assert!(matches!((refused, panicked), (Err(Error::Refused(_)), Err::<(), _>(Error::Failed(_)))));
        assert_eq!(store.metrics().rollbacks.get(), 2);
        assert!(store.is_alive());
    }
}
