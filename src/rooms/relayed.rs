//! Storing what a room at another site has published here.

use super::{Room, Rooms};
use crate::{
    model::{Draft, Receipt, Record},
    store::{Result, Scope},
};

impl Rooms {
    /// Each has passed [`Room::admit`], and comes with the record of its origin. A repeat is not logged again.
    pub async fn publish_relayed(&self, room: &Room, messages: Vec<(Draft, Record)>) -> Result<Vec<Receipt>> {
        let (name, (drafts, origins)): (_, (Vec<_>, Vec<_>)) = (room.id.clone(), messages.into_iter().unzip());
        self.check_space(drafts.iter().map(|draft| draft.body.len() as u64).sum())?;
        let publish = self.store.write_within(Scope::Append, move |tx| {
            let channel = tx.room(&name)?;
            let receipts = tx.append(channel.clone(), &drafts, None)?;
            for (receipt, origin) in
                receipts.iter().zip(&origins).filter(|(receipt, _)| receipt.sequence > channel.head)
            {
                let record = Record {
                    channel: Some(channel.id),
                    room: Some(name.clone()),
                    message_id: Some(receipt.id),
                    ..origin.clone()
                };
                tx.log(&record.about(receipt.sequence, receipt.sequence))?;
            }
            Ok(receipts)
        });
        publish.await
    }
}
