//! The task that moves one push or notify cursor. It holds the only retry loop.

mod attempt;

use std::{future::pending, pin::pin, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

use super::{
    Delivery,
    cursor::{Cursor, Outdated},
    leases::Lease,
    outlet::Outlet,
    schedule::Priority,
    scheduler::gap_at,
};
use crate::{
    model::{CursorId, Health, Mode, Options, Run, Sequence, State, Target, Timestamp, batch::Limits},
    protocol::xroad::ServiceId,
    store,
    telemetry::alarms::Subject,
};

const STORE_RETRY: Duration = Duration::from_millis(500);
/// A notice is repeated while its messages still wait, in case the subscriber lost it.
const REMINDER: Duration = Duration::from_mins(5);
/// Whatever arrives within this time of a notice shares the next one.
const NOTICE_GAP: Duration = Duration::from_secs(1);

/// Why a turn ended early.
enum Halt {
    Outdated,
    Stopping,
    Store(store::Error),
}

impl From<Outdated> for Halt {
    fn from(_: Outdated) -> Self {
        Self::Outdated
    }
}

impl From<store::Error> for Halt {
    fn from(error: store::Error) -> Self {
        Self::Store(error)
    }
}

/// Where a cursor's messages go.
enum Destination {
    Service(ServiceId),
    Outlet(Arc<dyn Outlet>),
}

/// What outlives a reopening of the cursor. All of it may be lost in a restart.
pub struct Driver<'a> {
    delivery: &'a Delivery,
    lease: Lease<'a>,
    /// For the subscription's `rate`.
    last_call: Option<Instant>,
    /// For how long an outage has lasted.
    last_outcome: Option<Instant>,
    /// For back-off.
    next_retry: Instant,
    /// The deadline of the queued call that is being attempted.
    too_late_at: Option<Instant>,
    /// The back-off is a replay's, so a live message ends it.
    yields_to_live: bool,
    /// At most this many at a time, until this sequence is passed.
    narrowed: Option<(usize, Sequence)>,
    /// Where the cursor stood when it was last let go, to tell whether someone else has moved it.
    left_at: Option<(Run, Sequence)>,
    /// How far the last notice went in which run, and when to remind.
    noticed: Option<(Run, Sequence, Instant)>,
    alarm: Option<Subject>,
}

impl<'a> Driver<'a> {
    /// Ends when the cursor is gone, is not one for this node to push to, or the server stops.
    pub async fn drive(delivery: &'a Delivery, id: CursorId) {
        let now = Instant::now();
        let mut driver = Self {
            delivery,
            lease: delivery.begin_shift(id),
            last_call: None,
            last_outcome: None,
            next_retry: now,
            too_late_at: None,
            yields_to_live: false,
            narrowed: None,
            left_at: None,
            noticed: None,
            alarm: None,
        };
        loop {
            let outlet = delivery.outlets.of(id);
            let (open, mut opened) = watch::channel(false);
            let attend = async {
                match &outlet {
                    Some(outlet) if opened.wait_for(|is_open| *is_open).await.is_ok() => outlet.attend().await,
                    _ => {}
                }
                pending().await
            };
            let is_replaced = tokio::select! {
                is_replaced = driver.serve(id, outlet.as_ref(), &open) => is_replaced,
                never = attend => never,
            };
            if !is_replaced {
                return driver.clear_alarm();
            }
        }
    }

    /// Opens the cursor again and again. Returns whether it ended only because the outlet was replaced.
    async fn serve(&mut self, id: CursorId, outlet: Option<&Arc<dyn Outlet>>, open: &watch::Sender<bool>) -> bool {
        while !self.lease.stop.is_cancelled() {
            let mut opened = Cursor::open(self.delivery, id).await;
            let address = |outlet: &Arc<dyn Outlet>| Arc::as_ptr(outlet).cast::<()>().addr();
            if self.delivery.outlets.of(id).as_ref().map(address) != outlet.map(address) {
                return true;
            }
            match &mut opened {
                Ok(Some(cursor)) if let Some(destination) = self.destination_of(cursor, outlet) => {
                    open.send_replace(true);
                    self.follow(cursor, &destination).await;
                    self.left_at = Some((cursor.row.run, cursor.row.place.position));
                }
                Ok(_) => break,
                Err(error) => self.wait_for_store(error).await,
            }
        }
        false
    }

    fn destination_of(&self, cursor: &Cursor<'_>, outlet: Option<&Arc<dyn Outlet>>) -> Option<Destination> {
        let (store, Cursor { row, channel, holder, .. }) = (&self.delivery.store, cursor);
        let destination = match &row.target {
            Target::Service(service) => Destination::Service(service.clone()),
            Target::Bridge(_) => Destination::Outlet(outlet?.clone()),
            Target::Name(_) => return None,
        };
        if row.state != State::Active || channel.held || self.delivery.settings.load().keyring_of(channel).is_none() {
            return None;
        }
        if store.is_shared() && holder.is_none() {
            store.signals().nodes.notify_one();
        }
        (!store.is_shared() || *holder == Some(store.node())).then_some(destination)
    }

