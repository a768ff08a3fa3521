//! The errors that Security Servers raise, and what each means for a delivery.

use serde::Deserialize;

/// An `X-Road-Error` code and the text that came with it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub code: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultClass {
    /// This message will never pass.
    Never,
    /// Our own gateway is at fault, which hits every subscriber.
    OurGateway,
    /// It may heal, by itself or with a person's help.
    Passing,
}

impl Fault {
    pub fn new(code: &str, body: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct Body {
            message: String,
        }
        let message = serde_json::from_slice(body).map(|body: Body| body.message);
        Self { code: code.to_owned(), message: message.unwrap_or_default() }
    }

    /// The code in one spelling. X-Road 7.8 turned `AccessDenied` into `access_denied`, and since
    /// the server that raises a fault spells it, one gateway returns both.
    pub fn normal_code(&self) -> String {
        self.code.to_ascii_lowercase().replace('_', "")
    }

    pub fn class(&self) -> FaultClass {
        let says = |text| self.message.contains(text);
        let code = self.normal_code();
        if code == "server.serverproxy.loggingfailed" {
            return FaultClass::Never;
        }
        match code.strip_prefix("server.clientproxy.").unwrap_or_default() {
            "invalidclientidentifier" => FaultClass::Never,
            "internalerror" if says("Invalid Client Id") || says("Invalid request URI") => FaultClass::Never,
            // Our gateway wraps its signing and logging failures in `io_error`: only the text differs.
            "ioerror" | "loggingfailed" if says("exceeds maximum loggable size") => FaultClass::Never,
            "ioerror" if says("Cannot time-stamp") || says("Failed to get signing info") => FaultClass::OurGateway,
            "globalconfoutdated" | "outdatedglobalconf" => FaultClass::OurGateway,
            "unknownmember" if says("Client '") => FaultClass::OurGateway,
            // The same code reports a failure of the far server's certificate.
            "sslauthenticationfailed" if says("Client (") || says("Security server has no") => FaultClass::OurGateway,
            code if code.starts_with("cannotcreatesignature") || code.starts_with("loggingfailed") => {
                FaultClass::OurGateway
            }
            _ => FaultClass::Passing,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{FaultClass::*, *};
    use crate::xroad::Party;

    #[test]
    fn both_spellings_of_a_code_fall_in_the_same_class() {
        let too_large = "Message size exceeds maximum loggable size";
        for (new, old, message, class) in [
            ("clientproxy.network_error", "ClientProxy.NetworkError", "", Passing),
            ("clientproxy.io_error", "ClientProxy.IOError", "Connection reset", Passing),
            ("clientproxy.io_error", "ClientProxy.IOError", too_large, Never),
            ("clientproxy.io_error", "ClientProxy.IOError", "Cannot time-stamp messages", OurGateway),
            ("clientproxy.io_error", "ClientProxy.IOError", "Failed to get signing info for member", OurGateway),
            ("clientproxy.global_conf_outdated", "ClientProxy.OutdatedGlobalConf", "", OurGateway),
            ("clientproxy.ssl_authentication_failed", "ClientProxy.SslAuthenticationFailed", "Client (A)", OurGateway),
            ("clientproxy.ssl_authentication_failed", "ClientProxy.SslAuthenticationFailed", "Service", Passing),
            ("clientproxy.unknown_member", "ClientProxy.UnknownMember", "Client 'SUBSYSTEM:A' not found", OurGateway),
            ("clientproxy.unknown_member", "ClientProxy.UnknownMember", "Could not find addresses", Passing),
            ("clientproxy.invalid_client_identifier", "ClientProxy.InvalidClientIdentifier", "", Never),
            ("clientproxy.internal_error", "ClientProxy.InternalError", "Invalid Client Id", Never),
            ("clientproxy.internal_error", "ClientProxy.InternalError", "out of memory", Passing),
            ("serverproxy.access_denied", "ServerProxy.AccessDenied", "", Passing),
            ("serverproxy.global_conf_outdated", "ServerProxy.OutdatedGlobalConf", "", Passing),
            ("serverproxy.logging_failed", "ServerProxy.LoggingFailed", too_large, Never),
            (
                "serverproxy.logging_failed.timestamping_failed",
                "ServerProxy.LoggingFailed.TimestamperFailed",
                "",
                Passing,
            ),
            ("serverproxy.not_invented_yet", "ServerProxy.NotInventedYet", "", Passing),
        ] {
            for code in [format!("server.{new}"), format!("Server.{old}")] {
                assert_eq!(Fault { code: code.clone(), message: message.into() }.class(), class, "{code}: {message}");
                let who = Fault { code: code.clone(), message: message.into() }.explain().unwrap().who;
                assert!(class != OurGateway || matches!(who, Party::OurGateway | Party::Operator), "{code}: {who}");
            }
        }
    }
}
