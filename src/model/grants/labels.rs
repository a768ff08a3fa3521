//! What a publisher says about who may see a message: its related keys, attributes and restrictions.

use std::collections::{BTreeMap, BTreeSet};

use http::HeaderName;
use sfv::{Dictionary, Item, List, ListEntry, Parser};

use crate::{
    model::{Envelope, Hmac, Refusal, key_bytes},
    protocol::xroad::header,
};

/// They are read on the way in, and not passed on.
pub const LABEL_HEADERS: [HeaderName; 3] = [header::RELATED_KEYS, header::ATTRIBUTES, header::RESTRICTION];

/// It is stored with the message, but is neither passed on nor logged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels {
    pub attributes: BTreeMap<String, BTreeSet<String>>,
    pub restrictions: BTreeSet<String>,
    /// Those that its keys had when it was stored.
    pub key_restrictions: BTreeSet<String>,
    pub traces: Traces,
}

/// What a tombstone has in place of keys and attributes, so that it reaches only those who were due the message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Traces {
    pub key: Option<Hmac>,
    pub related_keys: Vec<Hmac>,
    pub attributes: Vec<Hmac>,
}

impl Labels {
    /// Stands for the value of such a header, if that could not be kept. No room takes it.
    pub const UNREADABLE: &str = "?";

    pub fn is_empty(&self) -> bool {
        let Self { attributes, restrictions, key_restrictions, traces } = self;
        let Traces { key, related_keys, attributes: traced } = traces;
        let has_no_traces = key.is_none() && related_keys.is_empty() && traced.is_empty();
        attributes.is_empty() && restrictions.is_empty() && key_restrictions.is_empty() && has_no_traces
    }

    /// Takes the headers out of `envelope`, which gets the related keys. The room has yet to check the names.
    pub fn take_from(envelope: &mut Envelope) -> Result<Self, Refusal> {
        Self::take_related_keys(envelope)?;
        let attributes = envelope.headers.remove(header::ATTRIBUTES.as_str());
        let restrictions = envelope.headers.remove(header::RESTRICTION.as_str());
        let refuse = |name: HeaderName, rule| Refusal::InvalidHeader(name.to_string(), rule);
        let mut labels = Self::default();
        if let Some(text) = attributes {
            let rule = r#"must have names in lower case and values in quotes: municipality=("0784" "0793"), sex="f""#;
            labels.attributes = read_attributes(&text).ok_or_else(|| refuse(header::ATTRIBUTES, rule))?;
        }
        if let Some(text) = restrictions {
            labels.restrictions = text.split(',').map(|name| name.trim().trim_matches('"').to_owned()).collect();
            if labels.restrictions.contains("") {
                return Err(refuse(header::RESTRICTION, "is empty; name a restriction, or leave the header out"));
            }
        }
        Ok(labels)
    }

    /// Turns that header into the envelope's related keys. One that is malformed stays.
    pub fn take_related_keys(envelope: &mut Envelope) -> Result<(), Refusal> {
        let Some(text) = envelope.header(&header::RELATED_KEYS) else { return Ok(()) };
        let rule = r#"must be a list of keys, each in quotes: "38001010000", "48001010000""#;
        let keys = read_keys(text).ok_or_else(|| Refusal::InvalidHeader(header::RELATED_KEYS.to_string(), rule))?;
        envelope.headers.remove(header::RELATED_KEYS.as_str());
        envelope.relate(keys);
        Ok(())
    }

    /// For an aggregate: the restrictions of either, and only the attribute values of both.
    pub fn join(&mut self, other: &Self) {
        self.attributes.retain(|name, values| {
            values.retain(|value| other.attributes.get(name).is_some_and(|theirs| theirs.contains(value)));
            !values.is_empty()
        });
        self.restrictions.extend(other.restrictions.iter().cloned());
        self.key_restrictions.extend(other.key_restrictions.iter().cloned());
    }

    pub fn add(&mut self, other: Self) {
        for (name, values) in other.attributes {
            self.attributes.entry(name).or_default().extend(values);
        }
        self.restrictions.extend(other.restrictions);
        self.key_restrictions.extend(other.key_restrictions);
    }
}

fn string(item: &Item) -> Option<String> {
    let text = item.bare_item.as_string()?.as_str();
    (item.params.is_empty() && !text.trim().is_empty()).then(|| text.trim().to_owned())
}

fn read_keys(text: &str) -> Option<Vec<String>> {
    let key = |entry: &ListEntry| if let ListEntry::Item(item) = entry { string(item) } else { None };
    Parser::new(text).parse::<List>().ok()?.iter().map(key).collect()
}

fn read_attributes(text: &str) -> Option<BTreeMap<String, BTreeSet<String>>> {
    let values = |entry: &ListEntry| match entry {
        ListEntry::Item(item) => string(item).map(|value| BTreeSet::from([value])),
        ListEntry::InnerList(list) => list.items.iter().map(string).collect(),
    };
    let dictionary = Parser::new(text).parse::<Dictionary>().ok()?;
    dictionary.iter().map(|(name, entry)| Some((name.to_string(), values(entry)?))).collect()
}

/// For a restricted message that leaves over a bridge. In a view it has no related keys to tell of.
pub(super) fn as_headers(envelope: &Envelope, restrictions: &BTreeSet<String>) -> BTreeMap<String, String> {
    const ESCAPED: &percent_encoding::AsciiSet =
        &percent_encoding::CONTROLS.add(b' ').add(b'%').add(b'"').add(b'\\').add(b',');
    let names = restrictions.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
    let mut headers = BTreeMap::from([(header::RESTRICTION.to_string(), names)]);
    let related = envelope.keys().filter(|key| envelope.view.is_none() && envelope.key.as_ref() != Some(key));
    let related: BTreeSet<_> =
        related.map(|key| format!("\"{}\"", percent_encoding::percent_encode(&key_bytes(key), ESCAPED))).collect();
    if !related.is_empty() {
        headers.insert(header::RELATED_KEYS.to_string(), Vec::from_iter(related).join(", "));
    }
    headers
}
