//! The errors that Security Servers raise, and the cause behind each.

use roxmltree::Document;
use serde::{Deserialize, Serialize};

/// An `X-Road-Error` code and the text that came with it. The text may quote a call's path or headers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub code: String,
    pub message: String,
}

/// What a fault means, whichever release spelt it. The names are stored, so they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultCause {
    /// The sender's or the service's id.
    InvalidId,
    /// A call's method, path or query, or one of the headers that a Security Server parses.
    InvalidCall,
    /// The message or its answer: the fault is the same for both.
    TooLargeForOurs,
    TooLargeForTheirs,

    OurLog,
    OurTimestamping,
    OurSigning,
    OurGlobalConfiguration,
    OurAuthentication,
    RoomUnregistered,
    RoomCertificateUnlisted,
    /// Ours fails every call, for a reason that has no name here.
    OursFailing,
    /// Ours failed this call, for a reason that may lie at either end.
    Unexplained,
    OursRejected,
    OursTooOld,

    LinkBroken,
    TheirsUnreachable,
    TheirMaintenance,
    TheirAuthentication,
    TheirLog,
    TheirTimestamping,
    TheirSigning,
    TheirGlobalConfiguration,
    TheirsFailing,
    SubscriberUnregistered,
    SubscriberDisabled,
    AccessDenied,
    UnknownService,
    ServiceDisabled,
    SoapService,
    SystemCertificateUnlisted,
    SystemUnreachable,
    SystemSilent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultClass {
    /// This message will never pass.
    Never,
    /// Our own gateway is at fault, which hits every subscriber.
    OurGateway,
    /// Our own gateway may be at fault.
    Unclear,
    /// The fault is at the far end. It may heal, by itself or with a person's help.
    Passing,
}

const TOO_LARGE: &str = "exceeds maximum loggable size";

/// How Java's URI class and X-Road's own parsers refuse a call.
const INVALID_CALL: [&str; 5] = [
    "Illegal character in ",
    "Malformed escape pair",
    "Invalid SecurityServer Id",
    "Invalid RepresentedParty Id",
    "No enum constant",
];

impl Fault {
    /// The body is JSON, or XML if the request's `Accept` named that.
    pub fn new(code: &str, body: &[u8]) -> Self {
        let message = json_message(body).or_else(|| xml_message(body));
        Self { code: code.to_owned(), message: message.unwrap_or_default() }
    }

    /// The code in one spelling. X-Road 7.8 turned `AccessDenied` into `access_denied`, and since
    /// the server that raises a fault spells it, one gateway returns both.
    pub fn normal_code(&self) -> String {
        normal(&self.code)
    }

    pub fn class(&self) -> FaultClass {
        self.cause().class()
    }

    /// X-Road gives some causes the same code, so this is the one place where a fault's text is read.
    pub fn cause(&self) -> FaultCause {
        let code = self.normal_code();
        // First, since this text quotes the call, which could spell any of the others.
        if code.ends_with("internalerror") && INVALID_CALL.iter().any(|text| self.message.contains(text)) {
            FaultCause::InvalidCall
        } else if let Some(code) = code.strip_prefix("server.clientproxy.") {
            raised_by_ours(code, &self.message)
        } else if let Some(code) = code.strip_prefix("server.serverproxy.") {
            raised_by_theirs(code, &self.message)
        } else {
            FaultCause::Unexplained
        }
    }
}

fn normal(code: &str) -> String {
    code.to_ascii_lowercase().replace('_', "")
}

fn json_message(body: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Body {
        message: String,
    }
    serde_json::from_slice(body).ok().map(|body: Body| body.message)
}

fn xml_message(body: &[u8]) -> Option<String> {
    // A real fault has four elements.
    const TAGS_MAX: usize = 64;
    let text = str::from_utf8(body).ok().filter(|text| text.matches('<').count() <= TAGS_MAX)?;
    let document = Document::parse(text).ok()?;
    let message = document.root_element().children().find(|node| node.has_tag_name("message"))?;
    message.text().map(str::to_owned)
}

fn raised_by_ours(code: &str, message: &str) -> FaultCause {
    use FaultCause::*;
    let says = |text| message.contains(text);
    let head = code.split('.').next().unwrap_or_default();
    // 7.8 reports its own signing and logging failures as `io_error`, with the real code in the text.
    let wrapped = if matches!(head, "ioerror" | "internalerror") { normal(message) } else { String::new() };
    let names = |inner| code.contains(inner) || wrapped.contains(inner);
    match head {
        // It found fault with the other server's answer.
        "servicefailed" => Unexplained,
        "invalidclientidentifier" => InvalidId,
        "internalerror" if says("Invalid Client Id") || says("Invalid request URI") => InvalidId,
        "invalidsecurityserver" => InvalidCall,
        "networkerror" | "unknownhost" if !names("signer") => TheirsUnreachable,
        "maintenancemode" => TheirMaintenance,
        "unknownmember" if says("Client '") => RoomUnregistered,
        "unknownmember" => SubscriberUnregistered,
        _ if says(TOO_LARGE) => TooLargeForOurs,
        _ if says("Cannot time-stamp") || names("timestamp") => OurTimestamping,
        _ if says("Failed to get signing info") || names("cannotcreatesignature") || names("signer.") => OurSigning,
        _ if names("loggingfailed") => OurLog,
        _ if names("globalconfoutdated") || names("outdatedglobalconf") => OurGlobalConfiguration,
        _ if names("databaseerror") => OursFailing,
        "sslauthenticationfailed" if says("Client (") => RoomCertificateUnlisted,
        "sslauthenticationfailed" if says("Security server has no") => OurAuthentication,
        "sslauthenticationfailed" => TheirAuthentication,
        "ioerror" if !says("[SYSTEM]") => LinkBroken,
        _ => Unexplained,
    }
}

