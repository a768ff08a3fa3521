//! The metaservices, answered from what is registered.

use std::collections::BTreeSet;

use http::request::Parts;
use http::{HeaderMap, HeaderValue, Uri};
use roxmltree::Document;
use serde_json::{Value, json};

use super::super::http::Answer;
use super::super::listener::Response;
use super::fault::{escape, finish};
use super::ids::Id;
use super::management::documents::download;
use super::{Fault, Settings, State};

const JSON_FIELDS: [&str; 5] = ["xroad_instance", "member_class", "member_code", "subsystem_code", "service_code"];
const XML_FIELDS: [&str; 5] = ["xRoadInstance", "memberClass", "memberCode", "subsystemCode", "serviceCode"];
const XROAD: &str = "http://x-road.eu/xsd/xroad.xsd";
const NAMESPACES: &str = r#"xmlns:xrd="http://x-road.eu/xsd/xroad.xsd" xmlns:id="http://x-road.eu/xsd/identifiers""#;

/// The instance that the gateway itself belongs to.
const OWN_INSTANCE: &str = "DEV";

/// What a service was registered from.
#[derive(Clone)]
pub struct Described {
    /// `REST`, `OPENAPI3` or `WSDL`.
    pub kind: String,
    pub url: String,
    pub endpoints: Vec<(String, String)>,
}

pub fn list_clients(settings: &Settings, request: &Parts) -> Result<Response, Fault> {
    let instance = parameter(&request.uri, "xRoadInstance").unwrap_or(OWN_INSTANCE);
    let ids: BTreeSet<_> =
        settings.clients.keys().filter(|id| id.0[0] == instance).flat_map(|id| [id.prefix(3), id.clone()]).collect();
    if ids.is_empty() && instance != OWN_INSTANCE {
        let message = format!("Shared params for instance identifier {instance} not found");
        return Err(Fault::client_proxy("InternalError", &message));
    }
    let accept = request.headers.get("accept").and_then(|value| value.to_str().ok());
    if accept.is_some_and(|accept| accept.contains("application/json")) {
        let members: Vec<_> = ids.iter().map(client_json).collect();
        let body = json!({ "member": members }).to_string();
        return Ok(finish(http::Response::builder(), "application/json", body));
    }
    let members: String = ids.iter().map(client_xml).collect();
    let body = format!("<xrd:clientList {NAMESPACES}>{members}</xrd:clientList>");
    Ok(finish(http::Response::builder(), "text/xml", body))
}

/// The answer if `called` is a REST metaservice. None of them needs a right.
pub async fn rest(state: &State, client: &Id, called: &Id, uri: &Uri) -> Result<Option<Answer>, Fault> {
    let body = match called.0[4].as_str() {
        "listMethods" => rest_services(&state.settings.lock(), called, None),
        "allowedMethods" => rest_services(&state.settings.lock(), called, Some(client)),
        "getOpenAPI" => {
            let code = parameter(uri, "serviceCode").unwrap_or_default();
            let mut document: Value = serde_json::from_str(&document(state, called, code, "OPENAPI3").await?).unwrap();
            for server in document["servers"].as_array_mut().into_iter().flatten() {
                server["url"] = server["url"].as_str().unwrap().parse::<Uri>().unwrap().path().into();
            }
            document
        }
        _ => return Ok(None),
    };
    let mut headers = HeaderMap::new();
    headers.insert("content-type", HeaderValue::from_static("application/json"));
    Ok(Some(Answer { status: 200, headers, body: body.to_string().into() }))
}

fn rest_services(settings: &Settings, called: &Id, only_for: Option<&Id>) -> Value {
    let mut services = Vec::new();
    for (id, (service, _)) in settings.services.iter().filter(|(id, _)| id.0[..4] == called.0[..4]) {
        let described = settings.descriptions.get(id);
        let kind = described.map_or("REST", |described| &described.kind);
        if kind == "WSDL" || only_for.is_some_and(|client| !service.allows(client)) {
            continue;
        }
        let endpoints = described.iter().flat_map(|described| &described.endpoints);
        let mut entry = id_json(id);
        entry["service_type"] = kind.trim_end_matches('3').into();
        entry["endpoint_list"] = endpoints.map(|(method, path)| json!({ "method": method, "path": path })).collect();
        services.push(entry);
    }
    json!({ "service": services })
}

