//! The bodies of the views that were sent. The log has only their digests, so they are cut again.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use serde_json::value::RawValue;

use super::{Bundle, held::view_digest};
use crate::{
    model::{
        Message, cloud_event,
        grants::{Part, RoomGrants, SEGMENTS_MAX, View, cut},
        without_bom,
    },
    protocol::Digest,
};

/// A stored message, and every view that its room's grants have or had.
pub struct Original {
    pub message: Arc<Message>,
    views: Vec<Arc<View>>,
}

impl Original {
    pub fn new(message: Message, grants: &RoomGrants) -> Self {
        let mut views = Vec::new();
        for view in grants.all().filter_map(|grant| grant.terms.as_ref()?.view.as_ref()) {
            if view.fields.is_some() && !views.contains(view) {
                views.push(view.clone());
            }
        }
        Self { message: Arc::new(message), views }
    }

    /// The body with this digest, which went out under this name. It was cut to that view and perhaps to one more:
    /// the one under which the message was published.
    fn cut_again(&self, name: &str, digest: Digest) -> Option<Vec<u8>> {
        let named = self.views.iter().filter(|view| view.name == name);
        let alone = named.clone().map(|view| [view, view]);
        let paired = named.flat_map(|view| self.views.iter().map(move |other| [view, other]));
        alone
            .chain(paired)
            .filter_map(|[view, other]| cut(&self.message, &[view.fields.as_deref()?, other.fields.as_deref()?]).ok())
            .map(String::into_bytes)
            .find(|body| Digest::of(body) == digest)
    }

    /// For each view with fields that an attempt in `bundle` sent: its digest, and its body if that can be made.
    pub fn views_in(&self, bundle: &Bundle) -> Result<Vec<(Digest, Vec<u8>)>> {
        let sequence = self.message.sequence;
        let mut tried = Vec::new();
        let mut bodies = Vec::new();
        for exhibit in &bundle.exhibits {
            let record = exhibit.decode()?.record;
            let basis = record.basis_of(sequence).filter(|basis| basis.shows.contains(&Part::Fields));
            let Some(name) = basis.and_then(|basis| basis.view.as_deref()) else { continue };
            let digest = exhibit.decode_part()?.and_then(|part| view_digest(&record, &part, sequence));
            if let Some(digest) = digest.filter(|digest| !tried.contains(digest)) {
                tried.push(digest);
                bodies.extend(self.cut_again(name, digest).map(|body| (digest, body)));
            }
        }
        Ok(bodies)
    }
}

/// Whether the JSON `part` is `whole` with only members and elements left out.
pub fn is_part_of(part: &[u8], whole: &[u8]) -> bool {
    match (serde_json::from_slice(part), serde_json::from_slice(without_bom(whole))) {
        (Ok(part), Ok(whole)) => is_within(part, whole, SEGMENTS_MAX),
        _ => false,
    }
}

fn is_within(part: &RawValue, whole: &RawValue, depth: usize) -> bool {
    if part.get() == whole.get() {
        return true;
    }
    let Some(depth) = depth.checked_sub(1) else { return false };
    if let (Some(part), Some(whole)) = (members(part), members(whole)) {
        let is_member = |name: &str, value| whole.get(name).is_some_and(|other| is_within(value, other, depth));
        return part
            .iter()
            .all(|(name, value)| is_member(name, value) || (name == "data" && is_in_base64(value, &whole, depth)));
    }
    let (Some(part), Some(whole)) = (elements(part), elements(whole)) else { return false };
    let mut rest = whole.into_iter();
    part.into_iter().all(|element| rest.any(|other| is_within(element, other, depth)))
}

/// A view has an event's `data_base64` decoded, as `data`.
fn is_in_base64(part: &RawValue, event: &BTreeMap<String, &RawValue>, depth: usize) -> bool {
    let decoded = event.get("data_base64").and_then(|encoded| cloud_event::from_base64(encoded));
    decoded
        .is_some_and(|data| serde_json::from_slice(without_bom(&data)).is_ok_and(|data| is_within(part, data, depth)))
}

fn members(value: &RawValue) -> Option<BTreeMap<String, &RawValue>> {
    serde_json::from_str(value.get()).ok()
}

fn elements(value: &RawValue) -> Option<Vec<&RawValue>> {
    serde_json::from_str(value.get()).ok()
}
