//! What became of one message with each subscriber. Status, the console, exports, erasure and the reports all ask
//! this one fold.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    Change, CursorRow, DeadLetter, DeadState, Entry, Event, Heading, Run, Span, Tally, Target, Timestamp, Verdict,
    grants::{Basis, Denial},
    transfers::{Transfer, Transfers},
};
use crate::protocol::xroad::ClientId;

/// A long timeline keeps its first and its latest steps.
const STEPS_FIRST: usize = 2;
const STEPS_MAX: usize = 12;

/// What needs attention comes first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[clap(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DeliveryState {
    Dead,
    Pending,
    /// By a seek, a discard, a withdrawal or the end of the subscription.
    Skipped,
    Delivered,
    /// It was never meant for this subscription. Only the operator is told of these.
    NotDue,
}

impl DeliveryState {
    pub const ALL: [Self; 5] = [Self::Dead, Self::Pending, Self::Skipped, Self::Delivered, Self::NotDue];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    Sent,
    Acknowledged,
    Delivered,
    Failed,
    Suspended,
    Dead,
    Held,
    Replay,
    Discard,
    Seek,
    Revoke,
    Reinstate,
    Narrow,
    Unsubscribe,
    Change,
}

impl StepKind {
    /// `None` for what says nothing of a delivery.
    fn of(event: &Event) -> Option<Self> {
        Some(match event {
            Event::Attempt { .. } => Self::Sent,
            Event::Ack { .. } => Self::Acknowledged,
            Event::Outcome { result: Verdict::Delivered, .. } => Self::Delivered,
            Event::Outcome { result: Verdict::Failed, .. } => Self::Failed,
            Event::Outcome { result: Verdict::Suspended, .. } => Self::Suspended,
            Event::Outcome { result: Verdict::Dead, .. } | Event::DeadLetter { .. } => Self::Dead,
            Event::Hold => Self::Held,
            Event::Subscription { change: Change::Replay, .. } => Self::Replay,
            Event::Subscription { change: Change::Discard, .. } => Self::Discard,
            Event::Subscription { change: Change::Seek, .. } => Self::Seek,
            Event::Subscription { change: Change::Revoke, .. } => Self::Revoke,
            Event::Subscription { change: Change::Reinstate, .. } => Self::Reinstate,
            Event::Subscription { change: Change::Narrow, .. } => Self::Narrow,
            Event::Subscription { change: Change::Unsubscribe, .. } => Self::Unsubscribe,
            Event::Subscription { .. } => Self::Change,
            _ => return None,
        })
    }
}

/// One record on a message's way to one subscriber.
#[derive(Serialize)]
pub struct Step {
    pub at: Timestamp,
    pub what: StepKind,
    pub status: Option<u16>,
    pub error: Option<String>,
    /// Set if an operator did it.
    pub token: Option<String>,
    /// The record's own account, from which a failure is explained.
    #[serde(skip)]
    pub event: Event,
    /// For an attempt: the grant and the view under which it sent the message.
    #[serde(skip)]
    pub basis: Option<Basis>,
    /// The record is about only some of the messages that it names, and may not be about this one.
    #[serde(skip)]
    pub is_in_range: bool,
}

/// The latest attempt for one subscriber.
#[derive(Clone, Copy)]
struct Sent {
    /// What leaves after a withdrawal is only the tombstone.
    has_body: bool,
    pulled: bool,
}

#[derive(Serialize)]
pub struct Delivery {
    /// Nil for a proxied call, which has no subscription.
    pub subscription: Uuid,
    pub subscriber: ClientId,
    pub target: Target,
    pub state: DeliveryState,
    /// Each may have arrived, even if none is known to have.
    pub attempts: u64,
    pub delivered: Option<Timestamp>,
    /// That of the attempt that arrived, or else of the latest.
    #[serde(skip)]
    pub basis: Option<Basis>,
    #[serde(skip)]
    pub steps: Vec<Step>,
    #[serde(skip)]
    pub steps_omitted: u64,
    /// The runs in which its body left, which an acknowledgement must match.
    #[serde(skip)]
    runs: Vec<Run>,
    #[serde(skip)]
    last_sent: Option<Sent>,
}

impl Delivery {
    fn new(subscription: Uuid, subscriber: ClientId, target: Target) -> Self {
        Self {
            subscription,
            subscriber,
            target,
            state: DeliveryState::NotDue,
            attempts: 0,
            delivered: None,
            basis: None,
            steps: Vec::new(),
            steps_omitted: 0,
            runs: Vec::new(),
            last_sent: None,
        }
    }

    fn add_step(&mut self, step: Step) {
        if self.steps.len() == STEPS_MAX {
            self.steps.remove(STEPS_FIRST);
            self.steps_omitted += 1;
        }
        self.steps.push(step);
    }

