//! How one message stands with each subscriber, as its publisher is told.

use std::collections::BTreeMap;

use serde::Serialize;
use uuid::Uuid;

use super::{
    Room, Rooms,
    ledger::{Fate, Lane},
};
use crate::{
    model::{MessageId, Page, PageQuery, Refusal, Sequence, Timestamp},
    store::Result,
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
            let message = db.heading(id)?.filter(|message| message.channel == channel).ok_or(Refusal::NoMessage)?;
            Ok((db.cursors_in(channel)?, message))
        });
        let (cursors, message) = read.await?;
        if !is_owner && message.publisher != *caller {
            return Err(Refusal::NoMessage.into());
        }

        let mut deliveries: Vec<_> = self.follow(&message, &cursors, Lane::Shared).await?.into_values().collect();
        deliveries.sort_unstable_by_key(|delivery| delivery.subscription);
        let count = |fate| (fate, deliveries.iter().filter(|delivery| delivery.state == fate).count() as u64);
        let totals = [Fate::Delivered, Fate::Pending, Fate::Dead, Fate::Skipped].map(count).into();
        deliveries.retain(|delivery| Some(delivery.subscription) > page.after);
        let page = Page::new(deliveries, limit, |delivery| delivery.subscription.to_string());
        Ok(Standing {
            id,
            room: room.id.clone(),
            sequence: message.sequence,
            published: message.published,
            withdrawn: message.withdrawn,
            publisher: message.publisher,
            event_type: message.event_type,
            totals,
            deliveries: is_owner.then(|| page.named("deliveries")),
        })
    }
}
