//! A subscriber's endpoint, which records what arrives and answers as the test says.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{fmt, io};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;

use super::listener::{self, Body, Gauge, Listener, Peer, Response, UnderWay};
use super::loopback::Loopback;
use super::pki::Identity;
use super::tls::{self, Pins, Profile};
use super::wait::DEADLINE;
use super::wire;

/// Answers 200 until told otherwise. Clones are the same endpoint.
#[derive(Clone)]
pub struct Subscriber {
    listener: Arc<Listener>,
    state: Arc<State>,
    identity: Option<Identity>,
}

type Responder = Box<dyn FnMut(&Received) -> Reply + Send>;

struct State {
    responder: Mutex<Responder>,
    trusted: Pins,
    recording: AtomicBool,
    arrivals: watch::Sender<Arrivals>,
    gauge: Arc<Gauge>,
}

#[derive(Default)]
struct Arrivals {
    count: usize,
    recorded: Vec<Received>,
}

impl Subscriber {
    pub fn plain(loopback: &Loopback) -> Self {
        Self::start(loopback, None, Pins::any())
    }

    pub fn mutual(loopback: &Loopback, own: &Identity, trusted: &[&Identity]) -> Self {
        Self::start(loopback, Some(own.clone()), Pins::of(trusted))
    }

    fn start(loopback: &Loopback, identity: Option<Identity>, trusted: Pins) -> Self {
        let tls = identity.as_ref().map(|own| tls::server_config(own, &trusted, Profile::Modern));
        let state = Arc::new(State {
            responder: Mutex::new(Box::new(|_| Reply::ok())),
            trusted,
            recording: true.into(),
            arrivals: watch::Sender::default(),
            gauge: Arc::default(),
        });
        let shared = state.clone();
        let listener =
            Listener::start(loopback, tls, move |request, peer| Box::pin(shared.clone().handle(request, peer)));
        Self { listener: Arc::new(listener), state, identity }
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    pub fn url(&self) -> String {
        self.listener.url()
    }

    pub fn answer_with(&self, responder: impl FnMut(&Received) -> Reply + Send + 'static) {
        *self.state.responder.lock() = Box::new(responder);
    }

    pub fn answer(&self, reply: Reply) {
        self.answer_with(move |_| reply.clone());
    }

    /// Replaces the trusted certificates. A connection made with another is closed on its next use.
    pub fn trust(&self, trusted: &[&Identity]) {
        let own = self.identity.as_ref().expect("a plain endpoint has no certificates");
        self.state.trusted.set(trusted);
        // A new configuration forgets the sessions, whose resumption would skip the check.
        self.listener.set_tls(tls::server_config(own, &self.state.trusted, Profile::Modern));
    }

    pub async fn go_offline(&self) {
        self.listener.go_offline().await;
    }

    pub async fn come_online(&self) {
        self.listener.come_online().await;
    }

    /// From now on requests are counted but not kept.
    pub fn count_only(&self) {
        self.state.recording.store(false, SeqCst);
    }

    pub fn count(&self) -> usize {
        self.state.arrivals.borrow().count
    }

    /// Every request, in order of arrival, however it was answered.
    pub fn received(&self) -> Vec<Received> {
        self.state.arrivals.borrow().recorded.clone()
    }

    /// The requests that were answered with 2xx.
    pub fn accepted(&self) -> Vec<Received> {
        self.received().into_iter().filter(Received::accepted).collect()
    }

    pub fn connections(&self) -> usize {
        self.listener.connections()
    }

    pub fn in_flight(&self) -> usize {
        self.state.gauge.now()
    }

    pub fn peak_in_flight(&self) -> usize {
        self.state.gauge.peak()
    }

    /// Waits until at least `count` requests have arrived, and gives all that have.
    pub async fn wait_for(&self, count: usize) -> Vec<Received> {
        self.wait_for_within(count, DEADLINE).await
    }

    pub async fn wait_for_within(&self, count: usize, limit: Duration) -> Vec<Received> {
        self.wait(&format!("{count} requests"), limit, |arrivals| arrivals.count >= count).await
    }

    /// Waits until at least `count` requests have been given a 2xx, and gives all of those.
    pub async fn wait_for_accepted(&self, count: usize) -> Vec<Received> {
        self.wait_until(|all| all.iter().filter(|it| it.accepted()).count() >= count).await;
        self.accepted()
    }

    pub async fn wait_until(&self, mut holds: impl FnMut(&[Received]) -> bool) -> Vec<Received> {
        self.wait("a condition", DEADLINE, |arrivals| holds(&arrivals.recorded)).await
    }

    async fn wait(&self, what: &str, limit: Duration, holds: impl FnMut(&Arrivals) -> bool) -> Vec<Received> {
        let mut arrivals = self.state.arrivals.subscribe();
        if let Ok(arrivals) = tokio::time::timeout(limit, arrivals.wait_for(holds)).await {
            return arrivals.unwrap().recorded.clone();
        }
        let (count, all) = (self.count(), self.received());
        let last = &all[all.len().saturating_sub(5)..];
        panic!("gave up after {limit:?} waiting for {what}; {count} arrived, lastly {last:#?}");
    }
}

impl State {
    async fn handle(self: Arc<Self>, request: http::Request<Incoming>, peer: Peer) -> io::Result<Response> {
        if !self.trusted.allow(peer.as_ref()) {
            return Err(io::Error::other("the certificate is no longer trusted"));
        }
        let under_way = self.gauge.enter();
        let (head, body) = request.into_parts();
        let mut received = Received {
            method: head.method.to_string(),
            path: head.uri.to_string(),
            headers: head.headers,
            body: body.collect().await.map_err(io::Error::other)?.to_bytes(),
            peer,
            at: Instant::now(),
            answered: None,
        };
        let reply = self.responder.lock()(&received);
        if !matches!(reply.content, Content::Hang | Content::Close) {
            received.answered = Some(reply.status);
        }
        self.arrivals.send_modify(|arrivals| {
            arrivals.count += 1;
            arrivals.recorded.extend(self.recording.load(SeqCst).then_some(received));
        });
        reply.give(under_way).await
    }
}

#[derive(Clone)]
pub struct Received {
    pub method: String,
    /// Raw, with the query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub peer: Peer,
    pub at: Instant,
    /// The status chosen on arrival, which may not have been sent yet. `None` for no answer.
    pub answered: Option<u16>,
}

impl Received {
    /// Panics if the header is repeated.
    #[track_caller]
    pub fn header(&self, name: &str) -> Option<&str> {
        wire::single(&self.headers, name)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        wire::json(&self.body)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn accepted(&self) -> bool {
        matches!(self.answered, Some(200..300))
    }

    #[track_caller]
    pub fn sequence(&self) -> u64 {
        self.required("x-road-room-sequence").parse().unwrap()
    }

    #[track_caller]
    pub fn previous(&self) -> u64 {
        self.required("x-road-room-previous").parse().unwrap()
    }

    #[track_caller]
    pub fn message_id(&self) -> &str {
        self.required("x-road-room-message-id")
    }

    #[track_caller]
    pub fn run(&self) -> &str {
        self.required("x-road-room-run")
    }

    #[track_caller]
    pub fn kind(&self) -> &str {
        self.required("x-road-room-kind")
    }

    #[track_caller]
    fn required(&self, name: &str) -> &str {
        let Some(value) = self.header(name) else { panic!("no {name} in {self:?}") };
        value
    }
}

impl fmt::Debug for Received {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { method, path, headers, answered, .. } = self;
        let body = wire::excerpt(&self.body);
        write!(f, "{method} {path} {headers:?} {body:?}, answered {answered:?}")
    }
}

#[derive(Clone)]
pub struct Reply {
    status: u16,
    headers: HeaderMap,
    content: Content,
    delay: Duration,
    gate: Option<Arc<tokio::sync::Notify>>,
}

#[derive(Clone)]
enum Content {
    Whole(Bytes),
    Endless { chunk: &'static [u8], pause: Duration },
    Hang,
    Close,
}

impl Reply {
    pub fn ok() -> Self {
        Self::status(200)
    }

