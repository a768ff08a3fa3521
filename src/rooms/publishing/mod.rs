//! Putting a message into a room, and taking it back.

pub mod bulk;
mod delivery_status;
pub mod events;
mod labels;
pub mod relay;

use std::sync::Arc;

use relay::GuestBatch;
use tokio::{sync::Semaphore, task::spawn_blocking};

use super::Room;
use crate::{
    accounts::Memory,
    model::{Draft, Envelope, MessageId, Receipt, Record, Refusal},
    protocol::xroad::ClientId,
    store::{Admission, Admitted, Result, Rules, Scope, Store, Tx},
};

pub const IDEMPOTENCY_KEY_BYTES_MAX: usize = 255;
/// Of those that a publisher names itself.
pub const RELATED_KEYS_MAX: usize = 16;

/// A batch takes several times its size while it is checked.
static BATCH_CHECKERS: Semaphore = Semaphore::const_new(2);

impl Rules for Room {
    fn reads_body(&self, envelope: &Envelope) -> bool {
        events::reads_body(self, envelope)
    }

    fn check(&self, draft: Draft) -> Result<Draft, Refusal> {
        self.check_draft(draft, false)
    }
}

/// A snapshot's entry is a state and not an event, so it needs no type.
struct ForSnapshot<'a>(&'a Room);

impl Rules for ForSnapshot<'_> {
    fn reads_body(&self, envelope: &Envelope) -> bool {
        self.0.reads_body(envelope)
    }

    fn check(&self, draft: Draft) -> Result<Draft, Refusal> {
        self.0.check_draft(draft, true)
    }
}

impl Room {
    fn check_draft(&self, mut draft: Draft, may_lack_type: bool) -> Result<Draft, Refusal> {
        if draft.body.len() as u64 > self.max_message_size {
            return Err(Refusal::TooLarge(self.max_message_size));
        }
        self.take_labels(&mut draft.envelope)?;
        draft.envelope.check()?;
        draft.envelope.check_carried()?;
        events::classify(self, draft, may_lack_type)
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
    pub async fn publish(&self, room: &Arc<Room>, draft: Draft, memory: Arc<Memory>) -> Result<Receipt> {
        let message = self.admission.admit(room, draft, memory).await?;
        room.check_guest(&message.envelope)?;
        let name = room.id.clone();
        self.store.write_within(Scope::Publish, move |tx| tx.publish(&name, &message)).await
    }

    /// Stores all of it or nothing, less tombstones and what has been in the room before.
    pub async fn publish_batch(&self, batch: GuestBatch, memory: Arc<Memory>) -> Result<Vec<Receipt>> {
        let name = batch.room.id.clone();
        let admission = self.admission.clone();
        let (messages, origins) = check_apart(move || admit_batch(&admission, batch, memory)).await?;
        self.store.write_within(Scope::Append, move |tx| append_relayed(tx, &name, &messages, &origins)).await
    }

    pub async fn withdraw(&self, room: &Room, caller: &ClientId, id: MessageId) -> Result<()> {
        let name = room.id.clone();
        let caller = caller.clone();
        let withdraw = self.store.write(move |tx| {
            let channel = tx.room(&name)?;
            let message = tx.message_to_withdraw(id)?.filter(|message| message.channel == channel.id);
            match message.ok_or(Refusal::NoMessage)? {
                // One that has expired here may still wait beyond a bridge.
                message if message.publisher == caller => Ok(tx.withdraw(id, Some(&caller))? || !message.is_expired),
                message if caller == name && !message.is_expired => {
                    Err(Refusal::Forbidden("only its publisher can withdraw a message").into())
                }
                _ => Err(Refusal::NoMessage.into()),
            }
        });
        let is_found = withdraw.await?;
        if is_found { Ok(()) } else { Err(Refusal::NoMessage.into()) }
    }
}

/// Checks a batch away from the I/O threads.
async fn check_apart<T: Send + 'static>(check: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let permit = BATCH_CHECKERS.acquire().await;
    let check = spawn_blocking(move || {
        let _permit = permit;
        check()
    });
    check.await.map_err(|_| Refusal::Unavailable("the batch could not be checked"))?
}

/// Returns the messages, and for each the record of its origin.
fn admit_batch(admission: &Admission, batch: GuestBatch, memory: Arc<Memory>) -> Result<(Vec<Admitted>, Vec<Record>)> {
    let room = Arc::clone(&batch.room);
    let (drafts, origins): (Vec<Draft>, Vec<Record>) = batch.check()?.into_iter().unzip();
    let clearance = admission.clear(drafts.iter().map(|draft| draft.body.len() as u64).sum(), memory)?;
    let messages: Vec<_> = drafts.into_iter().map(|draft| clearance.admit(&*room, draft)).collect::<Result<_, _>>()?;
    messages.iter().try_for_each(|message| room.check_guest(&message.envelope))?;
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
