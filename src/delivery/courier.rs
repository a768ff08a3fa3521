//! Taking something signed to a service, directly or through the gateway.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use http::{HeaderValue, Method, header::ACCEPT};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{
    Delivery,
    budget::{Budget, Slot},
    outcome::{Blame, Outcome, Report, Way},
    prepare::Prepared,
    schedule::Priority,
};
use crate::{
    alarms::{Alarms, Subject},
    model::{batch::Batch, call::BODY_BYTES_MAX, excerpt},
    outbound::{Answer, Call, Reading, Unreachable},
    xroad::{ClientId, ServiceId},
};

/// A direct client is the only member in its budget, and so gets half of these.
const DIRECT_SLOTS: usize = 256;

/// Somewhere that a driver can send. Holding one is leave to send once.
pub trait Sink {
    /// Whom to sign for, if that is not the cursor's own target.
    fn recipient(&self) -> Option<ServiceId> {
        None
    }

    fn is_at_most_once(&self) -> bool {
        false
    }

    async fn send(&self, batch: &Batch, prepared: Prepared) -> Report;
}

pub struct Courier {
    gateway: Arc<Budget>,
    direct: Mutex<HashMap<ClientId, Arc<Budget>>>,
    /// The room that last met a fault of our gateway, and when.
    gateway_fault: Mutex<Option<(ClientId, Instant)>>,
    /// A member whose call has timed out since the gateway last answered any.
    unanswered: Mutex<Option<ClientId>>,
    alarms: Alarms,
}

impl Courier {
    pub fn new(alarms: Alarms) -> Self {
        Self {
            gateway: Arc::default(),
            direct: Mutex::default(),
            gateway_fault: Mutex::default(),
            unanswered: Mutex::default(),
            alarms,
        }
    }

    /// Some faults hit one room only, so another room's success clears the alarm only once the first has gone quiet.
    fn note_gateway(&self, room: &ClientId, member: ClientId, report: &Report, quiet: Duration) {
        let mut unanswered = self.unanswered.lock();
        unanswered.take_if(|_| report.status.is_some());
        let is_silent = report.status.is_none() && *unanswered.get_or_insert_with(|| member.clone()) != member;
        let mut fault = self.gateway_fault.lock();
        if report.blames_gateway() || is_silent {
            *fault = Some((room.clone(), Instant::now()));
            let error = report.error.as_deref().unwrap_or_default();
            self.alarms.raise(Subject::Gateway, format!("{error}; run `messageroom gateway check`"));
        } else if report.status.is_some() && fault.take_if(|(hit, at)| hit == room || at.elapsed() > quiet).is_some() {
            self.alarms.clear(&Subject::Gateway);
        }
    }
}

/// A slot to call one service.
pub struct HttpSink<'a> {
    delivery: &'a Delivery,
    room: ClientId,
    service: ServiceId,
    owner: ClientId,
    slot: Slot,
}

impl Delivery {
    /// Waits for the owner's turn.
    pub(super) async fn sink(&self, room: ClientId, service: ServiceId, priority: Priority) -> HttpSink<'_> {
        let owner = service.owner();
        let (budget, slots, rate) = {
            let routes = &self.settings.load().routes;
            match routes.gateway.as_ref().filter(|_| !routes.direct.contains_key(&owner)) {
                Some(gateway) => (self.courier.gateway.clone(), gateway.max_in_flight, gateway.max_rate),
                None => (self.courier.direct.lock().entry(owner.clone()).or_default().clone(), DIRECT_SLOTS, None),
            }
        };
        let slot = budget.acquire(slots, rate, owner.member(), priority).await;
        HttpSink { delivery: self, room, service, owner, slot }
    }

    /// Sends a bridge's batch to a room at another site, within the same budgets as any delivery.
    pub async fn relay_batch(&self, room: ClientId, service: ServiceId, signed: Prepared) -> Report {
        let Ok(sink) = timeout(self.settings.load_full().timeout, self.sink(room, service, Priority::Live)).await
        else {
            return Report::outage(Blame::Unknown, "no slot to call that site came free in time");
        };
        let report = sink.send_within(signed, Duration::MAX).await;
        // Its message may quote ours, but the type is a code.
        let problem = report.reply.as_deref().and_then(|reply| serde_json::from_str::<serde_json::Value>(reply).ok());
        let kind =
            problem.as_ref().and_then(|problem| problem["type"].as_str()).map(|kind| excerpt(kind.as_bytes(), 64));
        let error = kind.zip(report.status).map(|(kind, status)| format!("that room answered {status} {kind}"));
        let outcome = if report.outcome == Outcome::Refused { Outcome::Declined } else { report.outcome };
        Report { outcome, error: error.or(report.error), ..report }
    }
}

impl HttpSink<'_> {
    pub async fn send_within(&self, prepared: Prepared, timeout: Duration) -> Report {
        let settings = self.delivery.settings.load_full();
        let Prepared { mut headers, body, path, call: request, .. } = prepared;
        // Or a gateway may write its fault in XML.
        if request.is_none() {
            headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        }
        let reading = request.as_ref().map_or(Reading::Excerpt, |_| Reading::WholeIfAble { bytes_max: BODY_BYTES_MAX });
        let method = request.clone().unwrap_or(Method::POST);
        let (path, timeout) = (&["/r1/", self.service.as_str(), &path].concat(), timeout.min(settings.timeout));
        let call = Call { method, path, headers, body, timeout, reading };
        let (result, way) = match (settings.routes.direct.get(&self.owner), &settings.routes.gateway) {
            (Some(endpoint), _) => (self.slot.run(endpoint.call(call)).await, Way::Direct),
            (None, Some(gateway)) => (self.slot.run(gateway.call(call, is_our_gateways_fault)).await, Way::Gateway),
            (None, None) => {
                let error =
                    "this server has neither a [gateway] nor a `url` for the subscriber; its operator must add one";
                return Report::outage(Blame::Unknown, error);
            }
        };
        let Some(result) = result else {
            return Report::outage(Blame::Unknown, "no prompt answer while other members were waiting");
        };
        let report = match request {
            Some(method) => Report::read_call(result, &method, way, SystemTime::now()),
            None => Report::read(&result, way, SystemTime::now()),
        };
        if way == Way::Gateway {
            self.delivery.courier.note_gateway(&self.room, self.owner.member(), &report, settings.policy.max_retry * 2);
        }
        report
    }
}

fn is_our_gateways_fault(result: &Result<Answer, Unreachable>) -> bool {
    Report::read(result, Way::Gateway, SystemTime::now()).blames_gateway()
}

impl Sink for HttpSink<'_> {
    async fn send(&self, _: &Batch, prepared: Prepared) -> Report {
        self.send_within(prepared, Duration::MAX).await
    }
}
