//! One call's way through the consumer's server and then the provider's.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;

use super::super::http::{Answer, Client};
use super::super::listener::{self, Peer, Response, full};
use super::super::tls::Pins;
use super::ids::Id;
use super::{Call, Fault, Service, Spelling, State, headers, metadata, path, soap};

/// Jetty's 8 KiB leaves some bytes uncounted. This is the largest head recorded to pass.
const REQUEST_HEAD_MAX: usize = 8254;
const RESPONSE_HEAD_MAX: usize = 8192;
const BODY_MAX: usize = 10 * 1024 * 1024;
const TOO_LARGE: &str = "Message size exceeds maximum loggable size";
const METHODS: [&str; 8] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE"];

pub async fn handle(state: Arc<State>, request: http::Request<Incoming>, peer: Peer) -> io::Result<Response> {
    let _under_way = state.gauge.enter();
    let (head, body) = request.into_parts();
    let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
    // In a task of its own, since a real call goes on to the provider even if its caller leaves.
    let response = tokio::spawn(async move { route(&state, &head, body, &peer).await }).await?;
    response.ok_or_else(|| io::Error::other("closing without an answer"))
}

/// `None` closes the connection without an answer.
async fn route(state: &State, head: &Parts, body: Bytes, peer: &Peer) -> Option<Response> {
    let (own, remote, delay, is_expired) = {
        let settings = state.settings.lock();
        (settings.own_spelling, settings.remote_spelling, settings.delay, settings.is_configuration_expired)
    };
    let line = format!("{} {} HTTP/1.1", head.method, head.uri);
    if headers::head_size(&line, &head.headers) > REQUEST_HEAD_MAX {
        return Some(jetty_page(431, "Request Header Fields Too Large"));
    }
    if let Some(reason) = path::jetty_objection(head.uri.path()).filter(|_| own == Spelling::Current) {
        return Some(jetty_page(400, reason));
    }
    if !head.uri.path().starts_with("/r1/") {
        let outcome =
            if is_expired { Err(Fault::configuration_expired()) } else { outside_rest(state, head, body, peer).await };
        return Some(outcome.unwrap_or_else(|fault| fault.soap(own)));
    }
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    let outcome = if is_expired { Err(Fault::configuration_expired()) } else { relay(state, head, body, peer).await };
    outcome.unwrap_or_else(|fault| Some(fault.rest(&head.headers, own, remote)))
}

/// Whatever fails here is a SOAP fault.
async fn outside_rest(state: &State, head: &Parts, body: Bytes, peer: &Peer) -> Result<Response, Fault> {
    if head.method == "GET" && head.uri.path() == "/listClients" {
        return metadata::list_clients(&state.settings.lock(), head);
    }
    if head.method == "GET" {
        return Err(Fault::new("Client.InvalidHttpMethod", "Must use POST request method instead of GET"));
    }
    if soap::is_soap(head) {
        return soap::relay(state, head, body, peer).await;
    }
    let media_type = head.headers.get("content-type").and_then(|value| value.to_str().ok());
    Err(Fault::new("Client.InvalidContentType", &format!("Invalid content type: {}", media_type.unwrap_or("null"))))
}

async fn relay(state: &State, head: &Parts, body: Bytes, peer: &Peer) -> Result<Option<Response>, Fault> {
    let (own, remote) = {
        let settings = state.settings.lock();
        (settings.own_spelling, settings.remote_spelling)
    };
    if !METHODS.contains(&head.method.as_str()) {
        let verb = format!("ee.ria.xroad.common.message.RestRequest.Verb.{}", head.method);
        return Err(Fault::client_proxy("InternalError", &format!("No enum constant {verb}")));
    }
    let (service, rest) = split_path(head.uri.path())?;
    let client = claimed_client(&head.headers)?;
    headers::check_identifiers(&head.headers)?;
    authenticate(state, &client, peer)?;
    headers::check_loggable(&head.headers)?;
    if body.len() > BODY_MAX {
        return Err(Fault::wrapped(&format!("logging_failed: {TOO_LARGE}")));
    }
    let call = Call {
        client: client.to_string(),
        service: service.to_string(),
        method: head.method.to_string(),
        headers: head.headers.clone(),
        body,
    };
    let injected = state.injector.lock()(&call);
    if let Some(fault) = injected.clone().filter(|fault| !fault.after_delivery) {
        return Err(fault);
    }

    let owner_certificates = find_provider(state, &service)?;
    path::check_query(&head.uri)?;
    let sent = headers::towards_provider(&call);
    let listing = metadata::rest(state, &client, &service, &head.uri).await?;
    let answer = match listing {
        Some(listing) => listing,
        None => {
            let (entry, http) = find_service(state, &client, &service)?;
            if remote == Spelling::Current {
                path::check_access(&service, rest)?;
            }
            let pins = if entry.ssl_auth { owner_certificates } else { Pins::any() };
            let path = provider_path(entry.url.path(), rest, head.uri.query());
            ask_provider(state, &http, &pins, &path, &call, &sent).await?
        }
    };
    injected.map_or_else(|| Ok(pass_back(&call, &sent, answer, own)), Err)
}

/// The service, and the rest of the path from its first `/`.
fn split_path(path: &str) -> Result<(Id, &str), Fault> {
    let path = &path["/r1/".len()..];
    let end = path.match_indices('/').nth(4).map_or(path.len(), |(index, _)| index);
    let service = Id::parse(&path[..end]).filter(|id| id.0.len() == 5);
    let invalid = || Fault::client_proxy("InternalError", "Invalid request URI");
    Ok((service.ok_or_else(invalid)?, &path[end..]))
}

