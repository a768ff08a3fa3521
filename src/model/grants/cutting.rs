//! Cutting a JSON body down to a view's fields. Values are copied as text, so they stay exactly as published.

use std::collections::{BTreeMap, HashSet};

use serde_json::value::RawValue;

use super::Pointer;
use crate::{
    model::{
        Message,
        cloud_event::{self, Format, JsonEvent},
        without_bom,
    },
    protocol::xroad::CARRIED_BYTES_MAX,
};

/// It says no more, since the subscriber is told.
#[derive(Debug)]
pub struct CannotCut;

/// For each view, the rest of each of its pointers that leads through one value.
struct Paths<'a>(Vec<Vec<&'a [String]>>);

impl<'a> Paths<'a> {
    /// Those that go on into a member or an element. `None` if some view does not have it.
    fn child(&self, is_step: impl Fn(&str) -> bool) -> Option<Self> {
        let step = |path: &&'a [String]| match path.split_first() {
            Some((first, rest)) => is_step(first).then_some(rest),
            None => Some(*path),
        };
        self.after(step)
    }

    /// For an event of a batch. A pointer that starts with a name is for each event.
    fn in_event(&self, index: usize) -> Option<Self> {
        let step = |path: &&'a [String]| match path.split_first() {
            Some((first, rest)) if first == "*" => Some(rest),
            Some((first, rest)) if first.parse::<usize>().is_ok() => (first.parse() == Ok(index)).then_some(rest),
            _ => Some(*path),
        };
        self.after(step)
    }

    fn after(&self, step: impl Fn(&&'a [String]) -> Option<&'a [String]>) -> Option<Self> {
        let of_view = |paths: &Vec<&'a [String]>| Some(paths.iter().filter_map(&step).collect::<Vec<_>>());
        self.0.iter().map(|paths| of_view(paths).filter(|left| !left.is_empty())).collect::<Option<_>>().map(Self)
    }

    fn take_all(&self) -> bool {
        self.0.iter().all(|paths| paths.iter().any(|path| path.is_empty()))
    }
}

/// The JSON that has only what all of `views` list.
pub fn cut(message: &Message, views: &[&[Pointer]]) -> Result<String, CannotCut> {
    let decoded = cloud_event::decoded(&message.envelope, &message.body).map_err(|_| CannotCut)?;
    let root: &RawValue = serde_json::from_slice(without_bom(&decoded)).map_err(|_| CannotCut)?;
    let paths = Paths(views.iter().map(|fields| fields.iter().map(Pointer::segments).collect()).collect());
    let text = match Format::of(&message.envelope) {
        Some(Format::Json) => cut_event(root, &paths.in_event(0).ok_or(CannotCut)?)?,
        Some(Format::JsonBatch) => cut_batch(root, &paths)?,
        _ if message.envelope.headers.contains_key("ce-specversion") => cut_data(root, &paths)?,
        _ => cut_value(root, &paths)?.ok_or(CannotCut)?,
    };
    // A compressed body may grow past what a gateway carries.
    if text.len() > message.body.len().max(CARRIED_BYTES_MAX * 2 / 3) { Err(CannotCut) } else { Ok(text) }
}

/// A structured CloudEvent. Its data is at `/data`, also if it came in base64.
fn cut_event(event: &RawValue, paths: &Paths<'_>) -> Result<String, CannotCut> {
    if paths.take_all() {
        return Ok(event.get().to_owned());
    }
    let parts: JsonEvent<'_> = serde_json::from_str(event.get()).map_err(|_| CannotCut)?;
    let decoded = parts.data_base64.and_then(cloud_event::from_base64);
    let data = parts.data.or_else(|| serde_json::from_slice(without_bom(decoded.as_ref()?)).ok());
    // Such as XML, which is a string here.
    let is_opaque = data.map_or(parts.data_base64.is_some(), |data| data.get().starts_with('"'));
    let mut members = members_of(event.get())?;
    let into = |member: &str| paths.child(|step| step == member);
    match into("data") {
        _ if into("data_base64").is_some() && parts.data.is_none() => {}
        Some(inside) if is_opaque && !inside.take_all() => return Err(CannotCut),
        Some(_) if parts.data.is_none() && parts.data_base64.is_some() => {
            members.retain(|(name, _)| name != "data");
            for member in members.iter_mut().filter(|(name, _)| name == "data_base64") {
                *member = ("data".to_owned(), data.ok_or(CannotCut)?);
            }
        }
        Some(_) => {}
        None if is_for_binary_mode(paths, &members, data) => return Err(CannotCut),
        None => {}
    }
    cut_members(members, paths)
}

/// Whether the view names a field that an event has only in its data. The field would pass for missing.
fn is_for_binary_mode(paths: &Paths<'_>, event: &[(String, &RawValue)], data: Option<&RawValue>) -> bool {
    let in_event: HashSet<_> = event.iter().map(|(name, _)| name.as_str()).chain(cloud_event::MEMBERS).collect();
    let is_meant = |name: &str| !in_event.contains(name) && paths.child(|step| step == name).is_some();
    data.and_then(|data| members_of(data.get()).ok()).is_some_and(|data| data.iter().any(|(name, _)| is_meant(name)))
}

