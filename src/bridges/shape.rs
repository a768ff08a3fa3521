//! What the messages that reach a channel become. No clock, no I/O.

use std::ops::Range;

use http::header::CONTENT_ENCODING;
use serde_json::value::RawValue;

use super::{Aggregate, Split};
use crate::{
    model::{
        Draft, Envelope, Member, Refusal,
        cloud_event::{self, Format},
        key_text, via, without_bom,
    },
    protocol::xroad::{ClientId, header},
    rooms::Room,
    store::{Admitted, Clearance, NoRules},
};

/// One commit takes no more pieces once it has this many messages, so that publishers are not held up.
const DRAFTS_MAX: usize = 1000;

#[derive(Clone, PartialEq, Eq)]
pub enum Transform {
    Aggregate(Aggregate),
    Split(Split),
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Shaping {
    pub transform: Option<Transform>,
    /// For every aggregate and part but a structured CloudEvent, and for any other message that has none.
    pub event_type: Option<String>,
    /// For a message that has none.
    pub content_type: Option<String>,
}

/// What some consecutive messages became, or why they are dead letters.
pub struct Piece {
    pub sources: Range<usize>,
    pub drafts: Result<Vec<Admitted>, String>,
}

impl Piece {
    pub fn size(&self) -> u64 {
        self.drafts.iter().flatten().map(|draft| draft.body.len() as u64).sum()
    }
}

/// Where messages come from and go.
pub struct Passage<'a> {
    pub from: &'a str,
    /// Whose channel they enter.
    pub owner: &'a ClientId,
    /// `None` for a hidden channel, which takes anything.
    pub room: Option<&'a Room>,
    pub clearance: Clearance,
}

impl Passage<'_> {
    /// A transform needs the restrictions and attributes that a message from outside has in its headers.
    fn read_labels(&self, mut message: Draft) -> Result<Draft, String> {
        self.room.map_or(Ok(()), |room| room.take_labels(&mut message.envelope)).map_err(refused)?;
        Ok(message)
    }

    /// Checked for each, so that one which the room refuses takes no others with it.
    fn member<'a>(&self, message: &'a Draft) -> Result<(Envelope, &'a str), String> {
        let element = Aggregate::element(message)?;
        let Draft { envelope, .. } = self.read_labels(message.clone())?;
        let lacks_key = || Member::all(&[Member::of(&envelope, element)]).iter().all(|member| member.keys.is_empty());
        if self.room.is_some_and(|room| room.require_key) && lacks_key() {
            return Err("the room requires a key, and the message has none".into());
        }
        Ok((envelope, element))
    }
}

fn refused(refusal: Refusal) -> String {
    format!("the room refused it: {}", refusal.cause())
}

impl Shaping {
    pub fn aggregate(&self) -> Option<&Aggregate> {
        if let Some(Transform::Aggregate(aggregate)) = &self.transform { Some(aggregate) } else { None }
    }

    /// `None` unless the message is split.
    pub(super) fn parts(&self, whole: &Draft) -> Option<Vec<Draft>> {
        if let Some(Transform::Split(split)) = &self.transform { split.apply(whole).ok() } else { None }
    }

    /// The pieces for as many of `messages` as suit one commit, and for at least one.
    pub(super) fn pieces(&self, messages: &[Draft], passage: &Passage<'_>) -> Vec<Piece> {
        let mut pieces = Vec::new();
        let mut next = 0;
        let mut made = 0;
        while let Some(first) = messages.get(next).filter(|_| made < DRAFTS_MAX) {
            let (used, drafts) = match &self.transform {
                None => (1, Ok(vec![self.labelled(first)])),
                Some(Transform::Split(split)) => {
                    (1, passage.read_labels(self.labelled(first)).and_then(|whole| split.apply(&whole)))
                }
                Some(Transform::Aggregate(aggregate)) => join_first(aggregate, &messages[next..], passage),
            };
            let drafts: Result<Vec<_>, _> =
                drafts.and_then(|drafts| drafts.into_iter().map(|draft| self.finish(draft, passage)).collect());
            made += drafts.as_ref().map_or(used, Vec::len);
            pieces.push(Piece { sources: next..next + used, drafts });
            next += used;
        }
        pieces
    }

