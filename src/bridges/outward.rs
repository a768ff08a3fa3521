//! From a channel to a sink outside this server: what a broker and another site have in common.

use std::collections::HashSet;

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::sync::{Notify, futures::Notified};

use super::Mode;
use crate::{
    delivery::{Prepared, Report, Sink, Unavailable},
    model::{Message, Run, Sequence, batch::Batch, via},
    protocol::xroad::ServiceId,
    store::Logged,
};

pub struct Outward {
    remote: Box<dyn Sink>,
    /// Its name in `X-Road-Room-Via`. A message that lists it is not sent.
    place: String,
    mode: Mode,
    /// Taken from batches that failed as a whole. Looking for one refused message must not repeat the others.
    arrived: Mutex<HashSet<(Run, Sequence)>>,
    progress: Notify,
}

impl Outward {
    pub fn new(remote: Box<dyn Sink>, place: String, mode: Mode) -> Self {
        Self { remote, place, mode, arrived: Mutex::default(), progress: Notify::new() }
    }

    pub fn place(&self) -> &str {
        &self.place
    }

    /// Ends when the next attempt does.
    pub fn progress(&self) -> Notified<'_> {
        self.progress.notified()
    }

    async fn hand_over(&self, batch: &Batch, signed: Logged<Prepared>) -> Report {
        let run = batch.run;
        let mut rest = batch.clone();
        {
            let first = batch.entries.first().map(|entry| entry.message.sequence);
            let mut arrived = self.arrived.lock();
            arrived.retain(|(of, sequence)| *of == run && Some(*sequence) >= first);
            rest.entries.retain(|entry| !arrived.contains(&(run, entry.message.sequence)));
        }
        let report = if rest.entries.is_empty() { Report::delivered() } else { self.remote.send(&rest, signed).await };
        self.arrived.lock().extend(report.arrived.iter().map(|sequence| (run, *sequence)));
        self.progress.notify_waiters();
        report
    }
}

impl Sink for Outward {
    fn send<'a>(&'a self, batch: &'a Batch, signed: Logged<Prepared>) -> BoxFuture<'a, Report> {
        self.hand_over(batch, signed).boxed()
    }

    fn ready(&self) -> BoxFuture<'_, Result<(), Unavailable>> {
        self.remote.ready()
    }

    fn recipient(&self) -> Option<ServiceId> {
        self.remote.recipient()
    }

    fn batch_max(&self) -> u32 {
        self.remote.batch_max()
    }

    fn wants(&self, message: &Message) -> bool {
        !via::lists(&message.envelope, self.place())
    }

    fn is_at_most_once(&self) -> bool {
        self.mode == Mode::AtMostOnce
    }
}
