//! A Security Server's errors in plain words: what each means, who must act, and how.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Fault;

/// Who must act.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Party {
    Subscriber,
    TheirGateway,
    OurGateway,
    Operator,
    Publisher,
    Nobody,
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Subscriber => "Whoever runs the subscriber's system",
            Self::TheirGateway => "The administrator of the subscriber's Security Server",
            Self::OurGateway => "The administrator of our Security Server",
            Self::Operator => "The operator of this server",
            Self::Publisher => "The publisher",
            Self::Nobody => "Nobody, unless it lasts",
        })
    }
}

/// An error in plain words.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Explanation {
    pub meaning: &'static str,
    pub who: Party,
    pub remedy: &'static str,
}

impl Fault {
    /// What the subscriber can do about it, if it is the subscriber's to mend.
    pub fn remedy(&self) -> Option<&'static str> {
        let is_theirs = |it: &Explanation| matches!(it.who, Party::Subscriber | Party::TheirGateway);
        self.explain().filter(is_theirs).map(|it| it.remedy)
    }

    /// `None` for what is not a Security Server's code.
    pub fn explain(&self) -> Option<Explanation> {
        let code = self.normal_code();
        let (who, meaning, remedy) = match code.strip_prefix("server.")?.split_once('.')? {
            ("clientproxy", code) => raised_by_ours(code, &self.message),
            ("serverproxy", code) => raised_by_theirs(code.trim_start_matches("servicefailed."), code),
            _ => return None,
        };
        Some(Explanation { meaning, who, remedy })
    }
}

type Words = (Party, &'static str, &'static str);

fn raised_by_ours(code: &str, message: &str) -> Words {
    use Party::*;
    let says = |text| message.contains(text);
    match code.split('.').next().unwrap_or_default() {
        _ if says("exceeds maximum loggable size") => (
            OurGateway,
            "The message is larger than our Security Server will log.",
            "Raise max-loggable-body-size there and replay, or lower the room's max-message-size.",
        ),
        code if code == "loggingfailed" || says("Cannot time-stamp") => (
            OurGateway,
            "Our Security Server cannot log or time-stamp messages, which stops every delivery through it.",
            "On its Diagnostics page, check the time-stamping service.",
        ),
        code if code == "cannotcreatesignature" || says("Failed to get signing info") => (
            OurGateway,
            "Our Security Server cannot sign for the room's member.",
            "Log in to its token with the PIN, and check that the signing certificate is valid and has a good OCSP response.",
        ),
        "globalconfoutdated" | "outdatedglobalconf" => (
            OurGateway,
            "Our Security Server's global configuration has expired, which stops every delivery through it.",
            "On its Diagnostics page, check that it can reach the Central Server.",
        ),
        "unknownmember" if says("Client '") => (
            OurGateway,
            "The room's subsystem is not registered on our Security Server.",
            "Register it there, then run messageroom gateway check.",
        ),
        "unknownmember" => (
            TheirGateway,
            "The subscriber is not registered on any Security Server.",
            "Register its subsystem, or end the subscription if it has left X-Road.",
        ),
        "sslauthenticationfailed" if says("Client (") => (
            Operator,
            "Our Security Server does not accept this server's TLS certificate for the room.",
            "Run messageroom gateway sync, which lists it there.",
        ),
        "sslauthenticationfailed" if says("Security server has no") => (
            OurGateway,
            "Our Security Server has no valid authentication certificate.",
            "Check that it has one that is registered, active and has a good OCSP response.",
        ),
        "sslauthenticationfailed" => (
            TheirGateway,
            "The subscriber's Security Server could not prove who it is.",
            "Check that its authentication certificate is registered, active and has a good OCSP response.",
        ),
        "networkerror" | "unknownhost" => (
            TheirGateway,
            "None of the subscriber's Security Servers answers.",
            "Start it, and check that ports 5500 and 5577 are open between the two Security Servers.",
        ),
        "maintenancemode" => (
            Nobody,
            "The subscriber's Security Servers are in maintenance.",
            "Delivery goes on by itself when the maintenance ends.",
        ),
        "ioerror" => (
            Nobody,
            "The link between the two Security Servers broke. The message may have arrived all the same.",
            "Delivery is retried by itself. If it goes on, check the network between them.",
        ),
        _ => (OurGateway, "Our Security Server could not make the call.", "Look for the error in its proxy's log."),
    }
}

/// `whole` still has the `servicefailed.` that `code` has lost.
fn raised_by_theirs(code: &str, whole: &str) -> Words {
    use Party::*;
    match code {
        "accessdenied" => (
            TheirGateway,
            "The subscriber has not given the room the right to call its service.",
            "On the subscriber's Security Server, give the room's subsystem a right to the service.",
        ),
        "unknownservice" => (
            TheirGateway,
            "The subscriber's Security Server has no service with this code.",
            "On the subscriber's Security Server, add a REST service with this code.",
        ),
        "servicedisabled" => (
            TheirGateway,
            "The service is switched off on the subscriber's Security Server.",
            "On the subscriber's Security Server, enable the service description.",
        ),
        "servicetype" => (
            Subscriber,
            "The service is a SOAP service.",
            "Subscribe with a REST service: a SOAP service cannot take deliveries.",
        ),
        "sslauthenticationfailed" if code != whole => (
            OurGateway,
            "The subscriber's Security Server does not accept our Security Server's authentication certificate.",
            "Check that ours is registered, active and has a good OCSP response.",
        ),
        "sslauthenticationfailed" => (
            TheirGateway,
            "The subscriber's Security Server does not trust the TLS certificate of the system behind it.",
            "On the subscriber's Security Server, list its system's TLS certificate.",
        ),
        "networkerror" | "unknownhost" => (
            Subscriber,
            "The subscriber's Security Server cannot reach the system behind it.",
            "Start the subscriber's system, or correct the service's URL.",
        ),
        "ioerror" => (
            Subscriber,
            "The subscriber's system was too slow, hung up, or failed its TLS handshake. It may have the message.",
            "Look in its log, and compare its speed with the service's time-out on its Security Server.",
        ),
        "unknownmember" => (
            TheirGateway,
            "The subscriber's subsystem is not in the registered state on its Security Server.",
            "Finish its registration there, or enable it again.",
        ),
        "cannotcreatesignature" => (
            TheirGateway,
            "The subscriber's Security Server cannot sign its answer. The message may have arrived all the same.",
            "Log in to its token with the PIN, and check its signing certificate.",
        ),
        "globalconfoutdated" | "outdatedglobalconf" => (
            TheirGateway,
            "The global configuration of the subscriber's Security Server has expired.",
            "On its Diagnostics page, check that it can reach the Central Server.",
        ),
        "loggingfailed" => (
            TheirGateway,
            "The subscriber's Security Server could not log the message, most likely for its size.",
            "Raise max-loggable-body-size there; then replay the dead letter.",
        ),
        "loggingfailed.timestampingfailed" | "loggingfailed.timestamperfailed" => (
            TheirGateway,
            "The subscriber's Security Server cannot time-stamp messages.",
            "On its Diagnostics page, check the time-stamping service.",
        ),
        "clientproxyversionnotsupported" => (
            OurGateway,
            "Our Security Server is older than the subscriber's will talk to.",
            "Upgrade our Security Server.",
        ),
        _ => (
            TheirGateway,
            "The subscriber's Security Server could not complete the call.",
            "Look for the error in its proxy's log.",
        ),
    }
}