    pub(super) fn labelled(&self, message: &Draft) -> Draft {
        let mut message = message.clone();
        message.envelope.content_type = message.envelope.content_type.or_else(|| self.content_type.clone());
        message
    }

    fn give_type(&self, envelope: &mut Envelope) {
        let Some(event_type) = &self.event_type else { return };
        if matches!(Format::of(envelope), Some(Format::Json | Format::JsonBatch)) {
            // The body is never altered, so the type in it is kept.
            return;
        }
        if self.transform.is_some() {
            envelope.headers.entry("ce-type".into()).and_modify(|whole| *whole = key_text(event_type.as_bytes()));
        } else if envelope.event_type.is_some() || envelope.headers.contains_key("ce-type") {
            return;
        }
        envelope.event_type = Some(event_type.clone());
    }

    fn finish(&self, mut draft: Draft, passage: &Passage<'_>) -> Result<Admitted, String> {
        self.give_type(&mut draft.envelope);
        via::leave(&mut draft.envelope, passage.from)?;
        let admitted = match passage.room {
            Some(room) => passage.clearance.admit(room, draft),
            None => passage.clearance.admit(&NoRules, with_keys(draft)),
        };
        admitted.map_err(refused)
    }
}

/// A room notes the keys of a structured CloudEvent, but a hidden channel has no rules.
fn with_keys(mut part: Draft) -> Draft {
    if Format::of(&part.envelope) == Some(Format::Json) {
        part.envelope.relate(cloud_event::keys_of(&part.envelope, &part.body));
    }
    part
}

/// An aggregate ends before a message that cannot be a member, so that each piece stands for consecutive ones.
fn join_first(aggregate: &Aggregate, messages: &[Draft], passage: &Passage<'_>) -> (usize, Result<Vec<Draft>, String>) {
    let group = aggregate.first_group(messages.iter().map(|message| (&message.envelope, message.body.len())));
    let mut members = Vec::with_capacity(group);
    for message in &messages[..group] {
        match passage.member(message) {
            Ok(member) => members.push(member),
            Err(reason) if members.is_empty() => return (1, Err(reason)),
            Err(_) => break,
        }
    }
    let members: Vec<_> = members.iter().map(|(envelope, element)| (envelope, *element)).collect();
    (members.len(), Ok(vec![aggregate.join(&members, passage.owner)]))
}

/// The body that a transform works on.
pub fn plain_body(Draft { envelope, body, .. }: &Draft) -> Result<&[u8], String> {
    if envelope.header(&CONTENT_ENCODING).is_some_and(|coding| !coding.eq_ignore_ascii_case("identity")) {
        return Err("it has a Content-Encoding, and a transform needs the plain body".into());
    }
    if envelope.headers.contains_key(header::NULL.as_str()) {
        return Err("its value is null, and a transform needs a body".into());
    }
    let charset = envelope.content_type.as_deref().unwrap_or_default().to_ascii_lowercase();
    if ["utf-16", "utf-32"].iter().any(|wide| charset.contains(wide))
        || matches!(body[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
    {
        return Err("it is UTF-16 or UTF-32, which a transform cannot cut; have it sent as UTF-8".into());
    }
    Ok(without_bom(body))
}

pub fn json(body: &[u8]) -> Result<&RawValue, String> {
    serde_json::from_slice(body)
        .map_err(|error| format!("the body is not JSON, from line {}, column {}", error.line(), error.column()))
}

#[cfg(test)]
pub fn draft(body: &str) -> Draft {
    let envelope = crate::model::Envelope::new("A/B/C/D".parse().unwrap());
    Draft { envelope, body: body.to_owned().into(), idempotency_key: None }
}
