//! Finding a message, and telling for each subscriber whether it has it and, if not, why.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use crate::{
    admin::wire::{Condition, DeliveryTrace, MessagePage, MessageTrace, TraceQuery},
    log::{Evidence, Gap, Lane, progress_towards},
    model::{
        Channel, CursorRow, Failure, Heading, MessageId, Mode, Page, PageQuery, Refusal, Sequence,
        history::{Delivery, DeliveryState, Progress, Step, StepKind},
    },
    protocol::xroad::ClientId,
    store::{Db, Result, Store},
};

/// Lists messages and traces their deliveries. It never shows what they hold: see [`Contents`](super::Contents).
pub struct Messages {
    store: Store,
    evidence: Arc<Evidence>,
}

impl Messages {
    pub fn new(store: Store, evidence: Arc<Evidence>) -> Self {
        Self { store, evidence }
    }

    /// A room's messages, newest first.
    pub async fn list(&self, room: ClientId, page: PageQuery<Sequence>) -> Result<MessagePage> {
        let limit = page.limit()?;
        let before = page.after.unwrap_or(Sequence::MAX);
        let read =
            self.store.read_aside(move |db| db.room(&room).and_then(|it| db.headings_before(it.id, before, limit + 1)));
        let Page { items, next } = Page::new(read.await?, limit, |message| message.sequence.to_string());
        Ok(MessagePage { messages: items.into_iter().map(Into::into).collect(), next })
    }

    /// The deliveries that need attention come first.
    pub async fn trace(&self, id: MessageId, query: TraceQuery, page: PageQuery<String>) -> Result<MessageTrace> {
        let limit = page.limit()?;
        let after = page.after.unwrap_or_default();
        let read = self.store.read_aside(move |db| {
            let message = locate(db, id)?;
            Ok((db.channel(message.channel)?, progress_towards(db, &message)?, message))
        });
        let (channel, subscriptions, message) = read.await?;
        let (history, missing) = self.evidence.history(&message, Lane::Aside).await?;
        let message = history.message().clone();
        let deliveries = history.deliveries(&subscriptions);
        let cursors: HashMap<_, _> =
            subscriptions.iter().map(|Progress { cursor, .. }| (cursor.public_id, cursor)).collect();

        let mut totals = BTreeMap::from(DeliveryState::ALL.map(|state| (state, 0)));
        deliveries.iter().for_each(|delivery| *totals.entry(delivery.state).or_default() += 1);
        let wanted = deliveries.into_iter().filter(|delivery| {
            query.search.as_ref().is_none_or(|search| search.finds(&delivery.subscriber, delivery.target.as_str()))
                && query.subscription.is_none_or(|only| only == delivery.subscription)
                && query.state.is_none_or(|only| only == delivery.state)
        });
        let key =
            |it: &Delivery| format!("{} {} {} {}", it.state as u8, it.subscriber, it.target.as_str(), it.subscription);
        let mut wanted: Vec<_> = wanted.map(|it| (key(&it), it)).filter(|(key, _)| *key > after).collect();
        wanted.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        let Page { items, next } = Page::new(wanted, limit, |(key, _)| key.clone());
        let trace =
            |(_, it): (_, Delivery)| DeliveryTrace::of(&channel, &message, cursors.get(&it.subscription).copied(), it);
        let deliveries = items.into_iter().map(trace).collect();
        Ok(MessageTrace {
            kind: channel.kind.word().to_owned(),
            room: channel.name,
            expired: message.is_expired,
            message: message.into(),
            missing: missing.iter().map(Gap::to_string).collect(),
            totals,
            deliveries,
            next,
        })
    }
}

pub(super) fn locate(db: &mut Db<'_>, id: MessageId) -> Result<Heading> {
    Ok(db.find_message(id)?.ok_or_else(|| Refusal::Unknown(format!("no message {id} was published here")))?)
}

