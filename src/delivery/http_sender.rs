//! Taking something signed to a service, directly or through the gateway.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, header::ACCEPT};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{
    Delivery,
    diagnosis::{Sent, Way, needs_probe, with_probe},
    outcome::{Outcome, Report},
    prepare::Prepared,
    schedule::Priority,
    scheduler::{Scheduler, Slot},
};
use crate::{
    model::{Blame, Code, Failure, batch::Batch, call::BODY_BYTES_MAX},
    net::outbound::{Answer, Call, Endpoint, Gateway, Reading, Unreachable},
    protocol::xroad::{ClientId, ServiceId, header},
    telemetry::alarms::{Alarms, Subject},
};

/// A direct client is the only member in its budget, and so gets half of these.
const DIRECT_SLOTS: usize = 256;
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// Or a gateway may write its fault in XML.
const JSON: HeaderValue = HeaderValue::from_static("application/json");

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

pub struct HttpSender {
    gateway: Arc<Scheduler>,
    direct: Mutex<HashMap<ClientId, Arc<Scheduler>>>,
    /// The room that last met a fault of our gateway, and when.
    gateway_fault: Mutex<Option<(ClientId, Instant)>>,
    alarms: Alarms,
}

impl HttpSender {
    pub fn new(alarms: Alarms) -> Self {
        Self { gateway: Arc::default(), direct: Mutex::default(), gateway_fault: Mutex::default(), alarms }
    }

    fn gateway_failed(&self, room: &ClientId, failure: &Failure) {
        let mut fault = self.gateway_fault.lock();
        *fault = Some((room.clone(), Instant::now()));
        self.alarms.raise(Subject::Gateway, format!("{failure}; run `messageroom gateway check`"));
    }

    /// Some faults hit one room only, so another room's success clears the alarm only once the first has gone quiet.
    fn gateway_worked(&self, room: &ClientId, quiet: Duration) {
        let mut fault = self.gateway_fault.lock();
        if fault.take_if(|(hit, at)| hit == room || at.elapsed() > quiet).is_some() {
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
        let (scheduler, slots, rate) = {
            let routes = &self.settings.load().routes;
            match routes.gateway.as_ref().filter(|_| !routes.direct.contains_key(&owner)) {
                Some(gateway) => (self.http_sender.gateway.clone(), gateway.max_in_flight, gateway.max_rate),
                None => (self.http_sender.direct.lock().entry(owner.clone()).or_default().clone(), DIRECT_SLOTS, None),
            }
        };
        let slot = scheduler.acquire(slots, rate, owner.member(), priority).await;
        HttpSink { delivery: self, room, service, owner, slot }
    }

    /// Sends a bridge's batch to a room at another site, within the same budgets as any delivery.
    pub async fn relay_batch(&self, room: ClientId, service: ServiceId, signed: Prepared) -> Report {
        let Ok(sink) = timeout(self.settings.load_full().timeout, self.sink(room, service, Priority::Live)).await
        else {
            return Report::failed(Failure::NoSlot);
        };
        let report = sink.send_within(signed, Duration::MAX).await;
        // Its message may quote ours, but the type is a code.
        let problem = report.reply.as_deref().and_then(|reply| serde_json::from_str::<serde_json::Value>(reply).ok());
        let problem = problem.as_ref().and_then(|problem| Code::new(problem["type"].as_str()?));
        let failure = match (report.failure, problem) {
            (Some(Failure::Answered { status }), Some(problem)) => Some(Failure::RoomAnswered { status, problem }),
            (failure, _) => failure,
        };
        let outcome = if report.outcome == Outcome::Refused { Outcome::Declined } else { report.outcome };
        Report { outcome, failure, ..report }
    }
}

/// What came back, and what it means.
struct Exchange {
    result: Result<Answer, Unreachable>,
    way: Way,
    report: Report,
}

impl HttpSink<'_> {
    pub async fn send_within(&self, prepared: Prepared, timeout: Duration) -> Report {
        let settings = self.delivery.settings.load_full();
        let Prepared { mut headers, body, path, call: request, is_uncarriable, .. } = prepared;
        if request.is_none() {
            headers.insert(ACCEPT, JSON);
        }
        let sent = Sent { body_bytes: body.len(), is_call: request.is_some(), is_uncarriable };
        let call = Call {
            method: request.clone().unwrap_or(Method::POST),
            path: &["/r1/", self.service.as_str(), &path].concat(),
            headers,
            body,
            timeout: timeout.min(settings.timeout),
            reading: if sent.is_call { Reading::WholeIfAble { bytes_max: BODY_BYTES_MAX } } else { Reading::Excerpt },
        };
        let exchange = match (settings.routes.direct.get(&self.owner), &settings.routes.gateway) {
            (Some(endpoint), _) => self.slot.run(call_directly(endpoint, call, sent)).await,
            (None, Some(gateway)) => self.slot.run(self.call_through(gateway, call, sent)).await,
            (None, None) => return Report::failed(Failure::NoRoute),
        };
        match (exchange, request) {
            (None, _) => Report::failed(Failure::CutShort),
            (Some(Exchange { result, way, report }), Some(method)) => report.of_call(result, &method, way),
            (Some(Exchange { report, .. }), None) => report,
        }
    }

    async fn call_through(&self, gateway: &Gateway, call: Call<'_>, sent: Sent) -> Exchange {
        let probe_timeout = call.timeout.min(PROBE_TIMEOUT);
        let (endpoint, result) = gateway.call(call).await;
        let mut report = Report::read(&result, Way::Gateway, sent, SystemTime::now());
        if let Some(endpoint) = endpoint
            && let Some(failure) = report.failure.take_if(|failure| needs_probe(failure))
        {
            // Boxed, to keep the usual call small.
            let probe = Box::pin(probe(endpoint, &self.room, probe_timeout)).await;
            report = report.because(with_probe(failure, &probe));
        }
        let http_sender = &self.delivery.http_sender;
        match report.failure.as_ref().filter(|failure| failure.blame() == Blame::Gateway) {
            Some(failure) => {
                http_sender.gateway_failed(&self.room, failure);
                endpoint.inspect(|endpoint| gateway.fail_over(endpoint));
            }
            None => http_sender.gateway_worked(&self.room, self.delivery.settings.load().policy.max_retry * 2),
        }
        Exchange { result, way: Way::Gateway, report }
    }
}

async fn call_directly(endpoint: &Endpoint, call: Call<'_>, sent: Sent) -> Exchange {
    let result = endpoint.call(call).await;
    let report = Report::read(&result, Way::Direct, sent, SystemTime::now());
    Exchange { result, way: Way::Direct, report }
}

/// The room asks for its own services. That takes no access right, and passes through our gateway alone.
async fn probe(gateway: &Endpoint, room: &ClientId, timeout: Duration) -> Result<Answer, Unreachable> {
    let mut headers = HeaderMap::from_iter([(ACCEPT, JSON)]);
    headers.extend(HeaderValue::from_str(room.as_str()).ok().map(|room| (header::CLIENT, room)));
    let path = &format!("/r1/{room}/listMethods");
    gateway
        .call(Call { method: Method::GET, path, headers, body: Bytes::new(), timeout, reading: Reading::Excerpt })
        .await
}

impl Sink for HttpSink<'_> {
    async fn send(&self, _: &Batch, prepared: Prepared) -> Report {
        self.send_within(prepared, Duration::MAX).await
    }
}
