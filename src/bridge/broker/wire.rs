//! A message's envelope as a broker's headers, and back.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::{
    bridge::endpoint::{Arrival, Content},
    delivery::{Blame, Report},
    model::{Draft, Envelope, Message, Sequence, key_text, via},
    signing::Digest,
    xroad::{ClientId, header},
};

/// The most that a broker may hand over as one message. A room takes less, but a split may want more.
pub const MESSAGE_BYTES_MAX: usize = 64 << 20;
/// One receive takes no more once it has either.
pub const ARRIVALS_MAX: usize = 1000;
pub const ARRIVAL_BYTES_MAX: usize = 4 << 20;

/// All but the key and the media type, for which brokers have places of their own. The CloudEvents
/// bindings each have their own `prefix` for what HTTP calls `ce-`.
pub fn headers_of(message: &Message, room: &ClientId, prefix: &str) -> BTreeMap<String, String> {
    let envelope = &message.envelope;
    let respelt = |name: &String| name.strip_prefix("ce-").map_or_else(|| name.clone(), |rest| [prefix, rest].concat());
    let passed_on = envelope.headers.iter().filter(|(name, _)| *name != header::NULL.as_str());
    let ours = [
        (header::MESSAGE_ID, Some(message.id.to_string())),
        (header::SEQUENCE, Some(message.sequence.to_string())),
        (header::PUBLISHER, Some(envelope.publisher.to_string())),
        (header::PUBLISHED, Some(message.published.to_string())),
        (header::EVENT_TYPE, envelope.event_type.clone()),
        (header::VIA, Some(via::after(envelope, room.as_str()))),
    ];
    let ours = ours.into_iter().filter_map(|(name, value)| Some((name.to_string(), value?)));
    passed_on.map(|(name, value)| (respelt(name), value.clone())).chain(ours).collect()
}

/// `None` stands for a value that was null.
pub fn body_of(message: &Message) -> Option<&[u8]> {
    Some(&message.body[..])
        .filter(|body| !body.is_empty() || !message.envelope.headers.contains_key(header::NULL.as_str()))
}

/// The headers of a message from a broker. Of several with one name, the last counts.
#[derive(Default)]
pub struct Incoming(BTreeMap<String, String>);

impl Incoming {
    pub fn set(&mut self, name: impl AsRef<str>, value: &[u8]) {
        let name = name.as_ref().to_ascii_lowercase();
        let attribute = ["ce_", "cloudevents_", "cloudevents:"].iter().find_map(|prefix| name.strip_prefix(prefix));
        let name = attribute.map_or_else(|| name.clone(), |attribute| format!("ce-{attribute}"));
        self.0.insert(name, header_text(value));
    }

    /// A broker vouches for nobody, so the room is the publisher.
    pub fn into_arrival(mut self, body: Option<Bytes>, room: &ClientId) -> Arrival {
        let mut take = |name: &str| self.0.remove(name).filter(|value| !value.is_empty());
        let (id, key) = (take(header::MESSAGE_ID.as_str()), take(header::KEY.as_str()));
        let (event_type, content_type) = (take(header::EVENT_TYPE.as_str()), take("content-type"));
        let mut headers = self.0;
        headers.retain(|name, _| {
            !name.starts_with(header::ROOM_PREFIX) || name == header::VIA.as_str() || name == header::PART.as_str()
        });
        headers.extend(body.is_none().then(|| (header::NULL.to_string(), "true".to_owned())));
        let (event_type, body) = (event_type.or_else(|| headers.get("ce-type").cloned()), body.unwrap_or_default());
        let digest = Some(Digest::of(&body));
        let envelope = Envelope { event_type, key, content_type, headers, digest, ..Envelope::new(room.clone()) };
        Arrival { id, ..Content::Message(Box::new(Draft { envelope, body, idempotency_key: None })).into() }
    }
}

/// Gateways carry only printable ASCII, and a broker's values may be binary.
fn header_text(value: &[u8]) -> String {
    match str::from_utf8(value) {
        Ok(text) if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) && text.trim() == text => text.to_owned(),
        _ => key_text(value),
    }
}

/// Why a broker did not take one message.
pub enum Failure {
    /// No other message need fare the same.
    Unfit(String),
    /// The broker said no, which may also be its own trouble.
    Refused(String),
    Outage(String),
}

/// Sums up a batch, and tells whether the connection is in doubt.
pub fn report(results: Vec<(Sequence, Result<(), Failure>)>) -> (Report, bool) {
    let failures = || results.iter().filter_map(|(_, result)| result.as_ref().err());
    let outage = failures().find(|failure| matches!(failure, Failure::Outage(_)));
    let report = match outage.or(failures().next()) {
        None => return (Report::delivered(), false),
        Some(Failure::Unfit(reason)) => Report::declined(reason),
        Some(Failure::Refused(reason)) => Report::refused(reason),
        Some(Failure::Outage(reason)) => Report::outage(Blame::Unknown, reason),
    };
    let arrived = results.iter().filter(|(_, result)| result.is_ok()).map(|(sequence, _)| *sequence).collect();
    (Report { arrived, ..report }, outage.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_producer_cannot_set_what_only_a_server_may() {
        let mut incoming = Incoming::default();
        incoming.set("X-Road-Room-Publisher", b"A/B/C/other");
        incoming.set("x-road-room-key", b"\x00J\xc3\xbcri 5%");
        incoming.set("cloudEvents:type", b"born 5%");
        let room = "A/B/C/D".parse().unwrap();
        let Content::Message(draft) = incoming.into_arrival(Some(Bytes::new()), &room).content else { panic!() };
        assert_eq!(draft.envelope.headers, [("ce-type".into(), "born 5%".into())].into());
        assert_eq!((&draft.envelope.publisher, draft.envelope.key.as_deref()), (&room, Some("%00J%C3%BCri%205%25")));
        draft.envelope.check().unwrap();
    }
}
