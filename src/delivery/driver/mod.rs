//! The task that moves one push or notify cursor. It holds the only retry loop.

use std::{future::pending, pin::pin, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    Delivery,
    courier::Sink,
    cursor::{Cursor, Outdated},
    decide::{Next, Progress, decide},
    leases::Shift,
    outcome::{Blame, Outcome, Report},
    outlet::{Outlet, OutletSink, Portion},
    prepare::{Parcel, outcome_record},
    schedule::Priority,
};
use crate::{
    alarms::Subject,
    model::{
        Addressee, CursorId, Health, Mode, Run, Sequence, State, Target, Timestamp, Verdict,
        batch::{Batch, Limits},
        printable,
    },
    store::{self, Attempt, Settled},
    xroad::ServiceId,
};

const STORE_RETRY: Duration = Duration::from_millis(500);
/// Whatever arrives within this time of a notice shares the next one.
const NOTICE_GAP: Duration = Duration::from_secs(1);
/// A notice is repeated while its messages still wait, in case the subscriber lost it.
const REMINDER: Duration = Duration::from_mins(5);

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
    shift: Shift<'a>,
    /// For the subscription's `rate`.
    next_call: Instant,
    /// For back-off.
    next_retry: Instant,
    /// The back-off is a replay's, so a live message ends it.
    yields_to_live: bool,
    /// At most this many at a time, until this sequence is passed.
    narrowed: Option<(usize, Sequence)>,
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
            shift: delivery.begin_shift(id),
            next_call: now,
            next_retry: now,
            yields_to_live: false,
            narrowed: None,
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
        while !self.shift.stop.is_cancelled() {
            let opened = Cursor::open(self.delivery, id).await;
            let address = |outlet: &Arc<dyn Outlet>| Arc::as_ptr(outlet).cast::<()>().addr();
            if self.delivery.outlets.of(id).as_ref().map(address) != outlet.map(address) {
                return true;
            }
            match opened {
                Ok(Some(cursor)) if let Some(destination) = self.destination_of(&cursor, outlet) => {
                    open.send_replace(true);
                    self.follow(cursor, &destination).await;
                }
                Ok(_) => break,
                Err(error) => self.wait_for_store(&error).await,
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
    async fn follow(&mut self, mut cursor: Cursor<'_>, destination: &Destination) {
        let left =
            cursor.row.health.trouble.map(|trouble| trouble.wait.saturating_sub(Timestamp::now().since(trouble.at)));
        self.next_retry = Instant::now() + left.unwrap_or_default();
        self.noticed = self.noticed.filter(|(run, ..)| *run == cursor.row.run && !cursor.has_replays());
        loop {
            match self.turn(&mut cursor, destination).await {
                Ok(()) => {}
                Err(Halt::Store(error)) if !self.shift.stop.is_cancelled() => self.wait_for_store(&error).await,
                Err(Halt::Store(_) | Halt::Outdated | Halt::Stopping) => return,
            }
        }
    }

    async fn wait_for_store(&self, error: &store::Error) {
        self.delivery.alarms.raise(Subject::Store, error);
        sleep(STORE_RETRY).await;
    }

    async fn turn(&mut self, cursor: &mut Cursor<'_>, destination: &Destination) -> Result<(), Halt> {
        if self.shift.stop.is_cancelled() {
            cursor.flush().await??;
            return Err(Halt::Stopping);
        }
        if cursor.must_step_first() || cursor.row.state != State::Active {
            cursor.flush().await??;
            return if cursor.row.state == State::Active { Ok(()) } else { Err(Halt::Outdated) };
        }
        if cursor.row.options.mode == Mode::Notify {
            self.await_news(cursor).await?;
        } else if !cursor.is_behind() && !cursor.has_replays() {
            self.idle(cursor, cursor.arrival(cursor.row.place.position)).await?;
        }
        if self.yields_to_live && cursor.is_behind() {
            (self.yields_to_live, self.next_retry) = (false, Instant::now());
            cursor.set_health(Health { trouble: None, ..cursor.row.health.clone() });
        }
        let not_before = self.next_call.max(self.next_retry);
        if not_before > Instant::now() {
            // Watching the room for nothing would wake every failing subscriber's task at each publish.
            let live = self.yields_to_live.then(|| cursor.arrival(cursor.row.place.position));
            let live = live.map_or_else(|| pending().right_future(), FutureExt::left_future);
            self.idle(cursor, timeout_at(not_before, live)).await?.ok();
            // Meanwhile the subscriber may have pulled what a notice would tell of.
            return Ok(());
        }
        let priority = match cursor.row.health.trouble {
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
            () = self.shift.stop.cancelled() => Err(Halt::Stopping),
        }
    }

    /// Waits until something is due that the subscriber has not been told of.
    async fn await_news(&mut self, cursor: &mut Cursor<'_>) -> Result<(), Halt> {
        loop {
            self.noticed = self.noticed.filter(|(.., remind)| *remind > Instant::now());
            if self.noticed.is_none() && cursor.has_replays() {
                return Ok(());
            }
            let mut seen = cursor.row.place.position.max(self.noticed.map_or(0, |(_, told, _)| told));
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

    async fn next(&mut self, cursor: &mut Cursor<'_>, batch_max: u32) -> Result<Batch, Halt> {
        self.narrowed = self.narrowed.filter(|(_, until)| cursor.row.place.position < *until);
        let size = self.narrowed.map_or(usize::MAX, |(size, _)| size).min(batch_max as usize);
        Ok(cursor.next(Limits::of(size)).await?)
    }

    /// One attempt at a service.
    async fn call(&mut self, cursor: &mut Cursor<'_>, sink: impl Sink) -> Result<(), Halt> {
        if cursor.row.options.mode == Mode::Notify {
            let (nothing, head) = (Batch::empty(cursor.row.run), cursor.head());
            if self.attempt(cursor, &nothing, Parcel::Notice { head }, sink).await? == Verdict::Delivered {
                self.noticed = Some((cursor.row.run, head, Instant::now() + REMINDER));
            }
            return Ok(());
        }
        let batch_max = cursor.row.options.batch;
        let batch = self.next(cursor, batch_max.unwrap_or(1)).await?;
        if cursor.time_left(&batch) == Some(Duration::ZERO) {
            cursor.expire(&batch);
            return Ok(cursor.flush().await??);
        }
        if !batch.entries.is_empty() {
            let parcel = batch_max.map_or(Parcel::Bare(&batch), |_| Parcel::Batch(&batch));
            self.attempt(cursor, &batch, parcel, sink).await?;
        }
        Ok(())
    }

    /// One attempt at an outlet, unless that would rather wait for more.
    async fn hand_over(&mut self, cursor: &mut Cursor<'_>, outlet: &dyn Outlet) -> Result<(), Halt> {
        let head = cursor.head();
        let mut batch = self.next(cursor, outlet.batch_max()).await?;
        if batch.entries.is_empty() {
            return Ok(());
        }
        if !batch.entries.iter().any(|entry| outlet.wants(&entry.message)) {
            cursor.pass(&batch, None);
            return Ok(());
        }
        batch.entries.retain(|entry| outlet.wants(&entry.message));
        if !batch.is_replay {
            match outlet.portion(&batch, cursor.scanned >= head && self.narrowed.is_none(), Timestamp::now()) {
                Portion::First(count) => batch.entries.truncate(count.max(1)),
                Portion::Later(wait) => {
                    drop(batch);
                    return self.idle(cursor, timeout(wait, cursor.arrival(head))).await.map(drop);
                }
            }
        }
        match self.idle(cursor, outlet.ready()).await? {
            Ok(()) => self.attempt(cursor, &batch, Parcel::Batch(&batch), OutletSink(outlet)).await?,
            Err(report) => self.carry_out(cursor, &batch, &report),
        };
        Ok(())
    }

    async fn attempt(
        &mut self,
        cursor: &mut Cursor<'_>,
        batch: &Batch,
        parcel: Parcel<'_>,
        sink: impl Sink,
    ) -> Result<Verdict, Halt> {
        let (recipient, is_at_most_once) = (sink.recipient().map(Target::Service), sink.is_at_most_once());
        let to = Addressee { target: recipient.as_ref().unwrap_or(&cursor.row.target), ..cursor.row.addressee() };
        let (prepared, record) = match self.delivery.prepare(&cursor.channel, to, parcel).await {
            Ok(prepared) => prepared,
            Err(error) => return Ok(self.carry_out(cursor, batch, &Report::outage(Blame::Key, error))),
        };
        if is_at_most_once {
            let in_doubt = batch.entries.first().map(|entry| entry.message.sequence);
            cursor.set_health(Health { in_doubt, ..cursor.row.health.clone() });
            cursor.pass(batch, None);
        }
        let attempt = match cursor.step(Attempt { record, serves: None }).await {
            // Unless the cursor is opened afresh, what was passed above would be lost without a crash.
            Err(error) if is_at_most_once => {
                self.wait_for_store(&error).await;
                return Err(Halt::Outdated);
            }
            stepped => stepped??,
        };
        let gap = cursor.row.options.rate.map(|rate| Duration::from_secs_f64(1.0 / rate));
        let notice_gap = matches!(parcel, Parcel::Notice { .. }).then_some(NOTICE_GAP);
        self.next_call = Instant::now() + gap.max(notice_gap).unwrap_or_default();

        let report = sink.send(batch, prepared).await;
        let verdict = match &report.error {
            Some(error) if is_at_most_once => {
                cursor.bury_rest(batch, attempt, error, &report);
                self.carry_out(cursor, &Batch::empty(batch.run), &report);
                return Ok(Verdict::Dead);
            }
            _ => self.carry_out(cursor, batch, &report),
        };
        cursor.keep_reply(batch, verdict, &report);
        let record = outcome_record(&cursor.channel, cursor.row.addressee(), Some(batch), attempt, verdict, &report);
        cursor.settle(Settled::Outcome(Box::new(record)));
        Ok(verdict)
    }

    fn carry_out(&mut self, cursor: &mut Cursor<'_>, batch: &Batch, report: &Report) -> Verdict {
        let settings = self.delivery.settings.load();
        let (policy, now) = (settings.policy.with(cursor.row.options.retry), Timestamp::now());
        let progress =
            Progress { health: &cursor.row.health, messages: batch.entries.len(), is_replay: batch.is_replay };
        let next = decide(&policy, &progress, report.outcome, now, fastrand::u8(..));

        let mut health =
            Health { refusals: cursor.row.health.refusals, last_error: report.error.clone(), ..Health::default() };
        let error = report.error.as_deref().unwrap_or_default();
        self.yields_to_live = batch.is_replay && matches!(report.outcome, Outcome::Outage { retry_after: None, .. });
        let verdict = match next {
            Next::Advance => {
                self.delivery.store.metrics().note_delivered(batch, now);
                cursor.pass(batch, None);
                health.refusals = 0;
                self.clear_alarm();
                Verdict::Delivered
            }
            Next::Narrow(size) => {
                self.narrowed = batch.end().map(|end| (size, end.position));
                Verdict::Failed
            }
            Next::Bury | Next::GiveUp => {
                cursor.pass(batch, Some(error));
                health.refusals += u32::from(next == Next::Bury && !batch.is_replay);
                self.narrowed = None;
                tracing::warn!("dead letter for {}: {}", cursor.row.target.as_str(), printable(error));
                Verdict::Dead
            }
            Next::Suspend => {
                cursor.row.state = State::Suspended;
                cursor.settle(Settled::Suspended);
                tracing::warn!("{} answered 410, and is suspended until it resumes", cursor.row.target.as_str());
                Verdict::Suspended
            }
            Next::Retry(mut trouble) => {
                // A call that is too late must not hold up those behind it for the rest of a back-off.
                trouble.wait = trouble.wait.min(cursor.time_left(batch).unwrap_or(Duration::MAX));
                health.trouble = Some(trouble);
                self.next_retry = Instant::now() + trouble.wait;
                let target = cursor.row.target.as_str();
                if trouble.attempts == 1 {
                    tracing::info!("delivery to {target} failed, and will be retried: {}", printable(error));
                }
                let is_ours = matches!(report.outcome, Outcome::Outage { blame: Blame::Gateway | Blame::Key, .. });
                if !is_ours && now.since(trouble.since) >= settings.alarm_after {
                    let subject = self.alarm.insert(Subject::Subscription(cursor.row.public_id)).clone();
                    let room = &cursor.channel.name;
                    self.delivery
                        .alarms
                        .raise(subject, format!("{target} takes nothing from {room} since {}: {error}", trouble.since));
                }
                Verdict::Failed
            }
        };
        cursor.set_health(health);
        verdict
    }

    fn clear_alarm(&mut self) {
        self.alarm.take().inspect(|subject| self.delivery.alarms.clear(subject));
    }
}
