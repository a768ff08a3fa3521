//! Deliveries that a subscriber asks for and waits on: pulls and tests.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep_until, timeout},
};

use super::{
    Delivery,
    cursor::Cursor,
    outcome::{Outcome, Report},
    prepare::{Payload, Prepared, outcome_record},
    schedule::Priority,
};
use crate::{
    model::{
        CursorRow, Failure, Mode, Refusal, State, Target, Verdict,
        batch::{Batch, Limits},
    },
    protocol::xroad::{ClientId, Party},
    store::{Attempt, Effect, Result, Scope},
};

const CALLS_PER_MEMBER: usize = 64;
/// Well under the connections that the gateway may have, which all its callers share.
const WAITS_MAX: usize = 384;
/// Answers held in memory until the member has read them.
const ANSWERS_PER_MEMBER: usize = 4;
const ANSWERS_MAX: usize = 64;
/// With the longest long poll, or a test and its probe, this must stay under a gateway's 60 s.
const TURN_WAIT: Duration = Duration::from_secs(5);
const TEST_TIMEOUT: Duration = Duration::from_secs(45);

pub(super) const BUSY: Refusal = Refusal::Unavailable("the server is busy");
pub(super) const UNSIGNED: Refusal = Refusal::Unavailable("the signing key is unusable");

/// What each member may have under way, so that none crowds out another.
pub struct Lanes {
    members: Mutex<HashMap<ClientId, Lane>>,
    waits: Semaphore,
    answers: Arc<Semaphore>,
}

#[derive(Clone)]
struct Lane {
    calls: Arc<Semaphore>,
    answers: Arc<Semaphore>,
}

impl Default for Lanes {
    fn default() -> Self {
        Self {
            members: Mutex::default(),
            waits: Semaphore::new(WAITS_MAX),
            answers: Arc::new(Semaphore::new(ANSWERS_MAX)),
        }
    }
}

impl Lanes {
    fn of(&self, owner: &ClientId) -> Lane {
        let new = || Lane {
            calls: Semaphore::new(CALLS_PER_MEMBER).into(),
            answers: Semaphore::new(ANSWERS_PER_MEMBER).into(),
        };
        self.members.lock().entry(owner.member()).or_insert_with(new).clone()
    }

    pub(super) fn call(&self, owner: &ClientId) -> Result<OwnedSemaphorePermit, Refusal> {
        self.of(owner).calls.try_acquire_owned().map_err(|_| Refusal::TooManyCalls)
    }

    async fn answer(&self, owner: &ClientId) -> Result<[OwnedSemaphorePermit; 2], Refusal> {
        let permits = async {
            Some([self.of(owner).answers.acquire_owned().await.ok()?, self.answers.clone().acquire_owned().await.ok()?])
        };
        timeout(TURN_WAIT, permits).await.ok().flatten().ok_or(BUSY)
    }
}

/// A body that holds its permits for as long as it is in memory.
struct Counted {
    body: Bytes,
    _permits: [OwnedSemaphorePermit; 2],
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

pub struct PullRequest {
    pub limit: usize,
    pub wait: Duration,
    pub nonce: Option<String>,
}

#[derive(Serialize)]
pub struct TestResult {
    delivered: bool,
    status: Option<u16>,
    /// The `X-Road-Error` code, if a Security Server refused the call.
    fault: Option<String>,
    error: Option<String>,
    remedy: Option<&'static str>,
    reply: Option<String>,
    request_id: Option<String>,
}

impl From<Report> for TestResult {
    fn from(report: Report) -> Self {
        let fault = match &report.failure {
            Some(Failure::Fault { fault, .. }) => fault.as_ref().map(ToString::to_string),
            _ => None,
        };
        let advice = report.failure.as_ref().and_then(Failure::explain);
        let theirs = advice.filter(|advice| matches!(advice.who, Party::Subscriber | Party::TheirGateway));
        Self {
            delivered: report.outcome == Outcome::Delivered,
            status: report.status,
            fault,
            error: report.told(),
            remedy: theirs.map(|advice| advice.remedy),
            // What our own side said is for our operator.
            reply: report
                .reply
                .filter(|_| theirs.is_some() || matches!(report.failure, Some(Failure::Answered { .. }))),
            request_id: report.request_id,
        }
    }
}

impl Delivery {
    /// A signed batch of what is due, which moves nothing until it is acknowledged.
    pub async fn pull(&self, subscription: &CursorRow, request: PullRequest) -> Result<(http::HeaderMap, Bytes)> {
        let _call = self.lanes.call(&subscription.owner)?;
        let may_wait = self.lanes.waits.try_acquire();
        let deadline = Instant::now() + if may_wait.is_ok() { request.wait } else { Duration::ZERO };
        while Instant::now() < deadline + TURN_WAIT {
            let mut cursor = self.open_for_owner(subscription).await?;
            match (cursor.row.state, cursor.row.options.mode) {
                (_, Mode::Push) => {
                    return Err(Refusal::Conflict(
                        "this subscription is pushed; change its mode to pull from it".into(),
                    )
                    .into());
                }
                (State::Active, _) => {}
                (state, _) => return Err(Refusal::NotActive(state).into()),
            }
            let permits = self.lanes.answer(&subscription.owner).await?;
            let batch = next_due(&mut cursor, Limits::of(request.limit), deadline + TURN_WAIT).await?;
            if batch.entries.is_empty() {
                let must_go_on = cursor.must_step_first();
                if cursor.flush().await?.is_err() || must_go_on {
                    continue;
                }
                if Instant::now() < deadline && !self.stop.is_cancelled() {
                    drop(permits);
                    tokio::select! {
                        () = cursor.arrival(cursor.row.place.position) => {}
                        () = cursor.change() => {}
                        () = sleep_until(deadline) => {}
                        () = self.stop.cancelled() => {}
                    }
                    continue;
                }
            }
            let payload = Payload::Answer(&batch, request.nonce.as_deref());
            let (Prepared { headers, body, .. }, record) =
                self.prepare(&cursor.channel, cursor.row.addressee(), payload).await.map_err(|_| UNSIGNED)?;
            // An empty answer shows nothing, so idle polling does not grow the log.
            let attempt =
                batch.end().map(|end| Attempt { record, effect: Some(Effect::Serves(batch.run, end.position)) });
            if let Some(attempt) = attempt
                && cursor.step(attempt).await?.is_err()
            {
                continue;
            }
            return Ok((headers, Bytes::from_owner(Counted { body, _permits: permits })));
        }
        Err(BUSY.into())
    }

