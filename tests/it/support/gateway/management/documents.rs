//! The services that a description gives, from the body of the call that adds or changes it.

use http::Uri;
use serde_json::Value;

use super::super::super::http::Client;
use super::super::super::pki::Identity;
use super::super::super::tls::{self, Pins, Profile};
use super::Gateway;

pub struct Document {
    pub codes: Vec<String>,
    pub service_url: String,
    /// An OpenAPI document's methods and paths, with `*` for each parameter.
    pub endpoints: Vec<(String, String)>,
}

/// As if the document said what a room's says.
pub fn assume(body: &Value) -> Option<Document> {
    let url = body["url"].as_str()?;
    let (codes, suffix) = match body["type"].as_str()? {
        "WSDL" => (vec!["subscribeRoom", "unsubscribeRoom"], "/wsdl"),
        "OPENAPI3" => (vec![body["rest_service_code"].as_str()?], "/openapi.json"),
        _ => (vec![body["rest_service_code"].as_str()?], ""),
    };
    let service_url = url.strip_suffix(suffix).unwrap_or(url).into();
    Some(Document { codes: codes.into_iter().map(String::from).collect(), service_url, endpoints: Vec::new() })
}

/// With the internal certificate, without `X-Road-Client`, and trusting any server.
fn client(own: &Identity, url: &Uri) -> Option<Client> {
    let tls = tls::client_config(Some(own), &Pins::any(), Profile::Gateway);
    Some(Client::new(url.authority()?.as_str().parse().ok()?, Some(tls)))
}

pub async fn download(own: &Identity, url: &Uri) -> Option<String> {
    let answer = client(own, url)?.get(url.path()).try_send().await.ok()?;
    (answer.status == 200).then(|| answer.text())
}

/// Whether a service's URL takes a connection.
pub async fn answers(own: &Identity, url: &str) -> bool {
    let Some(client) = url.parse().ok().and_then(|url| client(own, &url)) else { return false };
    client.connection().await.is_ok()
}

pub async fn fetch(gateway: &Gateway, body: &Value) -> Option<Document> {
    let kind = body["type"].as_str()?;
    if kind == "REST" {
        return assume(body);
    }
    let url: Uri = body["url"].as_str()?.parse().ok()?;
    let text = download(gateway.identity(), &url).await?;
    if kind == "WSDL" {
        return wsdl(&text);
    }
    let document: Value = serde_json::from_str(&text).ok()?;
    document["openapi"].as_str().filter(|version| version.starts_with("3.0."))?;
    let server = document["servers"][0]["url"].as_str()?;
    let service_url =
        if server.starts_with('/') { format!("https://{}{server}", url.authority()?) } else { server.into() };
    Some(Document { service_url, endpoints: endpoints(&document)?, ..assume(body)? })
}

fn endpoints(document: &Value) -> Option<Vec<(String, String)>> {
    let mut endpoints = Vec::new();
    for (path, item) in document["paths"].as_object()? {
        let segments: Vec<_> = path.split('/').map(|it| if it.starts_with('{') { "*" } else { it }).collect();
        let methods = item.as_object()?.iter().filter(|(_, operation)| operation.get("responses").is_some());
        endpoints.extend(methods.map(|(method, _)| (method.to_uppercase(), segments.join("/"))));
    }
    Some(endpoints)
}

fn wsdl(text: &str) -> Option<Document> {
    const WSDL: &str = "http://schemas.xmlsoap.org/wsdl/";
    const SOAP: &str = "http://schemas.xmlsoap.org/wsdl/soap/";
    let document = roxmltree::Document::parse(text).ok()?;
    let binding = document.descendants().find(|node| node.has_tag_name((WSDL, "binding")))?;
    let operations = binding.children().filter(|node| node.has_tag_name((WSDL, "operation")));
    let address = document.descendants().find(|node| node.has_tag_name((SOAP, "address")))?;
    let codes = operations.map(|node| node.attribute("name").map(String::from)).collect::<Option<_>>()?;
    Some(Document { codes, service_url: address.attribute("location")?.into(), endpoints: Vec::new() })
}
