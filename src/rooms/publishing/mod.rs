//! Putting a message into a room, and taking it back.

mod delivery_status;
pub mod events;
pub mod relay;

use std::sync::Arc;

use relay::GuestBatch;
use tokio::{sync::Semaphore, task::spawn_blocking};

use super::Room;
use crate::{
    model::{Draft, Envelope, MessageId, Receipt, Record, Refusal},
    protocol::xroad::ClientId,
    store::{Admission, Admitted, MemoryPermit, Result, Rules, Scope, Store, Tx},
};

/// A batch takes several times its size while it is checked.
static BATCH_CHECKERS: Semaphore = Semaphore::const_new(2);

impl Rules for Room {
    fn reads_body(&self, envelope: &Envelope) -> bool {
        events::reads_body(self, envelope)
    }

    fn check(&self, draft: Draft) -> Result<Draft, Refusal> {
        if draft.body.len() as u64 > self.max_message_size {
            return Err(Refusal::TooLarge(self.max_message_size));
        }
        draft.envelope.check()?;
        draft.envelope.check_carried()?;
        events::classify(self, draft)
    }
}

/// What a publisher may do in a room. The edges check who may publish.
#[derive(Clone)]
pub struct Publishing {
    store: Store,
    admission: Admission,
}

impl Publishing {
    pub fn new(store: Store, admission: Admission) -> Self {
        Self { store, admission }
    }

    /// Returns once the message is synced to disk.
    pub async fn publish(&self, room: &Arc<Room>, draft: Draft, memory: MemoryPermit) -> Result<Receipt> {
        let message = self.admission.admit(room, draft, memory).await?;
        let name = room.id.clone();
        self.store.write_within(Scope::Append, move |tx| tx.publish(&name, &message)).await
    }

    /// Stores all of it or nothing, less tombstones and what has been in the room before.
    pub async fn publish_batch(&self, batch: GuestBatch, memory: MemoryPermit) -> Result<Vec<Receipt>> {
        let name = batch.room.id.clone();
        let admission = self.admission.clone();
        let permit = BATCH_CHECKERS.acquire().await;
        let check = spawn_blocking(move || {
            let _permit = permit;
            admit_batch(&admission, batch, memory)
        });
        let (messages, origins) = check.await.map_err(|_| Refusal::Unavailable("the batch could not be checked"))??;
        self.store.write_within(Scope::Append, move |tx| append_relayed(tx, &name, &messages, &origins)).await
    }

    pub async fn withdraw(&self, room: &Room, caller: &ClientId, id: MessageId) -> Result<()> {
        let name = room.id.clone();
        let caller = caller.clone();
        let withdraw = self.store.write(move |tx| {
            let channel = tx.room(&name)?;
            let message = tx.find_message(id)?.filter(|message| message.channel == channel.id);
            match message.ok_or(Refusal::NoMessage)? {
                // One that has expired here may still wait beyond a bridge.
                message if message.publisher == caller => {
                    let is_found = tx.withdraw(id, Some(&caller))? || !message.is_expired;
                    if is_found { Ok(()) } else { Err(Refusal::NoMessage.into()) }
                }
                message if caller == name && !message.is_expired => {
                    Err(Refusal::Forbidden("only its publisher can withdraw a message").into())
                }
                _ => Err(Refusal::NoMessage.into()),
            }
        });
        withdraw.await
    }
}

/// Returns the messages, and for each the record of its origin.
fn admit_batch(admission: &Admission, batch: GuestBatch, memory: MemoryPermit) -> Result<(Vec<Admitted>, Vec<Record>)> {
    let room = Arc::clone(&batch.room);
    let (drafts, origins): (Vec<Draft>, Vec<Record>) = batch.check()?.into_iter().unzip();
    let clearance = admission.clear(drafts.iter().map(|draft| draft.body.len() as u64).sum(), memory)?;
    let messages = drafts.into_iter().map(|draft| clearance.admit(&*room, draft)).collect::<Result<_, _>>()?;
    Ok((messages, origins))
}

/// A repeat is not logged again.
fn append_relayed(tx: &mut Tx<'_>, room: &ClientId, messages: &[Admitted], origins: &[Record]) -> Result<Vec<Receipt>> {
    let channel = tx.room(room)?;
    let receipts = tx.append(channel.clone(), messages)?;
    for (receipt, origin) in receipts.iter().zip(origins).filter(|(receipt, _)| receipt.sequence > channel.head) {
        let record = Record {
            channel: Some(channel.id),
            room: Some(room.clone()),
            message_id: Some(receipt.id),
            ..origin.clone()
        };
        tx.log(&record.about(receipt.sequence, receipt.sequence))?;
    }
    Ok(receipts)
}
