//! Turning what is due into something signed for its one recipient, and the record of that.

use std::fmt::Display;

use bytes::Bytes;
use chrono::Utc;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri,
    header::{CONTENT_ENCODING, CONTENT_TYPE},
};
use serde_json::json;
use uuid::Uuid;

use super::{Delivery, outcome::Report};
use crate::{
    alarms::Subject,
    model::{
        Channel, CursorRow, Erasable, Event, Kind, Record, Sequence, Target, Verdict,
        batch::{Batch, Entry},
    },
    signing::{Digest, SigningFailed, Start},
    xroad::header,
};

#[derive(Clone, Copy)]
pub enum Parcel<'a> {
    /// A batch of one, sent as the publisher's own bytes.
    Bare(&'a Batch),
    Batch(&'a Batch),
    /// A batch as the answer to a pull.
    Answer(&'a Batch, Option<&'a str>),
    Notice {
        head: Sequence,
    },
    Test,
}

pub struct Prepared {
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// Why nothing could be prepared. It holds deliveries, and never makes a dead letter.
#[derive(Debug, thiserror::Error)]
pub enum Unprepared {
    #[error("the room has no signing key")]
    NoSigner,
    #[error(transparent)]
    Signing(#[from] SigningFailed),
    #[error("a stored header cannot be sent: {0}")]
    Header(#[from] http::Error),
    #[error("the batch cannot be written: {0}")]
    Json(#[from] serde_json::Error),
}

#[derive(Default)]
struct Content {
    /// The signature covers all of these.
    signed: HeaderMap,
    /// Gateways respell these, so they are sent unsigned, and repeated in `signed` where they matter.
    plain: HeaderMap,
    body: Bytes,
    /// These two go in the log, unless the message's own record has them.
    digest: Option<Digest>,
    entries: Option<Digest>,
}

impl Content {
    fn set(&mut self, name: HeaderName, value: impl Display) -> Result<(), http::Error> {
        self.signed.insert(name, HeaderValue::try_from(value.to_string())?);
        Ok(())
    }

    fn message(Entry { message, previous }: &Entry) -> Result<Self, http::Error> {
        let mut content = Self { signed: HeaderMap::with_capacity(24), body: message.body.clone(), ..Self::default() };
        let envelope = &message.envelope;
        content.set(header::ID, message.id)?;
        content.set(header::MESSAGE_ID, message.id)?;
        content.set(header::SEQUENCE, message.sequence)?;
        content.set(header::PREVIOUS, previous)?;
        content.set(header::PUBLISHER, &envelope.publisher)?;
        content.set(header::PUBLISHED, message.published)?;
        content.set(header::CONTENT_DIGEST, envelope.digest.unwrap_or_else(|| Digest::of(&[])))?;
        for (name, value) in [(header::EVENT_TYPE, &envelope.event_type), (header::KEY, &envelope.key)] {
            value.as_ref().map(|value| content.set(name, value)).transpose()?;
        }
        if let Some(media_type) = &envelope.content_type {
            content.set(header::CONTENT_TYPE, media_type)?;
            content.plain.insert(CONTENT_TYPE, media_type.try_into()?);
        }
        for (name, value) in &envelope.headers {
            if name == CONTENT_ENCODING.as_str() {
                content.set(header::CONTENT_ENCODING, value)?;
                content.plain.insert(CONTENT_ENCODING, value.try_into()?);
            } else {
                content.set(name.try_into()?, value)?;
            }
        }
        Ok(content)
    }

    fn json(body: Vec<u8>) -> Result<Self, http::Error> {
        let digest = Digest::of(&body);
        let mut content = Self { body: body.into(), digest: Some(digest), ..Self::default() };
        content.plain.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        content.set(header::CONTENT_DIGEST, digest)?;
        Ok(content)
    }

    fn batch(channel: &Channel, batch: &Batch) -> Result<Self, Unprepared> {
        let (body, root) = batch.encode(&channel.name)?;
        let mut content = Self { entries: Some(root), ..Self::json(body)? };
        content.set(header::ENTRIES, root)?;
        if let Some((first, last)) = batch.entries.first().zip(batch.entries.last()) {
            content.set(header::PREVIOUS, first.previous)?;
            content.set(header::SEQUENCE, last.message.sequence)?;
        }
        Ok(content)
    }
}

impl Delivery {
    /// Signs afresh, and returns the record that must be in the log before the result leaves.
    pub(super) async fn prepare(
        &self,
        channel: &Channel,
        cursor: &CursorRow,
        parcel: Parcel<'_>,
    ) -> Result<(Prepared, Record), Unprepared> {
        let prepared = self.sign(channel, cursor, parcel).await;
        if let Err(error) = &prepared {
            self.alarms.raise(Subject::Key(channel.name.clone()), format!("deliveries are held: {error}"));
        }
        prepared
    }

    async fn sign(
        &self,
        channel: &Channel,
        cursor: &CursorRow,
        parcel: Parcel<'_>,
    ) -> Result<(Prepared, Record), Unprepared> {
        let signer =
            self.settings.load().signers.get(&channel.name).ok_or(Unprepared::NoSigner)?.signer_at(Utc::now())?;
        let about = || json!({ "room": channel.name, "subscription": cursor.public_id, "run": cursor.run });
        let (kind, mut content, batch) = match parcel {
            Parcel::Bare(batch @ Batch { entries, .. }) if let [entry] = &entries[..] => {
                (entry.message.kind(), Content::message(entry)?, Some(batch))
            }
            Parcel::Bare(batch) | Parcel::Batch(batch) | Parcel::Answer(batch, _) => {
                (Kind::Batch, Content::batch(channel, batch)?, Some(batch))
            }
            Parcel::Notice { head } => {
                let mut notice = about();
                notice["head"] = head.into();
                (Kind::Notice, Content::json(notice.to_string().into())?, None)
            }
            Parcel::Test => (Kind::Test, Content::json(about().to_string().into())?, None),
        };
        let run = batch.map_or(cursor.run, |batch| batch.run);
        content.set(header::KIND, kind.name())?;
        content.set(header::RUN, run)?;

        let (uri, mut xroad_id, mut nonce) = (Uri::default(), None, None);
        let start = if let Parcel::Answer(_, sent) = parcel {
            // Gateways replace X-Road-Client and X-Road-Id in an answer; the body names the room.
            nonce = sent.map(|sent| content.set(header::NONCE, sent).map(|()| sent.to_owned())).transpose()?;
            Start::Answer(StatusCode::OK)
        } else {
            content.set(header::CLIENT, &channel.name)?;
            if !content.signed.contains_key(header::ID) {
                content.set(header::ID, xroad_id.insert(Uuid::now_v7()))?;
            }
            Start::Request(&Method::POST, &uri)
        };
        let pulled = matches!(start, Start::Answer(_));
        match &cursor.target {
            Target::Service(service) if !pulled => content.set(header::RECIPIENT, service)?,
            _ => content.set(header::RECIPIENT, &cursor.owner)?,
        }

        let Content { signed: mut headers, plain, body, digest, entries } = content;
        let signature = signer.sign_headers(start, &mut headers, Utc::now()).await?;
        headers.extend(plain);

        let (created, key_id, algorithm) = (signature.created, signature.key_id, signature.algorithm.name());
        let event = Event::Attempt { sent: kind, pulled, run, created, key_id, algorithm, xroad_id };
        let record = Record {
            erasable: Some(Erasable::Signature { signature: signature.base64, digest, entries, nonce }),
            ..about_batch(Record::of_cursor(channel, cursor, event), batch)
        };
        Ok((Prepared { headers, body }, record))
    }
}

fn about_batch(record: Record, batch: Option<&Batch>) -> Record {
    let Some(batch) = batch else { return record };
    let message_id = if let [only] = &batch.entries[..] { Some(only.message.id) } else { None };
    Record { message_id, sequences: batch.spans(), ..record }
}

/// The record of how the attempt with this number ended.
pub fn outcome_record(
    channel: &Channel,
    cursor: &CursorRow,
    batch: Option<&Batch>,
    attempt: u64,
    result: Verdict,
    report: &Report,
) -> Record {
    let event = Event::Outcome {
        attempt,
        result,
        status: report.status,
        error: report.error.clone(),
        request_id: report.request_id.clone(),
        request_hash: report.request_hash.clone(),
    };
    let mut record = about_batch(Record::of_cursor(channel, cursor, event), batch);
    record.sequences.iter_mut().for_each(|span| span.previous = None);
    Record { erasable: report.reply.clone().map(|reply| Erasable::Reply { reply }), ..record }
}
