//! A SOAP call's way through both servers. It reads UTF-8 or else ISO-8859-1, and ignores service versions.

use bytes::Bytes;
use http::request::Parts;
use roxmltree::{Document, Node};

use super::super::listener::{Peer, Response};
use super::fault::finish;
use super::ids::Id;
use super::relay::{authenticate, find_provider, find_service};
use super::{Fault, State};

const ENVELOPE: &str = "http://schemas.xmlsoap.org/soap/envelope/";
const XROAD: &str = "http://x-road.eu/xsd/xroad.xsd";
const IDENTIFIERS: &str = "http://x-road.eu/xsd/identifiers";
const ID_PARTS: [&str; 5] = ["xRoadInstance", "memberClass", "memberCode", "subsystemCode", "serviceCode"];

pub fn is_soap(head: &Parts) -> bool {
    let media_type = head.headers.get("content-type").map_or(&[][..], |value| value.as_bytes());
    head.method == "POST" && (media_type.starts_with(b"text/xml") || media_type.starts_with(b"multipart/related"))
}

pub async fn relay(state: &State, head: &Parts, body: Bytes, peer: &Peer) -> Result<Response, Fault> {
    let text = String::from_utf8(body.to_vec()).unwrap_or_else(|_| body.iter().copied().map(char::from).collect());
    // This also finds the envelope in a multipart body with no other part.
    let envelope = text.find('<').zip(text.rfind('>')).and_then(|(start, end)| text.get(start..=end));
    let request = Document::parse(envelope.unwrap_or_default());
    let request = request.map_err(|error| Fault::new("Client.InvalidSoap", &error.to_string()))?;
    let (client, service) = (id(&request, "client")?, id(&request, "service")?);
    let wrapper = part(&request, "Body").and_then(|body| body.first_element_child());
    if !wrapper.is_some_and(|wrapper| wrapper.tag_name().name().starts_with(service.0.last().unwrap())) {
        return Err(Fault::new("Client.InconsistentHeaders", "Service code does not match in header and body"));
    }
    authenticate(state, &client, peer)?;
    let certificates = find_provider(state, &service)?;
    if let Some(answer) = super::metadata::soap(state, &request, &service).await? {
        return Ok(answer);
    }
    let (entry, http) = find_service(state, &client, &service)?;

    let mut forward = http.post(entry.url.path()).chunked(&body);
    for name in ["content-type", "soapaction"] {
        forward = head.headers.get_all(name).iter().fold(forward, |forward, value| forward.header(name, value));
    }
    // Whatever its bytes are.
    if head.headers["content-type"].as_bytes().starts_with(b"text/xml") {
        forward = forward.set_header("content-type", "text/xml; charset=UTF-8");
    }
    let failed = |error: std::io::Error| Fault::server_proxy("ServiceFailed.NetworkError", &error.to_string());
    let connection = http.connection().await.map_err(failed)?;
    if entry.ssl_auth && !certificates.allow(connection.peer.as_ref()) {
        return Err(Fault::server_proxy("SslAuthenticationFailed", "Server certificate is not trusted"));
    }
    let answer = forward.send_on(connection).await.map_err(failed)?;
    if ![200, 500].contains(&answer.status) {
        let message = format!("Server responded with error {}", answer.status);
        return Err(Fault::server_proxy("ServiceFailed.HttpError", &message));
    }
    Ok(finish(http::Response::builder(), "text/xml", pass_back(&request, &answer.text())?))
}

fn pass_back(request: &Document<'_>, text: &str) -> Result<String, Fault> {
    let answer = Document::parse(text);
    let answer = answer.map_err(|error| Fault::server_proxy("ServiceFailed.InvalidSoap", &error.to_string()))?;
    if answer.descendants().any(|node| node.has_tag_name((ENVELOPE, "Fault"))) {
        return Ok(text.into());
    }
    // The protocol asks for every element, though real servers compare only some.
    if header_outline(request) != header_outline(&answer) {
        let message = "Response from server proxy is not consistent with request";
        return Err(Fault::client_proxy("ServiceFailed.InconsistentResponse", message));
    }
    let (before, after) = text.split_at(part(&answer, "Header").unwrap().last_child().unwrap().range().end);
    let algorithm = "http://www.w3.org/2001/04/xmlenc#sha512";
    Ok(format!(r#"{before}<requestHash xmlns="{XROAD}" algorithmId="{algorithm}">aGFzaA==</requestHash>{after}"#))
}

/// The names, attributes and texts in the header, whatever their prefixes, less any `requestHash`.
fn header_outline(document: &Document<'_>) -> Vec<String> {
    let elements = part(document, "Header").into_iter().flat_map(|header| header.children()).filter(Node::is_element);
    let nodes = elements.filter(|node| !node.has_tag_name((XROAD, "requestHash"))).flat_map(|node| node.descendants());
    nodes
        .map(|node| format!("{:?} {:?} {:?}", node.tag_name(), node.attributes().collect::<Vec<_>>(), node.text()))
        .collect()
}

fn part<'a, 'i>(document: &'a Document<'i>, name: &str) -> Option<Node<'a, 'i>> {
    document.root_element().children().find(|node| node.has_tag_name((ENVELOPE, name)))
}

fn id(document: &Document<'_>, name: &str) -> Result<Id, Fault> {
    let element =
        part(document, "Header").and_then(|header| header.children().find(|it| it.has_tag_name((XROAD, name))));
    let text = |part| element?.children().find(|node| node.has_tag_name((IDENTIFIERS, part)))?.text();
    let parts: Vec<_> = ID_PARTS.into_iter().filter_map(text).map(String::from).collect();
    let missing = || Fault::new("Client.MissingHeaderField", &format!("Required field '{name}' is missing"));
    (parts.len() >= if name == "service" { 4 } else { 3 }).then_some(Id(parts)).ok_or_else(missing)
}