    pub fn status(status: u16) -> Self {
        let content = Content::Whole(Bytes::new());
        Self { status, headers: HeaderMap::new(), content, delay: Duration::ZERO, gate: None }
    }

    /// Keeps the connection open and never answers.
    pub fn hang() -> Self {
        Self { content: Content::Hang, ..Self::ok() }
    }

    /// Closes the connection without answering.
    pub fn close() -> Self {
        Self { content: Content::Close, ..Self::ok() }
    }

    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        let value = HeaderValue::from_bytes(value.as_ref()).unwrap();
        self.headers.append(HeaderName::try_from(name).unwrap(), value);
        self
    }

    pub fn body(self, body: impl AsRef<[u8]>) -> Self {
        Self { content: Content::Whole(Bytes::copy_from_slice(body.as_ref())), ..self }
    }

    pub fn json(self, body: &Value) -> Self {
        self.header("content-type", "application/json").body(body.to_string())
    }

    /// A body that comes as fast as it is read and never ends.
    pub fn endless(self) -> Self {
        static CHUNK: [u8; 16 * 1024] = [b'x'; _];
        Self { content: Content::Endless { chunk: &CHUNK, pause: Duration::ZERO }, ..self }
    }

    /// A body of one byte a second that never ends.
    pub fn trickle(self) -> Self {
        Self { content: Content::Endless { chunk: b"x", pause: Duration::from_secs(1) }, ..self }
    }

    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Answers only once the gate is notified.
    pub fn once(self, gate: Arc<tokio::sync::Notify>) -> Self {
        Self { gate: Some(gate), ..self }
    }

    async fn give(self, under_way: UnderWay) -> io::Result<Response> {
        if let Some(gate) = &self.gate {
            gate.notified().await;
        }
        // Even a sleep of no length waits for the timer's next millisecond.
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
        let body = match self.content {
            Content::Whole(bytes) => listener::full(bytes),
            Content::Endless { chunk, pause } => endless(chunk, pause, under_way),
            Content::Hang => std::future::pending().await,
            Content::Close => return Err(io::Error::other("closing without an answer")),
        };
        Ok(listener::response(self.status, self.headers, body))
    }
}

fn endless(chunk: &'static [u8], pause: Duration, under_way: UnderWay) -> Body {
    let chunks = futures_util::stream::unfold(under_way, move |under_way| async move {
        if pause.is_zero() {
            tokio::task::yield_now().await;
        } else {
            tokio::time::sleep(pause).await;
        }
        Some((Ok(Frame::data(Bytes::from_static(chunk))), under_way))
    });
    StreamBody::new(chunks).boxed_unsync()
}
