//! A message, before and after it is stored.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::{HeaderName, header::CONTENT_ENCODING};
use serde::{Deserialize, Serialize};

use super::{
    Erasable, Kind, Member, MessageId, Original, Refusal, Sequence, Timestamp,
    batch::HeadCache,
    check_event_type,
    cloud_event::{self, Attributes, Format},
    codec::Salted,
    grants::Labels,
};
use crate::protocol::{
    Digest,
    xroad::{ClientId, header},
};

/// A `Content-Type` in lower case, without its parameters.
pub fn media_type(content_type: &str) -> String {
    content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// Everything that the publisher said about a body.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    pub publisher: ClientId,
    pub event_type: Option<String>,
    pub key: Option<String>,
    /// The other people in it. Restrictions and erasure go by these too. They are neither passed on nor logged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub related_keys: Vec<String>,
    pub content_type: Option<String>,
    /// The headers that are passed on, by lower-case name.
    pub headers: BTreeMap<String, String>,
    /// `None` once the message is withdrawn.
    pub digest: Option<Digest>,
    /// A call's or a reply's other headers. They may be credentials, so they are neither signed nor logged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unsigned: Vec<(String, String)>,
    /// What an aggregate is made of, in order. They are neither passed on nor logged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<Member>,
    #[serde(skip)]
    pub labels: Labels,
    /// Set if this is only a part of what was published.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub view: Option<String>,
    /// It is neither passed on nor logged.
    #[serde(skip)]
    pub original: Option<Original>,
}

impl Envelope {
    /// With our own headers, this keeps a delivery under a gateway's 8 KiB.
    pub const HEADER_BYTES_MAX: usize = 4096;
    /// Servers commonly stop at 100 headers, and we and the gateways add some thirty.
    pub const HEADERS_MAX: usize = 48;

    pub fn new(publisher: ClientId) -> Self {
        Self {
            publisher,
            event_type: None,
            key: None,
            related_keys: Vec::new(),
            content_type: None,
            headers: BTreeMap::new(),
            digest: None,
            unsigned: Vec::new(),
            members: Vec::new(),
            labels: Labels::default(),
            view: None,
            original: None,
        }
    }

    /// Everyone that it is about.
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.key
            .iter()
            .chain(&self.related_keys)
            .chain(Member::all(&self.members).into_iter().flat_map(|member| &member.keys))
    }

    /// The keys in the erasable part of a publish record.
    pub fn keys_in_record(erasable: Option<&[u8]>) -> Vec<String> {
        match erasable.map(Salted::decode) {
            Some(Ok(Salted { part: Erasable::Envelope(envelope), .. })) => cloud_event::keys_of(&envelope, &[]),
            _ => Vec::new(),
        }
    }

    pub fn header(&self, name: &HeaderName) -> Option<&str> {
        self.headers.get(name.as_str()).map(String::as_str)
    }

    /// Refuses now, while someone can still act, whatever a gateway would damage or refuse later.
    pub fn check(&self) -> Result<(), Refusal> {
        let Self { event_type, key, content_type, headers, unsigned, .. } = self;
        event_type.as_deref().map(check_event_type).transpose().map_err(|rule| Refusal::InvalidEvent(rule.into()))?;
        if self.view.as_deref().is_some_and(|name| check_event_type(name).is_err()) {
            return Err(Refusal::InvalidHeader(
                header::VIEW.to_string(),
                "must be 1 to 255 printable ASCII characters",
            ));
        }
        let named = [(header::KEY.as_str().to_owned(), key), ("content-type".to_owned(), content_type)];
        let named = named.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        // A tab does no harm where no signature covers it.
        let signed = headers.iter().chain(named).map(|(name, value)| (name, value.as_str(), false));
        for (name, value, may_have_tabs) in signed.chain(unsigned.iter().map(|(name, value)| (name, &**value, true))) {
            let is_name = HeaderName::from_lowercase(name.as_bytes()).is_ok();
            let is_intact = |byte| matches!(byte, b' '..=b'~') || (byte == b'\t' && may_have_tabs);
            if !is_name || !value.bytes().all(is_intact) || value.trim() != value {
                let rule = "is not printable ASCII without a space at either end; percent-encode it";
                return Err(Refusal::InvalidHeader(name.clone(), rule));
            }
        }
        // What bridges add must not keep a message that was accepted from crossing them.
        let added = [header::VIA, header::PART].iter().filter(|name| self.header(name).is_some()).count();
        if headers.len() - added + unsigned.len() > Self::HEADERS_MAX || self.header_bytes() > Self::HEADER_BYTES_MAX {
            return Err(Refusal::Invalid(format!(
                "the headers to pass on are over {} bytes or {} in number, \
                 which Security Servers would refuse; move data into the body",
                Self::HEADER_BYTES_MAX,
                Self::HEADERS_MAX
            )));
        }
        Ok(())
    }

    /// What the publisher's headers add to a delivery.
    pub fn header_bytes(&self) -> usize {
        let Self { key, content_type, headers, unsigned, .. } = self;
        // A name is sent twice, since the signature lists it; so are the two values that gateways respell.
        let signed: usize = headers.iter().map(|(name, value)| 2 * name.len() + value.len() + 7).sum();
        let plain: usize = unsigned.iter().map(|(name, value)| name.len() + value.len() + 4).sum();
        let values = [key.as_ref(), content_type.as_ref(), content_type.as_ref(), headers.get("content-encoding")];
        signed + plain + values.into_iter().flatten().map(String::len).sum::<usize>()
    }

    /// What a tombstone keeps: enough to be filtered and attributed, and nothing about a person.
    pub fn emptied(self) -> Self {
        Self { event_type: self.event_type, ..Self::new(self.publisher) }
    }

    /// Whether this is the same message sent again. Other headers, such as trace ids, change with each try.
    pub fn repeats(&self, first: &Self) -> bool {
        // Earlier releases stored no key for a CloudEvent's `subject`.
        let names_own_key = Format::of(first).is_some() || !Attributes::in_headers(first).keys().is_empty();
        self.digest == first.digest
            && self.content_type == first.content_type
            && self.event_type == first.event_type
            && (self.key == first.key || (first.key.is_none() && names_own_key))
            && (self.related_keys == first.related_keys || (first.related_keys.is_empty() && names_own_key))
            && self.labels.restrictions == first.labels.restrictions
            && (self.labels.attributes == first.labels.attributes
                || (first.labels.attributes.is_empty() && names_own_key))
            && [CONTENT_ENCODING, header::REQUEST, header::REPLY_TO, header::CORRELATION_ID]
                .iter()
                .all(|name| self.header(name) == first.header(name))
            && ["ce-id", "ce-source", "x-road-userid", "x-road-represented-party"]
                .iter()
                .all(|name| self.headers.get(*name) == first.headers.get(*name))
    }
}

