//! What members and operators may do in a room, and what that changes.
//!
//! Each decision is made inside the transaction that acts on it, so none can be overtaken.

pub mod access;
mod carry_over;
mod changes;
mod delivery_status;
pub mod events;
mod keys;
mod named;
pub mod overview;
mod preview;
pub mod progress;
mod publish;
mod queues;
pub mod relay;
mod relayed;
mod replies;
mod restore;
mod retention;
pub mod revoked;
mod room;
pub mod seek;
mod subscriptions;
pub mod view;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub use access::{Configured, Decision};
use arc_swap::ArcSwap;
pub use changes::Changes;
use chrono::Utc;
pub use events::{EventType, Schema};
pub use preview::Preview;
pub use queues::Sender;
pub use replies::{CallState, CallStatus};
pub use restore::mark_restored;
pub use room::{NO_GUEST, Room, Roster};
pub use subscriptions::Subscription;
pub use view::SubscriptionView;

use crate::{
    keys::Keyring,
    model::{Refusal, Timestamp},
    protocol::{Digest, xroad::ClientId},
    store::{Offer, Result, Store},
};

#[derive(Clone, Default)]
pub struct Settings {
    pub rooms: BTreeMap<ClientId, Arc<Room>>,
    /// By member.
    pub keyrings: BTreeMap<ClientId, Keyring>,
    /// By key id.
    pub revoked_keys: BTreeMap<String, Timestamp>,
    pub senders: BTreeMap<ClientId, Arc<Sender>>,
    pub min_free_space: u64,
    pub node_name: String,
    /// The shortest and the longest back-off that a subscriber may choose.
    pub retry_bounds: (Duration, Duration),
}

impl Settings {
    /// The rooms, and the clients that may make calls.
    pub fn signed_for(&self) -> impl Iterator<Item = &ClientId> {
        let callers = self.senders.values().filter(|sender| !sender.may_call.is_empty());
        self.rooms.keys().chain(callers.map(|sender| &sender.id))
    }

    fn offer(&self) -> Result<Offer> {
        let access: Vec<_> =
            self.rooms.values().map(|room| (&room.id, &room.rules, &room.subscribers.0, &room.publishers.0)).collect();
        let now = Utc::now();
        Ok(Offer {
            name: self.node_name.clone(),
            channels: self.rooms.keys().chain(self.senders.keys()).cloned().collect(),
            keys: self.keyrings.iter().map(|(member, keyring)| (member.clone(), keys::in_use(keyring, now))).collect(),
            access: Digest::of(&serde_json::to_vec(&access)?),
        })
    }
}

#[derive(Clone)]
pub struct Rooms {
    pub store: Store,
    settings: Arc<ArcSwap<Settings>>,
    /// What the store has. Locked while that changes, so that old settings cannot overwrite a reload's.
    offered: Arc<tokio::sync::Mutex<Option<Offer>>>,
}

impl Rooms {
    /// There are no rooms until [`Rooms::configure`].
    pub fn new(store: Store) -> Self {
        Self { store, settings: Arc::default(), offered: Arc::default() }
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.load_full()
    }

    pub fn room(&self, id: &ClientId) -> Result<Arc<Room>, Refusal> {
        self.settings.load().rooms.get(id).cloned().ok_or_else(|| Refusal::NoRoom(id.clone()))
    }
}
