//! Bodies that hold several messages: putting an aggregate together, and taking one person out of it again.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Draft, Envelope, MessageId, Original, PartName, cloud_event, key_bytes, without_bom};
use crate::protocol::Digest;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    JsonArray,
    JsonLines,
}

/// One of the messages in an aggregate, so that it can be withdrawn or erased without the others.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// `None` if it came from outside.
    pub source: Option<MessageId>,
    /// As in an envelope.
    #[serde(skip)]
    pub original: Option<Original>,
    pub keys: Vec<String>,
    /// If it is an aggregate itself, or a batch of events.
    pub members: Vec<Member>,
    /// Its text is all of its holder's, and not an element in that: as in a part that was split from an aggregate.
    #[serde(default)]
    pub is_bare: bool,
}

impl Member {
    pub fn of(envelope: &Envelope, element: &str) -> Self {
        if let Some(members) = events_in_batch(envelope, element.as_bytes()).filter(|events| !events.is_empty()) {
            return Self {
                original: envelope.original.clone(),
                keys: keys_beside(envelope, &members),
                members,
                ..Self::default()
            };
        }
        let members = match (Format::of(envelope), &envelope.members[..]) {
            // One line is JSON too, but no array.
            (Format::JsonLines, [only]) => vec![Self { is_bare: true, ..only.clone() }],
            (_, members) => members.to_vec(),
        };
        // A key of its own would take all of it out, and not just the members that have the key.
        let named: HashSet<_> = Self::all(&members).iter().flat_map(|it| &it.keys).map(|key| key_bytes(key)).collect();
        let mut keys = cloud_event::keys_of(envelope, element.as_bytes());
        keys.retain(|key| !named.contains(&key_bytes(key)));
        Self { original: envelope.original.clone(), keys, members, ..Self::default() }
    }

    /// For each element of the body that `members` describe, the one member of a message that is just that element.
    pub fn of_elements(members: &[Self]) -> Vec<Self> {
        match members {
            [Self { source, original, keys, members, is_bare: true }] => {
                let around = |inner| Self {
                    source: *source,
                    original: original.clone(),
                    keys: keys.clone(),
                    members: vec![inner],
                    is_bare: true,
                };
                Self::of_elements(members).into_iter().map(around).collect()
            }
            _ => members.iter().map(|member| Self { is_bare: true, ..member.clone() }).collect(),
        }
    }

    /// For the member of a part. An event that is split from its batch becomes an original, named after that batch's.
    pub fn name_event(&mut self, name: &PartName) {
        let [inner @ Self { is_bare: true, .. }] = &mut self.members[..] else { return };
        if inner.original.is_none() {
            inner.original = self.original.as_ref().map(|batch| batch.part(name));
            inner.keys.extend(self.keys.iter().cloned());
        }
        inner.name_event(name);
    }

    /// For a member of a part that may hold some of any member.
    pub fn cut(&mut self, name: &PartName) {
        self.original = self.original.as_ref().map(|whole| whole.part(name));
        self.members.iter_mut().for_each(|member| member.cut(name));
    }

    /// `members`, and theirs in turn.
    pub fn all(members: &[Self]) -> Vec<&Self> {
        members.iter().flat_map(|member| std::iter::once(member).chain(Self::all(&member.members))).collect()
    }
}

impl Format {
    fn content_type(self) -> &'static str {
        match self {
            Self::JsonArray => "application/json",
            Self::JsonLines => "application/jsonl",
        }
    }

    pub fn of(envelope: &Envelope) -> Self {
        let is_lines = envelope.content_type.as_deref() == Some(Self::JsonLines.content_type());
        if is_lines { Self::JsonLines } else { Self::JsonArray }
    }

    /// Each element is JSON. `envelope` gets the content type and the digest.
    pub fn join<'a>(self, mut envelope: Envelope, elements: impl Iterator<Item = &'a str>) -> Draft {
        envelope.content_type = Some(self.content_type().into());
        with_body(envelope, self.text(elements))
    }

    fn text<'a>(self, elements: impl Iterator<Item = &'a str>) -> String {
        match self {
            Self::JsonArray => format!("[{}]", elements.collect::<Vec<_>>().join(",")),
            // In JSON, a raw line break can only be white space.
            Self::JsonLines => elements.flat_map(|element| element.split(['\r', '\n']).chain(["\n"])).collect(),
        }
    }

    fn elements(self, body: &[u8]) -> Option<Vec<&str>> {
        let body = str::from_utf8(without_bom(body)).ok()?;
        match self {
            Self::JsonArray => {
                Some(serde_json::from_str::<Vec<&RawValue>>(body).ok()?.into_iter().map(RawValue::get).collect())
            }
            Self::JsonLines => Some(body.lines().collect()),
        }
    }

    /// The text and the members that are left. `None` if none is, or if the body is not what `members` describe.
    fn without(
        self,
        body: &[u8],
        members: &[Member],
        leaves: &dyn Fn(&Member) -> bool,
    ) -> Option<(String, Vec<Member>)> {
        let is_bare = matches!(members, [Member { is_bare: true, .. }]);
        let elements = if is_bare { vec![str::from_utf8(body).ok()?] } else { self.elements(body)? };
        if elements.len() != members.len() {
            return None;
        }
        let mut texts = Vec::new();
        let mut kept = Vec::new();
        for (element, member) in elements.into_iter().zip(members).filter(|(_, member)| !leaves(member)) {
            if !Member::all(&member.members).into_iter().any(leaves) {
                texts.push(element.to_owned());
                kept.push(member.clone());
            } else if let Some((text, members)) = Self::JsonArray.without(element.as_bytes(), &member.members, leaves) {
                texts.push(text);
                kept.push(Member { members, ..member.clone() });
            }
        }
        let text = if is_bare { texts.concat() } else { self.text(texts.iter().map(String::as_str)) };
        (!kept.is_empty()).then_some((text, kept))
    }
}

