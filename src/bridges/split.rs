//! One message into many. A part is a slice of the body, so it keeps its exact bytes.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
};

use serde::de::{Deserialize, Deserializer, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::shape::{json, plain_body};
use crate::{
    model::{
        Draft, Envelope, Member, PartName, aggregate,
        cloud_event::{self, Attributes, Format},
        media_type,
    },
    protocol::{Digest, xroad::header::PART},
};

/// The parts of a message commit together, and the store's writer must not be held up for long.
const PARTS_MAX: usize = 10_000;
/// Of all parts together, since each is indexed in that commit.
const KEYS_MAX: usize = 25 * PARTS_MAX;

#[derive(Clone, PartialEq, Eq)]
pub enum Split {
    /// Those that are not blank.
    Lines,
    /// The elements of the array at this JSON pointer (RFC 6901).
    Array(String),
}

impl Split {
    pub(super) fn apply(&self, whole: &Draft) -> Result<Vec<Draft>, String> {
        let body = plain_body(whole)?;
        let parts: Vec<_> = match self {
            Self::Lines => lines(body).take(PARTS_MAX + 1).collect(),
            Self::Array(pointer) => elements(body, pointer)?.into_iter().map(|part| part.get().as_bytes()).collect(),
        };
        if parts.len() > PARTS_MAX {
            return Err(format!("it has over {PARTS_MAX} parts; have it sent in smaller pieces"));
        }
        let content_type = self.type_of_part(whole.envelope.content_type.as_deref());
        let members = self.members_given_back(&whole.envelope, parts.len());
        let shared = self.shared_envelope(whole, body, members.is_some());
        if parts.len() * shared.keys().count().max(Member::all(&shared.members).len()) > KEYS_MAX {
            return Err(format!(
                "its parts have over {KEYS_MAX} keys or members in all; have it sent in smaller pieces"
            ));
        }
        let way = self.way(&whole.envelope, body, members.is_some());
        let mut repeats = HashMap::new();
        let draft = |(index, part): (usize, &&[u8])| {
            let mut headers = whole.envelope.headers.clone();
            headers.insert(PART.to_string(), format!("{}/{}", index + 1, parts.len()));
            // A receiver would take parts with the same id for duplicates.
            for name in ["ce-id", "x-road-id"] {
                headers.entry(name.into()).and_modify(|id| *id = format!("{id}-{}", index + 1));
            }
            let content_type = content_type.map(str::to_owned);
            let mut envelope = Envelope { content_type, headers, digest: Some(Digest::of(part)), ..shared.clone() };
            let content = content_of(part);
            let repeat = *repeats.entry(<[u8; 32]>::from(content)).and_modify(|repeat| *repeat += 1).or_default();
            let name = PartName { way, content, repeat };
            envelope.original = envelope.original.map(|whole| whole.part(&name));
            envelope.members.iter_mut().for_each(|member| member.cut(&name));
            if let Some(members) = &members {
                let mut member = members[index].clone();
                member.name_event(&name);
                envelope.members = vec![member];
            }
            if Format::of(&envelope) == Some(Format::Json) {
                let_event_speak(&mut envelope, part);
            }
            // A copy, or one cached part would keep the whole body in memory.
            Draft { envelope, body: part.to_vec().into(), idempotency_key: None }
        };
        Ok(parts.iter().enumerate().map(draft).collect())
    }

    /// Members and events are the same whichever others have left. Any other part depends on all of the body.
    fn way(&self, whole: &Envelope, body: &[u8], gives_members_back: bool) -> Digest {
        match self {
            _ if gives_members_back || self.gives_events(whole) => Digest::of(b"elements"),
            Self::Lines => Digest::of_parts(&[b"lines", Digest::of(body).as_bytes()]),
            Self::Array(pointer) => Digest::of_parts(&[b"array", content_of(body).as_bytes(), pointer.as_bytes()]),
        }
    }

    fn gives_events(&self, whole: &Envelope) -> bool {
        Format::of(whole) == Some(Format::JsonBatch) && matches!(self, Self::Array(pointer) if pointer.is_empty())
    }

    /// One for each part, if those are an aggregate's members.
    fn members_given_back(&self, whole: &Envelope, parts: usize) -> Option<Vec<Member>> {
        let is_undone = match self {
            Self::Lines => aggregate::Format::of(whole) == aggregate::Format::JsonLines,
            Self::Array(pointer) => pointer.is_empty(),
        };
        is_undone.then(|| Member::of_elements(&whole.members)).filter(|members| members.len() == parts)
    }

    /// A part has every key of the whole, but for those that are known to belong to other parts.
    fn shared_envelope(&self, whole: &Draft, body: &[u8], gives_members_back: bool) -> Envelope {
        let mut shared = whole.envelope.clone();
        if self.gives_events(&shared) {
            shared.related_keys = Vec::new();
            shared.relate(aggregate::keys_beside_events(&whole.envelope, body));
        } else {
            if Format::of(&shared) == Some(Format::Json) && shared.key.is_none() {
                shared.key = subject_of(&shared, body);
            }
            shared.relate(cloud_event::keys_of(&whole.envelope, body));
        }
        // Any other part may be about any member. As members' keys, they restrict and erase, but cannot be followed.
        let members = std::mem::take(&mut shared.members);
        if !members.is_empty() && !gives_members_back {
            shared.members = vec![Member { members, ..Member::default() }];
        }
        shared
    }

    fn type_of_part<'a>(&self, whole: Option<&'a str>) -> Option<&'a str> {
        match (self, whole.map(media_type).as_deref()) {
            (Self::Array(_), Some("application/cloudevents-batch+json")) => Some("application/cloudevents+json"),
            (Self::Array(_), _) | (_, Some("application/jsonl" | "application/x-ndjson" | "application/ndjson")) => {
                Some("application/json")
            }
            (Self::Lines, _) => whole,
        }
    }
}

