//! A room, as the configuration describes it.

use std::collections::{BTreeMap, BTreeSet};

use http::HeaderName;

use super::EventType;
use crate::{model::ChannelRules, xroad::ClientId};

pub struct Room {
    pub id: ClientId,
    pub description: String,
    pub rules: ChannelRules,
    pub subscribers: Roster,
    /// Guests.
    pub publishers: Roster,
    /// Other X-Road instances whose subsystems the gateway lets through.
    pub federated_instances: Vec<String>,
    /// Empty if any event type will do.
    pub event_types: BTreeMap<String, EventType>,
    pub forward_headers: Vec<HeaderName>,
    pub max_message_size: u64,
    /// For each member.
    pub max_subscriptions: u64,
}

impl Room {
    /// Whether `client` may learn what the room is. One that takes requests must be findable.
    pub fn is_visible_to(&self, client: &ClientId) -> bool {
        self.rules.public
            || self.rules.requests
            || *client == self.id
            || self.subscribers.includes(client)
            || self.publishers.includes(client)
    }

    pub fn access(&self) -> &'static str {
        if self.rules.public { "public" } else { "private" }
    }
}

/// Subsystems, and members that stand for all of theirs.
#[derive(Clone, Default)]
pub struct Roster(pub BTreeSet<ClientId>);

impl Roster {
    pub fn includes(&self, client: &ClientId) -> bool {
        self.0.contains(client) || self.0.contains(&client.member())
    }
}
