//! Each member's calls take turns, so that no flood of them fills the store's queues.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{model::Refusal, xroad::ClientId};

/// Fewer than the store has readers.
const AT_ONCE: usize = 2;
const WAIT_MAX: Duration = Duration::from_secs(10);

pub type Turn = OwnedSemaphorePermit;

#[derive(Default)]
pub struct Turns(Mutex<HashMap<ClientId, Weak<Semaphore>>>);

impl Turns {
    pub async fn take(&self, caller: &ClientId) -> Result<Turn, Refusal> {
        let turn = tokio::time::timeout(WAIT_MAX, self.queue_of(caller.member()).acquire_owned()).await;
        turn.ok().and_then(Result::ok).ok_or(Refusal::TooManyCalls)
    }

    fn queue_of(&self, member: ClientId) -> Arc<Semaphore> {
        let mut queues = self.0.lock();
        queues.get(&member).and_then(Weak::upgrade).unwrap_or_else(|| {
            queues.retain(|_, queue| queue.strong_count() > 0);
            let queue = Arc::new(Semaphore::new(AT_ONCE));
            queues.insert(member, Arc::downgrade(&queue));
            queue
        })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_members_third_call_waits_and_anothers_does_not() {
        let turns = Turns::default();
        let take = |id: &str| turns.take(&id.parse().unwrap()).now_or_never();
        let held = [take("A/B/C/one").unwrap(), take("A/B/C/two").unwrap()];
        assert!(take("A/B/C/three").is_none() && take("A/B/D/one").is_some());
        drop(held);
        assert!(take("A/B/C/three").is_some());
    }
}