/// Without the white space that an aggregate drops.
fn content_of(text: &[u8]) -> Digest {
    let mut text = text.trim_ascii().to_vec();
    text.retain(|byte| !matches!(byte, b'\r' | b'\n'));
    Digest::of(&text)
}

/// What an event says of itself overrides what was said of its whole batch, or else a grant for one event would
/// match them all. The whole's key stays as a related one.
fn let_event_speak(envelope: &mut Envelope, event: &[u8]) {
    if envelope.key.is_some()
        && let Some(subject) = subject_of(envelope, event)
    {
        let wholes = envelope.key.replace(subject);
        envelope.relate(wholes);
    }
    if !envelope.labels.attributes.is_empty() {
        let own: BTreeMap<String, &RawValue> = serde_json::from_slice(event).unwrap_or_default();
        envelope.labels.attributes.retain(|name, _| !own.contains_key(name));
    }
}

/// The main key that a structured CloudEvent names, unless it is too long for a header.
fn subject_of(envelope: &Envelope, event: &[u8]) -> Option<String> {
    let events = cloud_event::json_events(envelope, event).ok()?;
    let subject = Attributes::in_json(events.first()?).keys().first().cloned();
    subject.filter(|subject| subject.len() <= Envelope::HEADER_BYTES_MAX / 4)
}

fn lines(body: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = body.split(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    lines.filter(|line| !line.trim_ascii().is_empty())
}

fn elements<'a>(body: &'a [u8], pointer: &str) -> Result<Vec<&'a RawValue>, String> {
    let array = |value: &'a RawValue| serde_json::from_str(value.get()).ok().map(|Elements(elements)| elements);
    let child = |value: &'a RawValue, token: &str| match serde_json::from_str::<BTreeMap<String, _>>(value.get()) {
        Ok(mut members) => members.remove(&token.replace("~1", "/").replace("~0", "~")),
        Err(_) => array(value)?.get(token.parse::<usize>().ok()?).copied(),
    };
    let found = pointer.split('/').skip(1).try_fold(json(body)?, child);
    found.and_then(array).ok_or_else(|| format!("the body has no JSON array at {pointer:?}"))
}

/// No more of an array than it takes to see that there are too many.
struct Elements<'a>(Vec<&'a RawValue>);

impl<'de> Deserialize<'de> for Elements<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Elements<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut array: A) -> Result<Self, A::Error> {
        while let Some(element) = array.next_element::<&RawValue>()? {
            self.0.extend((self.0.len() <= PARTS_MAX).then_some(element));
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::shape::draft, *};

    fn parts(split: &Split, body: &str) -> Result<Vec<String>, String> {
        let parts = split.apply(&draft(body))?;
        Ok(parts.iter().map(|part| String::from_utf8(part.body.to_vec()).unwrap()).collect())
    }

    #[test]
    fn lines_are_the_same_however_the_file_was_saved() {
        for body in ["a\n b \n", "a\n b ", "\u{feff}a\r\n b \r\n", "\na\n\r\n \n b \n\n"] {
            assert_eq!(parts(&Split::Lines, body).unwrap(), ["a", " b "], "{body:?}");
        }
    }

    #[test]
    fn elements_keep_their_spelling() {
        let body = "\u{feff} {\"a/b\": [0, {\"~\": [ 1.10, {\"z\":1,  \"a\":\"\\u00e4\"} ,1e400 ]}]}\r\n";
        let found = parts(&Split::Array("/a~1b/1/~0".into()), body).unwrap();
        assert_eq!(found, ["1.10", "{\"z\":1,  \"a\":\"\\u00e4\"}", "1e400"]);
    }

    #[test]
    fn a_refusal_names_the_cause_and_quotes_nothing() {
        let refusal = |pointer: &str, body: &str| parts(&Split::Array(pointer.into()), body).unwrap_err();
        assert_eq!(refusal("/a", r#"{"a":"secret"}"#), "the body has no JSON array at \"/a\"");
        assert_eq!(refusal("", "[1, secret]"), "the body is not JSON, from line 1, column 5");
        assert!(refusal("", &"[".repeat(1_000_000)).contains("not JSON"));
        assert!(refusal("", &format!("[{}0]", "0,".repeat(PARTS_MAX))).contains("over 10000 parts"));
        assert_eq!(parts(&Split::Lines, &"0\n".repeat(PARTS_MAX)).unwrap().len(), PARTS_MAX);
    }
}