fn with_body(mut envelope: Envelope, body: String) -> Draft {
    envelope.digest = Some(Digest::of(body.as_bytes()));
    Draft { envelope, body: body.into(), idempotency_key: None }
}

/// Whether one person can be taken out of it, and the others left.
pub fn holds_several(envelope: &Envelope) -> bool {
    !envelope.members.is_empty() || cloud_event::Format::of(envelope) == Some(cloud_event::Format::JsonBatch)
}

/// The messages that an aggregate holds.
pub fn elements<'a>(envelope: &Envelope, body: &'a [u8]) -> Vec<&'a str> {
    Format::of(envelope).elements(body).unwrap_or_default()
}

/// An aggregate without the members that leave it. `None` if nothing is left.
pub fn without(envelope: &Envelope, body: &[u8], leaves: &dyn Fn(&Member) -> bool) -> Option<Draft> {
    let (text, members) = Format::of(envelope).without(body, &envelope.members, leaves)?;
    let mut rest = Envelope { members, ..envelope.clone() };
    let left = Member::all(&rest.members);
    rest.related_keys.retain(|key| left.iter().any(|member| member.keys.contains(key)));
    Some(with_body(rest, text))
}

/// A batch of CloudEvents without those that have the key. `None` if nothing is left, or all of it has the key.
pub fn batch_without(envelope: &Envelope, body: &[u8], is_key: &dyn Fn(&str) -> bool) -> Option<Draft> {
    let text = cloud_event::json_text(envelope, body).ok()?;
    let events = events_in_batch(envelope, &text)?;
    if keys_beside(envelope, &events).iter().any(|key| is_key(key)) {
        return None;
    }
    let has_key = |event: &Member| event.keys.iter().any(|key| is_key(key));
    let (text, kept) = Format::JsonArray.without(&text, &events, &has_key).filter(|_| events.iter().any(has_key))?;
    let mut rest = Envelope { related_keys: Vec::new(), ..envelope.clone() };
    rest.headers.remove(http::header::CONTENT_ENCODING.as_str());
    rest.relate(keys_beside(envelope, &events));
    rest.relate(kept.into_iter().flat_map(|event| event.keys));
    Some(with_body(rest, text))
}

/// `None` if it is no batch.
fn events_in_batch(envelope: &Envelope, text: &[u8]) -> Option<Vec<Member>> {
    if cloud_event::Format::of(envelope) != Some(cloud_event::Format::JsonBatch) {
        return None;
    }
    let member = |event| Member { keys: cloud_event::Attributes::in_json(event).keys().to_vec(), ..Member::default() };
    Some(cloud_event::json_events(envelope, text).ok()?.iter().map(member).collect())
}

/// The keys of a batch of events that are about all of them.
pub fn keys_beside_events(envelope: &Envelope, text: &[u8]) -> Vec<String> {
    keys_beside(envelope, &events_in_batch(envelope, text).unwrap_or_default())
}

/// Those in the batch's headers, and the related keys that no event names.
fn keys_beside(envelope: &Envelope, events: &[Member]) -> Vec<String> {
    let named: HashSet<_> = events.iter().flat_map(|event| &event.keys).map(|key| key_bytes(key)).collect();
    let mut beside = envelope.clone();
    beside.related_keys.retain(|key| !named.contains(&key_bytes(key)));
    cloud_event::keys_of(&beside, &[])
}
