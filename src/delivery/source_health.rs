//! How a source that is attended beside a cursor fares.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{
    Context,
    decide::{Next, Policy, Progress, decide},
    outcome::Outcome,
};
use crate::{
    model::{Blame, CursorId, Failure, Health, Timestamp, printable},
    store::Scope,
    telemetry::alarms::Subject,
};

/// It is kept as that cursor's health, and its outages follow the same policy as a subscriber's.
pub struct SourceHealth<'a> {
    context: &'a Context,
    cursor: CursorId,
    subject: Subject,
    health: Health,
    last_failure: Option<Instant>,
}

impl<'a> SourceHealth<'a> {
    /// Goes on from what is stored, so that neither a restart nor another node forgets an outage.
    pub async fn load(context: &'a Context, cursor: CursorId, bridge: &str) -> Self {
        let stored = context.store.read(move |db| db.load_cursor(cursor)).await.ok().flatten();
        let health = stored.map(|loaded| loaded.cursor.health).unwrap_or_default();
        Self { context, cursor, subject: Subject::Bridge(bridge.to_owned()), health, last_failure: None }
    }

    /// Notes a failure, and waits until it is time to try again.
    pub async fn back_off(&mut self, error: &str) {
        sleep(self.note(error).await).await;
    }

    /// Notes a failure, and returns how long to wait before trying again.
    pub async fn note(&mut self, error: &str) -> Duration {
        let settings = self.context.settings.load_full();
        let now = Timestamp::now();
        let policy = Policy { give_up_after: None, ..settings.policy };
        let elapsed = self.last_failure.replace(Instant::now()).map(|last| last.elapsed()).unwrap_or_default();
        let progress = Progress { health: &self.health, messages: 0, is_replay: false, elapsed };
        let outcome = Outcome::Outage { blame: Blame::Unknown, retry_after: None };
        let Next::Retry(outage) = decide(&policy, &progress, outcome, now, fastrand::u8(..)) else {
            return policy.max_retry;
        };
        if outage.attempts == 1 {
            tracing::info!("{} cannot go on, and will try again: {}", self.subject, printable(error));
        }
        if outage.lasted >= settings.alarm_after {
            self.context.alarms.raise(self.subject.clone(), format!("cannot be read since {}: {error}", outage.since));
        }
        let last_error = Some(Failure::Text(error.to_owned()));
        self.health = Health { outage: Some(outage), last_error, ..Health::default() };
        self.save(self.health.clone()).await;
        outage.wait
    }

    /// Costs nothing while all is well.
    pub async fn recover(&mut self) {
        if self.health.outage.is_some() && self.save(Health::default()).await {
            self.health = Health::default();
            self.context.alarms.clear(&self.subject);
            tracing::info!("{} goes on", self.subject);
        }
    }

    async fn save(&self, health: Health) -> bool {
        let cursor = self.cursor;
        let saved = self.context.store.write_within(Scope::Own, move |tx| tx.set_health(cursor, &health)).await;
        saved.map_err(|error| self.context.alarms.raise(Subject::Store, error)).is_ok()
    }
}

impl Drop for SourceHealth<'_> {
    fn drop(&mut self) {
        self.context.alarms.clear(&self.subject);
    }
}
