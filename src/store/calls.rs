//! What calls add to messages: a body shared by a fan-out, a call that is only logged, and finding replies.

use uuid::Uuid;

use super::{Admitted, Db, Result, Tx};
use crate::model::{Channel, ChannelId, Draft, Heading, Message, MessageId, Receipt, Refusal};

const REPLIES: &str =
    "SELECT m.id FROM replies r JOIN messages m ON m.channel = r.channel AND m.sequence = r.sequence WHERE r.call = $1";

impl Db<'_> {
    pub fn channel_of(&mut self, message: MessageId) -> Result<Option<ChannelId>> {
        self.value("SELECT channel FROM messages WHERE id = $1", &[&message])
    }

    /// The newest reply to a call.
    pub fn reply_to(&mut self, replies: ChannelId, call: MessageId) -> Result<Option<MessageId>> {
        self.value(&format!("{REPLIES} AND r.channel = $2 ORDER BY r.sequence DESC LIMIT 1"), &[&call, &replies])
    }

    /// What goes when a message is erased: the other calls that share its body, and the replies to them
    /// all. `id` may also be a fan-out's.
    pub fn related_to(&mut self, id: MessageId) -> Result<Vec<MessageId>> {
        let copies = self.fan_out_of(id).and_then(|fan_out| self.copies(fan_out.unwrap_or(id.0)))?;
        let mut related = if copies.is_empty() { vec![id] } else { copies };
        for call in related.clone() {
            related.extend(self.all(REPLIES, &[&call], |row| row.take::<MessageId>())?);
        }
        Ok(related)
    }

    fn fan_out_of(&mut self, message: MessageId) -> Result<Option<Uuid>> {
        self.value("SELECT fan_out FROM copies WHERE message = $1", &[&message])
    }

    /// The calls of a fan-out that are still kept, in the order in which they were made.
    pub fn copies(&mut self, fan_out: Uuid) -> Result<Vec<MessageId>> {
        self.all("SELECT message FROM copies WHERE fan_out = $1 ORDER BY place, message", &[&fan_out], |row| row.take())
    }
}

impl Tx<'_> {
    /// Puts one message into each of `queues`, with the body stored once. Returns the fan-out's id.
    pub fn fan_out(&mut self, queues: Vec<Channel>, call: &Admitted) -> Result<Uuid> {
        let draft = call.into();
        let earlier = queues.iter().map(|queue| self.earlier_receipt(queue.id, draft)).collect::<Result<Vec<_>>>()?;
        if let Some(first) = earlier.iter().flatten().next() {
            let fan_out = self.fan_out_of(first.id)?.ok_or(Refusal::KeyReused)?;
            let copies = self.copies(fan_out)?;
            let is_copy = |receipt: &Option<Receipt>| receipt.is_some_and(|receipt| copies.contains(&receipt.id));
            let is_repeat = copies.len() == earlier.len() && earlier.iter().all(is_copy);
            return if is_repeat { Ok(fan_out) } else { Err(Refusal::KeyReused.into()) };
        }

        queues.iter().try_for_each(|queue| self.check_quota(queue, [draft]))?;
        let ids = queues.iter().map(|queue| self.id_for(queue, draft)).collect::<Result<Vec<_>>>()?;
        let first = ids.first().copied().unwrap_or_default();
        let fan_out = self.id_for_fan_out(first)?;
        let body = self.insert_body(draft)?;
        for (place, (mut queue, id)) in queues.into_iter().zip(ids).enumerate() {
            self.insert_message(&mut queue, id, draft, body)?;
            self.save_head(&queue)?;
            let sql = "INSERT INTO copies (message, fan_out, body, place) VALUES ($1, $2, $3, $4)";
            self.execute(sql, &[&id, &fan_out, &body, &place])?;
            if id != first {
                self.link(first, id)?;
                self.link(id, first)?;
            }
        }
        Ok(fan_out)
    }

    /// Keeps a reply to `call`. A step that is made again brings the same draft, which is stored once.
    pub(super) fn add_reply(&mut self, replies: Channel, call: MessageId, reply: &Draft) -> Result<()> {
        let channel = replies.id;
        let receipt = self.append_reply(replies, reply)?;
        let sql = "INSERT INTO replies (channel, sequence, call) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        self.execute(sql, &[&channel, &receipt.sequence, &call])?;
        if self.channel_of(call)?.is_some() {
            self.link(call, receipt.id)?;
        }
        Ok(())
    }

    /// Numbers and logs a message, but keeps nothing else of it.
    pub fn pass_through(&mut self, channel: &Channel, Draft { envelope, body, .. }: Draft) -> Result<Message> {
        let receipt = Receipt { id: MessageId::random(), sequence: channel.head + 1, published: self.now() };
        let message = Message::new(receipt, envelope, body);
        self.execute("UPDATE channels SET head = $2, tail = $2 WHERE id = $1", &[&channel.id, &message.sequence])?;
        self.index_expired(&Heading {
            channel: channel.id,
            id: message.id,
            sequence: message.sequence,
            published: message.published,
            publisher: message.envelope.publisher.clone(),
            event_type: message.envelope.event_type.clone(),
            size: message.body.len() as u64,
            withdrawn: false,
            is_expired: true,
        })?;
        self.log_publish(channel, receipt, &message.envelope, message.body.len()).map(|()| message)
    }
}
