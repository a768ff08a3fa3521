//! How one message stands with each subscriber, read from the log.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;
use uuid::Uuid;

use super::{Room, Rooms};
use crate::{
    model::{
        Change, Kind, Message, MessageId, Outline, Page, PageQuery, Refusal, Run, Sequence, Target, Timestamp, Verdict,
    },
    store::{LogFilter, LogKey, Result},
    xroad::ClientId,
};

#[derive(Serialize)]
pub struct Standing {
    id: MessageId,
    room: ClientId,
    sequence: Sequence,
    published: Timestamp,
    publisher: ClientId,
    event_type: Option<String>,
    withdrawn: bool,
    totals: BTreeMap<Fate, u64>,
    /// For the room's owner alone: a guest must not learn who subscribes.
    #[serde(flatten)]
    deliveries: Option<serde_json::Value>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Fate {
    Delivered,
    Pending,
    Dead,
    /// By a seek, a discard, a withdrawal or the end of the subscription.
    Skipped,
}

#[derive(Serialize)]
struct Delivery {
    subscription: Uuid,
    subscriber: ClientId,
    target: Target,
    state: Fate,
    /// Each may have arrived, even if none is known to have.
    attempts: u64,
    delivered: Option<Timestamp>,
    /// The runs in which it left, which an acknowledgement must match.
    #[serde(skip)]
    runs: HashSet<Run>,
    #[serde(skip)]
    last_sent: Option<Kind>,
}

struct Ledger<'a> {
    message: &'a Message,
    withdrawn: Option<Timestamp>,
    deliveries: BTreeMap<Uuid, Delivery>,
}

impl Ledger<'_> {
    fn entry(&mut self, subscription: Uuid, subscriber: ClientId, target: Target) -> &mut Delivery {
        let (state, runs) = (Fate::Pending, HashSet::new());
        let new =
            Delivery { subscription, subscriber, target, state, attempts: 0, delivered: None, runs, last_sent: None };
        self.deliveries.entry(subscription).or_insert(new)
    }

    fn enter(&mut self, record: Outline) {
        let event_type = self.message.envelope.event_type.as_deref();
        let is_about = record.is_about(self.message.sequence);
        if is_about && record.empties_message() {
            self.withdrawn = Some(record.at);
        }
        let (true, Some(subscription), Some(client), Some(target)) =
            (is_about, record.subscription, record.client, record.target)
        else {
            return;
        };
        // An acknowledgement or a seek names a whole range, with what the filter dropped.
        let known = self.deliveries.get(&subscription);
        let was_due = match record.kind.as_str() {
            "ack" => known.zip(record.run).is_some_and(|(delivery, run)| delivery.runs.contains(&run)),
            _ => known.is_some() || record.options.is_none_or(|options| options.event_types.passes(event_type)),
        };
        if !was_due {
            return;
        }
        let is_withdrawn = self.withdrawn.is_some();
        let delivery = self.entry(subscription, client, target);
        delivery.state = match (record.kind.as_str(), record.result, record.change) {
            // What leaves after a withdrawal is the tombstone.
            ("attempt", ..) => {
                delivery.last_sent = Some(if is_withdrawn { Kind::Tombstone } else { Kind::Message });
                delivery.attempts += u64::from(!is_withdrawn);
                delivery.runs.extend(record.run);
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
    }

    fn close(self) -> Vec<Delivery> {
        let close = |delivery: Delivery| match delivery.state {
            _ if delivery.delivered.is_some() => Delivery { state: Fate::Delivered, ..delivery },
            Fate::Pending if self.message.is_withdrawn() => Delivery { state: Fate::Skipped, ..delivery },
            _ => delivery,
        };
        self.deliveries.into_values().map(close).collect()
    }
}

impl Rooms {
    pub async fn standing(
        &self,
        room: &Room,
        caller: &ClientId,
        id: MessageId,
        page: PageQuery<Uuid>,
    ) -> Result<Standing> {
        let (name, limit, is_owner) = (room.id.clone(), page.limit()?, *caller == room.id);
        // Cursors before the log: one that moves in between is then seen twice, and never missed.
        let read = self.store.read(move |db| {
            let channel = db.room(&name)?.id;
            let message = db.message(channel, id)?;
            Ok((channel, db.cursors_before(channel, message.sequence)?, message))
        });
        let (channel, waiting, message) = read.await?;
        if !is_owner && message.envelope.publisher != *caller {
            return Err(Refusal::NoMessage.into());
        }

        let mut ledger = Ledger { message: &message, withdrawn: None, deliveries: BTreeMap::new() };
        let filter = LogFilter { channel: Some(channel), sequence: Some(message.sequence), ..LogFilter::default() };
        let mut next = Some(LogKey::START);
        while let Some(after) = next {
            let records;
            (records, next) = self.store.read(move |db| db.search_log(filter, after)).await?;
            for record in records {
                ledger.enter(serde_json::from_slice(&record.bytes)?);
            }
        }
        for cursor in waiting {
            if cursor.state.is_admitted() && cursor.options.event_types.passes(message.envelope.event_type.as_deref()) {
                ledger.entry(cursor.public_id, cursor.owner, cursor.target).state = Fate::Pending;
            }
        }

        let mut deliveries = ledger.close();
        let count = |fate| (fate, deliveries.iter().filter(|delivery| delivery.state == fate).count() as u64);
        let totals = [Fate::Delivered, Fate::Pending, Fate::Dead, Fate::Skipped].map(count).into();
        deliveries.retain(|delivery| Some(delivery.subscription) > page.after);
        let page = Page::new(deliveries, limit, |delivery| delivery.subscription.to_string());
        Ok(Standing {
            id,
            room: room.id.clone(),
            sequence: message.sequence,
            published: message.published,
            withdrawn: message.is_withdrawn(),
            publisher: message.envelope.publisher,
            event_type: message.envelope.event_type,
            totals,
            deliveries: is_owner.then(|| page.named("deliveries")),
        })
    }
}
