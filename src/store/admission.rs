//! The one way in for a new message. The store appends only an [`Admitted`], and only [`Clearance::admit`] makes one.

use std::{ops::Deref, sync::Arc};

use tokio::{sync::Semaphore, task::spawn_blocking};

use super::{
    Result, Store,
    incoming::{Body, Incoming},
};
use crate::{
    accounts::{Direction, Memory},
    model::{Draft, Envelope, MessageId, Refusal},
};

/// They are stored with the message, and indexed in its commit.
const RELATED_KEYS_MAX: usize = 10_000;
const RELATED_KEY_BYTES_MAX: usize = 1 << 20;

/// Parsed JSON takes many times the memory of its text.
static PARSERS: Semaphore = Semaphore::const_new(2);

/// What a channel requires of each message.
pub trait Rules {
    /// Whether [`Rules::check`] may parse the body, which is too slow for an I/O thread.
    fn reads_body(&self, envelope: &Envelope) -> bool;

    /// Returns the message as it is to be stored.
    fn check(&self, draft: Draft) -> Result<Draft, Refusal>;
}

/// For a bridge's hidden channel, which also keeps what a room has refused.
pub struct NoRules;

impl Rules for NoRules {
    fn reads_body(&self, _: &Envelope) -> bool {
        false
    }

    fn check(&self, draft: Draft) -> Result<Draft, Refusal> {
        Ok(draft)
    }
}

/// Decides whether the server takes new messages just now.
#[derive(Clone)]
pub struct Admission {
    store: Store,
    check_publishing: Arc<dyn Fn() -> Result<(), Refusal> + Send + Sync>,
}

impl Admission {
    /// `check_publishing` refuses while a new message could not be given its evidence.
    pub fn new(store: Store, check_publishing: impl Fn() -> Result<(), Refusal> + Send + Sync + 'static) -> Self {
        Self { store, check_publishing: Arc::new(check_publishing) }
    }

    /// Lets an edge refuse early, before it reads a body. [`Admission::clear`] checks again.
    pub fn check_publishing(&self) -> Result<(), Refusal> {
        self.store.check_not_stalled()?;
        (self.check_publishing)()
    }

    /// For messages of `size` bytes in all, which are to be stored at once.
    pub fn clear(&self, size: u64, memory: Arc<Memory>) -> Result<Clearance> {
        self.check_publishing()?;
        self.store.check_space(size)?;
        Ok(Clearance { memory })
    }

    /// The same for a bridge's hidden channel. Nothing is published there, so only space counts.
    pub fn clear_hidden(&self, size: u64) -> Result<Clearance> {
        self.store.check_space(size)?;
        Ok(Clearance { memory: self.memory_for_bridge(size) })
    }

    /// A bridge has read its messages by now, and reads no more until they are stored.
    pub fn memory_for_bridge(&self, size: u64) -> Arc<Memory> {
        let bytes = size.try_into().unwrap_or(usize::MAX);
        self.store.accounts().of_server().overdraw_memory(Direction::FromMember, bytes).into()
    }

    /// For a guest, besides [`Admission::clear`].
    pub fn check_space_for_guest(&self, size: u64) -> Result<()> {
        self.store.check_space_for_guest(size)
    }

    /// Encrypts the body, so it blocks.
    pub fn pack(&self, Admitted { draft, _memory }: Admitted) -> Packed {
        let stored_body = Incoming::from(&draft).stored_body(self.store.vault()).into_owned();
        let Draft { envelope, body, idempotency_key } = draft;
        Packed { envelope, idempotency_key, stored_body, size: body.len(), _memory }
    }

    /// Clears and admits one message, and parses its body away from the I/O threads.
    pub async fn admit<R>(&self, rules: &Arc<R>, draft: Draft, memory: Arc<Memory>) -> Result<Admitted>
    where
        R: Rules + Send + Sync + 'static,
    {
        let clearance = self.clear(draft.body.len() as u64, memory)?;
        if !rules.reads_body(&draft.envelope) {
            return Ok(clearance.admit(&**rules, draft)?);
        }
        let permit = PARSERS.acquire().await;
        let rules = Arc::clone(rules);
        let check = spawn_blocking(move || {
            let _permit = permit;
            clearance.admit(&*rules, draft)
        });
        Ok(check.await.map_err(|_| Refusal::Unavailable("the message could not be checked"))??)
    }
}

/// Proof that the server takes some messages, if each meets its channel's rules.
pub struct Clearance {
    memory: Arc<Memory>,
}

impl Clearance {
    /// It may parse the body, so it blocks. A refusal is about this message alone.
    pub fn admit(&self, rules: &impl Rules, draft: Draft) -> Result<Admitted, Refusal> {
        Ok(Admitted { draft: rules.check(draft)?, _memory: self.memory.clone() })
    }
}

/// A message that has passed every check. Its memory stays reserved until it is dropped, even if its caller hangs up.
pub struct Admitted {
    draft: Draft,
    _memory: Arc<Memory>,
}

impl Admitted {
    /// Tells an aggregate which message each of its members was. No rule depends on that.
    pub fn name_members(&mut self, sources: &[MessageId]) {
        for (member, source) in self.draft.envelope.members.iter_mut().zip(sources) {
            member.source = Some(*source);
        }
    }

    #[cfg(test)]
    pub fn unchecked(draft: Draft) -> Self {
        let memory = crate::accounts::Accounts::default().of_server().overdraw_memory(Direction::FromMember, 0);
        Self { draft, _memory: memory.into() }
    }
}

impl Deref for Admitted {
    type Target = Draft;

    fn deref(&self) -> &Draft {
        &self.draft
    }
}

/// One of many admitted messages, with its body as it will be stored, which spares the writer that work. These do not
/// enter the cache, where they would push out every other room's newest messages.
pub struct Packed {
    envelope: Envelope,
    idempotency_key: Option<String>,
    stored_body: Vec<u8>,
    size: usize,
    _memory: Arc<Memory>,
}

impl<'a> From<&'a Packed> for Incoming<'a> {
    fn from(Packed { envelope, idempotency_key, stored_body, size, .. }: &'a Packed) -> Self {
        let body = Body::Packed { stored: stored_body, size: *size };
        Self { envelope, idempotency_key: idempotency_key.as_deref(), body }
    }
}

impl<'a> From<&'a Admitted> for Incoming<'a> {
    fn from(message: &'a Admitted) -> Self {
        Self::from(&message.draft)
    }
}

pub fn check_related_keys(envelope: &Envelope) -> Result<(), Refusal> {
    let keys = &envelope.related_keys;
    if keys.len() > RELATED_KEYS_MAX || keys.iter().map(String::len).sum::<usize>() > RELATED_KEY_BYTES_MAX {
        return Err(Refusal::InvalidEvent(format!(
            "the message has over {RELATED_KEYS_MAX} subjects and partition keys, or over 1 MiB of them; \
             send it in smaller pieces"
        )));
    }
    Ok(())
}
