//! Taking a message back: its body goes, here and wherever a bridge has put it.

use super::{FoundBy, Reached, Result, Tx, messages::checksum, tx::Notice};
use crate::{
    model::{Channel, ChannelId, Event, Heading, Member, Message, MessageId, Record, Sequence, aggregate, codec},
    protocol::{Digest, xroad::ClientId},
};

impl Tx<'_> {
    /// Withdraws a message, expired or not, and all that was made of it. Returns whether any of those had a body left.
    pub fn withdraw(&mut self, id: MessageId, by: Option<&ClientId>) -> Result<bool> {
        let mut reached = self.reach(&[id], &FoundBy::Id)?;
        reached.retain(|Reached { message, .. }| !message.is_expired && !message.withdrawn);
        for reached in &reached {
            let channel = self.empty(reached)?;
            let client = by.filter(|_| reached.message.id == id).cloned();
            self.log(&Record { client, ..Record::of_message(&channel, &reached.message, Event::Withdraw) })?;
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
        self.empty(&Reached { message, other_members: Vec::new() })?;
        self.log(&record).map(drop)
    }

    /// Leaves a tombstone, and returns its channel. No attempt that holds the body can be logged after this.
    pub(super) fn empty(&mut self, Reached { message, other_members }: &Reached) -> Result<Channel> {
        let channel = self.channel(message.channel)?;
        if message.is_expired {
            self.index_expired(message)?;
            self.execute("UPDATE expired_messages SET withdrawn = 1 WHERE message = $1", &[&message.id])?;
        } else if !message.withdrawn {
            let stored = self.message(channel.id, message.id)?;
            if !other_members.is_empty() && self.is_awaited(&channel, message)? {
                self.send_apart(&channel, &stored, other_members)?;
            }
            self.make_tombstone(&channel, stored)?;
        }
        Ok(channel)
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

    /// Whether anyone may yet need it.
    fn is_awaited(&mut self, channel: &Channel, message: &Heading) -> Result<bool> {
        Ok(channel.rules.history
            || !self.cursors_before(channel.id, message.sequence)?.is_empty()
            || !self.letters_at(channel.id, message.sequence)?.is_empty()
            || !self.derived_from(message.id)?.is_empty())
    }

    /// An aggregate's other members take its place. Each goes alone, so that the next withdrawal repeats none.
    fn send_apart(&mut self, channel: &Channel, whole: &Message, members: &[(usize, Member)]) -> Result<()> {
        let body = self.body(whole.id)?.filter(|body| whole.envelope.digest == Some(Digest::of(body)));
        let Some(drafts) = body.and_then(|body| aggregate::take_apart(&whole.envelope, &body, members)) else {
            return Ok(());
        };
        // They free more than they take, so the quota does not count.
        let mut channel = channel.clone();
        channel.rules.quota = None;
        let id = channel.id;
        for (receipt, (_, member)) in self.append_own(channel, &drafts)?.iter().zip(members) {
            member.source.map_or(Ok(()), |source| self.link(source, receipt.id))?;
        }
        self.drop_letters_at(id, whole.sequence)
    }

    fn drop_letters_at(&mut self, channel: ChannelId, sequence: Sequence) -> Result<()> {
        for cursor in self.letters_at(channel, sequence)?.into_keys() {
            self.delete_dead_letters(cursor, sequence, sequence)?;
            self.revise_cursor(cursor)?;
        }
        Ok(())
    }
}
