//! What each member may have under way, so that none crowds out another.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit},
    time::timeout,
};

use crate::{model::Refusal, protocol::xroad::ClientId};

const CALLS_PER_MEMBER: usize = 64;
/// Well under the connections that the gateway may have, which all its callers share.
const WAITS_MAX: usize = 384;
/// Answers kept in memory until the member has read them.
const ANSWERS_PER_MEMBER: usize = 4;
const ANSWERS_MAX: usize = 64;
/// With the longest long poll, or a test and its probe, this must stay under a gateway's 60 s.
pub const TURN_WAIT: Duration = Duration::from_secs(5);

pub const BUSY: Refusal = Refusal::Unavailable("the server is busy");

pub struct MemberLimits {
    members: Mutex<HashMap<ClientId, Member>>,
    waits: Semaphore,
    answers: Arc<Semaphore>,
}

#[derive(Clone)]
struct Member {
    calls: Arc<Semaphore>,
    answers: Arc<Semaphore>,
}

impl Default for MemberLimits {
    fn default() -> Self {
        Self {
            members: Mutex::default(),
            waits: Semaphore::new(WAITS_MAX),
            answers: Arc::new(Semaphore::new(ANSWERS_MAX)),
        }
    }
}

impl MemberLimits {
    pub fn call(&self, owner: &ClientId) -> Result<OwnedSemaphorePermit, Refusal> {
        self.of(owner).calls.try_acquire_owned().map_err(|_| Refusal::TooManyCalls)
    }

    /// For a call that keeps its connection open while it waits.
    pub fn long_wait(&self) -> Option<SemaphorePermit<'_>> {
        self.waits.try_acquire().ok()
    }

    pub async fn answer(&self, owner: &ClientId) -> Result<AnswerPermit, Refusal> {
        let permit = async {
            let _of_member = self.of(owner).answers.acquire_owned().await.ok()?;
            let _of_all = self.answers.clone().acquire_owned().await.ok()?;
            Some(AnswerPermit { _of_member, _of_all })
        };
        timeout(TURN_WAIT, permit).await.ok().flatten().ok_or(BUSY)
    }

    fn of(&self, owner: &ClientId) -> Member {
        let new = || Member {
            calls: Semaphore::new(CALLS_PER_MEMBER).into(),
            answers: Semaphore::new(ANSWERS_PER_MEMBER).into(),
        };
        self.members.lock().entry(owner.member()).or_insert_with(new).clone()
    }
}

pub struct AnswerPermit {
    _of_member: OwnedSemaphorePermit,
    _of_all: OwnedSemaphorePermit,
}

impl AnswerPermit {
    /// The body keeps the permit for as long as it is in memory.
    pub fn attach_to(self, body: Bytes) -> Bytes {
        Bytes::from_owner(Counted { body, _permit: self })
    }
}

struct Counted {
    body: Bytes,
    _permit: AnswerPermit,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}
