//! The services that a description gives, from the body of the call that adds or changes it.

use http::Uri;
use serde_json::Value;

use super::super::super::http::Client;
use super::super::super::tls::{self, Pins, Profile};
use super::Gateway;

pub struct Document {
    pub codes: Vec<String>,
    pub service_url: String,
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
    Some(Document { codes: codes.into_iter().map(String::from).collect(), service_url })
}

/// With the internal certificate, without `X-Road-Client`, and trusting any server.
pub async fn fetch(gateway: &Gateway, body: &Value) -> Option<Document> {
    let kind = body["type"].as_str()?;
    if kind == "REST" {
        return assume(body);
    }
    let url: Uri = body["url"].as_str()?.parse().ok()?;
    let tls = tls::client_config(Some(gateway.identity()), &Pins::any(), Profile::Gateway);
    let client = Client::new(url.authority()?.as_str().parse().ok()?, Some(tls));
    let text = client.get(url.path()).try_send().await.ok().filter(|answer| answer.status == 200)?.text();
    if kind == "WSDL" {
        return wsdl(&text);
    }
    let document: Value = serde_json::from_str(&text).ok()?;
    document["openapi"].as_str().filter(|version| version.starts_with("3.0."))?;
    let server = document["servers"][0]["url"].as_str()?;
    let service_url =
        if server.starts_with('/') { format!("https://{}{server}", url.authority()?) } else { server.into() };
    Some(Document { service_url, ..assume(body)? })
}

fn wsdl(text: &str) -> Option<Document> {
    const WSDL: &str = "http://schemas.xmlsoap.org/wsdl/";
    const SOAP: &str = "http://schemas.xmlsoap.org/wsdl/soap/";
    let document = roxmltree::Document::parse(text).ok()?;
    let binding = document.descendants().find(|node| node.has_tag_name((WSDL, "binding")))?;
    let operations = binding.children().filter(|node| node.has_tag_name((WSDL, "operation")));
    let address = document.descendants().find(|node| node.has_tag_name((SOAP, "address")))?;
    let codes = operations.map(|node| node.attribute("name").map(String::from)).collect::<Option<_>>()?;
    Some(Document { codes, service_url: address.attribute("location")?.into() })
}