fn raised_by_theirs(whole: &str, message: &str) -> FaultCause {
    use FaultCause::*;
    let code = whole.trim_start_matches("servicefailed.");
    match code.split('.').next().unwrap_or_default() {
        "accessdenied" => AccessDenied,
        "unknownservice" => UnknownService,
        "servicedisabled" => ServiceDisabled,
        "servicetype" => SoapService,
        "cannotcreatesignature" => TheirSigning,
        _ if code.contains("signer.") => TheirSigning,
        "sslauthenticationfailed" if code != whole => OursRejected,
        "sslauthenticationfailed" => SystemCertificateUnlisted,
        "loggingfailed" | "ioerror" if message.contains(TOO_LARGE) => TooLargeForTheirs,
        "loggingfailed" if code.contains("timestamp") => TheirTimestamping,
        "loggingfailed" => TheirLog,
        "networkerror" | "unknownhost" => SystemUnreachable,
        "ioerror" => SystemSilent,
        "unknownmember" => SubscriberDisabled,
        "globalconfoutdated" | "outdatedglobalconf" => TheirGlobalConfiguration,
        "clientproxyversionnotsupported" => OursTooOld,
        _ => TheirsFailing,
    }
}

impl FaultCause {
    pub fn class(self) -> FaultClass {
        use FaultCause::*;
        match self {
            InvalidId | InvalidCall | TooLargeForOurs | TooLargeForTheirs => FaultClass::Never,
            OurLog | OurTimestamping | OurSigning | OurGlobalConfiguration | OurAuthentication => {
                FaultClass::OurGateway
            }
            RoomUnregistered | RoomCertificateUnlisted | OursFailing => FaultClass::OurGateway,
            Unexplained | OursRejected | OursTooOld => FaultClass::Unclear,
            LinkBroken | TheirsUnreachable | TheirMaintenance | TheirAuthentication | TheirLog => FaultClass::Passing,
            TheirTimestamping | TheirSigning | TheirGlobalConfiguration | TheirsFailing => FaultClass::Passing,
            SubscriberUnregistered | SubscriberDisabled | AccessDenied | UnknownService => FaultClass::Passing,
            ServiceDisabled | SoapService | SystemCertificateUnlisted => FaultClass::Passing,
            SystemUnreachable | SystemSilent => FaultClass::Passing,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{FaultCause::*, *};
    use crate::protocol::xroad::Party;

    #[test]
    fn both_spellings_of_a_code_have_the_same_cause() {
        let too_large = "Message size exceeds maximum loggable size";
        let io_error = ["clientproxy.io_error", "ClientProxy.IOError"];
        let internal = ["clientproxy.internal_error", "ClientProxy.InternalError"];
        let tls = ["clientproxy.ssl_authentication_failed", "ClientProxy.SslAuthenticationFailed"];
        let member = ["clientproxy.unknown_member", "ClientProxy.UnknownMember"];
        let their_log = ["serverproxy.logging_failed", "ServerProxy.LoggingFailed"];
        for ([new, old], message, cause) in [
            (["clientproxy.network_error", "ClientProxy.NetworkError"], "", TheirsUnreachable),
            (io_error, "Connection reset", LinkBroken),
            (io_error, too_large, TooLargeForOurs),
            (io_error, "Cannot time-stamp messages", OurTimestamping),
            (io_error, "Failed to get signing info for member", OurSigning),
            (io_error, "[1] [SYSTEM] logging_failed.database_error: full", OurLog),
            (io_error, "[1] [SYSTEM] not_invented_yet", Unexplained),
            (["clientproxy.global_conf_outdated", "ClientProxy.OutdatedGlobalConf"], "", OurGlobalConfiguration),
            (tls, "Client (A)", RoomCertificateUnlisted),
            (tls, "Service", TheirAuthentication),
            (member, "Client 'SUBSYSTEM:A' not found", RoomUnregistered),
            (member, "Could not find addresses", SubscriberUnregistered),
            (["clientproxy.invalid_client_identifier", "ClientProxy.InvalidClientIdentifier"], "", InvalidId),
            (internal, "Invalid Client Id", InvalidId),
            (internal, "Illegal character in path at index 7: /Cannot time-stamp", InvalidCall),
            (internal, "out of memory", Unexplained),
            (["serverproxy.access_denied", "ServerProxy.AccessDenied"], "", AccessDenied),
            (["serverproxy.service_disabled", "ServerProxy.ServiceDisabled"], too_large, ServiceDisabled),
            (["serverproxy.global_conf_outdated", "ServerProxy.OutdatedGlobalConf"], "", TheirGlobalConfiguration),
            (their_log, too_large, TooLargeForTheirs),
            (their_log, "Error accessing database", TheirLog),
            (
                ["serverproxy.logging_failed.timestamping_failed", "ServerProxy.LoggingFailed.TimestamperFailed"],
                "",
                TheirTimestamping,
            ),
            (["serverproxy.not_invented_yet", "ServerProxy.NotInventedYet"], "", TheirsFailing),
        ] {
            for code in [format!("server.{new}"), format!("Server.{old}")] {
                assert_eq!(Fault { code: code.clone(), message: message.into() }.cause(), cause, "{code}: {message}");
            }
            let is_ours_to_fix = matches!(cause.explain().who, Party::OurGateway | Party::Operator);
            assert!(cause.class() != FaultClass::OurGateway || is_ours_to_fix, "{cause:?}");
        }
    }
}