    /// By the log alone, which does not know of cursors that have moved without a record.
    fn logged_state(&self) -> DeliveryState {
        match self.steps.last().map(|step| step.what) {
            _ if self.delivered.is_some() => DeliveryState::Delivered,
            Some(StepKind::Dead) => DeliveryState::Dead,
            Some(StepKind::Sent | StepKind::Failed | StepKind::Suspended | StepKind::Held | StepKind::Replay) => {
                DeliveryState::Pending
            }
            Some(_) => DeliveryState::Skipped,
            None => DeliveryState::NotDue,
        }
    }

    /// The log says what has happened, and the cursor says what still can.
    fn state_with(&self, message: &Heading, Progress { cursor, letter, denial, unlogged }: &Progress) -> DeliveryState {
        if self.delivered.is_some() {
            return DeliveryState::Delivered;
        }
        let is_logged = !self.steps.is_empty();
        // A bridge that is left out of the configuration keeps its place and its dead letters.
        if !cursor.state.is_admitted() && !matches!(cursor.target, Target::Bridge(_)) {
            return if is_logged { DeliveryState::Skipped } else { DeliveryState::NotDue };
        }

        let passes = denial.is_none();
        let is_filtered = !passes && self.is_only_in_a_range();
        // An expired range also spans what the filter dropped, what was withdrawn and, once merged, what was discarded.
        let has_it = |span: &Span| (span.first..=span.last).contains(&message.sequence);
        let is_unlogged =
            unlogged.spans().iter().any(has_it) && (unlogged.is_exact() || (passes && !message.withdrawn));
        let is_its_letter = |letter: &&DeadLetter| {
            letter.first == letter.last || is_unlogged || (self.logged_state() == DeliveryState::Dead && !is_filtered)
        };
        let is_waiting = match letter.as_ref().filter(is_its_letter).map(|letter| letter.state) {
            Some(DeadState::Dead | DeadState::Expired) => return DeliveryState::Dead,
            Some(DeadState::Replaying | DeadState::Held) => true,
            None => {
                let is_in_doubt = is_logged && cursor.health.in_doubt.is_some_and(|first| first <= message.sequence);
                is_in_doubt || (passes && cursor.place.position < message.sequence)
            }
        };
        if is_waiting {
            let may_be_acknowledged = self.last_sent.is_some_and(|sent| sent.pulled && sent.has_body);
            let is_called_off = message.withdrawn && !may_be_acknowledged;
            return if is_called_off { DeliveryState::Skipped } else { DeliveryState::Pending };
        }

        // A cursor passes a withdrawn message without a record.
        let was_due = passes && cursor.readable_after < message.sequence && cursor.created <= message.published;
        let was_dropped = (is_logged && !is_filtered) || (was_due && message.withdrawn);
        if was_dropped { DeliveryState::Skipped } else { DeliveryState::NotDue }
    }

    /// A record of scattered losses names their whole range, whatever the filter dropped from it.
    fn is_only_in_a_range(&self) -> bool {
        self.steps.iter().all(|step| step.is_in_range && step.what == StepKind::Dead)
    }
}

/// A subscription's present state.
pub struct Progress {
    pub cursor: CursorRow,
    /// The one whose range has the message.
    pub letter: Option<DeadLetter>,
    /// Why the message is not due to it now. Of an expired message, only the type is checked.
    pub denial: Option<Denial>,
    /// What retention has taken from it, and the log does not say yet.
    pub unlogged: Tally,
}

pub struct MessageHistory {
    message: Heading,
    /// Another message has it before or after a restore, or once an aggregate has lost a member.
    has_its_sequence: bool,
    /// Whether the records so far have a withdrawal or an erasure.
    is_emptied: bool,
    deliveries: HashMap<Uuid, Delivery>,
    transfers: Transfers,
}

impl MessageHistory {
    pub fn new(message: Heading) -> Self {
        Self {
            message,
            has_its_sequence: true,
            is_emptied: false,
            deliveries: HashMap::new(),
            transfers: Transfers::default(),
        }
    }

    pub fn message(&self) -> &Heading {
        &self.message
    }

    /// Takes the records of the message's channel, oldest first. Returns whether this one is about the message.
    pub fn enter(&mut self, entry: &Entry) -> bool {
        let record = &entry.record;
        if let (Event::Publish { .. }, Some(id)) = (&record.event, record.message_id)
            && record.covers(self.message.sequence)
        {
            self.has_its_sequence = id == self.message.id;
        }
        let is_about_it = record.is_about(self.message.id, self.message.sequence)
            && (self.has_its_sequence || record.message_id.is_some());
        if is_about_it {
            self.note(entry);
            self.transfers.enter(entry, self.message.sequence);
        }
        is_about_it
    }

