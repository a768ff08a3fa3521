//! The errors that a Security Server raises itself.

use http::HeaderMap;
use serde_json::json;
use uuid::Uuid;

use super::super::listener::{Response, full};

const XML_DECLARATION: &str = r#"<?xml version="1.0" encoding="UTF-8""#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// Up to 7.7: `Server.ServerProxy.AccessDenied`.
    Old,
    /// From 7.8.0: `server.serverproxy.access_denied`.
    Current,
}

#[derive(Clone, Debug)]
pub struct Fault {
    code: String,
    message: String,
    pub(super) after_delivery: bool,
}

impl Fault {
    /// A code in the old spelling is respelled as its server would. One in the current spelling
    /// is sent as it is.
    pub fn new(code: &str, message: &str) -> Self {
        Self { code: code.into(), message: message.into(), after_delivery: false }
    }

    /// Raised only once the provider has acted, as when its answer cannot be logged.
    pub fn after_delivery(self) -> Self {
        Self { after_delivery: true, ..self }
    }

    /// The consumer's token was logged out while its proxy ran.
    pub fn our_token_logged_out() -> Self {
        Self::wrapped("cannot_create_signature: signer.cannot_sign.token_not_active: Token '0' not active")
    }

    /// The consumer's proxy started before the PIN was entered.
    pub fn our_pin_not_entered() -> Self {
        Self::client_proxy("SslAuthenticationFailed", "Security server has no authentication certificate")
    }

    /// A real call hangs for 50 s or more first, which `Gateway::set_delay` can add.
    pub fn our_signer_down() -> Self {
        Self::new("server.clientproxy.ssl_authentication_failed.signer.network_error", "gRPC client timed out")
    }

    /// Its database is full or down. An `X-Road-Id` that is too long gets the very same answer.
    pub fn our_log_refuses_writes() -> Self {
        Self::wrapped("logging_failed.database_error: Error accessing database (messagelog)")
    }

    /// The provider has acted by the time its server fails to sign the answer.
    pub fn their_token_logged_out() -> Self {
        let message = "signer.cannot_sign.token_not_active: Token '0' not active";
        Self::new("server.serverproxy.cannot_create_signature.internal_error", message).after_delivery()
    }

    pub fn their_log_refuses_writes() -> Self {
        Self::new("server.serverproxy.logging_failed.database_error", "Error accessing database (messagelog)")
    }

    pub(super) fn configuration_expired() -> Self {
        Self::client_proxy("OutdatedGlobalConf", "Global configuration is expired")
    }

    /// The consumer's server reports its own signing and logging failures as I/O errors.
    pub(super) fn wrapped(inner: &str) -> Self {
        Self::client_proxy("IOError", &format!("[{}] [SYSTEM] {inner}", Uuid::new_v4()))
    }

    pub(super) fn client_proxy(code: &str, message: &str) -> Self {
        Self::new(&format!("Server.ClientProxy.{code}"), message)
    }

    pub(super) fn server_proxy(code: &str, message: &str) -> Self {
        Self::new(&format!("Server.ServerProxy.{code}"), message)
    }

    pub(super) fn rest(&self, request: &HeaderMap, own: Spelling, remote: Spelling) -> Response {
        let raised_by = if self.code.starts_with("Server.ServerProxy.") { remote } else { own };
        let (code, detail) = (raised_by.spell(&self.code), Uuid::new_v4().to_string());
        // A server does not recognise the other release's spelling, so it blames the caller.
        let status = if code.starts_with(&own.spell("Server.")) { 500 } else { 400 };
        let (media_type, body) = match accepted_xml(request) {
            Some(media_type) => {
                let message = escape(&self.message);
                let body = format!(
                    "{XML_DECLARATION} standalone=\"no\"?><error><type>{code}</type>\
                     <message>{message}</message><detail>{detail}</detail></error>"
                );
                (media_type, body)
            }
            None => {
                // By hand, to keep X-Road's order of fields.
                let message = json!(self.message);
                let body = format!(r#"{{"type":"{code}","message":{message},"detail":"{detail}"}}"#);
                ("application/json", body)
            }
        };
        let head = http::Response::builder().status(status).header("x-road-error", code);
        finish(head, media_type, body)
    }

    /// A SOAP fault, whose status is 200.
    pub(super) fn soap(&self, own: Spelling) -> Response {
        let (code, message, detail) = (own.spell(&self.code), escape(&self.message), Uuid::new_v4());
        let body = format!(
            "{XML_DECLARATION}?>\
             <SOAP-ENV:Envelope xmlns:SOAP-ENV=\"http://schemas.xmlsoap.org/soap/envelope/\">\
             <SOAP-ENV:Body><SOAP-ENV:Fault><faultcode>{code}</faultcode>\
             <faultstring>{message}</faultstring><faultactor></faultactor>\
             <detail><faultDetail xmlns=\"\">{detail}</faultDetail></detail>\
             </SOAP-ENV:Fault></SOAP-ENV:Body></SOAP-ENV:Envelope>"
        );
        finish(http::Response::builder().header("soapaction", ""), "text/xml", body)
    }
}

impl Spelling {
    /// An old code in this spelling.
    pub fn spell(self, code: &str) -> String {
        match self {
            Self::Old => code.into(),
            Self::Current => code.split('.').map(respell).collect::<Vec<_>>().join("."),
        }
    }
}

fn respell(part: &str) -> String {
    match part {
        "ClientProxy" | "ServerProxy" => part.to_lowercase(),
        "IOError" => "io_error".into(),
        "OutdatedGlobalConf" => "global_conf_outdated".into(),
        "TimestamperFailed" => "timestamping_failed".into(),
        _ => {
            let mut snake = String::new();
            for letter in part.chars() {
                if letter.is_ascii_uppercase() && !snake.is_empty() {
                    snake.push('_');
                }
                snake.push(letter.to_ascii_lowercase());
            }
            snake
        }
    }
}

/// The XML type that `Accept` lists, at whatever weight.
fn accepted_xml(request: &HeaderMap) -> Option<&'static str> {
    let values = request.get_all("accept").iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split([',', ';'])).find_map(|item| match item.trim() {
        "application/xml" => Some("application/xml"),
        "text/xml" | "text/*" => Some("text/xml"),
        _ => None,
    })
}

pub(super) fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub(super) fn finish(head: http::response::Builder, media_type: &str, body: String) -> Response {
    head.header("date", httpdate::fmt_http_date(std::time::SystemTime::now()))
        .header("content-type", format!("{media_type};charset=utf-8"))
        .body(full(body))
        .unwrap()
}
