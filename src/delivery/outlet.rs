//! Destinations that are not services, such as a bridge's. The one driver serves them too.

use std::{collections::HashMap, future::pending, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;

use super::{
    Delivery,
    cursor::Cursor,
    http_sender::Sink,
    outcome::{Outcome, Report},
    prepare::{Prepared, outcome_record},
};
use crate::{
    model::{BATCH_MAX, CursorId, Failure, Message, Timestamp, Verdict, batch::Batch},
    protocol::xroad::ServiceId,
    store::Settled,
};

pub trait Outlet: Send + Sync {
    /// Takes a batch for good, or says why not, within a bounded time. `signed` is its signed form,
    /// which is in the log by now. One that is declined is offered again in halves, down to a dead letter.
    fn send<'a>(&'a self, batch: &'a Batch, signed: Prepared) -> BoxFuture<'a, Report>;

    /// Asked before each attempt. An error is an outage in which nothing was sent or logged.
    fn ready(&self) -> BoxFuture<'_, Result<(), Report>> {
        async { Ok(()) }.boxed()
    }

    /// One that it does not want is passed over like one that a filter leaves out.
    fn wants(&self, _message: &Message) -> bool {
        true
    }

    /// Whom its batches are signed for, in place of the cursor's own target.
    fn recipient(&self) -> Option<ServiceId> {
        None
    }

    fn batch_max(&self) -> u32 {
        BATCH_MAX
    }

    /// How much of what is `due` to send now. It is not asked about a replay. `is_all` is false if
    /// more is waiting than one batch holds, and then waiting cannot make it longer.
    fn portion(&self, due: &Batch, _is_all: bool, _now: Timestamp) -> Portion {
        Portion::First(due.entries.len())
    }

    /// The cursor moves before the batch leaves, and whatever then fails becomes dead letters.
    fn is_at_most_once(&self) -> bool {
        false
    }

    /// Runs for as long as the cursor is active and this node's to move, and is then dropped.
    fn attend(&self) -> BoxFuture<'_, ()> {
        pending().boxed()
    }
}

pub enum Portion {
    /// At least one is sent.
    First(usize),
    /// Ask again after this long, or when a message arrives.
    Later(Duration),
}

#[derive(Default)]
pub struct Outlets(Mutex<HashMap<CursorId, Arc<dyn Outlet>>>);

impl Outlets {
    pub fn of(&self, cursor: CursorId) -> Option<Arc<dyn Outlet>> {
        self.0.lock().get(&cursor).cloned()
    }
}

impl Delivery {
    /// Replaces them all. One that is the same `Arc` as before goes on undisturbed.
    pub fn set_outlets(&self, outlets: HashMap<CursorId, Arc<dyn Outlet>>) {
        let old = std::mem::replace(&mut *self.outlets.0.lock(), outlets.clone());
        old.keys().chain(outlets.keys()).for_each(|cursor| self.store.signals().touch(*cursor));
    }
}

pub struct OutletSink<'a>(pub &'a dyn Outlet);

impl Sink for OutletSink<'_> {
    fn recipient(&self) -> Option<ServiceId> {
        self.0.recipient()
    }

    fn is_at_most_once(&self) -> bool {
        self.0.is_at_most_once()
    }

    async fn send(&self, batch: &Batch, prepared: Prepared) -> Report {
        self.0.send(batch, prepared).await
    }
}

impl Report {
    /// Unlike one that is declined, too many of these in a row count as an outage.
    #[cfg_attr(not(any(feature = "kafka", feature = "amqp")), allow(dead_code))]
    pub fn refused(error: impl ToString) -> Self {
        Self { outcome: Outcome::Refused, ..Self::declined(error) }
    }
}

impl Cursor<'_> {
    /// Settles a failed attempt that is never made again: what did not arrive is dead.
    pub(super) fn dead_letter_rest(&mut self, batch: &Batch, attempt: u64, reason: &Failure, report: &Report) {
        let (arrived, dead) =
            batch.entries.iter().cloned().partition(|entry| report.arrived.contains(&entry.message.sequence));
        let [arrived, dead] = [arrived, dead].map(|entries| Batch { entries, ..Batch::empty(batch.run) });
        self.dead_letter(&dead, reason);
        for (part, verdict, report) in
            [(arrived, Verdict::Delivered, &Report::delivered()), (dead, Verdict::Dead, report)]
        {
            if !part.entries.is_empty() {
                let record = outcome_record(&self.channel, self.row.addressee(), Some(&part), attempt, verdict, report);
                self.settle(Settled::Outcome(Box::new(record)));
            }
        }
    }
}