impl DeliveryTrace {
    fn of(channel: &Channel, message: &Heading, cursor: Option<&CursorRow>, delivery: Delivery) -> Self {
        let condition = cursor.map(|it| Condition::of(channel, it, channel.head.since(it.place.position)));
        let own_error = || delivery.steps.iter().rev().find_map(|step| Failure::in_event(&step.event));
        let (why, error) = match (delivery.state, cursor.zip(condition)) {
            (DeliveryState::Delivered, _) => (None, None),
            _ if delivery.subscription.is_nil() => {
                (Some("No reply is known, and a proxied call is not retried.".into()), own_error())
            }
            (DeliveryState::Dead, _) => {
                (Some("It is a dead letter, and is not tried again unless it is replayed.".into()), own_error())
            }
            (DeliveryState::Skipped, _) | (_, None) => (Some(why_skipped(message, &delivery)), None),
            (DeliveryState::NotDue, Some((cursor, _))) => (Some(why_not_due(message, cursor)), None),
            (DeliveryState::Pending, Some((cursor, condition))) => {
                let error = cursor.health.last_error.clone().filter(|_| condition <= Condition::Suspended);
                (Some(why_waiting(cursor, condition, delivery.attempts).into()), error)
            }
        };
        Self {
            subscription: delivery.subscription,
            subscriber: delivery.subscriber,
            target: delivery.target.as_str().to_owned(),
            state: delivery.state,
            attempts: delivery.attempts,
            delivered: delivery.delivered,
            why,
            explanation: error.as_ref().and_then(Failure::explain).map(Into::into),
            error: error.as_ref().map(Failure::to_string),
            condition,
            timeline: delivery.steps.into_iter().map(Into::into).collect(),
            steps_omitted: delivery.steps_omitted,
        }
    }
}

fn why_waiting(cursor: &CursorRow, condition: Condition, attempts: u64) -> &'static str {
    match condition {
        Condition::Failing if attempts > 0 => "Every attempt so far has failed. It is retried by itself.",
        Condition::Failing => "It waits behind an earlier message that keeps failing.",
        Condition::Suspended => "The subscription is suspended.",
        Condition::Held => "Deliveries are held after a restore.",
        Condition::Paused => "The subscription is paused.",
        Condition::Pending | Condition::Rejected | Condition::Revoked => "The subscriber is no longer let in.",
        _ if cursor.options.mode == Mode::Push => "It is on its way.",
        _ if attempts > 0 => "The subscriber has fetched it, but has not acknowledged it.",
        _ => "The subscriber fetches its messages itself, and has not fetched this one.",
    }
}

fn why_skipped(message: &Heading, delivery: &Delivery) -> String {
    let was_passed = |step: &&Step| {
        matches!(step.what, StepKind::Seek | StepKind::Discard | StepKind::Revoke | StepKind::Unsubscribe)
    };
    let cause = match delivery.steps.iter().rfind(was_passed).map(|step| step.what) {
        Some(StepKind::Seek) => "The subscription was moved past it.",
        Some(StepKind::Discard) => "Its dead letter was discarded.",
        _ if message.withdrawn && delivery.attempts > 0 => "It was withdrawn or erased after it had been sent.",
        _ if message.withdrawn => "It was withdrawn or erased first.",
        Some(StepKind::Revoke) => "The subscriber's access was revoked.",
        _ => "The subscription ended, lost its access, or went on without it.",
    };
    let is_refused = delivery.steps.iter().any(|step| step.what == StepKind::Dead && step.status.is_some());
    if delivery.attempts > 0 && !is_refused { format!("{cause} It may have arrived.") } else { cause.into() }
}

fn why_not_due(message: &Heading, cursor: &CursorRow) -> String {
    let filter = &cursor.options.event_types;
    if !cursor.state.is_admitted() {
        format!("The subscriber is not let in: its subscription is {}.", cursor.state)
    } else if !filter.passes(message.event_type.as_deref()) {
        format!("The subscription takes only {}.", filter.0.iter().map(String::as_str).collect::<Vec<_>>().join(", "))
    } else if cursor.created > message.published {
        "The subscription was made after it was published.".into()
    } else if cursor.readable_after >= message.sequence {
        "The subscriber was let in after it was published.".into()
    } else {
        "The log shows no attempt: the subscription started after it, had another filter then, or got it under an \
         earlier id, before a part of it was taken out."
            .into()
    }
}
