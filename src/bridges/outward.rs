//! From a channel to a destination outside this server.

use std::collections::HashSet;

use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::sync::{Notify, futures::Notified};

use super::{Mode, endpoint::Destination};
use crate::{
    delivery::{Blame, Outlet, Prepared, Report},
    model::{Message, Run, Sequence, batch::Batch, via},
    protocol::xroad::ServiceId,
};

pub struct Outward {
    destination: Box<dyn Destination>,
    mode: Mode,
    /// Taken from batches that failed as a whole. Looking for one refused message must not repeat the others.
    arrived: Mutex<HashSet<(Run, Sequence)>>,
    progress: Notify,
}

impl Outward {
    pub fn new(destination: Box<dyn Destination>, mode: Mode) -> Self {
        Self { destination, mode, arrived: Mutex::default(), progress: Notify::new() }
    }

    pub fn place(&self) -> &str {
        self.destination.place()
    }

    /// Ends when the next attempt does.
    pub fn progress(&self) -> Notified<'_> {
        self.progress.notified()
    }

    async fn hand_over(&self, batch: &Batch, signed: Prepared) -> Report {
        let (mut rest, run) = (batch.clone(), batch.run);
        {
            let (mut arrived, first) = (self.arrived.lock(), batch.entries.first().map(|entry| entry.message.sequence));
            arrived.retain(|(of, sequence)| *of == run && Some(*sequence) >= first);
            rest.entries.retain(|entry| !arrived.contains(&(run, entry.message.sequence)));
        }
        let report =
            if rest.entries.is_empty() { Report::delivered() } else { self.destination.send(&rest, signed).await };
        self.arrived.lock().extend(report.arrived.iter().map(|sequence| (run, *sequence)));
        self.progress.notify_waiters();
        report
    }
}

impl Outlet for Outward {
    fn send<'a>(&'a self, batch: &'a Batch, signed: Prepared) -> BoxFuture<'a, Report> {
        self.hand_over(batch, signed).boxed()
    }

    fn ready(&self) -> BoxFuture<'_, Result<(), Report>> {
        self.destination.ready().map_err(|outage| Report::outage(Blame::Unknown, outage)).boxed()
    }

    fn recipient(&self) -> Option<ServiceId> {
        self.destination.recipient()
    }

    fn batch_max(&self) -> u32 {
        self.destination.batch_max()
    }

    fn wants(&self, message: &Message) -> bool {
        !via::lists(&message.envelope, self.place())
    }

    fn is_at_most_once(&self) -> bool {
        self.mode == Mode::AtMostOnce
    }
}
