//! Keeps exactly one driver running for each cursor that needs one.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::{
    sync::Notify,
    task::{self, JoinSet},
    time::sleep,
};

use super::{
    Context,
    driver::Drivers,
    http_sender::HttpSender,
    leases::Leases,
    sink::{BridgeSinks, Sink},
};
use crate::{model::CursorId, telemetry::alarms::Subject};

const RESTART_DELAY: Duration = Duration::from_secs(1);

/// Tasks that start on demand, and again if they panic or were called for while ending.
struct Supervisor<F> {
    task: F,
    tasks: JoinSet<()>,
    cursors: HashMap<task::Id, CursorId>,
    /// Whether each was called for while it ran.
    running: HashMap<CursorId, bool>,
}

impl<F: Fn(CursorId) -> T, T: Future<Output = ()> + Send + 'static> Supervisor<F> {
    fn new(task: F) -> Self {
        Self { task, tasks: JoinSet::new(), cursors: HashMap::new(), running: HashMap::new() }
    }

    fn call_for(&mut self, cursor: CursorId) {
        match self.running.get_mut(&cursor) {
            Some(again) => *again = true,
            None => self.start(cursor, Duration::ZERO),
        }
    }

    fn start(&mut self, cursor: CursorId, delay: Duration) {
        // Unboxed, it would take room twice: as captured, and as awaited.
        let task = Box::pin((self.task)(cursor));
        let handle = self.tasks.spawn(async move {
            if !delay.is_zero() {
                sleep(delay).await;
            }
            task.await;
        });
        self.cursors.insert(handle.id(), cursor);
        self.running.insert(cursor, false);
    }

    /// Deals with the next task that ends; `None` if none is running.
    async fn reap(&mut self) -> Option<()> {
        let ended = self.tasks.join_next_with_id().await?;
        let cursor = self.cursors.remove(&ended.as_ref().map_or_else(task::JoinError::id, |(id, ())| *id))?;
        match (ended, self.running.remove(&cursor)) {
            (Err(error), _) => {
                tracing::error!("a delivery task failed, and is restarted: {error}");
                self.start(cursor, RESTART_DELAY);
            }
            (Ok(_), Some(true)) => self.start(cursor, Duration::ZERO),
            (Ok(_), _) => {}
        }
        Some(())
    }
}

pub struct Dispatcher {
    context: Arc<Context>,
    drivers: Arc<Drivers>,
    rescan: Notify,
}

impl Dispatcher {
    pub(super) fn new(context: Arc<Context>, http_sender: Arc<HttpSender>) -> Self {
        let leases = Leases::new(context.clone());
        let drivers = Drivers { context: context.clone(), http_sender, leases, bridge_sinks: BridgeSinks::default() };
        Self { context, drivers: Arc::new(drivers), rescan: Notify::new() }
    }

    /// Replaces them all. One that is the same `Arc` as before goes on undisturbed.
    pub fn set_bridge_sinks(&self, sinks: HashMap<CursorId, Arc<dyn Sink>>) {
        for cursor in self.drivers.bridge_sinks.replace(sinks) {
            self.context.store.signals().touch(cursor);
        }
    }

    /// Looks again for cursors that need a driver.
    pub(super) fn rescan(&self) {
        self.rescan.notify_one();
    }

    pub(super) async fn run(&self) {
        self.drivers.leases.share_during(self.dispatch()).await;
    }

    async fn dispatch(&self) {
        let mut drivers = Supervisor::new(|cursor| self.drivers.clone().drive(cursor));
        self.rescan();
        loop {
            tokio::select! {
                () = self.context.stop.cancelled() => break,
                () = self.rescan.notified() => {
                    self.active_cursors().await.into_iter().for_each(|cursor| drivers.call_for(cursor));
                }
                touched = self.context.store.signals().touched() => touched.into_iter().for_each(|cursor| drivers.call_for(cursor)),
                Some(()) = drivers.reap() => {}
            }
        }
        self.context.store.signals().nodes.notify_one();
        while drivers.tasks.join_next().await.is_some() {}
        // Bridges' sinks refer back to us, and would keep the store from closing.
        self.set_bridge_sinks(HashMap::new());
    }

    async fn active_cursors(&self) -> Vec<CursorId> {
        match self.context.store.read(|db| db.active_cursors()).await {
            Ok(cursors) => cursors,
            Err(error) => {
                self.context.alarms.raise(Subject::Store, error);
                sleep(RESTART_DELAY).await;
                self.rescan();
                Vec::new()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[tokio::test]
    async fn a_task_runs_again_after_a_panic_or_a_call_that_it_may_have_missed() {
        static RUNS: AtomicU32 = AtomicU32::new(0);
        let mut supervisor = Supervisor::new(|_| async { assert_ne!(RUNS.fetch_add(1, Ordering::SeqCst), 0, "a bug") });
        supervisor.call_for(CursorId(1));
        while supervisor.reap().await.is_some() {}
        assert_eq!(RUNS.load(Ordering::SeqCst), 2);

        (0..5).for_each(|_| supervisor.call_for(CursorId(1)));
        while supervisor.reap().await.is_some() {}
        assert_eq!(RUNS.load(Ordering::SeqCst), 4);
    }
}
