//! The metaservices, answered from what is registered.

use std::collections::BTreeSet;

use http::request::Parts;
use http::{HeaderMap, HeaderValue};
use serde_json::{Value, json};

use super::super::http::Answer;
use super::super::listener::Response;
use super::Settings;
use super::fault::{escape, finish};
use super::ids::Id;

const JSON_FIELDS: [&str; 5] = ["xroad_instance", "member_class", "member_code", "subsystem_code", "service_code"];
const XML_FIELDS: [&str; 4] = ["xRoadInstance", "memberClass", "memberCode", "subsystemCode"];

/// The instance that the gateway itself belongs to.
const OWN_INSTANCE: &str = "DEV";

pub fn list_clients(settings: &Settings, request: &Parts) -> Response {
    let mut query = request.uri.query().unwrap_or_default().split('&');
    let instance = query.find_map(|pair| pair.strip_prefix("xRoadInstance="));
    let ids: BTreeSet<_> = (settings.clients.keys())
        .filter(|id| id.0[0] == instance.unwrap_or(OWN_INSTANCE))
        .flat_map(|id| [id.prefix(3), id.clone()])
        .collect();
    let accept = request.headers.get("accept").and_then(|value| value.to_str().ok());
    if accept.is_some_and(|accept| accept.contains("application/json")) {
        let members: Vec<_> = ids.iter().map(client_json).collect();
        let body = json!({ "member": members }).to_string();
        return finish(http::Response::builder(), "application/json", body);
    }
    let members: String = ids.iter().map(client_xml).collect();
    let body = format!(
        "<clientList xmlns=\"http://x-road.eu/xsd/xroad.xsd\" \
         xmlns:id=\"http://x-road.eu/xsd/identifiers\">{members}</clientList>"
    );
    finish(http::Response::builder(), "text/xml", body)
}

/// The answer if `called` is `listMethods` or `allowedMethods`.
pub fn list_methods(settings: &Settings, client: &Id, called: &Id) -> Option<Answer> {
    let all = match called.0[4].as_str() {
        "listMethods" => true,
        "allowedMethods" => false,
        _ => return None,
    };
    let services: Vec<_> = (settings.services.iter())
        .filter(|(id, (service, _))| id.0[..4] == called.0[..4] && (all || service.allows(client)))
        .map(|(id, _)| {
            let mut entry = id_json(id);
            entry["service_type"] = json!("REST");
            entry["endpoint_list"] = json!([{ "method": "*", "path": "**" }]);
            entry
        })
        .collect();
    let mut headers = HeaderMap::new();
    headers.insert("content-type", HeaderValue::from_static("application/json"));
    Some(Answer { status: 200, headers, body: json!({ "service": services }).to_string().into() })
}

fn id_json(id: &Id) -> Value {
    let parts = JSON_FIELDS.into_iter().zip(id.0.iter().map(String::as_str));
    parts.chain([("object_type", id.object_type())]).collect()
}

fn client_json(id: &Id) -> Value {
    let mut entry = json!({ "id": id_json(id), "name": name(id) });
    if let Some(subsystem) = id.0.get(3) {
        entry["subsystem_name"] = json!(subsystem);
    }
    entry
}

fn client_xml(id: &Id) -> String {
    let element = |(field, part): (&&str, &String)| format!("<id:{field}>{}</id:{field}>", escape(part));
    let parts: String = XML_FIELDS.iter().zip(&id.0).map(element).collect();
    let (kind, name) = (id.object_type(), escape(&name(id)));
    format!("<member><id id:objectType=\"{kind}\">{parts}</id><name>{name}</name></member>")
}

fn name(id: &Id) -> String {
    format!("Member {}", id.0[2])
}
