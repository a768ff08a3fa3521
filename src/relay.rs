//! Messages that a room at another site has signed: checking them, and keeping where they came from.

use std::{fmt::Display, sync::Arc, time::SystemTime};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, Method, Request};

use crate::{
    model::{BATCH_MAX, Draft, Envelope, Erasable, Kind, Receipt, Refusal, batch::Decoded},
    rooms::{Origin, Room, Rooms},
    signing::Digest,
    store,
    tls::Certificate,
    verify::{self, Delivery, Message, Verifier},
    xroad::{ClientId, header},
};

/// The largest batch that a room takes: the usual limit, or one of its largest messages in base64.
pub fn batch_bytes_max(room: &Room) -> u64 {
    (room.max_message_size * 4 / 3 + (64 << 10)).max(10 << 20)
}

/// A batch whose signature has been checked.
pub struct Relayed {
    pub messages: Vec<Message>,
    source: ClientId,
    key_id: String,
    proof: Erasable,
}

impl Relayed {
    /// `messages` are those that `signer` was found to have signed in these headers and this body.
    pub fn new(
        source: &ClientId,
        messages: Vec<Message>,
        signer: &Certificate,
        headers: &HeaderMap,
        body: &[u8],
    ) -> serde_json::Result<Self> {
        let is_signed = |name: &HeaderName| {
            let plain =
                [header::CLIENT, header::ID, header::CONTENT_DIGEST, header::SIGNATURE, header::SIGNATURE_INPUT];
            name.as_str().starts_with(header::ROOM_PREFIX) || plain.contains(name)
        };
        let headers = headers.iter().filter(|(name, _)| is_signed(name));
        let headers = headers.filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned())));
        let entries = serde_json::from_slice::<Decoded>(body)?
            .messages
            .into_iter()
            .map(|entry| serde_json::to_string(&entry.head));
        let proof = Erasable::Origin {
            headers: headers.collect(),
            certificate: signer.pem(),
            entries: entries.collect::<Result<_, _>>()?,
        };
        Ok(Self { messages, source: source.clone(), key_id: signer.fingerprint().to_string(), proof })
    }

    /// The guest names its own certificate, which is as good as its list of keys: X-Road vouches for both.
    pub fn from_guest(room: &ClientId, guest: &ClientId, headers: HeaderMap, body: Bytes) -> Result<Self, Refusal> {
        let refuse = |error: &dyn Display| Refusal::NotSigned(error.to_string());
        let certificate = headers.get(header::SIGNER_CERTIFICATE).and_then(|value| STANDARD.decode(value).ok());
        let certificate =
            certificate.ok_or_else(|| refuse(&"X-Road-Signer-Certificate must hold the signer's, in base64"))?;
        let mut request = Request::new(body);
        (*request.method_mut(), *request.headers_mut()) = (Method::POST, headers);

        let verify = || {
            let mut verifier = Verifier::new(guest.as_str(), &format!("{room}/room"))?;
            verifier.trust_certificates(&certificate)?;
            Ok::<_, verify::Error>((
                verifier.verify(&request, SystemTime::now())?,
                verifier.signer_of(request.headers())?,
            ))
        };
        let is_batch = request.headers().get(header::KIND).is_some_and(|kind| kind == Kind::Batch.name());
        match verify().map_err(|error| refuse(&error))? {
            (Delivery::Messages(messages), signer) if is_batch && messages.len() <= BATCH_MAX as usize => {
                Self::new(guest, messages, &signer, request.headers(), request.body()).map_err(|error| refuse(&error))
            }
            _ => Err(refuse(&format_args!("it must be of the kind `batch`, with {BATCH_MAX} messages at most"))),
        }
    }

    /// As `room` is to store them: less tombstones, and those that have been there before.
    pub fn drafts(self, room: &Room) -> (Vec<Draft>, Origin) {
        let Self { messages, source, key_id, proof } = self;
        let drafts = messages.into_iter().filter(|message| !message.withdrawn).filter_map(|message| {
            let Message { id, published, publisher, event_type, key, content_type, mut headers, body, .. } = message;
            let via = headers
                .remove(header::VIA.as_str())
                .map_or_else(|| source.to_string(), |via| format!("{via} {source}"));
            let origin = headers
                .remove(header::ORIGIN.as_str())
                .unwrap_or_else(|| format!("{source} {id} {publisher} {published}"));
            let is_back = via.split(' ').any(|place| place == room.id.as_str());
            headers.retain(|name, _| name.parse().is_ok_and(|name| room.passes_on(&name)));
            headers.extend([(header::VIA.to_string(), via), (header::ORIGIN.to_string(), origin)]);
            let digest = Some(Digest::of(&body));
            let envelope = Envelope { event_type, key, content_type, headers, digest, ..Envelope::new(source.clone()) };
            (!is_back).then(|| Draft { envelope, body: body.into(), idempotency_key: Some(id) })
        });
        (drafts.collect(), Origin { source: source.clone(), key_id, proof })
    }

    /// All or nothing.
    pub async fn store(self, rooms: &Rooms, room: &Arc<Room>) -> store::Result<Vec<Receipt>> {
        let (drafts, origin) = self.drafts(room);
        rooms.admit(room, drafts, origin).await
    }
}
