//! Cutting CloudEvents. Their data is at another place in each mode, and a field that a view looks for in the wrong
//! place must not pass for missing.

use std::collections::HashSet;

use serde_json::value::RawValue;

use super::{CannotCut, Paths, cut_members, cut_value, members_of};
use crate::model::{
    Envelope,
    cloud_event::{self, JsonEvent},
    without_bom,
};

pub fn cut_batch(batch: &RawValue, paths: &Paths<'_>) -> Result<String, CannotCut> {
    let events: Vec<&RawValue> = serde_json::from_str(batch.get()).map_err(|_| CannotCut)?;
    let cut = |(index, event)| Some(cut_structured(event, &paths.in_event(index)?));
    Ok(format!("[{}]", events.into_iter().enumerate().filter_map(cut).collect::<Result<Vec<_>, _>>()?.join(",")))
}

/// Its data is at `/data`, also if it came in base64.
pub fn cut_structured(event: &RawValue, paths: &Paths<'_>) -> Result<String, CannotCut> {
    if paths.take_all() {
        return Ok(event.get().to_owned());
    }
    let parts: JsonEvent<'_> = serde_json::from_str(event.get()).map_err(|_| CannotCut)?;
    let mut members = members_of(event.get())?;
    let is_data = |name: &str| matches!(name, "data" | "data_base64");
    let wants_data = paths.child(is_data).is_some();
    let decoded;
    let data = match (parts.data, parts.data_base64) {
        (None, None) => return cut_members(members, paths),
        (Some(_), Some(_)) if wants_data => return Err(CannotCut),
        (Some(data), _) => Some(data),
        (None, Some(_)) if paths.take_all_of("data_base64") => return cut_members(members, paths),
        (None, Some(encoded)) => {
            decoded = cloud_event::from_base64(encoded).unwrap_or_default();
            serde_json::from_slice(without_bom(&decoded)).ok()
        }
    };

    let in_event: HashSet<_> =
        members.iter().map(|(name, _)| name.as_str()).chain(cloud_event::MEMBERS).chain(["data"]).collect();
    if paths.each().any(|view| misses_data(&view, &in_event, data)) {
        return Err(CannotCut);
    }
    if wants_data {
        let inside = paths.child(|step| step == "data").ok_or(CannotCut)?;
        // XML is a string here.
        let data = data.filter(|data| inside.take_all() || !data.get().starts_with('"')).ok_or(CannotCut)?;
        let place = members.iter().position(|(name, _)| is_data(name)).ok_or(CannotCut)?;
        members.retain(|(name, _)| !is_data(name));
        members.insert(place, ("data".to_owned(), data));
    }
    cut_members(members, paths)
}

/// Whether `view` names some of a structured event's data only as for binary mode. `data` is `None` if it is no JSON.
fn misses_data(view: &Paths<'_>, in_event: &HashSet<&str>, data: Option<&RawValue>) -> bool {
    let Some(as_binary) = view.except(|name| in_event.contains(name)) else { return false };
    let as_structured = view.child(|step| step == "data");
    match data.filter(|data| data.get().starts_with('{')) {
        Some(object) => finds_more(object, &as_binary, as_structured.as_ref()),
        None => as_structured.is_none(),
    }
}

/// The body is the event's data, and its attributes are headers.
pub fn cut_binary(envelope: &Envelope, data: &RawValue, paths: &Paths<'_>) -> Result<String, CannotCut> {
    let text = cut_value(data, paths)?.ok_or(CannotCut)?;
    let has_own_data = || members_of(data.get()).is_ok_and(|members| members.iter().any(|(name, _)| name == "data"));
    let misses_data = |view: Paths<'_>| {
        view.child(|step| step == "data").is_some_and(|as_structured| finds_more(data, &as_structured, Some(&view)))
    };
    let is_in_no_body = |name: &str| name == "data_base64" || envelope.headers.contains_key(&format!("ce-{name}"));
    let wants_only_the_event = |view: Paths<'_>| {
        let is_of_event = |name: &str| name == "data" || is_in_no_body(name);
        !view.take_all() && view.child(is_in_no_body).is_some() && view.except(is_of_event).is_none()
    };
    if (is_empty(&text) && paths.each().any(wants_only_the_event))
        || (paths.each().any(misses_data) && (is_empty(&text) || !has_own_data()))
    {
        return Err(CannotCut);
    }
    Ok(text)
}

/// Whether `paths` find something in `data` that `others` do not.
fn finds_more(data: &RawValue, paths: &Paths<'_>, others: Option<&Paths<'_>>) -> bool {
    let found = |paths: &Paths<'_>| cut_value(data, paths).ok().flatten().filter(|text| !is_empty(text));
    found(paths) != others.and_then(|others| found(&paths.and(others)))
}

fn is_empty(text: &str) -> bool {
    matches!(text, "{}" | "[]")
}