/// Each `X-Road-Client` must parse, and the last one counts.
fn claimed_client(headers: &HeaderMap) -> Result<Id, Fault> {
    let mut last = None;
    for value in headers.get_all("x-road-client") {
        let id = value.to_str().ok().and_then(Id::parse).filter(|id| id.0.len() < 5);
        last = Some(id.ok_or_else(|| Fault::client_proxy("InternalError", "Invalid Client Id"))?);
    }
    let missing = "The client identifier is missing";
    last.ok_or_else(|| Fault::client_proxy("InvalidClientIdentifier", missing))
}

pub(super) fn authenticate(state: &State, client: &Id, peer: &Peer) -> Result<(), Fault> {
    let name = client.labelled();
    let Some(entry) = state.settings.lock().clients.get(client).cloned() else {
        return Err(Fault::client_proxy("UnknownMember", &format!("Client '{name}' not found")));
    };
    // The internal certificate is good for every client.
    let is_internal = peer.as_ref() == Some(&state.identity.certificate);
    if !entry.must_present_certificate || is_internal || entry.certificates.allow(peer.as_ref()) {
        return Ok(());
    }
    let problem = match peer {
        None => "specifies HTTPS but did not supply TLS certificate",
        Some(_) => "TLS certificate does not match any IS certificates",
    };
    Err(Fault::client_proxy("SslAuthenticationFailed", &format!("Client ({name}) {problem}")))
}

/// The certificates of the service's owner.
pub(super) fn find_provider(state: &State, service: &Id) -> Result<Pins, Fault> {
    let (settings, owner) = (state.settings.lock(), service.prefix(4));
    if let Some(entry) = settings.clients.get(&owner) {
        return Ok(entry.certificates.clone());
    }
    // Services without their owner stand for a server that is listed but has not registered it.
    Err(if settings.services.keys().any(|id| id.prefix(4) == owner) {
        let message = format!("Client '{}' not found", owner.labelled());
        Fault::server_proxy("ServiceFailed.UnknownMember", &message)
    } else {
        let name = service.labelled();
        let message = format!("Could not find addresses for service provider \"{name}\"");
        Fault::client_proxy("UnknownMember", &message)
    })
}

pub(super) fn find_service(state: &State, client: &Id, id: &Id) -> Result<(Service, Client), Fault> {
    let name = id.labelled();
    let Some((service, http)) = state.settings.lock().services.get(id).cloned() else {
        return Err(Fault::server_proxy("UnknownService", &format!("Unknown service: {name}")));
    };
    if !service.allows(client) {
        return Err(Fault::server_proxy("AccessDenied", &format!("Request is not allowed: {name}")));
    }
    if let Some(notice) = &service.disabled {
        let message = format!("Service {name} is disabled: {notice}");
        return Err(Fault::server_proxy("ServiceDisabled", &message));
    }
    Ok((service, http))
}

/// Escapes and dot segments stay as they are; only `//` is collapsed.
fn provider_path(base: &str, rest: &str, query: Option<&str>) -> String {
    let mut path = format!("{base}{rest}");
    while path.contains("//") {
        path = path.replace("//", "/");
    }
    query.map_or(path.clone(), |query| format!("{path}?{query}"))
}

async fn ask_provider(
    state: &State,
    http: &Client,
    pins: &Pins,
    path: &str,
    call: &Call,
    headers: &HeaderMap,
) -> Result<Answer, Fault> {
    let timeout = state.settings.lock().service_timeout;
    let mut request = http.request(&call.method, path).limits(timeout, BODY_MAX as u64);
    for (name, value) in headers {
        request = request.header(name.as_str(), value);
    }
    if ["POST", "PUT", "PATCH"].contains(&call.method.as_str()) {
        request = request.body(&call.body);
    }
    let fault = |error: io::Error| match error.kind() {
        ErrorKind::ConnectionRefused => {
            let (address, ip) = (http.address, http.address.ip());
            let message = format!("Connect to {address} [/{ip}] failed: Connection refused");
            Fault::server_proxy("NetworkError", &message)
        }
        ErrorKind::TimedOut => Fault::server_proxy("IOError", "Read timed out"),
        ErrorKind::UnexpectedEof => Fault::server_proxy("IOError", "The target server failed to respond"),
        ErrorKind::FileTooLarge => Fault::server_proxy("LoggingFailed", TOO_LARGE),
        _ => Fault::server_proxy("IOError", &error.to_string()),
    };
    let connected = tokio::time::timeout(timeout, http.connection()).await;
    let connection = connected.map_err(io::Error::from).flatten().map_err(fault)?;
    if !pins.allow(connection.peer.as_ref()) {
        let message = "Server certificate is not trusted";
        return Err(Fault::server_proxy("SslAuthenticationFailed", message));
    }
    request.send_on(connection).await.map_err(fault)
}

fn pass_back(call: &Call, sent: &HeaderMap, answer: Answer, release: Spelling) -> Option<Response> {
    let headers = headers::towards_consumer(call, sent, &answer.headers, release);
    let (status, length) = (StatusCode::from_u16(answer.status).unwrap(), answer.body.len());
    let start = format!("HTTP/1.1 {status}\r\ncontent-length: {length}");
    if headers::head_size(&start, &headers) > RESPONSE_HEAD_MAX {
        return (release == Spelling::Old).then(|| closing(500).body(full("")).unwrap());
    }
    Some(listener::response(answer.status, headers, full(answer.body)))
}

fn jetty_page(status: u16, reason: &str) -> Response {
    let page = format!("<h1>Bad Message {status}</h1><pre>reason: {reason}</pre>");
    closing(status).header("content-type", "text/html;charset=iso-8859-1").body(full(page)).unwrap()
}

/// Jetty's own refusals, which have no `X-Road-Error`.
fn closing(status: u16) -> http::response::Builder {
    http::Response::builder().status(status).header("connection", "close")
}
