//! Where a batch is sent: a service, a broker, another site or another channel.

use std::{collections::HashMap, future::pending, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;

use super::{outcome::Report, signing::Prepared};
use crate::{
    model::{BATCH_MAX, Blame, CursorId, Message, Timestamp, batch::Batch},
    protocol::xroad::ServiceId,
    store::{self, Logged},
};

/// Why an end of a bridge cannot be used just now. It is logged, so it quotes neither a message nor a peer's own words.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub String);

impl From<store::Error> for Unavailable {
    fn from(error: store::Error) -> Self {
        Self(error.to_string())
    }
}

impl From<Unavailable> for Report {
    fn from(unavailable: Unavailable) -> Self {
        Self::outage(Blame::Unknown, unavailable)
    }
}

/// A service needs only [`Sink::send`], since its subscription's options say the rest.
pub trait Sink: Send + Sync {
    /// Takes a batch for good, or says why not, within a bounded time. One that is declined is offered again
    /// in halves, down to a dead letter. A report of a failure may name the messages that arrived all the same.
    fn send<'a>(&'a self, batch: &'a Batch, signed: Logged<Prepared>) -> BoxFuture<'a, Report>;

    /// Connects if need be, and sends nothing. An error is an outage in which no attempt is logged.
    fn ready(&self) -> BoxFuture<'_, Result<(), Unavailable>> {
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

/// The sink of each bridge's cursor.
#[derive(Default)]
pub struct BridgeSinks(Mutex<HashMap<CursorId, Arc<dyn Sink>>>);

impl BridgeSinks {
    pub fn of(&self, cursor: CursorId) -> Option<Arc<dyn Sink>> {
        self.0.lock().get(&cursor).cloned()
    }

    /// Returns the cursors that had a sink or have one now.
    pub fn replace(&self, sinks: HashMap<CursorId, Arc<dyn Sink>>) -> Vec<CursorId> {
        let old = std::mem::replace(&mut *self.0.lock(), sinks.clone());
        old.into_keys().chain(sinks.into_keys()).collect()
    }
}
