//! The one way in for a new message. The store appends only an [`Admitted`], and only [`Clearance::admit`] makes one.

use std::{
    ops::Deref,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::spawn_blocking,
};

use super::{Error, Result, Store};
use crate::model::{Draft, Envelope, MessageId, Refusal};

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

/// A request's share of the memory for large bodies. The default is for a body that is bounded in another way.
#[derive(Clone, Default)]
pub struct MemoryPermit {
    _permits: Option<Arc<[OwnedSemaphorePermit]>>,
}

impl MemoryPermit {
    pub fn new(permits: impl Into<Arc<[OwnedSemaphorePermit]>>) -> Self {
        Self { _permits: Some(permits.into()) }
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
        (self.check_publishing)()
    }

    /// For messages of `size` bytes in all, which are to be stored at once.
    pub fn clear(&self, size: u64, memory: MemoryPermit) -> Result<Clearance> {
        self.check_publishing()?;
        self.store.check_space(size)?;
        Ok(Clearance { memory })
    }

    /// The same for a bridge's hidden channel. Nothing is published there, so only space counts.
    pub fn clear_hidden(&self, size: u64) -> Result<Clearance> {
        self.store.check_space(size)?;
        Ok(Clearance { memory: MemoryPermit::default() })
    }

    /// Clears and admits one message, and parses its body away from the I/O threads.
    pub async fn admit<R>(&self, rules: &Arc<R>, draft: Draft, memory: MemoryPermit) -> Result<Admitted>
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
    memory: MemoryPermit,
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
    _memory: MemoryPermit,
}

impl Admitted {
    /// For a call that is not stored. Gives the memory back.
    pub fn into_draft(self) -> Draft {
        self.draft
    }

    /// Tells an aggregate which message each of its members was. No rule depends on that.
    pub fn name_members(&mut self, sources: &[MessageId]) {
        for (member, source) in self.draft.envelope.members.iter_mut().zip(sources) {
            member.source = Some(*source);
        }
    }

    #[cfg(test)]
    pub fn unchecked(draft: Draft) -> Self {
        Self { draft, _memory: MemoryPermit::default() }
    }
}

impl Deref for Admitted {
    type Target = Draft;

    fn deref(&self) -> &Draft {
        &self.draft
    }
}

impl Store {
    pub fn set_min_free_space(&self, bytes: u64) {
        self.shared.min_free_space.store(bytes, Relaxed);
    }

    /// We share a disk with the gateway, so publishing stops before it is full. Deliveries go on.
    pub fn check_space(&self, size: u64) -> Result<()> {
        let free = self.state_dir().free_space().map_err(|error| Error::Failed(error.to_string()))?;
        // A body is written twice: to the WAL, then to the database.
        let needed = self.shared.min_free_space.load(Relaxed).saturating_add(2 * size);
        if free > needed { Ok(()) } else { Err(Error::Full) }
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