    /// Ends when the cursor must be opened again.
    async fn follow(&mut self, cursor: &mut Cursor<'_>, destination: &Destination) {
        if self.left_at != Some((cursor.row.run, cursor.row.place.position)) {
            self.narrowed = None;
        }
        let policy = self.delivery.settings.load().policy.with(cursor.row.options.retry);
        let outage = cursor.row.health.outage.map(|outage| policy.shorten(outage));
        cursor.set_health(Health { outage, ..cursor.row.health.clone() });
        let left = outage.map(|outage| outage.wait.saturating_sub(Timestamp::now().since(outage.at)));
        self.next_retry = Instant::now() + left.unwrap_or_default();
        self.noticed = self.noticed.filter(|(run, ..)| *run == cursor.row.run && !cursor.has_replays());
        loop {
            match self.turn(cursor, destination).await {
                Ok(()) => {}
                Err(Halt::Store(error)) if !self.lease.stop.is_cancelled() => self.wait_for_store(&error).await,
                Err(Halt::Store(_) | Halt::Outdated | Halt::Stopping) => return,
            }
        }
    }

    async fn wait_for_store(&self, error: &store::Error) {
        self.delivery.alarms.raise(Subject::Store, error);
        sleep(STORE_RETRY).await;
    }

    async fn turn(&mut self, cursor: &mut Cursor<'_>, destination: &Destination) -> Result<(), Halt> {
        if self.lease.stop.is_cancelled() {
            cursor.flush().await??;
            return Err(Halt::Stopping);
        }
        if cursor.must_step_first() || cursor.row.state != State::Active {
            cursor.flush().await??;
            return if cursor.row.state == State::Active { Ok(()) } else { Err(Halt::Outdated) };
        }
        if cursor.row.options.mode == Mode::Notify {
            Box::pin(self.await_news(cursor)).await?;
        } else if !cursor.is_behind() && !cursor.has_replays() {
            self.idle(cursor, cursor.arrival(cursor.row.place.position)).await?;
        }
        if self.yields_to_live && cursor.is_behind() {
            (self.yields_to_live, self.next_retry) = (false, Instant::now());
            cursor.set_health(Health { outage: None, ..cursor.row.health.clone() });
        }
        let not_before = self.next_call(&cursor.row.options).map_or(self.next_retry, |next| next.max(self.next_retry));
        if not_before > Instant::now() {
            // Watching the room for nothing would wake every failing subscriber's task at each publish.
            let live = self.yields_to_live.then(|| cursor.arrival(cursor.row.place.position));
            let live = live.map_or_else(|| pending().right_future(), FutureExt::left_future);
            self.idle(cursor, timeout_at(not_before, live)).await?.ok();
            // Meanwhile the subscriber may have pulled what a notice would tell of.
            return Ok(());
        }
        let priority = match cursor.row.health.outage {
            _ if !cursor.is_behind() => Priority::Replay,
            Some(_) => Priority::Retry,
            None => Priority::Live,
        };
        // Attempts are boxed, to keep an idle subscription's task small.
        match destination {
            Destination::Service(service) => {
                // The slot comes before the bodies, so that slots also bound the memory in use.
                let sink = self.delivery.sink(cursor.channel.name.clone(), service.clone(), priority);
                let sink = self.idle(cursor, sink).await?;
                Box::pin(self.call(cursor, sink)).await
            }
            Destination::Outlet(outlet) => Box::pin(self.hand_over(cursor, &**outlet)).await,
        }
    }

    /// By the options as they are now, so that a corrected `rate` holds at once.
    fn next_call(&self, options: &Options) -> Option<Instant> {
        let least = if options.mode == Mode::Notify { NOTICE_GAP } else { Duration::ZERO };
        self.last_call.map(|last| last + gap_at(options.rate).max(least))
    }

    /// Waits for `event`. What is settled normally goes with the next attempt's write, but never waits for one.
    async fn idle<T>(&self, cursor: &mut Cursor<'_>, event: impl Future<Output = T>) -> Result<T, Halt> {
        let mut event = pin!(event);
        if let Some(ready) = event.as_mut().now_or_never() {
            return Ok(ready);
        }
        cursor.flush().await??;
        tokio::select! {
            ready = event => Ok(ready),
            () = cursor.change() => Err(Halt::Outdated),
            () = self.lease.stop.cancelled() => Err(Halt::Stopping),
        }
    }

    /// Waits until something is due that the subscriber has not been told of.
    async fn await_news(&mut self, cursor: &mut Cursor<'_>) -> Result<(), Halt> {
        loop {
            self.noticed = self.noticed.filter(|(.., remind)| *remind > Instant::now());
            if self.noticed.is_none() && cursor.has_replays() {
                return Ok(());
            }
            let mut seen = cursor.row.place.position.max(self.noticed.map_or(Sequence::ZERO, |(_, told, _)| told));
            while seen < cursor.head() {
                let feed = cursor.look(seen, cursor.head(), Limits::of(1)).await?;
                if feed.found.iter().any(|found| cursor.row.options.tombstones || !found.is_withdrawn()) {
                    return Ok(());
                }
                seen = feed.scanned;
            }
            let remind = self.noticed.map_or_else(|| Instant::now() + REMINDER, |(.., remind)| remind);
            self.noticed = Some((cursor.row.run, seen, remind));
            self.idle(cursor, timeout_at(remind, cursor.arrival(seen))).await?.ok();
        }
    }

    fn clear_alarm(&mut self) {
        self.alarm.take().inspect(|subject| self.delivery.alarms.clear(subject));
    }
}
