//! Finding things within a reach. What is outside it gets the same answer as what does not exist.

use std::sync::Arc;

use uuid::Uuid;

use crate::{
    model::{Channel, CursorRow, Heading, MessageId, Refusal},
    protocol::xroad::ClientId,
    rooms::{Room, Rooms},
    store::{Db, Reach, Result},
};

pub(super) fn room(db: &mut Db<'_>, reach: &Reach, id: &ClientId) -> Result<Channel> {
    reach.check_room(id)?;
    db.room(id)
}

pub(super) fn channels(db: &mut Db<'_>, reach: &Reach) -> Result<Vec<Channel>> {
    let mut channels = db.all_channels()?;
    channels.retain(|channel| reach.has(&channel.name));
    Ok(channels)
}

pub(super) fn subscription(db: &mut Db<'_>, reach: &Reach, id: Uuid) -> Result<(Channel, CursorRow)> {
    let unknown = || Refusal::Unknown(format!("there is no subscription {id}; it may have been ended"));
    let cursor = db.cursor_by_public_id(id)?.ok_or_else(unknown)?;
    let channel = db.channel(cursor.channel)?;
    reach.check(&channel.name, unknown)?;
    Ok((channel, cursor))
}

pub(super) fn message(db: &mut Db<'_>, reach: &Reach, id: MessageId) -> Result<Heading> {
    let unknown = || Refusal::Unknown(format!("no message {id} was published here"));
    let Some(message) = db.find_message(id)? else {
        let place = db.former_places(id)?.pop().ok_or_else(unknown)?;
        reach.check(&db.channel(place.channel)?.name, unknown)?;
        let gone = format!("message {id} came after the backup that was restored, and has not come again");
        return Err(Refusal::Unknown(gone).into());
    };
    reach.check(&db.channel(message.channel)?.name, unknown)?;
    Ok(message)
}

pub(super) fn withdrawable(db: &mut Db<'_>, reach: &Reach, id: MessageId) -> Result<Heading> {
    match db.message_to_withdraw(id)? {
        Some(message) if reach.has(&db.channel(message.channel)?.name) => Ok(message),
        _ => message(db, reach, id),
    }
}

/// The configured rooms.
#[derive(Clone)]
pub struct Directory(Rooms);

impl Directory {
    pub fn new(rooms: Rooms) -> Self {
        Self(rooms)
    }

    pub fn room(&self, reach: &Reach, id: &ClientId) -> Result<Arc<Room>, Refusal> {
        reach.check_room(id)?;
        self.0.room(id)
    }

    pub fn rooms(&self, reach: &Reach) -> Vec<Arc<Room>> {
        self.0.settings().rooms.values().filter(|room| reach.has(&room.id)).cloned().collect()
    }

    pub fn ids(&self, reach: &Reach) -> Vec<ClientId> {
        self.rooms(reach).iter().map(|room| room.id.clone()).collect()
    }
}