/// The answer if `called` is the SOAP metaservice `listMethods` or `getWsdl`.
pub async fn soap(state: &State, request: &Document<'_>, called: &Id) -> Result<Option<Response>, Fault> {
    let operation = called.0.last().unwrap().as_str();
    if operation == "listMethods" {
        let settings = state.settings.lock();
        let own = settings.descriptions.iter().filter(|(id, it)| id.0[..4] == called.0[..4] && it.kind == "WSDL");
        let services: String = own.map(|(id, _)| id_xml("service", id)).collect();
        return Ok(Some(finish(http::Response::builder(), "text/xml", envelope(request, operation, &services))));
    }
    if operation != "getWsdl" {
        return Ok(None);
    }
    let code = request.descendants().find(|node| node.has_tag_name((XROAD, "serviceCode")));
    let code = code.and_then(|node| node.text()).unwrap_or_default();
    let wsdl = document(state, called, code, "WSDL").await?;
    let (before, rest) = wsdl.split_once(":address location=\"").unwrap();
    let after = rest.split_once('"').unwrap().1;
    let answer = envelope(request, operation, &format!("<xrd:serviceCode>{}</xrd:serviceCode>", escape(code)));
    let body = format!(
        "--xroad\r\ncontent-type:text/xml; charset=UTF-8\r\n\r\n{answer}\r\n\
         --xroad\r\ncontent-type:text/xml\r\n\r\n\
         {before}:address location=\"http://example.org/xroad-endpoint\"{after}\r\n--xroad--\r\n"
    );
    Ok(Some(finish(http::Response::builder(), "multipart/related; type=\"text/xml\"; boundary=xroad", body)))
}

/// The request's envelope, with a hash after its `id` and the answer in its body.
fn envelope(request: &Document<'_>, operation: &str, content: &str) -> String {
    let text = request.input_text();
    let after_id = request.descendants().find(|node| node.has_tag_name((XROAD, "id"))).unwrap().range().end;
    let wrapper = request.descendants().find(|node| node.has_tag_name((XROAD, operation))).unwrap().range();
    let algorithm = "http://www.w3.org/2001/04/xmlenc#sha512";
    format!(
        "{}<requestHash xmlns=\"{XROAD}\" algorithmId=\"{algorithm}\">aGFzaA==</requestHash>{}\
         <xrd:{operation}Response {NAMESPACES}>{content}</xrd:{operation}Response>{}",
        &text[..after_id],
        &text[after_id..wrapper.start],
        &text[wrapper.end..]
    )
}

/// Fetches the description of the provider's service `code`, which must be of this kind.
async fn document(state: &State, called: &Id, code: &str, kind: &str) -> Result<String, Fault> {
    let id = Id([&called.0[..4], &[code.to_owned()]].concat());
    let described = state.settings.lock().descriptions.get(&id).cloned();
    let failed = |message: &str| Fault::server_proxy("InternalError", message);
    match described {
        Some(described) if described.kind == kind => {
            let text = download(&state.identity, &described.url.parse().unwrap()).await;
            text.ok_or_else(|| failed("The description cannot be fetched"))
        }
        Some(described) => Err(failed(&format!("Invalid service type: {}", described.kind))),
        None => Err(Fault::server_proxy("UnknownService", &format!("Unknown service: {}", id.labelled()))),
    }
}

fn parameter<'a>(uri: &'a Uri, name: &str) -> Option<&'a str> {
    uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

fn id_json(id: &Id) -> Value {
    let parts = JSON_FIELDS.into_iter().zip(id.0.iter().map(String::as_str));
    parts.chain([("object_type", id.object_type())]).collect()
}

/// A subsystem's name is optional, and none has one here.
fn client_json(id: &Id) -> Value {
    json!({ "id": id_json(id), "name": member_name(id) })
}

fn id_xml(tag: &str, id: &Id) -> String {
    let element = |(field, part): (&&str, &String)| format!("<id:{field}>{}</id:{field}>", escape(part));
    let parts: String = XML_FIELDS.iter().zip(&id.0).map(element).collect();
    format!("<xrd:{tag} id:objectType=\"{}\">{parts}</xrd:{tag}>", id.object_type())
}

fn client_xml(id: &Id) -> String {
    format!("<xrd:member>{}<xrd:name>{}</xrd:name></xrd:member>", id_xml("id", id), escape(&member_name(id)))
}

pub fn member_name(id: &Id) -> String {
    format!("Member {}", id.0[2])
}