#[derive(Clone, Debug)]
pub struct Draft {
    pub envelope: Envelope,
    pub body: Bytes,
    pub idempotency_key: Option<String>,
}

/// How far a source outside the store has been read. It commits with the messages that came from there.
#[derive(Clone, Debug)]
pub struct SourcePosition {
    pub source: String,
    pub position: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub id: MessageId,
    pub sequence: Sequence,
    pub published: Timestamp,
}

#[derive(Clone, Debug)]
pub struct Message {
    pub sequence: Sequence,
    pub id: MessageId,
    pub published: Timestamp,
    pub envelope: Envelope,
    pub body: Bytes,
    pub(super) batch_head: HeadCache,
}

impl Message {
    pub fn new(Receipt { id, sequence, published }: Receipt, envelope: Envelope, body: Bytes) -> Self {
        Self { sequence, id, published, envelope, body, batch_head: HeadCache::default() }
    }

    /// The same message, as it is in another view.
    pub fn with_content(&self, envelope: Envelope, body: Bytes) -> Self {
        Self::new(Receipt { id: self.id, sequence: self.sequence, published: self.published }, envelope, body)
    }

    pub fn is_withdrawn(&self) -> bool {
        self.envelope.digest.is_none()
    }

    pub fn kind(&self) -> Kind {
        if self.is_withdrawn() { Kind::Tombstone } else { Kind::Message }
    }

    /// At least the bytes that the message takes in memory or, in base64, in a batch.
    pub fn weight(&self) -> usize {
        let Envelope { publisher, event_type, key, related_keys, content_type, headers, unsigned, .. } = &self.envelope;
        let texts = [event_type, key, content_type].into_iter().flatten().chain(headers.keys()).chain(headers.values());
        let texts = texts.chain(unsigned.iter().flat_map(|(name, value)| [name, value])).chain(related_keys);
        let texts = texts.chain(Member::all(&self.envelope.members).into_iter().flat_map(|member| &member.keys));
        let texts = texts.chain(self.envelope.labels.attributes.values().flatten());
        // JSON may escape every character of a text.
        512 + publisher.as_str().len() + texts.map(|text| 2 * text.len() + 32).sum::<usize>() + self.body.len() * 4 / 3
    }
}
