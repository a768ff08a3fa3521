//! Adding, finding and removing messages.

use std::sync::Arc;

use bytes::Bytes;

use super::{Admitted, Db, Result, Tx, notice::Notice};
use crate::{
    model::{
        Channel, ChannelId, ChannelKind, Draft, Envelope, Erasable, Event, Message, MessageId, Receipt, Record,
        Refusal, Sequence, SourcePosition, Timestamp, codec,
    },
    protocol::{Digest, xroad::ClientId},
};

/// What filters and retention need to know of a message.
#[derive(Debug)]
pub struct Listed {
    pub sequence: Sequence,
    pub event_type: Option<String>,
    pub size: u64,
    pub is_withdrawn: bool,
    /// By the running time, which retention goes by.
    pub stored: Timestamp,
}

pub(super) fn checksum(sequence: Sequence, id: MessageId, published: Timestamp, envelope: &[u8]) -> Digest {
    Digest::of_parts(&[&sequence.0.to_be_bytes(), id.0.as_bytes(), &published.0.to_be_bytes(), envelope])
}

impl Db<'_> {
    /// A message without its body.
    pub fn message(&mut self, channel: ChannelId, id: MessageId) -> Result<Message> {
        let found = self.one(
            "SELECT sequence, published, envelope FROM messages WHERE id = $1 AND channel = $2",
            &[&id, &channel],
            |row| {
                let sequence = row.take()?;
                let published = row.take()?;
                let envelope = row.take_envelope()?;
                Ok(Message { sequence, id, published, envelope, body: Bytes::new() })
            },
        )?;
        Ok(found.ok_or(Refusal::NoMessage)?)
    }

    /// As it is on disk, even if that is damaged.
    pub fn body(&mut self, id: MessageId) -> Result<Option<Vec<u8>>> {
        self.value("SELECT b.bytes FROM messages m JOIN bodies b ON b.id = m.body WHERE m.id = $1", &[&id])
    }

    /// For showing to someone who cannot check it against its digest.
    pub fn intact_body(&mut self, channel: ChannelId, id: MessageId) -> Result<Option<Vec<u8>>> {
        let Some(body) = self.body(id)? else { return Ok(None) };
        if self.message(channel, id)?.envelope.digest != Some(Digest::of(&body)) {
            let advice = "the stored body is damaged; check the disk, and have the message published again";
            return Err(Refusal::Conflict(advice.into()).into());
        }
        Ok(Some(body))
    }

    /// The messages after `after`, up to `last`. The caller bounds the range.
    ///
    /// The type is read from the envelope, which has a checksum, so that damage cannot make a filter drop a message.
    pub fn list_messages(&mut self, channel: ChannelId, after: Sequence, last: Sequence) -> Result<Vec<Listed>> {
        self.all(
            "SELECT sequence, size, body, COALESCE(stored, kept_from), id, published, envelope, checksum, event_type
             FROM messages WHERE channel = $1 AND sequence > $2 AND sequence <= $3 ORDER BY sequence",
            &[&channel, &after, &last],
            |row| {
                let sequence = row.take()?;
                let size = row.take()?;
                let is_withdrawn = row.take::<Option<i64>>()?.is_none();
                let stored = row.take()?;
                let id = row.take()?;
                let published = row.take()?;
                let envelope = row.take()?;
                let is_intact = checksum(sequence, id, published, envelope).as_bytes() == row.take::<&[u8]>()?;
                let event_type = if is_intact { codec::envelope::decode(envelope)?.event_type } else { row.take()? };
                Ok(Listed { sequence, event_type, size, is_withdrawn, stored })
            },
        )
    }

    /// As [`Db::list_messages`] but quicker, for figures: nothing is checked.
    pub fn list_unchecked(&mut self, channel: ChannelId, after: Sequence, last: Sequence) -> Result<Vec<Listed>> {
        self.all(
            "SELECT sequence, event_type, size, body, COALESCE(stored, kept_from) FROM messages
             WHERE channel = $1 AND sequence > $2 AND sequence <= $3 ORDER BY sequence",
            &[&channel, &after, &last],
            |row| {
                Ok(Listed {
                    sequence: row.take()?,
                    event_type: row.take()?,
                    size: row.take()?,
                    is_withdrawn: row.take::<Option<i64>>()?.is_none(),
                    stored: row.take()?,
                })
            },
        )
    }

    pub fn published_at(&mut self, channel: ChannelId, sequence: Sequence) -> Result<Option<Timestamp>> {
        self.value("SELECT published FROM messages WHERE channel = $1 AND sequence = $2", &[&channel, &sequence])
    }

    /// The last message published before `time`. Times rise with sequences, so this needs no index;
    /// `kept_from` is never early, so a step of the clock can make it start too soon but never too late.
    pub fn last_before(&mut self, channel: &Channel, time: Timestamp) -> Result<Sequence> {
        let mut low = channel.expired_through;
        let mut high = channel.head;
        while low < high {
            let middle = low + high.since(low).div_ceil(2);
            let sql = "SELECT kept_from FROM messages WHERE channel = $1 AND sequence = $2";
            if self.value::<Timestamp>(sql, &[&channel.id, &middle])?.is_some_and(|kept_from| kept_from < time) {
                low = middle;
            } else {
                high = middle - 1;
            }
        }
        Ok(low)
    }
}

