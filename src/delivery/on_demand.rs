//! Deliveries that a subscriber asks for and waits on: pulls and tests.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use serde::Serialize;
use tokio::time::{Instant, sleep_until, timeout};

use super::{
    Context,
    attempt::SingleAttempt,
    cursor::Cursor,
    http_sender::HttpSender,
    member_limits::{BUSY, MemberLimits, TURN_WAIT},
    outcome::{Outcome, Report},
    schedule::Priority,
    signing::{Form, Prepared, UNSIGNED},
};
use crate::{
    model::{
        CursorRow, Failure, Mode, Refusal, State, Target, Verdict,
        batch::{Batch, Limits},
    },
    protocol::xroad::Party,
    store::Result,
};

const TEST_TIMEOUT: Duration = Duration::from_secs(45);

pub struct OnDemand {
    context: Arc<Context>,
    http_sender: Arc<HttpSender>,
    limits: Arc<MemberLimits>,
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

impl OnDemand {
    pub(super) fn new(context: Arc<Context>, http_sender: Arc<HttpSender>, limits: Arc<MemberLimits>) -> Self {
        Self { context, http_sender, limits }
    }

    /// A signed batch of what is due, which moves nothing until it is acknowledged.
    pub async fn pull(&self, subscription: &CursorRow, request: PullRequest) -> Result<(http::HeaderMap, Bytes)> {
        let _call = self.limits.call(&subscription.owner)?;
        let may_wait = self.limits.long_wait();
        let deadline = Instant::now() + if may_wait.is_some() { request.wait } else { Duration::ZERO };
        while Instant::now() < deadline + TURN_WAIT {
            let mut cursor = Cursor::open_for_owner(&self.context, subscription.id).await?;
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
            let permit = self.limits.answer(&subscription.owner).await?;
            let batch = next_due(&mut cursor, Limits::of(request.limit), deadline + TURN_WAIT).await?;
            if batch.entries.is_empty() {
                let must_go_on = cursor.must_step_first();
                if cursor.flush().await?.is_err() || must_go_on {
                    continue;
                }
                if Instant::now() < deadline && !self.context.stop.is_cancelled() {
                    drop(permit);
                    tokio::select! {
                        () = cursor.arrival(cursor.row.place.position) => {}
                        () = cursor.change() => {}
                        () = sleep_until(deadline) => {}
                        () = self.context.stop.cancelled() => {}
                    }
                    continue;
                }
            }
            let nonce = request.nonce.as_deref();
            let Prepared { headers, body, .. } = if batch.entries.is_empty() {
                let signed = self.context.signer.sign_empty_answer(&cursor.channel, cursor.row.addressee(), nonce);
                signed.await.map_err(|_| UNSIGNED)?
            } else {
                let Ok(logged) = cursor.serve(&batch, nonce).await? else { continue };
                logged.into_inner()
            };
            return Ok((headers, permit.attach_to(body)));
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
        let _call = self.limits.call(&subscription.owner)?;
        let deadline = Instant::now() + TURN_WAIT;
        let permit = self.limits.answer(&subscription.owner).await?;
        while Instant::now() < deadline {
            let mut cursor = Cursor::open_for_owner(&self.context, subscription.id).await?;
            if cursor.row.state != State::Active {
                return Err(Refusal::NotActive(cursor.row.state).into());
            }
            let batch = next_due(&mut cursor, limits, deadline).await?;
            let shown = if batch.entries.is_empty() {
                cursor.flush().await?.map(|()| &batch)
            } else {
                let signed = cursor.sign_answer(&batch, None).await?;
                cursor.step_past(&batch, signed.sent_as(&batch)).await?.map(|logged| logged.into_inner())
            };
            if let Ok(shown) = shown {
                return Ok(permit.attach_to(render(shown)));
            }
        }
        Err(BUSY.into())
    }

    /// Calls the subscriber's service once with a signed `test`, and tells what came back.
    pub async fn test(self: &Arc<Self>, subscription: CursorRow) -> Result<TestResult> {
        let _wait = self.limits.long_wait().ok_or(BUSY)?;
        let permit = self.limits.call(&subscription.owner)?;
        let this = self.clone();
        // Its own task, so that a caller who hangs up cannot leave the attempt without an outcome.
        let task = tokio::spawn(async move {
            let _permit = permit;
            this.send_test(&subscription).await
        });
        task.await.map_err(|_| BUSY)?
    }

    async fn send_test(&self, subscription: &CursorRow) -> Result<TestResult> {
        let Cursor { channel, row, .. } = Cursor::open_for_owner(&self.context, subscription.id).await?;
        let Target::Service(service) = &row.target else {
            return Err(Refusal::Conflict("a pull subscription has no service to test".into()).into());
        };
        let sink = self.http_sender.sink(channel.name.clone(), service.clone(), Priority::Retry);
        let sink = timeout(TURN_WAIT, sink).await.map_err(|_| BUSY)?.within(TEST_TIMEOUT);
        let attempt = SingleAttempt {
            context: &self.context,
            channel: &channel,
            to: row.addressee(),
            form: Form::Test,
            judge: |report| if report.outcome == Outcome::Delivered { Verdict::Delivered } else { Verdict::Failed },
        };
        let ended = attempt.send(&sink).await?;
        ended.logged?;
        Ok(ended.report.into())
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
