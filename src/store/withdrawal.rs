//! Taking a message back: its body goes, here and wherever a bridge has put it.

use super::{FoundBy, Reached, Result, Tx, envelopes::MessagePlace, notice::Notice};
use crate::{
    model::{
        Channel, ChannelId, Draft, Envelope, Event, Heading, Message, MessageId, Receipt, Record,
        grants::{Labels, Traces},
    },
    protocol::xroad::ClientId,
};

impl Tx<'_> {
    /// Withdraws a message, even an expired or erased one, and all that was made of it. Returns whether any of those
    /// was withdrawn now. An expired one is only if there is a recipient to recall it from.
    pub fn withdraw(&mut self, id: MessageId, by: Option<&ClientId>) -> Result<bool> {
        self.check_is_separable(id)?;
        self.stand_in_if_undone(id)?;
        self.withdraw_with_copies(id, by)
    }

    pub(super) fn withdraw_with_copies(&mut self, id: MessageId, by: Option<&ClientId>) -> Result<bool> {
        let reached = self.reach(&[id], &FoundBy::Id)?;
        reached.iter().try_for_each(|reached| self.remove_origins(reached, None))?;
        self.spend_keys_behind(&[id], None)?;
        let is_any_withdrawn = self.withdraw_reached(&reached, id, by)?;
        let whole: Vec<_> = reached.iter().filter(|it| it.is_whole).map(|it| it.message.id).collect();
        self.withdraw_undone_copies(id, &whole)?;
        Ok(is_any_withdrawn)
    }

    pub(super) fn withdraw_alone(&mut self, id: MessageId) -> Result<()> {
        let reached = self.find_message(id)?.map(|message| Reached::alone(message, None));
        self.withdraw_reached(reached.as_slice(), id, None).map(drop)
    }

    /// `by` asked for the message `id`.
    pub(super) fn withdraw_reached(
        &mut self,
        reached: &[Reached],
        id: MessageId,
        by: Option<&ClientId>,
    ) -> Result<bool> {
        let mut is_any_withdrawn = false;
        for reached in reached {
            let Heading { withdrawn: is_emptied, is_expired, .. } = reached.message;
            if is_emptied {
                if !self.is_erased_but_not_withdrawn(reached.message.id)? {
                    continue;
                }
                self.set_can_be_withdrawn(reached.message.id, false)?;
            }
            let is_recalled = self.recall(reached)?;
            if is_expired && !is_emptied && !is_recalled {
                continue;
            }
            is_any_withdrawn = true;
            let channel = self.channel(reached.message.channel)?;
            let client = by.filter(|_| reached.message.id == id).cloned();
            self.empty(
                &channel,
                reached,
                &Record { client, ..Record::of_message(&channel, &reached.message, Event::Withdraw) },
            )?;
        }
        Ok(is_any_withdrawn)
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
        self.empty(&channel, &Reached::alone(message, None), &record)
    }

    /// Takes the body, and logs `record`. No attempt that holds the body can be logged after this.
    pub(super) fn empty(
        &mut self,
        channel: &Channel,
        Reached { message, rest, .. }: &Reached,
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
        // Its restrictions stay, since an erasure also takes the keys by which they are found.
        let facts = self.facts(channel, &[sequence])?.pop().unwrap_or_default();
        let traces =
            Traces { key: facts.key, related_keys: facts.related_keys, attributes: Vec::from_iter(facts.attributes) };
        let labels = Labels {
            attributes: Default::default(),
            restrictions: facts.restrictions,
            traces,
            ..envelope.labels.clone()
        };
        let place = MessagePlace { channel: channel.id, sequence, id, published };
        let (encoded, checksum) = self.envelope_to_store(place, &Envelope { labels, ..envelope.emptied() })?;
        self.execute(
            "UPDATE messages SET body = NULL, size = 0, envelope = $2, checksum = $3 WHERE id = $1",
            &[&id, &encoded, &checksum.as_bytes()],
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
        rest @ Draft { envelope, body, .. }: &Draft,
    ) -> Result<()> {
        let Heading { sequence, published, .. } = *old;
        let Some(id) = self.id_for_rest(channel, old, envelope)? else { return Ok(()) };
        let body_id = self.insert_body(rest.into())?;
        let (encoded, checksum) =
            self.envelope_to_store(MessagePlace { channel: channel.id, sequence, id, published }, envelope)?;
        self.execute(
            "UPDATE messages SET id = $2, body = $3, size = $4, envelope = $5, checksum = $6 WHERE id = $1",
            &[&old.id, &id, &body_id, &body.len(), &encoded, &checksum.as_bytes()],
        )?;
        self.execute("UPDATE channels SET bytes = bytes + $2 WHERE id = $1", &[&channel.id, &body.len()])?;
        self.index_expired(&Heading { withdrawn: true, ..old.clone() })?;
        self.link(old.id, id)?;
        if let Some(origins) = self.origins_of(old.id)? {
            self.note_originals(&origins.route, id, envelope)?;
        }
        self.log_publish(channel, Receipt { id, sequence, published }, envelope, body.len())
    }
}
