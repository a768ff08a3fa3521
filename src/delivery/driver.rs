//! The task that moves one push or notify cursor. It holds the only retry loop.

use std::{pin::pin, time::Duration};

use futures_util::FutureExt;
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    Delivery,
    courier::Sink,
    cursor::{Cursor, Outdated},
    decide::{Next, Progress, decide},
    leases::Shift,
    outcome::{Blame, Outcome, Report},
    prepare::{Parcel, outcome_record},
    schedule::Priority,
};
use crate::{
    alarms::Subject,
    model::{
        CursorId, Health, Mode, Run, Sequence, State, Target, Timestamp, Verdict,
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
        while !driver.shift.stop.is_cancelled() {
            match Cursor::open(delivery, id).await {
                Ok(Some(cursor)) if let Some(service) = driver.service_of(&cursor) => {
                    driver.follow(cursor, &service).await
                }
                Ok(_) => break,
                Err(error) => driver.wait_for_store(&error).await,
            }
        }
        driver.clear_alarm();
    }

    fn service_of(&self, Cursor { row, channel, holder, .. }: &Cursor<'_>) -> Option<ServiceId> {
        let (store, Target::Service(service)) = (&self.delivery.store, &row.target) else { return None };
        if row.state != State::Active
            || channel.held
            || !self.delivery.settings.load().signers.contains_key(&channel.name)
        {
            return None;
        }
        if store.is_shared() && holder.is_none() {
            store.signals().nodes.notify_one();
        }
        (!store.is_shared() || *holder == Some(store.node())).then(|| service.clone())
    }

    /// Ends when the cursor must be opened again.
    async fn follow(&mut self, mut cursor: Cursor<'_>, service: &ServiceId) {
        let left =
            cursor.row.health.trouble.map(|trouble| trouble.wait.saturating_sub(Timestamp::now().since(trouble.at)));
        self.next_retry = Instant::now() + left.unwrap_or_default();
        self.noticed = self.noticed.filter(|(run, ..)| *run == cursor.row.run && !cursor.has_replays());
        loop {
            match self.turn(&mut cursor, service).await {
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

    async fn turn(&mut self, cursor: &mut Cursor<'_>, service: &ServiceId) -> Result<(), Halt> {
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
            let live = cursor.arrival(if self.yields_to_live { cursor.row.place.position } else { Sequence::MAX });
            self.idle(cursor, timeout_at(not_before, live)).await?.ok();
            // Meanwhile the subscriber may have pulled what a notice would tell of.
            return Ok(());
        }
        let priority = match cursor.row.health.trouble {
            _ if !cursor.is_behind() => Priority::Replay,
            Some(_) => Priority::Retry,
            None => Priority::Live,
        };
        // The slot comes before the bodies, so that slots also bound the memory in use.
        let sink =
            self.idle(cursor, self.delivery.sink(cursor.channel.name.clone(), service.clone(), priority)).await?;
        // Boxed, to keep an idle subscription's task small.
        Box::pin(self.attempt(cursor, sink)).await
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

    async fn attempt(&mut self, cursor: &mut Cursor<'_>, sink: impl Sink) -> Result<(), Halt> {
        let (is_notice, batch_max, head) =
            (cursor.row.options.mode == Mode::Notify, cursor.row.options.batch, cursor.head());
        self.narrowed = self.narrowed.filter(|(_, until)| cursor.row.place.position < *until);
        let size = self.narrowed.map_or(usize::MAX, |(size, _)| size).min(batch_max.unwrap_or(1) as usize);
        let batch = if is_notice { Batch::empty(cursor.row.run) } else { cursor.next(Limits::of(size)).await? };
        let parcel = match batch_max {
            _ if is_notice => Parcel::Notice { head },
            _ if batch.entries.is_empty() => return Ok(()),
            Some(_) => Parcel::Batch(&batch),
            None => Parcel::Bare(&batch),
        };
        let (attempt, report) = match self.delivery.prepare(&cursor.channel, &cursor.row, parcel).await {
            Ok((prepared, record)) => {
                let attempt = cursor.step(Attempt { record, serves: None }).await??;
                let gap = cursor.row.options.rate.map(|rate| Duration::from_secs_f64(1.0 / rate));
                self.next_call = Instant::now() + gap.max(is_notice.then_some(NOTICE_GAP)).unwrap_or_default();
                (Some(attempt), sink.send(prepared).await)
            }
            Err(error) => (None, Report::outage(Blame::Key, error)),
        };
        let verdict = self.carry_out(cursor, &batch, &report);
        if is_notice && verdict == Verdict::Delivered {
            self.noticed = Some((cursor.row.run, head, Instant::now() + REMINDER));
        }
        if let Some(attempt) = attempt {
            let record = outcome_record(&cursor.channel, &cursor.row, Some(&batch), attempt, verdict, &report);
            cursor.settle(Settled::Outcome(Box::new(record)));
        }
        Ok(())
    }

    fn carry_out(&mut self, cursor: &mut Cursor<'_>, batch: &Batch, report: &Report) -> Verdict {
        let settings = self.delivery.settings.load();
        let (policy, now) = (settings.policy.with(cursor.row.options.retry), Timestamp::now());
        let progress =
            Progress { health: &cursor.row.health, messages: batch.entries.len(), is_replay: batch.is_replay };
        let next = decide(&policy, &progress, report.outcome, now, fastrand::u8(..));

        let mut health =
            Health { refusals: cursor.row.health.refusals, trouble: None, last_error: report.error.clone() };
        let error = report.error.as_deref().unwrap_or_default();
        self.yields_to_live = batch.is_replay && matches!(report.outcome, Outcome::Outage { retry_after: None, .. });
        let verdict = match next {
            Next::Advance => {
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
            Next::Retry(trouble) => {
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