    /// What is due, acknowledged before it leaves: at most once. `render` makes the answer's body.
    pub async fn take(
        &self,
        subscription: &CursorRow,
        limits: Limits,
        render: impl Fn(&Batch) -> Bytes,
    ) -> Result<Bytes> {
        let (_call, deadline) = (self.lanes.call(&subscription.owner)?, Instant::now() + TURN_WAIT);
        let permits = self.lanes.answer(&subscription.owner).await?;
        while Instant::now() < deadline {
            let mut cursor = self.open_for_owner(subscription).await?;
            if cursor.row.state != State::Active {
                return Err(Refusal::NotActive(cursor.row.state).into());
            }
            let batch = next_due(&mut cursor, limits, deadline).await?;
            let written = if batch.entries.is_empty() {
                cursor.flush().await?
            } else {
                let payload = Payload::Answer(&batch, None);
                let (_, record) =
                    self.prepare(&cursor.channel, cursor.row.addressee(), payload).await.map_err(|_| UNSIGNED)?;
                cursor.step_past(&batch, record).await?.map(drop)
            };
            if written.is_ok() {
                return Ok(Bytes::from_owner(Counted { body: render(&batch), _permits: permits }));
            }
        }
        Err(BUSY.into())
    }

    /// Calls the subscriber's service once with a signed `test`, and tells what came back.
    pub async fn test(self: &Arc<Self>, subscription: CursorRow) -> Result<TestResult> {
        let _wait = self.lanes.waits.try_acquire().map_err(|_| BUSY)?;
        let (call, delivery) = (self.lanes.call(&subscription.owner)?, self.clone());
        // Its own task, so that a caller who hangs up cannot leave the attempt without an outcome.
        let task = tokio::spawn(async move { delivery.send_test(&subscription).await.inspect(|_| drop(call)) });
        task.await.map_err(|_| BUSY)?
    }

    async fn send_test(&self, subscription: &CursorRow) -> Result<TestResult> {
        let Cursor { channel, row, .. } = self.open_for_owner(subscription).await?;
        let Target::Service(service) = &row.target else {
            return Err(Refusal::Conflict("a pull subscription has no service to test".into()).into());
        };
        let sink = self.sink(channel.name.clone(), service.clone(), Priority::Retry);
        let sink = timeout(TURN_WAIT, sink).await.map_err(|_| BUSY)?;
        let (prepared, record) = self.prepare(&channel, row.addressee(), Payload::Test).await.map_err(|_| UNSIGNED)?;
        let attempt = self.store.write_within(Scope::Own, move |tx| tx.log(&record)).await?;
        let report = sink.send_within(prepared, TEST_TIMEOUT).await;
        drop(sink);

        let verdict = if report.outcome == Outcome::Delivered { Verdict::Delivered } else { Verdict::Failed };
        let record = outcome_record(&channel, row.addressee(), None, attempt, verdict, &report);
        self.store.write_within(Scope::Own, move |tx| tx.log(&record)).await?;
        Ok(report.into())
    }

    pub(super) async fn open_for_owner(&self, subscription: &CursorRow) -> Result<Cursor<'_>> {
        match Cursor::open(self, subscription.id).await? {
            None => Err(Refusal::NoSubscription.into()),
            Some(cursor) if !cursor.row.state.is_admitted() => Err(Refusal::NotAdmitted(cursor.row.owner).into()),
            Some(cursor) if cursor.channel.held => Err(Refusal::Held.into()),
            Some(cursor) => Ok(cursor),
        }
    }
}

/// Looks on past what the filter drops, until something is due, nothing is left, or time is up.
async fn next_due(cursor: &mut Cursor<'_>, limits: Limits, deadline: Instant) -> Result<Batch> {
    loop {
        let was_behind = cursor.is_behind();
        let batch = cursor.next(limits).await?;
        if !batch.entries.is_empty() || !was_behind || Instant::now() >= deadline {
            return Ok(batch);
        }
    }
}
