//! A message as one reader gets it. A batch holds nothing else, and only a permit makes one of a room's message.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
    sync::Arc,
};

use bytes::Bytes;
use http::header::CONTENT_ENCODING;
use serde::{Deserialize, Serialize};

use super::{
    Facts, Terms, View,
    check::Destination,
    cutting::{CannotCut, cut},
    labels,
};
use crate::{
    model::{ChannelKind, Envelope, Kind, Message},
    protocol::{Digest, xroad::header},
};

/// On what grounds, and in which view, a message was sent. The log keeps it as it was at the time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Basis {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purpose: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub legal_basis: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub hidden: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub view: Option<String>,
    /// What that view passed on.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub shows: BTreeSet<Part>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Key,
    Headers,
    Fields,
    /// `X-Road-Room-Via`, which keeps bridges from going in circles.
    Via,
}

impl Basis {
    /// `None` if there is nothing to say.
    pub(super) fn of(terms: &Terms) -> Option<Self> {
        let Terms { name, purpose, legal_basis, hidden, .. } = terms.clone();
        Some(Self { grant: name, purpose, legal_basis, hidden, ..Self::default() }).filter(|it| *it != Self::default())
    }

    /// What is left of an envelope in this view, whose body has `digest`. Sending and proving both build it here.
    pub fn envelope_in_view(&self, whole: &Envelope, digest: Digest) -> Envelope {
        let shows = |part| self.shows.contains(&part);
        // Each of these can carry what the view hides.
        let never = [header::ID, header::ORIGIN, header::NULL, CONTENT_ENCODING];
        let is_kept = |name: &str| {
            (shows(Part::Headers) && never.iter().all(|other| other != name))
                || (shows(Part::Via) && header::VIA == name)
        };
        let mut headers = whole.headers.clone();
        headers.retain(|name, _| is_kept(name));
        Envelope {
            event_type: whole.event_type.clone(),
            key: whole.key.clone().filter(|_| shows(Part::Key)),
            content_type: shows(Part::Fields).then(|| "application/json".to_owned()),
            headers,
            digest: Some(digest),
            view: self.view.clone(),
            ..Envelope::new(whole.publisher.clone())
        }
    }
}

/// Proof that a reader may have a message. Only the check makes one.
#[derive(Clone)]
pub struct Permit {
    basis: Option<Arc<Basis>>,
    /// Today's, then the one under which the message was published. Only what is in both is sent.
    views: Vec<Arc<View>>,
    destination: Destination,
    /// Set if the far end must be told of them.
    restrictions: BTreeSet<String>,
}

impl Permit {
    pub(super) fn new(basis: Option<Arc<Basis>>, terms: [&Terms; 2], destination: Destination, facts: &Facts) -> Self {
        let mut views: Vec<_> = terms.into_iter().filter_map(|terms| terms.view.clone()).collect();
        views.dedup();
        let restrictions = if destination == Destination::Relay { facts.restrictions.clone() } else { BTreeSet::new() };
        Self { basis, views, destination, restrictions }
    }

    /// Its grant, and its view if it has one.
    pub fn basis(&self) -> Option<Arc<Basis>> {
        let Some(first) = self.views.first() else { return self.basis.clone() };
        let all = |holds: fn(&View) -> bool| self.views.iter().all(|view| holds(view));
        let parts = [
            (Part::Key, all(|view| view.key)),
            (Part::Headers, all(|view| view.key && view.fields.is_some())),
            (Part::Fields, all(|view| view.fields.is_some())),
            (Part::Via, matches!(self.destination, Destination::Relay | Destination::Staging)),
        ];
        Some(Arc::new(Basis {
            view: Some(first.name.clone()),
            shows: parts.into_iter().filter_map(|(part, is_shown)| is_shown.then_some(part)).collect(),
            ..self.basis.as_deref().cloned().unwrap_or_default()
        }))
    }

    pub fn has_same_view(&self, other: &Self) -> bool {
        self.views == other.views
    }

    /// Whether [`Permit::show`] parses the body, which is too slow for an I/O thread.
    pub fn reads_body(&self) -> bool {
        !self.views.is_empty() && self.views.iter().all(|view| view.fields.is_some())
    }

    pub fn show(&self, whole: Arc<Message>) -> Result<Shown, CannotCut> {
        let mut shown = Shown { basis: self.basis.clone(), ..Shown::unchecked(whole.clone()) };
        if whole.is_withdrawn() {
            return Ok(shown);
        }
        if !self.views.is_empty() {
            let fields: Option<Vec<_>> = self.views.iter().map(|view| view.fields.as_deref()).collect();
            let body = fields.map(|fields| cut(&whole, &fields)).transpose()?.map_or_else(Bytes::new, Bytes::from);
            let basis = self.basis().unwrap_or_default();
            let envelope = basis.envelope_in_view(&whole.envelope, Digest::of(&body));
            shown.message = Arc::new(whole.with_content(envelope, body));
            shown.basis = Some(basis);
        }
        if !self.restrictions.is_empty() {
            shown.added = labels::as_headers(&shown.message.envelope, &self.restrictions);
            Arc::make_mut(&mut shown.message).envelope.headers.extend(shown.added.clone());
        }
        Ok(shown)
    }
}

#[derive(Clone, Debug)]
pub struct Shown {
    message: Arc<Message>,
    whole: Arc<Message>,
    basis: Option<Arc<Basis>>,
    added: BTreeMap<String, String>,
    kind: Kind,
}

impl Shown {
    /// For what is not read from a room: a proxied call, or a delivery that is rebuilt in order to prove it.
    pub fn unchecked(message: Arc<Message>) -> Self {
        Self { kind: message.kind(), whole: message.clone(), message, basis: None, added: BTreeMap::new() }
    }

    /// It needs no permit, since it tells only what the reader may have been told already.
    pub fn recall(message: Message) -> Self {
        let message = message.with_content(Envelope::new(message.envelope.publisher.clone()), Bytes::new());
        Self { kind: Kind::Recall, ..Self::unchecked(Arc::new(message)) }
    }

    /// Makes it one of what this channel carries.
    pub fn read_from(self, channel: &ChannelKind) -> Self {
        Self { kind: if self.kind == Kind::Message { channel.carries() } else { self.kind }, ..self }
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn basis(&self) -> Option<&Basis> {
        self.basis.as_deref()
    }

    /// The headers that tell a far room of its restrictions and related keys.
    pub fn added_headers(&self) -> &BTreeMap<String, String> {
        &self.added
    }

    /// The envelope for a copy in another channel here. Whatever the view hides, the copy keeps the keys and the
    /// restrictions, which are not passed on.
    pub fn envelope_for_copy(&self) -> Envelope {
        let mut envelope = self.message.envelope.clone();
        if !Arc::ptr_eq(&self.message, &self.whole) {
            envelope.relate(self.whole.envelope.keys().cloned());
            envelope.labels = self.whole.envelope.labels.clone();
        }
        envelope
    }
}

impl Deref for Shown {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}