impl Tx<'_> {
    /// Stores all of `messages`, or nothing. `channel` is as this transaction read it.
    pub fn append(&mut self, channel: Channel, messages: &[Admitted]) -> Result<Vec<Receipt>> {
        self.append_own(channel, messages.iter().map(|message| &**message))
    }

    /// For what must never be refused: a reply, or the members that are left of an aggregate.
    pub(super) fn append_own<'d>(
        &mut self,
        mut channel: Channel,
        drafts: impl IntoIterator<Item = &'d Draft>,
    ) -> Result<Vec<Receipt>> {
        let receipts = drafts.into_iter().map(|draft| self.add(&mut channel, draft)).collect::<Result<_>>()?;
        self.save_head(&channel)?;
        Ok(receipts)
    }

    /// As [`Tx::append`], for an inward bridge. Each draft comes with its origin, if it can be read from there again.
    /// One that has been erased is left out, and has no receipt.
    pub fn append_arrivals(
        &mut self,
        mut channel: Channel,
        drafts: &[Admitted],
        origins: &[Option<String>],
        source: Option<&SourcePosition>,
    ) -> Result<Vec<Option<Receipt>>> {
        let mut receipts = Vec::new();
        for (draft, origin) in drafts.iter().zip(origins) {
            let Some(id) = self.id_for_arrival(&channel, origin.as_deref())? else {
                receipts.push(None);
                continue;
            };
            let body = self.insert_body(&draft.body)?;
            receipts.push(Some(self.insert_message(&mut channel, id, draft, body)?));
        }
        self.save_head(&channel)?;
        source.map_or(Ok(()), |source| self.save_source(channel.id, source))?;
        Ok(receipts)
    }

    /// [`Tx::append`] for one message. Publishes that commit together read their room once.
    pub fn publish(&mut self, room: &ClientId, draft: &Admitted) -> Result<Receipt> {
        let known = self.last_room.take().filter(|(channel, writes)| channel.name == *room && *writes == self.writes);
        let mut channel = known.map_or_else(|| self.room(room), |(channel, _)| Ok(channel))?;
        let receipt = self.add(&mut channel, draft)?;
        self.save_head(&channel)?;
        self.last_room = Some((channel, self.writes));
        Ok(receipt)
    }

    fn add(&mut self, channel: &mut Channel, draft: &Draft) -> Result<Receipt> {
        if let Some(receipt) = self.earlier_receipt(channel.id, draft)? {
            return Ok(receipt);
        }
        let id = self.id_for(channel, draft)?;
        let body = self.insert_body(&draft.body)?;
        self.insert_message(channel, id, draft, body)
    }

    pub(super) fn save_head(&mut self, channel: &Channel) -> Result<()> {
        let sql = "UPDATE channels SET head = $2, bytes = $3 WHERE id = $1 AND head < $2";
        self.execute(sql, &[&channel.id, &channel.head, &channel.bytes]).map(drop)
    }

    pub(super) fn insert_body(&mut self, body: &[u8]) -> Result<i64> {
        self.writes += 1;
        self.sql.insert("INSERT INTO bodies (bytes) VALUES ($1)", &[&body])
    }

    pub(super) fn earlier_receipt(&mut self, channel: ChannelId, draft: &Draft) -> Result<Option<Receipt>> {
        let Some(key) = &draft.idempotency_key else { return Ok(None) };
        let earlier = self.one(
            "SELECT id, sequence, published, envelope FROM messages
             WHERE channel = $1 AND publisher = $2 AND idempotency_key = $3",
            &[&channel, &draft.envelope.publisher, key],
            |row| {
                Ok((Receipt { id: row.take()?, sequence: row.take()?, published: row.take()? }, row.take_envelope()?))
            },
        )?;
        match earlier {
            Some((_, first)) if !draft.envelope.repeats(&first) => Err(Refusal::KeyReused.into()),
            earlier => Ok(earlier.map(|(receipt, _)| receipt)),
        }
    }

    pub(super) fn insert_message(
        &mut self,
        channel: &mut Channel,
        id: MessageId,
        draft: &Draft,
        body_id: i64,
    ) -> Result<Receipt> {
        let Draft { envelope, body, idempotency_key } = draft;
        channel.bytes += body.len() as u64;
        if let Some(quota) = channel.rules.quota.filter(|quota| channel.bytes > *quota) {
            return Err(Refusal::OverQuota(quota).into());
        }
        channel.head += 1;
        let sequence = channel.head;
        let published = self.now();
        let kept_from = *self.time.bounds().end();
        let stored = self.running_time();
        let encoded = codec::envelope::encode(envelope)?;

        self.execute(
            "INSERT INTO messages (channel, sequence, id, body, size, published, kept_from, publisher, event_type,
                                   idempotency_key, envelope, checksum, stored)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)",
            &[
                &channel.id,
                &sequence,
                &id,
                &body_id,
                &body.len(),
                &published,
                &kept_from,
                &envelope.publisher,
                &envelope.event_type,
                idempotency_key,
                &encoded,
                &checksum(sequence, id, published, &encoded).as_bytes(),
                &stored,
            ],
        )?;
        let message = Arc::new(Message { sequence, id, published, envelope: envelope.clone(), body: body.clone() });
        self.log_publish(channel, &message)?;
        self.notices.push(Notice::Appended { channel: channel.id, cache_epoch: channel.cache_epoch, message });
        Ok(Receipt { id, sequence, published })
    }

    pub(super) fn log_publish(&mut self, channel: &Channel, message: &Message) -> Result<()> {
        let Message { sequence, id, published, ref envelope, ref body } = *message;
        let event = Event::Publish { size: body.len(), published, event_type: envelope.event_type.clone() };
        let record = Record::of_channel(channel, event).of_client(&envelope.publisher).about(sequence, sequence);
        let erasable =
            Some(Erasable::Envelope(Envelope { unsigned: Vec::new(), members: Vec::new(), ..envelope.clone() }));
        self.index_keys(id, envelope.keys())?;
        self.log(&Record { message_id: Some(id), erasable, ..record }).map(drop)
    }

    /// Removes the messages up to `last`.
    pub fn expire_messages(&mut self, channel: &Channel, last: Sequence) -> Result<()> {
        self.notices.push(Notice::Expired);
        self.index_expiring(channel.id, last)?;
        self.remove_bodies(channel.id, channel.expired_through + 1, last)?;
        self.execute("DELETE FROM messages WHERE channel = $1 AND sequence <= $2", &[&channel.id, &last])?;
        if let ChannelKind::Replies(_) = channel.kind {
            self.execute("DELETE FROM replies WHERE channel = $1 AND sequence <= $2", &[&channel.id, &last])?;
        }
        self.execute("UPDATE channels SET tail = $2 WHERE id = $1", &[&channel.id, &last])?;
        self.log(&Record::of_channel(channel, Event::Expire).about(channel.expired_through + 1, last)).map(drop)
    }

    pub(super) fn remove_bodies(&mut self, channel: ChannelId, first: Sequence, last: Sequence) -> Result<()> {
        const RANGE: &str = "FROM messages WHERE channel = $1 AND sequence BETWEEN $2 AND $3";
        self.execute(&format!("DELETE FROM copies WHERE message IN (SELECT id {RANGE})"), &[&channel, &first, &last])?;
        let unshared = "NOT EXISTS (SELECT 1 FROM copies WHERE body = bodies.id)";
        let remove = format!("DELETE FROM bodies WHERE id IN (SELECT body {RANGE}) AND {unshared}");
        self.execute(&remove, &[&channel, &first, &last])?;
        let freed =
            format!("UPDATE channels SET bytes = bytes - (SELECT COALESCE(SUM(size), 0) {RANGE}) WHERE id = $1");
        self.execute(&freed, &[&channel, &first, &last]).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::ChannelRules;

    #[tokio::test]
    async fn drafts_and_their_source_position_commit_together_or_not_at_all() {
        let (_folder, store) = crate::store::temporary();
        let append = |bodies: &'static [&'static str], position: &'static str| {
            store.write(move |tx| {
                let rules = ChannelRules {
                    public: true,
                    requests: false,
                    history: true,
                    retention: Duration::MAX,
                    quota: Some(5),
                };
                let room = tx.put_room(&"A/B/C/D".parse().unwrap(), &rules)?;
                let draft = |body: &&'static str| Draft {
                    envelope: serde_json::from_str(r#"{"publisher":"A/B/C","headers":{}}"#).unwrap(),
                    body: Bytes::from(*body),
                    idempotency_key: None,
                };
                let source = SourcePosition { source: "topic".into(), position: position.into() };
                let messages: Vec<_> = bodies.iter().map(draft).map(Admitted::unchecked).collect();
                tx.append_arrivals(room, &messages, &vec![None; messages.len()], Some(&source))
            })
        };
        assert_eq!(append(&["a", "b"], "2").await.unwrap()[1].unwrap().sequence, Sequence(2));
        append(&["c", "over the quota"], "4").await.unwrap_err();
        let position = store.read(|db| db.value::<String>("SELECT position FROM sources", &[])).await;
        assert_eq!(position.unwrap().as_deref(), Some("2"));
        assert_eq!(append(&["d"], "5").await.unwrap()[0].unwrap().sequence, Sequence(3));
    }
}
