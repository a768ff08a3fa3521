//! Adding, finding and removing messages.

use std::{borrow::Cow, sync::Arc};

use bytes::Bytes;

use super::{
    Db, Result, Tx,
    cache::Cached,
    encryption::Place,
    envelopes::{self, MessagePlace, StoredEnvelope},
    incoming::{Body, Incoming},
    notice::{Appended, Notice},
    tags,
};
use crate::{
    model::{
        Channel, ChannelId, ChannelKind, Envelope, Erasable, Event, Heading, Message, MessageId, Receipt, Record,
        Refusal, Sequence, Timestamp,
        grants::{Facts, LABEL_HEADERS},
    },
    protocol::Digest,
};

/// What retention needs to know of a message.
#[derive(Debug)]
pub struct Listed {
    pub sequence: Sequence,
    pub event_type: Option<String>,
    pub size: u64,
    pub is_withdrawn: bool,
    /// By the running time, which retention goes by.
    pub stored: Timestamp,
}

impl Db<'_> {
    /// A message without its body. One whose envelope cannot be read gets a digest that no body has, so that it counts
    /// as damaged and can still be withdrawn or erased.
    pub fn message(&mut self, channel: ChannelId, id: MessageId) -> Result<Message> {
        let stored = self.stored_envelope(id)?.filter(|stored| stored.place.channel == channel);
        let StoredEnvelope { place: MessagePlace { sequence, published, .. }, envelope, .. } =
            stored.ok_or(Refusal::NoMessage)?;
        let envelope = match envelope {
            Some(envelope) => envelope,
            None => {
                let Heading { publisher, event_type, .. } = self.heading(id)?.ok_or(Refusal::NoMessage)?;
                Envelope { event_type, digest: Some([0; 32].into()), ..Envelope::new(publisher) }
            }
        };
        Ok(Message::new(Receipt { id, sequence, published }, envelope, Bytes::new()))
    }

    /// As it is on disk, even if that is damaged. One that does not decrypt is empty.
    pub fn body(&mut self, id: MessageId) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT b.bytes FROM messages m JOIN bodies b ON b.id = m.body WHERE m.id = $1";
        match self.value::<Vec<u8>>(sql, &[&id])? {
            Some(stored) if self.vault.encrypts() => {
                let digest = self.stored_envelope(id)?.and_then(|it| it.envelope?.digest);
                Ok(Some(self.vault.decrypt(Place::Body(digest), &stored).unwrap_or_default().into_owned()))
            }
            stored => Ok(stored),
        }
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

    pub(super) fn earlier_receipt(&mut self, channel: ChannelId, draft: Incoming<'_>) -> Result<Option<Receipt>> {
        let Some(key) = draft.idempotency_key else { return Ok(None) };
        let vault = self.vault.clone();
        let earlier = self.one(
            &format!(
                "SELECT {} FROM messages m WHERE channel = $1 AND publisher = $2 AND idempotency_key = $3",
                envelopes::COLUMNS
            ),
            &[&channel, &draft.envelope.publisher, &vault.idempotency_key(key)],
            |row| StoredEnvelope::read(row, &vault),
        )?;
        let Some(StoredEnvelope { place: MessagePlace { id, sequence, published, .. }, envelope, .. }) = earlier else {
            return Ok(None);
        };
        if !envelope.is_some_and(|first| draft.envelope.repeats(&first)) {
            let is_withdrawn = self.heading(id)?.is_some_and(|first| first.withdrawn);
            return Err(if is_withdrawn { Refusal::Erased(Vec::new()) } else { Refusal::KeyReused }.into());
        }
        Ok(Some(Receipt { id, sequence, published }))
    }

    /// The messages after `after`, up to `last`. The caller bounds the range. Nothing is checked.
    pub fn list_messages(&mut self, channel: ChannelId, after: Sequence, last: Sequence) -> Result<Vec<Listed>> {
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
    pub(super) fn save_head(&mut self, channel: &Channel) -> Result<()> {
        let sql = "UPDATE channels SET head = $2, bytes = $3 WHERE id = $1 AND head < $2";
        self.execute(sql, &[&channel.id, &channel.head, &channel.bytes]).map(drop)
    }

    pub(super) fn insert_body(&mut self, draft: Incoming<'_>) -> Result<i64> {
        let stored = draft.stored_body(&self.vault);
        self.writes += 1;
        self.sql.insert("INSERT INTO bodies (bytes) VALUES ($1)", &[&&*stored])
    }

    /// The caller has checked the quota.
    pub(super) fn insert_message(
        &mut self,
        channel: &mut Channel,
        id: MessageId,
        draft: Incoming<'_>,
        body_id: i64,
    ) -> Result<Receipt> {
        let size = draft.size();
        channel.bytes += size as u64;
        channel.head += 1;
        let sequence = channel.head;
        let published = self.now();
        let kept_from = *self.time.bounds().end();
        let stored = self.running_time();
        let mut envelope = Cow::Borrowed(draft.envelope);
        let of_keys = self.restrictions_of_keys(channel, &envelope)?;
        if !of_keys.is_empty() {
            envelope.to_mut().labels.key_restrictions.extend(of_keys.iter().cloned());
        }
        let mut facts = Facts::of(sequence, published, &envelope, self.secret()?);
        facts.restrictions.extend(of_keys);
        let tags = self.tags_for(channel, &facts)?;
        let (encoded, checksum) =
            self.envelope_to_store(MessagePlace { channel: channel.id, sequence, id, published }, &envelope)?;
        let idempotency_key = draft.idempotency_key.map(|key| self.vault.idempotency_key(key));

        self.execute(
            "INSERT INTO messages (channel, sequence, id, body, size, published, kept_from, publisher, event_type,
                                   idempotency_key, envelope, checksum, stored, tags)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)",
            &[
                &channel.id,
                &sequence,
                &id,
                &body_id,
                &size,
                &published,
                &kept_from,
                &envelope.publisher,
                &envelope.event_type,
                &idempotency_key,
                &encoded,
                &checksum.as_bytes(),
                &stored,
                &tags::pack(&tags),
            ],
        )?;
        let receipt = Receipt { id, sequence, published };
        self.insert_tags(sequence, &tags)?;
        self.log_publish(channel, receipt, &envelope, size)?;
        let cached = match draft.body {
            Body::Clear(body) => {
                Some(Cached::new(Arc::new(Message::new(receipt, envelope.into_owned(), body.clone())), facts))
            }
            Body::Packed { .. } => None,
        };
        Notice::add_appended(&mut self.notices, channel, Appended { sequence, tags, cached });
        Ok(receipt)
    }

    pub(super) fn log_publish(
        &mut self,
        channel: &Channel,
        receipt: Receipt,
        envelope: &Envelope,
        size: usize,
    ) -> Result<()> {
        let Receipt { id, sequence, published } = receipt;
        let event = Event::Publish { size, published, event_type: envelope.event_type.clone() };
        let record = Record::of_channel(channel, event).of_client(&envelope.publisher).about(sequence, sequence);
        // A subscriber's evidence has this record, so it holds only what is passed on.
        let mut headers = envelope.headers.clone();
        // A bridge's dead letter has them still, as they came.
        headers.retain(|name, _| LABEL_HEADERS.iter().all(|label| label != name.as_str()));
        let erasable = Some(Erasable::Envelope(Envelope {
            headers,
            event_type: envelope.event_type.clone(),
            key: envelope.key.clone(),
            content_type: envelope.content_type.clone(),
            digest: envelope.digest,
            view: envelope.view.clone(),
            ..Envelope::new(envelope.publisher.clone())
        }));
        self.index_keys(id, envelope.keys())?;
        self.log(&Record { message_id: Some(id), erasable, ..record }).map(drop)
    }

    /// Removes the messages up to `last`.
    pub fn expire_messages(&mut self, channel: &Channel, last: Sequence) -> Result<()> {
        self.notices.push(Notice::Expired);
        self.index_expiring(channel.id, last)?;
        self.expire_tags(channel, last)?;
        self.expire_follows(channel.id, last)?;
        self.remove_bodies(channel.id, channel.expired_through + 1, last)?;
        if let ChannelKind::Queue(_) = channel.kind {
            let sql =
                "DELETE FROM copies WHERE message IN (SELECT id FROM messages WHERE channel = $1 AND sequence <= $2)";
            self.execute(sql, &[&channel.id, &last])?;
        }
        self.execute("DELETE FROM messages WHERE channel = $1 AND sequence <= $2", &[&channel.id, &last])?;
        if let ChannelKind::Replies(_) = channel.kind {
            self.execute("DELETE FROM replies WHERE channel = $1 AND sequence <= $2", &[&channel.id, &last])?;
        }
        self.execute("UPDATE channels SET tail = $2 WHERE id = $1", &[&channel.id, &last])?;
        self.log(&Record::of_channel(channel, Event::Expire).about(channel.expired_through + 1, last)).map(drop)
    }

    pub(super) fn remove_bodies(&mut self, channel: ChannelId, first: Sequence, last: Sequence) -> Result<()> {
        const RANGE: &str = "FROM messages WHERE channel = $1 AND sequence BETWEEN $2 AND $3";
        // An erased call stays in its fan-out, whose sender may still ask about it.
        let release = format!("UPDATE copies SET body = 0 WHERE message IN (SELECT id {RANGE})");
        self.execute(&release, &[&channel, &first, &last])?;
        let unshared = "NOT EXISTS (SELECT 1 FROM copies WHERE body = bodies.id)";
        let remove = format!("DELETE FROM bodies WHERE id IN (SELECT body {RANGE}) AND {unshared}");
        self.execute(&remove, &[&channel, &first, &last])?;
        let freed =
            format!("UPDATE channels SET bytes = bytes - (SELECT COALESCE(SUM(size), 0) {RANGE}) WHERE id = $1");
        self.execute(&freed, &[&channel, &first, &last]).map(drop)
    }
}
