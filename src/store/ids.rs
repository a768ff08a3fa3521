//! Choosing a message's id. Whatever may be sent to us again after a restore gets the same id again, so that
//! subscribers can drop the duplicate.

use serde::Serialize;
use uuid::Uuid;

use super::{Result, Tx, incoming::Incoming};
use crate::model::{Channel, Envelope, Heading, MessageId, Refusal};

/// After the same message has been stored this often under one key, it gets a random id.
const REPEATS_MAX: u8 = 100;

impl Tx<'_> {
    /// An idempotency key is free again once its message has expired, and the next such message needs another id.
    pub(super) fn id_for(&mut self, channel: &Channel, draft: Incoming<'_>) -> Result<MessageId> {
        let Some(key) = draft.idempotency_key else { return Ok(MessageId::random()) };
        let envelope = draft.envelope;
        let message = (&channel.name, &channel.kind, &envelope.publisher, key);
        let seed = serde_json::to_vec(&(message, envelope.digest, &envelope.event_type, &envelope.key))?;
        // The very same message stays out for good.
        let id = self.unused_id(&seed)?.ok_or(Refusal::Erased(Vec::new()))?;
        self.check_key_is_free(channel, &envelope.publisher, key, id)?;
        Ok(id)
    }

    /// For the `part`-th message that a bridge makes of `sources`. `None` if it was made before, and erased.
    pub(super) fn id_for_derived(
        &mut self,
        into: &Channel,
        sources: &impl Serialize,
        part: usize,
        made: &Envelope,
    ) -> Result<Option<MessageId>> {
        // With another transform, or after an erasure, the same sources make other messages.
        self.unused_id(&serde_json::to_vec(&(&into.name, &into.kind, sources, part, made.digest))?)
    }

    /// For what is left of `old`, whether its members went one by one or together. `None` if that was erased too.
    pub(super) fn id_for_rest(
        &mut self,
        channel: &Channel,
        old: &Heading,
        rest: &Envelope,
    ) -> Result<Option<MessageId>> {
        self.unused_id(&serde_json::to_vec(&(&channel.name, &channel.kind, old.sequence, old.published, rest.digest))?)
    }

    /// `None` if the message has been erased. Otherwise, one that comes again after it has left is a new one.
    fn unused_id(&mut self, seed: &[u8]) -> Result<Option<MessageId>> {
        for repeat in 0..REPEATS_MAX {
            let id = self.derive_id(seed, repeat)?;
            if self.is_erased(id)? {
                return Ok(None);
            }
            if self.find_message(id)?.is_none() {
                return Ok(Some(id));
            }
        }
        Ok(Some(MessageId::random()))
    }

    fn derive_id(&mut self, seed: &[u8], repeat: u8) -> Result<MessageId> {
        Ok(MessageId(uuid::Builder::from_custom_bytes(self.hmac("message id", &[seed, &[repeat]])?).into_uuid()))
    }

    /// A fan-out's id follows from its first call's, and so is the same again whenever that is.
    pub(super) fn id_for_fan_out(&mut self, first_call: MessageId) -> Result<Uuid> {
        Ok(uuid::Builder::from_custom_bytes(self.hmac("fan-out id", &[first_call.0.as_bytes()])?).into_uuid())
    }
}
