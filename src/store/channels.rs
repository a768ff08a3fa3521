//! The `channels` table.

use super::{Db, Error, Result, Tx, sql::Row};
use crate::{
    model::{Channel, ChannelId, ChannelRules, Refusal},
    xroad::ClientId,
};

const SELECT: &str = "SELECT id, name, rules_json, head, tail, bytes, edition, held FROM channels";

fn channel(row: &mut Row<'_>) -> Result<Channel> {
    Ok(Channel {
        id: row.take()?,
        name: row.take()?,
        rules: row.take_json()?,
        head: row.take()?,
        tail: row.take()?,
        bytes: row.take()?,
        edition: row.take()?,
        held: row.take()?,
    })
}

impl Db<'_> {
    pub fn channel(&mut self, id: ChannelId) -> Result<Channel> {
        let found = self.one(&format!("{SELECT} WHERE id = $1"), &[&id], channel)?;
        found.ok_or_else(|| Error::Failed(format!("channel {} is missing", id.0)))
    }

    pub fn room(&mut self, name: &ClientId) -> Result<Channel> {
        let found = self.one(&format!("{SELECT} WHERE kind = 'room' AND name = $1"), &[name], channel)?;
        Ok(found.ok_or_else(|| Refusal::NoRoom(name.clone()))?)
    }

    pub fn is_held(&mut self) -> Result<bool> {
        Ok(self.value("SELECT MAX(held) FROM channels", &[])?.unwrap_or(false))
    }

    pub fn channels(&mut self) -> Result<Vec<Channel>> {
        self.all(&format!("{SELECT} ORDER BY name"), &[], channel)
    }
}

impl Tx<'_> {
    pub fn put_room(&mut self, name: &ClientId, rules: &ChannelRules) -> Result<Channel> {
        self.execute(
            "INSERT INTO channels (kind, name, rules_json) VALUES ('room', $1, $2)
             ON CONFLICT (kind, name) DO UPDATE SET rules_json = excluded.rules_json",
            &[name, &serde_json::to_string(rules)?],
        )?;
        self.room(name)
    }

    pub fn set_held(&mut self, channel: ChannelId, held: bool) -> Result<()> {
        self.execute("UPDATE channels SET held = $2 WHERE id = $1", &[&channel, &held])?;
        self.revise_cursors(channel)
    }
}
