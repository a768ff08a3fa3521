//! What members and operators may do in a room, and what that changes.
//!
//! Each decision is made inside the transaction that acts on it, so none can be overtaken.

mod access;
mod changes;
mod events;
mod overview;
mod progress;
mod publish;
mod restore;
mod retention;
mod room;
mod standing;
mod subscriptions;
mod view;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub use access::Decision;
use arc_swap::ArcSwap;
pub use changes::Changes;
pub use events::{EventType, Schema};
pub use overview::{NodeStatus, RoomStatus};
pub use restore::mark_restored;
pub use room::{Room, Roster};
pub use subscriptions::Subscription;
pub use view::SubscriptionView;

use crate::{
    model::Refusal,
    signing::Digest,
    store::{Key, Offer, Result, Store},
    tls::Certificate,
    xroad::ClientId,
};

/// Keeps `/room/keys` small however often a member rotates.
const KEYS_LISTED_MAX: usize = 100;

#[derive(Clone, Default)]
pub struct Settings {
    pub rooms: BTreeMap<ClientId, Arc<Room>>,
    /// Each member's signing certificate.
    pub certificates: BTreeMap<ClientId, Certificate>,
    pub min_free_space: u64,
    pub node_name: String,
    /// The shortest and the longest back-off that a subscriber may choose.
    pub retry_bounds: (Duration, Duration),
}

impl Settings {
    fn offer(&self) -> Result<Offer> {
        let access: Vec<_> =
            self.rooms.values().map(|room| (&room.id, &room.rules, &room.subscribers.0, &room.publishers.0)).collect();
        let key =
            |(member, certificate): (&ClientId, &Certificate)| (member.clone(), certificate.fingerprint().to_string());
        Ok(Offer {
            name: self.node_name.clone(),
            channels: self.rooms.keys().cloned().collect(),
            keys: self.certificates.iter().map(key).collect(),
            access: Digest::of(&serde_json::to_vec(&access)?),
        })
    }
}

#[derive(Clone)]
pub struct Rooms {
    store: Store,
    settings: Arc<ArcSwap<Settings>>,
}

impl Rooms {
    /// There are no rooms until [`Rooms::configure`].
    pub fn new(store: Store) -> Self {
        Self { store, settings: Arc::default() }
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.load_full()
    }

    pub fn room(&self, id: &ClientId) -> Result<Arc<Room>, Refusal> {
        self.settings.load().rooms.get(id).cloned().ok_or_else(|| Refusal::NoRoom(id.clone()))
    }

    pub async fn keys(&self, room: &Room) -> Result<Vec<Key>> {
        let member = room.id.member();
        self.store.read(move |db| db.keys(&member, KEYS_LISTED_MAX)).await
    }
}
