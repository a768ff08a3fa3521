//! `/metrics`. Every label's values come from the configuration or from a short list, so no caller can add series.

use std::{collections::BTreeMap, sync::atomic::AtomicU64, time::Duration};

use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use prometheus_client::{
    encoding::prometheus_text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use super::{
    Admin, Shared,
    operator::{Census, RoomStatus},
    wire::{SealStatus, SubscriptionStatus},
};
use crate::{model::Timestamp, telemetry::metrics::Counts};

/// It needs no token, so however often it is asked for, the database is read only this often.
const FRESH_FOR: Duration = Duration::from_millis(500);
/// Half of Prometheus's own time-out: what the database cannot tell by then is left out.
const READ_WAIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Scrapes(Mutex<Option<(Instant, String)>>);

type Labels = Vec<(&'static str, String)>;

pub async fn serve(admin: Shared) -> Response {
    let mut last = admin.scrapes.0.lock().await;
    last.take_if(|(made, _)| made.elapsed() > FRESH_FOR);
    let text = match &*last {
        Some((_, text)) => text.clone(),
        None => {
            let text = admin.scrape().await;
            *last = Some((Instant::now(), text.clone()));
            text
        }
    };
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response()
}

impl Admin {
    async fn scrape(&self) -> String {
        let read = async { self.installation.census().await.ok().zip(self.seal_status().await.ok()) };
        let stored = timeout(READ_WAIT, read).await.ok().flatten();
        let metrics = self.store.metrics();
        let mut sheet = Sheet { registry: Registry::with_prefix("messageroom"), now: Timestamp::now() };

        sheet.gauge(
            "build_info",
            "The release that is running",
            [(vec![("version", env!("CARGO_PKG_VERSION").into())], 1.0)],
        );
        sheet.single(
            "database_up",
            "Whether this scrape could read the database",
            Some(f64::from(u8::from(stored.is_some()))),
        );
        let free = self.store.state_dir().free_space().ok();
        sheet.single("free_space_bytes", "Free space where the state folder is", free.map(|bytes| bytes as f64));
        let alarms = self.alarms.list();
        sheet.gauge(
            "alarms",
            "Alarms that stand on this node",
            alarms.iter().map(|it| (vec![("alarm", it.kind().into())], 1.0)),
        );
        let certificates = self.certificates.load();
        let expiries = certificates.iter().map(|it| (vec![("file", it.file.clone())], (it.expires.0 / 1000) as f64));
        sheet.gauge("certificate_expiry_timestamp_seconds", "When a configured certificate expires", expiries);
        sheet.registry.register(
            "delivery_latency_seconds",
            "From a publish until a push of it was accepted",
            metrics.latency.clone(),
        );
        sheet.registry.register(
            "commit_duration_seconds",
            "A write to the database, with its sync",
            metrics.commits.clone(),
        );
        if let Some((census, seals)) = &stored {
            let rooms = census.rooms.iter().map(|room| ("room", room));
            let all = rooms.chain(census.others.iter().map(|(kind, channel)| (*kind, channel)));
            sheet.channels(
                &all.map(|(kind, it)| (labels_of(kind, it), it, metrics.counts(it.channel))).collect::<Vec<_>>(),
            );
            sheet.queues_and_bridges(census);
            sheet.seals(seals);
        }
        let mut text = String::new();
        // Writing to a string cannot fail.
        encode(&mut text, &sheet.registry).ok();
        text
    }
}

/// All of one sender's queues share these, and so add up to one series.
fn labels_of(kind: &str, channel: &RoomStatus) -> Labels {
    vec![("kind", kind.into()), ("room", channel.id.to_string())]
}

fn and(labels: &Labels, name: &'static str, value: &str) -> Labels {
    labels.iter().cloned().chain([(name, value.into())]).collect()
}

/// For values that cannot be added up.
fn greatest(values: impl Iterator<Item = (Labels, f64)>) -> BTreeMap<Labels, f64> {
    let mut greatest = BTreeMap::<_, f64>::new();
    for (labels, value) in values {
        greatest.entry(labels).and_modify(|known| *known = known.max(value)).or_insert(value);
    }
    greatest
}

struct Sheet {
    registry: Registry,
    now: Timestamp,
}

impl Sheet {
    fn channels(&mut self, all: &[(Labels, &RoomStatus, Counts)]) {
        let published = all.iter().map(|(labels, _, counts)| (labels.clone(), counts.published));
        self.counter("publishes", "Messages that this node has stored", published);
        let outcomes = all.iter().flat_map(|(labels, _, it)| {
            [
                ("delivered", it.delivered),
                ("pulled", it.pulled),
                ("failed", it.failed),
                ("dead", it.dead),
                ("suspended", it.suspended),
            ]
            .map(|(outcome, count)| (and(labels, "outcome", outcome), count))
        });
        self.counter("deliveries", "Messages in this node's attempts, by how each attempt ended", outcomes);

        let each =
            |value: fn(&RoomStatus) -> u64| all.iter().map(move |(labels, it, _)| (labels.clone(), value(it) as f64));
        self.gauge("backlog_messages", "Deliveries still to make", each(|it| it.backlog));
        self.gauge("dead_letters", "Dead letters that stand", each(|it| it.dead_letters));
        self.gauge("stored_messages", "Messages that are kept", each(|it| it.messages));
        self.gauge("stored_bytes", "The size of the bodies that are kept", each(|it| it.bytes));
        let oldest = greatest(all.iter().map(|(labels, it, _)| (labels.clone(), self.age(it.oldest_waiting))));
        self.gauge("backlog_age_seconds", "The age of the oldest message that waits", oldest);
        let states = all.iter().flat_map(|(labels, it, _)| {
            let failing = it.subscriptions - it.healthy - it.suspended - it.paused;
            [
                ("healthy", it.healthy),
                ("failing", failing),
                ("suspended", it.suspended),
                ("paused", it.paused),
                ("pending", it.pending),
            ]
            .map(|(state, count)| (and(labels, "state", state), count as f64))
        });
        self.gauge("subscriptions", "Subscriptions by state", states);
    }

    /// The census holds only so many of each.
    fn queues_and_bridges(&mut self, census: &Census) {
        for (name, cursors) in [("queue", &census.queues), ("bridge", &census.bridges)] {
            // A caller names the service for its replies, so those get no series of their own.
            let cursors: Vec<_> = cursors.iter().filter(|it| it.whose.kind == name).collect();
            let labels = |it: &SubscriptionStatus| {
                let label = it.whose.label.clone().unwrap_or_default();
                vec![("kind", it.whose.kind.clone()), ("room", it.whose.room.to_string()), ("label", label)]
            };
            let waited = |it: &SubscriptionStatus| self.age(it.next_message.as_ref().map(|next| next.published));
            let ages = greatest(cursors.iter().map(|it| (labels(it), waited(it))));
            self.gauge(&format!("{name}_backlog_age_seconds"), "The age of its oldest message that waits", ages);
            let backlogs = cursors.iter().map(|it| (labels(it), it.lag as f64));
            self.gauge(&format!("{name}_backlog_messages"), "Messages that wait in it", backlogs);
            let dead = cursors.iter().map(|it| (labels(it), it.dead_letters as f64));
            self.gauge(&format!("{name}_dead_letters"), "Its dead letters", dead);
        }
    }

    fn seals(&mut self, seals: &SealStatus) {
        self.single("seal_age_seconds", "The age of the newest seal", seals.sealed.map(|at| self.age(Some(at))));
        self.single(
            "unsealed_age_seconds",
            "The age of the oldest record with no seal",
            Some(self.age(seals.unsealed_since)),
        );
        let unstamped = Some(self.age(seals.unstamped_since));
        self.single("unstamped_age_seconds", "The age of the oldest seal that waits for its time-stamp", unstamped);
    }

    fn age(&self, since: Option<Timestamp>) -> f64 {
        since.map_or(0.0, |since| self.now.since(since).as_secs_f64())
    }

    fn single(&mut self, name: &str, help: &str, value: Option<f64>) {
        if let Some(value) = value {
            let gauge = Gauge::<f64, AtomicU64>::default();
            gauge.set(value);
            self.registry.register(name, help, gauge);
        }
    }

    /// Values with the same labels are added up.
    fn gauge(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in values {
            family.get_or_create(&labels).inc_by(value);
        }
        self.registry.register(name, help, family);
    }

    fn counter(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, u64)>) {
        let family = Family::<Labels, Counter>::default();
        for (labels, value) in values {
            family.get_or_create(&labels).inc_by(value);
        }
        self.registry.register(name, help, family);
    }
}
