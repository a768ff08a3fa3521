//! Whom the gateway should let through to a room. X-Road has no "everyone", so each subsystem is named.

use std::collections::{BTreeMap, BTreeSet};

use super::proxy::plain_id;
use crate::{protocol::xroad::ClientId, rooms::Room};

/// Each instance's subsystems, or why they are not known.
pub type Directory = BTreeMap<String, Result<BTreeSet<ClientId>, String>>;

pub fn instance_of(id: &ClientId) -> String {
    id.parts().next().unwrap_or_default().into_owned()
}

/// As the management API writes it.
pub fn with_colons(id: &ClientId) -> String {
    id.parts().collect::<Vec<_>>().join(":")
}

/// The instances whose subsystems must be known.
pub fn instances(room: &Room) -> BTreeSet<String> {
    let federated = room.federated_instances.iter().filter(|_| is_open(room)).cloned();
    listed(room).map(instance_of).chain(federated).collect()
}

/// The ids that the room's group should hold. Where an instance's subsystems are not known, those
/// already in the group stand in for them, so that an outage shuts nobody out.
pub fn members(room: &Room, directory: &Directory, present: &BTreeSet<String>) -> BTreeSet<String> {
    let present = present.iter().filter_map(|id| plain_id(&id.split(':').collect::<Vec<_>>()));
    let unverified = present.filter(|id| !matches!(directory.get(&instance_of(id)), Some(Ok(_))));
    let known = directory.values().flatten().flatten().cloned();
    known.chain(unverified).filter(|id| admits(room, id)).map(|id| with_colons(&id)).collect()
}

/// The ids in the room's lists that stand for no registered subsystem.
pub fn strangers<'a>(room: &'a Room, directory: &Directory) -> BTreeSet<&'a ClientId> {
    let is_stranger = |id: &&ClientId| match directory.get(&instance_of(id)) {
        Some(Ok(known)) => !known.iter().any(|subsystem| id.covers(subsystem)),
        _ => false,
    };
    listed(room).filter(is_stranger).collect()
}

fn admits(room: &Room, id: &ClientId) -> bool {
    let instance = instance_of(id);
    let is_near = instance == instance_of(&room.id) || room.federated_instances.contains(&instance);
    (is_open(room) && is_near) || *id == room.id || room.subscribers.includes(id) || room.publishers.includes(id)
}

/// A request to be let in must reach the room.
fn is_open(room: &Room) -> bool {
    room.rules.public || room.rules.requests
}

fn listed(room: &Room) -> impl Iterator<Item = &ClientId> {
    room.subscribers.0.iter().chain(&room.publishers.0).chain([&room.id])
}
