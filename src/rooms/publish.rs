//! Putting a message into a room, and taking it back.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::{Room, Rooms, events};
use crate::{
    model::{
        Draft, Envelope, MessageId, Receipt, Refusal,
        cloud_event::{self, Format},
    },
    protocol::xroad::{ClientId, header},
    store::{Error, Result, Scope},
};

/// Parsed JSON takes many times the memory of its text.
static PARSERS: Semaphore = Semaphore::const_new(2);

impl Room {
    /// Drops the headers that this room does not pass on, from a message that comes over a bridge.
    pub fn screen(&self, envelope: &mut Envelope) {
        // Any other of our own would overwrite what we sign.
        let carried = [header::VIA, header::ORIGIN, header::PART, header::NULL];
        envelope
            .headers
            .retain(|name, _| name.parse().is_ok_and(|name| self.passes_on(&name) || carried.contains(&name)));
    }

    /// The checks of a publish that depend only on the message. It may parse the body, so it blocks.
    pub fn admit(&self, draft: Draft) -> Result<Draft, Refusal> {
        if draft.body.len() as u64 > self.max_message_size {
            return Err(Refusal::TooLarge(self.max_message_size));
        }
        draft.envelope.check()?;
        draft.envelope.check_carried()?;
        events::classify(self, draft)
    }
}

/// Runs `check` away from the I/O threads.
async fn parse_apart(check: impl FnOnce() -> Result<Draft, Refusal> + Send + 'static) -> Result<Draft, Refusal> {
    let permit = PARSERS.acquire().await;
    let check = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        check()
    });
    check.await.map_err(|_| Refusal::Unavailable("the message could not be checked"))?
}

impl Rooms {
    /// Gives a call that is a CloudEvent the keys by which erasure finds it. The provider gets the call as it was sent.
    pub async fn with_related_keys(call: Draft) -> Result<Draft, Refusal> {
        let reads_body = Format::of(&call.envelope).is_some();
        let relate = |mut call: Draft| {
            call.envelope.relate(cloud_event::keys_of(&call.envelope, &call.body));
            events::check_related_keys(&call.envelope)?;
            Ok(call)
        };
        if reads_body { parse_apart(move || relate(call)).await } else { relate(call) }
    }

    /// Returns once the message is synced to disk.
    pub async fn publish(&self, room: &Arc<Room>, draft: Draft) -> Result<Receipt> {
        let draft = if events::reads_body(room, &draft.envelope) {
            let room = Arc::clone(room);
            parse_apart(move || room.admit(draft)).await?
        } else {
            room.admit(draft)?
        };
        self.check_space(draft.body.len() as u64)?;
        let name = room.id.clone();
        self.store.write_within(Scope::Append, move |tx| tx.publish(&name, &draft)).await
    }

    /// We share a disk with the gateway, so publishing stops before it is full. Deliveries go on.
    pub fn check_space(&self, size: u64) -> Result<()> {
        let free = self.store.state_dir().free_space().map_err(|error| Error::Failed(error.to_string()))?;
        // A body is written twice: to the WAL, then to the database.
        let needed = self.settings.load().min_free_space.saturating_add(2 * size);
        if free > needed { Ok(()) } else { Err(Error::Full) }
    }

    pub async fn withdraw(&self, room: &Room, caller: &ClientId, id: MessageId) -> Result<()> {
        let (name, caller) = (room.id.clone(), caller.clone());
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
