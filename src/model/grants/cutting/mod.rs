//! Cutting a JSON body down to a view's fields. Values are copied as text, so they stay exactly as published.

mod events;

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use self::events::{cut_batch, cut_binary, cut_structured};
use super::Pointer;
use crate::{
    model::{
        Message,
        cloud_event::{self, Format},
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

    /// Less those that start with such a name.
    fn except(&self, is_left_out: impl Fn(&str) -> bool) -> Option<Self> {
        self.after(|path| path.first().is_some_and(|first| !is_left_out(first)).then_some(*path))
    }

    fn each(&self) -> impl Iterator<Item = Self> {
        self.0.iter().map(|paths| Self(vec![paths.clone()]))
    }

    /// For only what both have.
    fn and(&self, other: &Self) -> Self {
        Self([&self.0[..], &other.0].concat())
    }

    fn after(&self, step: impl Fn(&&'a [String]) -> Option<&'a [String]>) -> Option<Self> {
        let of_view = |paths: &Vec<&'a [String]>| Some(paths.iter().filter_map(&step).collect::<Vec<_>>());
        self.0.iter().map(|paths| of_view(paths).filter(|left| !left.is_empty())).collect::<Option<_>>().map(Self)
    }

    fn take_all(&self) -> bool {
        self.0.iter().all(|paths| paths.iter().any(|path| path.is_empty()))
    }

    fn take_all_of(&self, member: &str) -> bool {
        self.child(|step| step == member).is_some_and(|inside| inside.take_all())
    }
}

/// The JSON that has only what all of `views` list.
pub fn cut(message: &Message, views: &[&[Pointer]]) -> Result<String, CannotCut> {
    let decoded = cloud_event::decoded(&message.envelope, &message.body).map_err(|_| CannotCut)?;
    let is_binary_event = message.envelope.headers.contains_key("ce-specversion");
    // An event need not have data.
    let json = if is_binary_event && decoded.is_empty() { b"{}" } else { without_bom(&decoded) };
    let root: &RawValue = serde_json::from_slice(json).map_err(|_| CannotCut)?;
    let paths = Paths(views.iter().map(|fields| fields.iter().map(Pointer::segments).collect()).collect());
    let text = match Format::of(&message.envelope) {
        Some(Format::Json) => cut_structured(root, &paths.in_event(0).ok_or(CannotCut)?)?,
        Some(Format::JsonBatch) => cut_batch(root, &paths)?,
        _ if is_binary_event => cut_binary(&message.envelope, root, &paths)?,
        _ => cut_value(root, &paths)?.ok_or(CannotCut)?,
    };
    // A compressed body may grow past what a gateway carries.
    if text.len() > message.body.len().max(CARRIED_BYTES_MAX * 2 / 3) { Err(CannotCut) } else { Ok(text) }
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
