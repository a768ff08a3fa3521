//! What became of one message with each subscriber, read from the log.

use std::{
    collections::{HashMap, HashSet},
    fmt,
};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Rooms;
use crate::{
    model::{Change, CursorRow, Kind, Outline, Run, Target, Timestamp, Verdict},
    store::{Db, Heading, LogFilter, LogKey, Result},
    xroad::ClientId,
};

/// A long timeline keeps its first and its latest steps.
const STEPS_FIRST: usize = 2;
const STEPS_MAX: usize = 12;

/// What needs attention comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[clap(rename_all = "snake_case")]
pub enum Fate {
    Dead,
    Pending,
    /// By a seek, a discard, a withdrawal or the end of the subscription.
    Skipped,
    Delivered,
    /// It was never meant for this subscription. Only the operator is told of these.
    NotDue,
}

impl Fate {
    pub const ALL: [Self; 5] = [Self::Dead, Self::Pending, Self::Skipped, Self::Delivered, Self::NotDue];
}

impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One record on a message's way to one subscriber.
#[derive(Serialize)]
pub struct Step {
    pub at: Timestamp,
    pub what: &'static str,
    pub status: Option<u16>,
    pub error: Option<String>,
    /// Set if an operator did it.
    pub token: Option<String>,
}

#[derive(Serialize)]
pub struct Delivery {
    pub subscription: Uuid,
    pub subscriber: ClientId,
    pub target: Target,
    pub state: Fate,
    /// Each may have arrived, even if none is known to have.
    pub attempts: u64,
    pub delivered: Option<Timestamp>,
    #[serde(skip)]
    pub steps: Vec<Step>,
    #[serde(skip)]
    pub steps_omitted: u64,
    /// The runs in which it left, which an acknowledgement must match.
    #[serde(skip)]
    runs: Vec<Run>,
    #[serde(skip)]
    last_sent: Option<Kind>,
}

impl Delivery {
    fn new(subscription: Uuid, subscriber: ClientId, target: Target) -> Self {
        let (state, steps, runs) = (Fate::NotDue, Vec::new(), Vec::new());
        Self {
            subscription,
            subscriber,
            target,
            state,
            attempts: 0,
            delivered: None,
            steps,
            steps_omitted: 0,
            runs,
            last_sent: None,
        }
    }

    pub fn not_due(cursor: &CursorRow) -> Self {
        Self::new(cursor.public_id, cursor.owner.clone(), cursor.target.clone())
    }

    fn add_step(&mut self, step: Step) {
        if self.steps.len() == STEPS_MAX {
            self.steps.remove(STEPS_FIRST);
            self.steps_omitted += 1;
        }
        self.steps.push(step);
    }
}

struct Ledger {
    message: Heading,
    is_emptied: bool,
    deliveries: HashMap<Uuid, Delivery>,
}

impl Ledger {
    fn enter(&mut self, record: Outline) {
        let (is_about, what) = (record.is_about(self.message.sequence), what(&record));
        self.is_emptied |= is_about && record.empties_message();
        // A proxied call has no subscription, and its one recipient stands under the nil id.
        let (true, subscription, Some(client), Some(target)) =
            (is_about, record.subscription.unwrap_or_default(), record.client, record.target)
        else {
            return;
        };
        // An acknowledgement or a seek names a whole range, with what the filter dropped.
        let (known, event_type) = (self.deliveries.get(&subscription), self.message.event_type.as_deref());
        let was_due = match record.kind.as_str() {
            "ack" => known.zip(record.run).is_some_and(|(delivery, run)| delivery.runs.contains(&run)),
            _ => known.is_some() || record.options.is_none_or(|options| options.event_types.passes(event_type)),
        };
        if !was_due {
            return;
        }
        let delivery =
            self.deliveries.entry(subscription).or_insert_with(|| Delivery::new(subscription, client, target));
        delivery.state = match (record.kind.as_str(), record.result, record.change) {
            // What leaves after a withdrawal is the tombstone.
            ("attempt", ..) => {
                delivery.last_sent = Some(if self.is_emptied { Kind::Tombstone } else { Kind::Message });
                delivery.attempts += u64::from(!self.is_emptied);
                delivery.runs.extend(record.run.filter(|run| delivery.runs.last() != Some(run)));
                Fate::Pending
            }
            ("ack", ..) | (_, Some(Verdict::Delivered), _) if delivery.last_sent == Some(Kind::Message) => {
                delivery.delivered.get_or_insert(record.at);
                Fate::Delivered
            }
            ("dead_letter", ..) | (_, Some(Verdict::Dead), _) => Fate::Dead,
            (_, Some(Verdict::Failed | Verdict::Suspended), _) | (.., Some(Change::Replay)) => Fate::Pending,
            _ => Fate::Skipped,
        };
        delivery.add_step(Step {
            at: record.at,
            what,
            status: record.status,
            error: record.error,
            token: record.token,
        });
    }

