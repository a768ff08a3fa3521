//! `[[room.view]]`, and holding its pointers against the room's schemas.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use serde_json::Value;

use super::{grants::check_name, reader::Section, schema_paths::can_have, setting::Setting};
use crate::{
    model::grants::{Pointer, View},
    rooms::Room,
};

pub fn views(room: &Section<'_>) -> BTreeMap<String, Arc<View>> {
    let mut views = BTreeMap::new();
    for section in room.sections("view") {
        let fields: Option<Vec<Pointer>> = section.required("fields", "list JSON pointers, like [\"/event\"]");
        for (index, text) in fields.iter().flatten().map(Pointer::to_string).enumerate() {
            if text.contains(",/") || text.contains(" /") {
                let remedy = "for several, put each in quotes of its own";
                section.warn_of_item("fields", index, format!("{text:?} is one pointer; {remedy}"));
            }
        }
        let key = section.optional("key").unwrap_or(false);
        let Some(name) = section.required::<String>("name", "name the view") else { continue };
        section.check("name", check_name(&name));
        if [View::FULL, View::KEY_ONLY].contains(&name.as_str()) {
            section.fault("name", format!("{name:?} is built in; choose another name"));
        }
        let view = View { name: name.clone(), fields: Some(fields.unwrap_or_default()), key };
        if views.insert(name.clone(), Arc::new(view)).is_some() {
            section.fault("name", format!("{name:?} is declared twice; keep one"));
        }
    }
    views
}

/// A misspelt pointer would quietly leave its field out of every delivery.
pub fn check_pointers(section: &Section<'_>, room: &Room) {
    // Reading a faulty `view` again would report it twice.
    if room.views.is_empty() {
        return;
    }
    let granted = granted_types(room);
    let all = room.event_types.keys().collect();
    for section in section.sections("view") {
        let name = section.value("name").and_then(|name| String::read(name).ok()).unwrap_or_default();
        let fields = section.value("fields").and_then(|fields| Vec::<Pointer>::read(fields).ok()).unwrap_or_default();
        check_view(&section, room, &fields, granted.get(name.as_str()).unwrap_or(&all));
        section.skip_rest();
    }
}

/// For each view that a grant names, the declared types that are sent in it.
fn granted_types(room: &Room) -> HashMap<&str, BTreeSet<&String>> {
    let mut granted = HashMap::<_, BTreeSet<_>>::new();
    for grant in &room.grants {
        let Some(view) = &grant.terms.view else { continue };
        let named = &grant.terms.event_types.0;
        let types = granted.entry(view.name.as_str()).or_default();
        if !named.is_empty() {
            types.extend(named);
        } else if types.len() < room.event_types.len() {
            types.extend(room.event_types.keys());
        }
    }
    granted
}

fn check_view(section: &Section<'_>, room: &Room, fields: &[Pointer], granted: &BTreeSet<&String>) {
    let schemas: BTreeMap<_, _> =
        room.event_types.iter().filter_map(|(name, kind)| Some((name, &kind.schema.as_ref()?.document))).collect();
    let (described, undescribed): (Vec<_>, Vec<_>) = granted.iter().copied().partition(|it| schemas.contains_key(it));
    if described.is_empty() {
        return;
    }
    let is_for_events = fields.iter().any(|pointer| matches!(in_event(pointer), [data, ..] if data == "data"));
    let matches = |schema: &Value, pointer: &Pointer| {
        can_have(schema, pointer.segments())
            || match in_event(pointer) {
                [data, rest @ ..] if data == "data" => can_have(schema, rest),
                // Any other member is an extension, which no schema describes.
                [member] => is_for_events || crate::model::cloud_event::MEMBERS.contains(&member.as_str()),
                _ => false,
            }
    };
    for (index, pointer) in fields.iter().enumerate() {
        let having: Vec<_> = schemas.iter().filter(|(_, it)| matches(it, pointer)).map(|(name, _)| *name).collect();
        if having.iter().any(|name| granted.contains(name)) {
            continue;
        }
        let finding = format!("{:?} matches nothing in the schema of {}", pointer.to_string(), names(&described));
        if !undescribed.is_empty() {
            let remedy = format!("correct it, or give {} a `schema` that has it", names(&undescribed));
            section.warn_of_item("fields", index, format!("{finding}; {remedy}"));
        } else if !having.is_empty() {
            // An approval or a bridge may use the view for those, and narrowing a grant must not be held up.
            let cause = format!("only {} has it, which no grant with this view allows", names(&having));
            section.warn_of_item("fields", index, format!("{finding}; {cause}"));
        } else {
            let remedy = "correct it, or add the field to the schema. Write `*` for the elements of an array";
            section.fault_in_item("fields", index, format!("{finding}; {remedy}"));
        }
    }
}

/// A view cuts the whole body, but the schema of a structured CloudEvent describes its `data`. A batch is an array.
fn in_event(pointer: &Pointer) -> &[String] {
    match pointer.segments() {
        [each, rest @ ..] if each == "*" => rest,
        whole => whole,
    }
}

fn names(types: &[&String]) -> String {
    types.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(" or ")
}
