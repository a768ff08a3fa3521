//! Taking in what a room at another site has signed.

use std::sync::Arc;

use super::{Room, Rooms, events};
use crate::{
    model::{Channel, Draft, Erasable, Event, Receipt, Record, Refusal},
    store::{Result, Scope},
    xroad::ClientId,
};

/// Who signed some messages before they came here, and the proof.
#[derive(Clone)]
pub struct Origin {
    pub source: ClientId,
    pub key_id: String,
    pub proof: Erasable,
}

impl Origin {
    /// About the messages after `head`, up to `last`.
    pub fn record(&self, channel: &Channel, head: u64, last: u64) -> Record {
        let record = Record::of_channel(channel, Event::Origin { key_id: self.key_id.clone() }).of_client(&self.source);
        Record { erasable: Some(self.proof.clone()), ..record.about(head + 1, last) }
    }
}

impl Rooms {
    pub async fn admit(&self, room: &Arc<Room>, drafts: Vec<Draft>, origin: Origin) -> Result<Vec<Receipt>> {
        let check = |draft: Draft| {
            if draft.body.len() as u64 > room.max_message_size {
                return Err(Refusal::TooLarge(room.max_message_size));
            }
            draft.envelope.check().and_then(|()| events::settle_type(room, draft))
        };
        let drafts = drafts.into_iter().map(check).collect::<Result<Vec<_>, _>>()?;
        self.check_space(drafts.iter().map(|draft| draft.body.len() as u64).sum())?;
        let name = room.id.clone();
        let admit = self.store.write_within(Scope::Append, move |tx| {
            let channel = tx.room(&name)?;
            let receipts = tx.append(channel.clone(), &drafts, None)?;
            if let Some(last) =
                receipts.iter().map(|receipt| receipt.sequence).max().filter(|last| *last > channel.head)
            {
                tx.log(&origin.record(&channel, channel.head, last))?;
            }
            Ok(receipts)
        });
        admit.await
    }
}