    fn close(mut self, cursors: &[CursorRow]) -> HashMap<Uuid, Delivery> {
        let Heading { sequence, event_type, withdrawn, .. } = &self.message;
        for cursor in cursors.iter().filter(|cursor| cursor.place.position < *sequence) {
            if cursor.state.is_admitted() && cursor.options.event_types.passes(event_type.as_deref()) {
                self.deliveries.entry(cursor.public_id).or_insert_with(|| Delivery::not_due(cursor)).state =
                    Fate::Pending;
            }
        }
        let admitted: HashSet<_> = cursors.iter().filter(|it| it.state.is_admitted()).map(|it| it.public_id).collect();
        for delivery in self.deliveries.values_mut() {
            // A bridge keeps its place and its dead letters, and a proxied call has no cursor.
            let has_ended = !admitted.contains(&delivery.subscription)
                && !delivery.subscription.is_nil()
                && !matches!(delivery.target, Target::Bridge(_));
            delivery.state = match delivery.state {
                _ if delivery.delivered.is_some() => Fate::Delivered,
                Fate::Dead | Fate::Pending if has_ended => Fate::Skipped,
                Fate::Pending if *withdrawn => Fate::Skipped,
                state => state,
            };
        }
        self.deliveries
    }
}

fn what(record: &Outline) -> &'static str {
    match (record.kind.as_str(), record.result, record.change) {
        ("attempt", ..) => "sent",
        ("ack", ..) => "acknowledged",
        ("dead_letter", ..) | (_, Some(Verdict::Dead), _) => "dead",
        (_, Some(Verdict::Delivered), _) => "delivered",
        (_, Some(Verdict::Failed), _) => "failed",
        (_, Some(Verdict::Suspended), _) => "suspended",
        (.., Some(Change::Replay)) => "replay",
        (.., Some(Change::Discard)) => "discard",
        (.., Some(Change::Seek)) => "seek",
        (.., Some(Change::Revoke)) => "revoke",
        (.., Some(Change::Unsubscribe)) => "unsubscribe",
        _ => "change",
    }
}

/// Whose turn at the database a read takes.
#[derive(Clone, Copy)]
pub enum Lane {
    Shared,
    Aside,
}

impl Rooms {
    /// By subscription. Read `cursors` before this: one that moves in between is then seen twice, and never missed.
    pub(super) async fn follow(
        &self,
        message: &Heading,
        cursors: &[CursorRow],
        lane: Lane,
    ) -> Result<HashMap<Uuid, Delivery>> {
        let filter =
            LogFilter { channel: Some(message.channel), sequence: Some(message.sequence), ..LogFilter::default() };
        let mut ledger = Ledger { message: message.clone(), is_emptied: false, deliveries: HashMap::new() };
        let mut next = Some(LogKey::START);
        while let Some(after) = next {
            let read = move |db: &mut Db<'_>| {
                let (records, next) = db.search_log(filter, after)?;
                for record in records {
                    ledger.enter(serde_json::from_slice(&record.bytes)?);
                }
                Ok((ledger, next))
            };
            (ledger, next) = match lane {
                Lane::Shared => self.store.read(read).await?,
                Lane::Aside => self.store.read_aside(read).await?,
            };
        }
        Ok(ledger.close(cursors))
    }
}
