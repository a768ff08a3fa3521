//! Taking a message back: its body goes, here and wherever a bridge has put it.

use super::{FoundBy, Reached, Result, Tx, messages::checksum, notice::Notice};
use crate::{
    model::{Channel, ChannelId, Draft, Event, Heading, Message, MessageId, Record, codec},
    protocol::xroad::ClientId,
};

impl Tx<'_> {
    /// Withdraws a message, expired or not, and all that was made of it. Returns whether any of those had a body left.
    pub fn withdraw(&mut self, id: MessageId, by: Option<&ClientId>) -> Result<bool> {
        let mut reached = self.reach(&[id], &FoundBy::Id)?;
        reached.retain(|Reached { message, .. }| !message.is_expired && !message.withdrawn);
        for reached in &reached {
            let channel = self.channel(reached.message.channel)?;
            let client = by.filter(|_| reached.message.id == id).cloned();
            self.empty(
                &channel,
                reached,
                &Record { client, ..Record::of_message(&channel, &reached.message, Event::Withdraw) },
            )?;
        }
        Ok(!reached.is_empty())
    }

    /// Once an arrival's replay is in its room, the hidden copy is needed no more.
    pub fn release_dead_letter(&mut self, channel: ChannelId, id: MessageId) -> Result<()> {
        let channel = self.channel(channel)?;
        let Some(message) = self.heading(id)?.filter(|_| !channel.kind.is_room()) else { return Ok(()) };
        // Its records stay, and erasing the copy in the room must reach them.
        for copy in self.derived_from(id)? {
            self.link(copy, id)?;
        }
        let record = Record::of_message(&channel, &message, Event::Withdraw);
        self.empty(&channel, &Reached { message, rest: None }, &record)
    }

    /// Takes the body, and logs `record`. No attempt that holds the body can be logged after this.
    pub(super) fn empty(
        &mut self,
        channel: &Channel,
        Reached { message, rest }: &Reached,
        record: &Record,
    ) -> Result<()> {
        if message.is_expired {
            self.execute("UPDATE expired_messages SET withdrawn = 1 WHERE message = $1", &[&message.id])?;
        } else if !message.withdrawn {
            let stored = self.message(channel.id, message.id)?;
            self.make_tombstone(channel, stored)?;
        }
        self.log(record)?;
        rest.as_ref().map_or(Ok(()), |rest| self.replace_tombstone(channel, message, rest))
    }

    fn make_tombstone(&mut self, channel: &Channel, message: Message) -> Result<()> {
        let Message { sequence, id, published, envelope, .. } = message;
        self.remove_bodies(channel.id, sequence, sequence)?;
        let encoded = codec::envelope::encode(&envelope.emptied())?;
        self.execute(
            "UPDATE messages SET body = NULL, size = 0, envelope = $2, checksum = $3 WHERE id = $1",
            &[&id, &encoded, &checksum(sequence, id, published, &encoded).as_bytes()],
        )?;
        self.execute("UPDATE channels SET edition = edition + 1 WHERE id = $1", &[&channel.id])?;
        self.notices.push(Notice::Withdrawn);
        self.revise_cursors_awaiting(channel.id, sequence)
    }

    /// What is left takes the message's sequence, so it keeps its order, and reaches only those who had yet to get it.
    /// It has other bytes, and so another id.
    fn replace_tombstone(
        &mut self,
        channel: &Channel,
        old: &Heading,
        Draft { envelope, body, .. }: &Draft,
    ) -> Result<()> {
        let Heading { sequence, published, .. } = *old;
        let Some(id) = self.id_for_rest(channel, old, envelope)? else { return Ok(()) };
        let body_id = self.insert_body(body)?;
        let encoded = codec::envelope::encode(envelope)?;
        self.execute(
            "UPDATE messages SET id = $2, body = $3, size = $4, envelope = $5, checksum = $6 WHERE id = $1",
            &[&old.id, &id, &body_id, &body.len(), &encoded, &checksum(sequence, id, published, &encoded).as_bytes()],
        )?;
        self.execute("UPDATE channels SET bytes = bytes + $2 WHERE id = $1", &[&channel.id, &body.len()])?;
        self.index_expired(&Heading { withdrawn: true, ..old.clone() })?;
        self.link(old.id, id)?;
        self.log_publish(channel, &Message { sequence, id, published, envelope: envelope.clone(), body: body.clone() })
    }
}
