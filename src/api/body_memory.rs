//! The memory for large bodies that are being read or stored, of which no member can take all.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use super::{BODY_BYTES_MAX, shares::Shares};
use crate::{model::Refusal, protocol::xroad::ClientId, store::MemoryPermit};

/// Bodies up to this size never wait for large ones.
const SMALL_BODY: u32 = 64 << 10;
/// One body that is larger takes its member's whole share.
const MEMBER_BYTES_MAX: u32 = BODY_BYTES_MAX / 2;
const WAIT_MAX: Duration = Duration::from_secs(30);

pub struct BodyMemory {
    all: Arc<Semaphore>,
    members: Shares<{ MEMBER_BYTES_MAX as usize }>,
}

/// Of the member's share, and of the whole. Empty for a small body.
pub struct Reserved(Option<[OwnedSemaphorePermit; 2]>);

impl Default for BodyMemory {
    fn default() -> Self {
        Self { all: Arc::new(Semaphore::new(BODY_BYTES_MAX as usize)), members: Shares::default() }
    }
}

impl BodyMemory {
    pub async fn reserve(&self, caller: &ClientId, size: u32) -> Result<Reserved, Refusal> {
        if size <= SMALL_BODY {
            return Ok(Reserved(None));
        }
        let both = async {
            let share = self.members.of(caller).acquire_many_owned(size.min(MEMBER_BYTES_MAX)).await.ok()?;
            let all = Arc::clone(&self.all).acquire_many_owned(size).await.ok()?;
            Some(Reserved(Some([share, all])))
        };
        let busy = Refusal::Unavailable("too many large messages are arriving at once");
        timeout(WAIT_MAX, both).await.ok().flatten().ok_or(busy)
    }
}

impl Reserved {
    /// A chunked body reserves its limit, and gives the rest back once its size is known.
    pub fn shrink_to(&mut self, size: usize) {
        for permit in self.0.iter_mut().flatten() {
            drop(permit.split(permit.num_permits().saturating_sub(size)));
        }
    }

    pub fn into_permit(self) -> MemoryPermit {
        self.0.map(MemoryPermit::new).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_member_that_dribbles_large_bodies_leaves_room_for_others() {
        let memory = BodyMemory::default();
        let reserve = |id: &str, size| memory.reserve(&id.parse().unwrap(), size).now_or_never().map(Result::unwrap);
        let mut reserved: Vec<_> = (0..10).filter_map(|_| reserve("A/B/C/guest", 7 << 20)).collect();
        assert_eq!(reserved.len(), 4);
        assert!(reserve("A/B/D/other", 32 << 20).is_some() && reserve("A/B/C/guest", SMALL_BODY).is_some());
        reserved[0].shrink_to(1000);
        assert!(reserve("A/B/C/guest", 7 << 20).is_some());
        assert!(reserve("A/B/D/other", BODY_BYTES_MAX).is_none());
        drop(reserved);
        assert!(reserve("A/B/D/other", BODY_BYTES_MAX).is_some());
    }
}