    fn note(&mut self, Entry { at, record, .. }: &Entry) {
        self.is_emptied |= matches!(record.event, Event::Withdraw | Event::Erase { .. });
        self.message.withdrawn |= self.is_emptied;
        let (Some(what), Some(client), Some(target)) = (StepKind::of(&record.event), &record.client, &record.target)
        else {
            return;
        };
        let subscription = record.subscription.unwrap_or_default();
        let known = self.deliveries.get(&subscription);
        // These name a whole range, with what was never sent or due.
        let concerns_it = match &record.event {
            Event::Ack { run } => known.is_some_and(|delivery| delivery.runs.contains(run)),
            Event::DeadLetter { .. } => !self.is_emptied || record.partial_count().is_none(),
            Event::Subscription { options, .. } => {
                known.is_some() || options.event_types.passes(self.message.event_type.as_deref())
            }
            _ => true,
        };
        if !concerns_it {
            return;
        }

        let new = || Delivery::new(subscription, client.clone(), target.clone());
        let delivery = self.deliveries.entry(subscription).or_insert_with(new);
        let mut status = None;
        let mut error = None;
        let mut basis = None;
        match &record.event {
            Event::Attempt { run, pulled, .. } => {
                delivery.last_sent = Some(Sent { has_body: !self.is_emptied, pulled: *pulled });
                if !self.is_emptied {
                    basis = Some(record.basis_of(self.message.sequence).cloned().unwrap_or_default());
                    if delivery.delivered.is_none() {
                        delivery.basis.clone_from(&basis);
                    }
                    delivery.attempts += 1;
                    delivery.runs.extend((delivery.runs.last() != Some(run)).then_some(*run));
                }
            }
            Event::Outcome { status: answered, error: said, .. } => (status, error) = (*answered, said.clone()),
            Event::DeadLetter { reason, .. } => {
                let of_range = record.partial_count().zip(record.sequences.first());
                let among = of_range.map(|(count, range)| format!("{count} of {range}, perhaps with this one: "));
                error = Some(among.unwrap_or_default() + reason);
            }
            _ => {}
        }
        let is_accepted = matches!(what, StepKind::Acknowledged | StepKind::Delivered);
        if is_accepted && delivery.last_sent.is_some_and(|sent| sent.has_body) {
            delivery.delivered.get_or_insert(*at);
        }
        let token = record.token.as_deref().map(str::to_owned);
        let is_in_range = record.partial_count().is_some();
        delivery.add_step(Step {
            at: *at,
            what,
            status,
            error,
            token,
            event: record.event.clone(),
            basis,
            is_in_range,
        });
    }

    /// Adds the attempts that a restore has taken out of the log.
    pub fn add_undone(&mut self, undone: Self) {
        for mut earlier in undone.deliveries.into_values().filter(|delivery| delivery.attempts > 0) {
            let Some(own) = self.deliveries.get_mut(&earlier.subscription) else {
                // The restore began a new run, in which this attempt can no longer be acknowledged.
                earlier.last_sent = None;
                self.deliveries.insert(earlier.subscription, earlier);
                continue;
            };
            own.attempts += earlier.attempts;
            if own.basis.is_none() || (own.delivered.is_none() && earlier.delivered.is_some()) {
                own.basis = earlier.basis;
            }
            own.delivered = own.delivered.into_iter().chain(earlier.delivered).min();
            own.steps_omitted += earlier.steps_omitted;
            for step in earlier.steps {
                own.steps.insert(own.steps.partition_point(|other| other.at <= step.at), step);
            }
            std::mem::take(&mut own.steps).into_iter().for_each(|step| own.add_step(step));
        }
    }

    /// Each grant and view under which its content left for a subscription.
    pub fn transfers(&self) -> impl Iterator<Item = &Transfer> {
        self.transfers.iter()
    }

    /// The deliveries in which the body left. Each may have arrived.
    pub fn sent(&self) -> impl Iterator<Item = &Delivery> {
        self.deliveries.values().filter(|delivery| delivery.attempts > 0)
    }

    /// One for each subscription that exists or that the log names. Read `subscriptions` before the log: a
    /// delivery that ends in between is then seen, and never missed.
    pub fn deliveries(mut self, subscriptions: &[Progress]) -> Vec<Delivery> {
        for delivery in self.deliveries.values_mut() {
            delivery.state = match delivery.logged_state() {
                // Unless it is among `subscriptions`, it has ended.
                DeliveryState::Dead | DeliveryState::Pending if !delivery.subscription.is_nil() => {
                    DeliveryState::Skipped
                }
                state => state,
            };
        }
        for progress @ Progress { cursor, .. } in subscriptions {
            let new = || Delivery::new(cursor.subscription(), cursor.owner.clone(), cursor.target.clone());
            let delivery = self.deliveries.entry(cursor.subscription()).or_insert_with(new);
            delivery.state = delivery.state_with(&self.message, progress);
        }
        self.deliveries.into_values().collect()
    }
}
