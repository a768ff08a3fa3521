//! Each member's calls take turns, so that no flood of them fills the store's queues.

use std::{sync::Arc, time::Duration};

use tokio::{sync::OwnedSemaphorePermit, time::timeout};

use super::shares::Shares;
use crate::{model::Refusal, protocol::xroad::ClientId};

/// Fewer than the store has readers.
const AT_ONCE: usize = 2;
/// Each holds one of the gateway's connections, which all its callers share.
const WAITING_MAX: usize = 128;
const WAIT_MAX: Duration = Duration::from_secs(10);

pub type Turn = OwnedSemaphorePermit;

#[derive(Default)]
pub struct Turns(Shares<AT_ONCE>);

impl Turns {
    pub async fn take(&self, caller: &ClientId) -> Result<Turn, Refusal> {
        let queue = self.0.of(caller);
        // Whoever has a turn or waits for one holds the queue.
        if Arc::strong_count(&queue) > AT_ONCE + WAITING_MAX {
            return Err(Refusal::TooManyCalls);
        }
        timeout(WAIT_MAX, queue.acquire_owned()).await.ok().and_then(Result::ok).ok_or(Refusal::TooManyCalls)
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
        let taken = [take("A/B/C/one").unwrap(), take("A/B/C/two").unwrap()];
        assert!(take("A/B/C/three").is_none() && take("A/B/D/one").is_some());
        drop(taken);
        assert!(take("A/B/C/three").is_some());
    }

    #[tokio::test]
    async fn a_call_beyond_a_full_queue_is_refused_at_once() {
        let turns = Turns::default();
        let caller = "A/B/C/one".parse().unwrap();
        let take = || turns.take(&caller);
        let _taken = [take().await.unwrap(), take().await.unwrap()];
        let mut waiting: Vec<_> = (0..WAITING_MAX).map(|_| Box::pin(take())).collect();
        assert!(waiting.iter_mut().all(|call| call.now_or_never().is_none()));
        assert!(matches!(take().now_or_never(), Some(Err(Refusal::TooManyCalls))));
        waiting.pop();
        assert!(take().now_or_never().is_none());
    }
}
