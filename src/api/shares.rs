//! A semaphore for each member, for as long as the member uses it.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::protocol::xroad::ClientId;

#[derive(Default)]
pub struct Shares<const PERMITS: usize>(Mutex<HashMap<ClientId, Weak<Semaphore>>>);

impl<const PERMITS: usize> Shares<PERMITS> {
    /// All subsystems of a member share one.
    pub fn of(&self, caller: &ClientId) -> Arc<Semaphore> {
        let member = caller.member();
        let mut shares = self.0.lock();
        shares.get(&member).and_then(Weak::upgrade).unwrap_or_else(|| {
            shares.retain(|_, share| share.strong_count() > 0);
            let share = Arc::new(Semaphore::new(PERMITS));
            shares.insert(member, Arc::downgrade(&share));
            share
        })
    }
}
