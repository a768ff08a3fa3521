//! One attempt, from choosing its messages to what its outcome does to the cursor.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::{Driver, Halt, REMINDER};
use crate::{
    delivery::{
        cursor::Cursor,
        decide::{Next, Progress, decide},
        http_sender::Sink,
        outcome::{Outcome, Report},
        outlet::{Outlet, OutletSink, Portion},
        prepare::{Payload, outcome_record},
    },
    model::{
        Addressee, Failure, Health, Mode, State, Target, Timestamp, Verdict,
        batch::{Batch, Limits},
        printable,
    },
    store::{Attempt, Settled},
    telemetry::alarms::Subject,
};
/// How often to look whether the clock is trusted again.
const CLOCK_RETRY: Duration = Duration::from_secs(1);

impl Driver<'_> {
    async fn next(&mut self, cursor: &mut Cursor<'_>, batch_max: u32) -> Result<Batch, Halt> {
        self.narrowed = self.narrowed.filter(|(_, until)| cursor.row.place.position < *until);
        let size = self.narrowed.map_or(usize::MAX, |(size, _)| size).min(batch_max as usize);
        Ok(cursor.next(Limits::of(size)).await?)
    }

    /// One attempt at a service.
    pub(super) async fn call(&mut self, cursor: &mut Cursor<'_>, sink: impl Sink) -> Result<(), Halt> {
        if cursor.row.options.mode == Mode::Notify {
            let (nothing, head) = (Batch::empty(cursor.row.run), cursor.head());
            if self.attempt(cursor, &nothing, Payload::Notice { head }, sink).await? == Verdict::Delivered {
                self.noticed = Some((cursor.row.run, head, Instant::now() + REMINDER));
            }
            return Ok(());
        }
        let batch_max = cursor.row.options.batch;
        let batch = self.next(cursor, batch_max.unwrap_or(1)).await?;
        let deadline = cursor.deadline(&self.delivery.store, &batch).await?;
        self.too_late_at = deadline.as_ref().map(|deadline| Instant::now() + deadline.left);
        match deadline {
            Some(deadline) if deadline.left.is_zero() => {
                cursor.expire(&batch);
                return Ok(cursor.flush().await??);
            }
            Some(deadline) if deadline.is_in_doubt => {
                self.next_retry = Instant::now() + deadline.left.min(CLOCK_RETRY);
                return Ok(());
            }
            _ => {}
        }
        if !batch.entries.is_empty() {
            let payload = batch_max.map_or(Payload::Bare(&batch), |_| Payload::Batch(&batch));
            self.attempt(cursor, &batch, payload, sink).await?;
        }
        Ok(())
    }

    /// One attempt at an outlet, unless that would rather wait for more.
    pub(super) async fn hand_over(&mut self, cursor: &mut Cursor<'_>, outlet: &dyn Outlet) -> Result<(), Halt> {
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
            Ok(()) => self.attempt(cursor, &batch, Payload::Batch(&batch), OutletSink(outlet)).await?,
            Err(report) => self.carry_out(cursor, &batch, &report),
        };
        Ok(())
    }

    async fn attempt(
        &mut self,
        cursor: &mut Cursor<'_>,
        batch: &Batch,
        payload: Payload<'_>,
        sink: impl Sink,
    ) -> Result<Verdict, Halt> {
        let (recipient, is_at_most_once) = (sink.recipient().map(Target::Service), sink.is_at_most_once());
        let to = Addressee { target: recipient.as_ref().unwrap_or(&cursor.row.target), ..cursor.row.addressee() };
        let (prepared, record) = match self.delivery.prepare(&cursor.channel, to, payload).await {
            Ok(prepared) => prepared,
            Err(_) => return Ok(self.carry_out(cursor, batch, &Report::failed(Failure::SigningKey))),
        };
        let attempt = if is_at_most_once {
            let in_doubt = batch.entries.first().map(|entry| entry.message.sequence);
            cursor.set_health(Health { in_doubt, ..cursor.row.health.clone() });
            cursor.step_past(batch, record).await??
        } else {
            cursor.step(Attempt { record, effect: None }).await??
        };
        self.last_call = Some(Instant::now());

        let report = sink.send(batch, prepared).await;
        let verdict = match &report.failure {
            Some(failure) if is_at_most_once => {
                cursor.dead_letter_rest(batch, attempt, failure, &report);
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
        let elapsed = self.last_outcome.replace(Instant::now()).map(|last| last.elapsed()).unwrap_or_default();
        let progress =
            Progress { health: &cursor.row.health, messages: batch.entries.len(), is_replay: batch.is_replay, elapsed };
        let next = decide(&policy, &progress, report.outcome, now, fastrand::u8(..));

        let mut health =
            Health { refusals: cursor.row.health.refusals, last_error: report.failure.clone(), ..Health::default() };
        let error = &report.failure.as_ref().map(Failure::to_string).unwrap_or_default();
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
                cursor.pass(batch, Some(&report.failure.clone().unwrap_or(Failure::Text(String::new()))));
                health.refusals +=
                    u32::from(next == Next::Bury && report.outcome == Outcome::Refused && !batch.is_replay);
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
            Next::Retry(mut outage) => {
                // A call that is too late must not hold up those behind it for the rest of a back-off.
                let left = self.too_late_at.map(|at| at.saturating_duration_since(Instant::now()));
                outage.wait = outage.wait.min(left.unwrap_or(Duration::MAX));
                health.outage = Some(outage);
                self.next_retry = Instant::now() + outage.wait;
                let target = cursor.row.target.as_str();
                if outage.attempts == 1 {
                    tracing::info!("delivery to {target} failed, and will be retried: {}", printable(error));
                }
                let is_ours = matches!(report.outcome, Outcome::Outage { blame, .. } if blame.is_ours());
                if !is_ours && outage.lasted >= settings.alarm_after {
                    let subject = self.alarm.insert(Subject::Subscription(cursor.row.public_id)).clone();
                    let room = &cursor.channel.name;
                    self.delivery
                        .alarms
                        .raise(subject, format!("{target} takes nothing from {room} since {}: {error}", outage.since));
                }
                Verdict::Failed
            }
        };
        cursor.set_health(health);
        verdict
    }
}