fn cut_batch(batch: &RawValue, paths: &Paths<'_>) -> Result<String, CannotCut> {
    let events: Vec<&RawValue> = serde_json::from_str(batch.get()).map_err(|_| CannotCut)?;
    let cut = |(index, event)| Some(cut_event(event, &paths.in_event(index)?));
    Ok(format!("[{}]", events.into_iter().enumerate().filter_map(cut).collect::<Result<Vec<_>, _>>()?.join(",")))
}

/// The body of a CloudEvent in binary mode. It must not pass for empty under a view that is written for structured ones.
fn cut_data(data: &RawValue, paths: &Paths<'_>) -> Result<String, CannotCut> {
    let is_empty = |text: &str| matches!(text, "{}" | "[]");
    let text = cut_value(data, paths)?.ok_or(CannotCut)?;
    if is_empty(&text)
        && let Some(as_structured) = paths.child(|step| step == "data")
        && cut_value(data, &as_structured)?.is_some_and(|found| !is_empty(&found))
    {
        return Err(CannotCut);
    }
    Ok(text)
}

/// `None` if the paths go on, but the value has no parts.
fn cut_value(value: &RawValue, paths: &Paths<'_>) -> Result<Option<String>, CannotCut> {
    let text = value.get();
    match text.as_bytes().first() {
        _ if paths.take_all() => Ok(Some(text.to_owned())),
        Some(b'{') => cut_members(members_of(text)?, paths).map(Some),
        Some(b'[') => cut_array(text, paths).map(Some),
        _ => Ok(None),
    }
}

/// In the publisher's order.
fn members_of(object: &str) -> Result<Vec<(String, &RawValue)>, CannotCut> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(object).map_err(|_| CannotCut)?;
    let mut members = Vec::from_iter(members);
    members.sort_unstable_by_key(|(_, value)| value.get().as_ptr());
    Ok(members)
}

fn cut_members(members: Vec<(String, &RawValue)>, paths: &Paths<'_>) -> Result<String, CannotCut> {
    let mut kept = Vec::new();
    for (name, value) in members {
        let Some(paths) = paths.child(|step| step == name) else { continue };
        // An object with none of the fields is left out, like a field that the message lacks.
        if let Some(cut) = cut_value(value, &paths)?.filter(|cut| paths.take_all() || cut != "{}") {
            kept.push(format!("{}:{cut}", serde_json::Value::from(name)));
        }
    }
    Ok(format!("{{{}}}", kept.join(",")))
}

fn cut_array(text: &str, paths: &Paths<'_>) -> Result<String, CannotCut> {
    let elements: Vec<&RawValue> = serde_json::from_str(text).map_err(|_| CannotCut)?;
    let mut kept = String::new();
    for (index, element) in elements.into_iter().enumerate() {
        let Some(paths) = paths.child(|step| step == "*" || step.parse() == Ok(index)) else { continue };
        if let Some(cut) = cut_value(element, &paths)? {
            kept.extend([if kept.is_empty() { "" } else { "," }, &cut]);
        }
    }
    Ok(format!("[{kept}]"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(body: &str, views: &[&str]) -> Option<String> {
        let views: Vec<Vec<Pointer>> =
            views.iter().map(|view| view.split(' ').map(|field| field.parse().unwrap()).collect()).collect();
        let paths = Paths(views.iter().map(|fields| fields.iter().map(Pointer::segments).collect()).collect());
        cut_value(serde_json::from_str(body).unwrap(), &paths).unwrap()
    }

    #[test]
    fn listed_fields_stay_as_published_and_in_order() {
        let body =
            r#"{"z":1.10,"name":"x","a/b":"\u00e4","kids":[{"year":1e3,"name":"y"},{"name":"z"},"w"],"o":{"p":1}}"#;
        let kept = r#"{"z":1.10,"a/b":"\u00e4","kids":[{"year":1e3},{}]}"#;
        assert_eq!(cut(body, &["/a~1b /z /kids/*/year /o/q /name/deeper"]).unwrap(), kept);
    }

    #[test]
    fn of_two_views_only_what_is_in_both_stays() {
        let body = r#"{"a":{"b":1,"c":2},"d":[{"e":1,"f":2},{"e":3}],"g":{"0":"x"},"h":4}"#;
        assert_eq!(cut(body, &["/a /d/*/e /g/* /h", "/a/b /d/1 /g/0"]).unwrap(), r#"{"a":{"b":1},"d":[{"e":3}]}"#);
    }

    #[test]
    fn a_body_without_parts_cannot_be_cut() {
        assert_eq!(cut(r#""a name""#, &["/a"]), None);
    }
}
