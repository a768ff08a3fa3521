//! The body of an aggregate: putting messages together, and taking them apart again.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Draft, Envelope, MessageId};
use crate::protocol::Digest;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    JsonArray,
    JsonLines,
}

/// One of the messages in an aggregate, so that it can be withdrawn or erased without the others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// `None` if it came from outside.
    pub source: Option<MessageId>,
    pub keys: Vec<String>,
}

impl Format {
    fn content_type(self) -> &'static str {
        match self {
            Self::JsonArray => "application/json",
            Self::JsonLines => "application/jsonl",
        }
    }

    /// Each element is JSON. `envelope` gets the content type and the digest.
    pub fn join<'a>(self, mut envelope: Envelope, elements: impl Iterator<Item = &'a str>) -> Draft {
        let body: String = match self {
            Self::JsonArray => format!("[{}]", elements.collect::<Vec<_>>().join(",")),
            // In JSON, a raw line break can only be white space.
            Self::JsonLines => elements.flat_map(|element| element.split(['\r', '\n']).chain(["\n"])).collect(),
        };
        envelope.content_type = Some(self.content_type().into());
        envelope.digest = Some(Digest::of(body.as_bytes()));
        Draft { envelope, body: body.into(), idempotency_key: None }
    }

    fn of(envelope: &Envelope) -> Option<Self> {
        let is_ours = |format: &Self| envelope.content_type.as_deref() == Some(format.content_type());
        [Self::JsonArray, Self::JsonLines].into_iter().find(is_ours)
    }

    fn elements(self, body: &[u8]) -> Option<Vec<&str>> {
        let body = str::from_utf8(body).ok()?;
        match self {
            Self::JsonArray => {
                Some(serde_json::from_str::<Vec<&RawValue>>(body).ok()?.into_iter().map(RawValue::get).collect())
            }
            Self::JsonLines => Some(body.lines().collect()),
        }
    }
}

/// How many messages an aggregate holds.
pub fn count(envelope: &Envelope, body: &[u8]) -> usize {
    Format::of(envelope).and_then(|format| format.elements(body)).map_or(0, |elements| elements.len())
}

/// An aggregate of one for each of `members`, which come with their places. `None` if the body is not the aggregate
/// that its envelope describes.
pub fn take_apart(envelope: &Envelope, body: &[u8], members: &[(usize, Member)]) -> Option<Vec<Draft>> {
    let format = Format::of(envelope)?;
    let elements = format.elements(body).filter(|elements| elements.len() == envelope.members.len())?;
    let shared = Envelope { members: Vec::new(), ..envelope.clone() };
    let alone = |(place, member): &(usize, Member)| {
        let envelope = Envelope { members: vec![member.clone()], ..shared.clone() };
        Some(format.join(envelope, std::iter::once(*elements.get(*place)?)))
    };
    members.iter().map(alone).collect()
}
