//! Trying each link between us and the gateway, and naming the fix for one that fails.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, Method};

use super::{
    Proxy, Report, Settings,
    audience::instance_of,
    offer::Offer,
    plan::{ACCEPT_OPEN, Step},
    proxy::ProxyError,
};
use crate::{
    net::{
        outbound::{Call, Endpoint, Reading, Unreachable, Url},
        tls::Trust,
    },
    protocol::{certificate::Certificate, xroad::ClientId},
};

const LISTENER_TIMEOUT: Duration = Duration::from_secs(10);
const SYNC: &str = "run `messageroom gateway sync`; the Security Server takes up to 60 s to apply a change";
const PIN: &str = "export the Security Server's internal TLS certificate in its UI, under Keys and certificates, \
                   Security Server TLS key, and name the file in `certificates` under [gateway]";

pub struct Link {
    /// What holds when the link is sound.
    pub claim: String,
    pub outcome: Outcome,
}

pub enum Outcome {
    Sound,
    /// Each of these says why, and then what to do.
    Doubtful(String),
    Broken(String),
    Skipped(String),
}

impl Link {
    fn new(claim: impl Into<String>, result: Result<(), String>) -> Self {
        Self { claim: claim.into(), outcome: result.map_or_else(Outcome::Broken, |()| Outcome::Sound) }
    }

    pub fn is_broken(&self) -> bool {
        matches!(self.outcome, Outcome::Broken(_))
    }
}

pub async fn check_listener(mut listen: SocketAddr, ours: &Certificate) -> anyhow::Result<Link> {
    if listen.ip().is_unspecified() {
        listen.set_ip(if listen.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    let endpoint = Endpoint::new(format!("https://{listen}").parse()?, None, Trust::pinning([ours]))?;
    let call = Call {
        method: Method::GET,
        path: "/",
        headers: HeaderMap::new(),
        body: Bytes::new(),
        timeout: LISTENER_TIMEOUT,
        reading: Reading::Excerpt,
    };
    let result = match endpoint.call(call).await {
        // The server shows its certificate, and then turns us away for having none.
        Ok(_) | Err(Unreachable::Broken(_)) => Ok(()),
        Err(error) if error.is_untrusted() => {
            Err(format!("{error}; that is not the certificate under [tls], so reload the server and read its log"))
        }
        Err(error) => Err(format!("{error}; start the server")),
    };
    Ok(Link::new(format!("our server listens at {listen} with our certificate"), result))
}

pub async fn check_gateway(proxy: &Proxy, room: &ClientId) -> Link {
    let result = proxy.subsystems(&instance_of(room)).await.map(drop).map_err(|error| match &error {
        ProxyError::Unreachable(cause) if cause.is_untrusted() => format!("{error}; {PIN}"),
        ProxyError::Fault(_) => format!("{error}; {}", error.listing_remedy().unwrap_or_default()),
        _ => format!(
            "{error}; check that xroad-proxy is running and that `url` under [gateway] is its port for \
             information systems: 8443, or 443 on older installations"
        ),
    });
    let manner = if proxy.url().is_tls() { "over TLS, with the pinned certificate" } else { "without TLS" };
    Link::new(format!("the Security Server answers at {} {manner}", proxy.url()), result)
}

/// Ends at the first broken link. `anonymous` calls the gateway without our certificate.
pub async fn check_room(proxy: &Proxy, anonymous: &Proxy, room: &ClientId, settings: &Settings) -> Vec<Link> {
    let explain = |error: ProxyError| format!("{error}; {}", remedy(&error, &settings.our_url));
    let services = proxy.services(room, room).await;
    let registered = format!("{room} is registered on the Security Server");
    let mut links = Vec::new();
    let services = match services {
        Err(error) if code(&error).contains("unknownmember") => {
            return vec![Link::new(registered, Err(explain(error)))];
        }
        Err(error) => {
            return vec![Link::new(format!("the Security Server takes our calls as {room}"), Err(explain(error)))];
        }
        Ok(services) => services,
    };
    links.push(Link::new(registered, Ok(())));
    links.push(Link::new(format!("the Security Server takes our calls as {room}"), Ok(())));
    if anonymous.services(room, room).await.is_ok() {
        links[1].outcome = open_to_anyone(room, settings, "run `messageroom gateway sync --set-connection-type`");
    }

    let missing: Vec<_> = Offer::REST_CODES.into_iter().filter(|code| !services.contains(*code)).collect();
    let offered = if missing.is_empty() { Ok(()) } else { Err(format!("it lacks {}; {SYNC}", missing.join(", "))) };
    links.push(Link::new(format!("{room} has its services"), offered));
    if missing.is_empty() {
        let called = proxy.about(room, room).await.map(drop).map_err(explain);
        links.push(Link::new(format!("a call to {room} through the Security Server reaches our server"), called));
    }
    links
}

/// For a client that is no room, but whose calls we make.
pub async fn check_caller(anonymous: &Proxy, caller: &ClientId, settings: &Settings) -> Link {
    let outcome = match anonymous.services(caller, caller).await {
        Ok(_) => {
            open_to_anyone(caller, settings, "set the subsystem's connection type to HTTPS in the Security Server's UI")
        }
        Err(ProxyError::Fault(_)) => Outcome::Sound,
        Err(error) => Outcome::Skipped(error.to_string()),
    };
    Link { claim: format!("a call as {caller} without a certificate does not pass"), outcome }
}

fn open_to_anyone(subsystem: &ClientId, settings: &Settings, fix: &str) -> Outcome {
    let why = format!("it takes such calls from anyone without a certificate; use its https port, and {fix}");
    if settings.open_subsystems.contains(subsystem) {
        Outcome::Doubtful(why)
    } else {
        Outcome::Broken(format!("{why}. {ACCEPT_OPEN}"))
    }
}

/// Judges a dry run of sync. Subsystems come and go between runs, so a group that lags is no fault. Nor is a
/// description from before an upgrade.
pub fn check_registration(room: &ClientId, dry_run: &Report) -> Link {
    let due: Vec<_> = dry_run.steps.iter().map(Step::to_string).collect();
    let due = (!due.is_empty()).then(|| format!("sync would {}; {SYNC}", due.join("; ")));
    let is_routine =
        |step: &Step| matches!(step, Step::Admit(_) | Step::Expel(_) | Step::Refresh { .. } | Step::NoteRefresh { .. });
    let can_wait = dry_run.steps.iter().all(is_routine);
    let remarks: Vec<_> = dry_run.errors.iter().chain(&due).chain(&dry_run.warnings).cloned().collect();
    let outcome = match remarks.join(". Also: ") {
        remarks if remarks.is_empty() => Outcome::Sound,
        remarks if can_wait && dry_run.errors.is_empty() => Outcome::Doubtful(remarks),
        remarks => Outcome::Broken(remarks),
    };
    Link { claim: format!("the management API shows {room} as configured"), outcome }
}

fn code(error: &ProxyError) -> String {
    if let ProxyError::Fault(fault) = error { fault.normal_code() } else { String::new() }
}

/// In a call to our own room, the gateway is both the consumer's server and the provider's.
fn remedy(error: &ProxyError, our_url: &Url) -> String {
    let is_about_us = matches!(error, ProxyError::Fault(fault) if fault.message.contains("Client ("));
    if let Some(remedy) = error.gateway_remedy() {
        return remedy.into();
    }
    match code(error).as_str() {
        code if code.contains("unknownmember") => {
            "add the subsystem in the Security Server's UI, under Clients, and register it".into()
        }
        "server.clientproxy.sslauthenticationfailed" if is_about_us => {
            format!("our certificate is not listed, or `url` under [gateway] is not https: {SYNC}")
        }
        "server.serverproxy.sslauthenticationfailed" => format!("our certificate is not listed: {SYNC}"),
        "server.serverproxy.accessdenied" => format!("the room has no right to its own service: {SYNC}"),
        "server.serverproxy.unknownservice" | "server.serverproxy.servicedisabled" => SYNC.into(),
        "server.serverproxy.networkerror" | "server.serverproxy.unknownhost" => format!(
            "the Security Server cannot reach us: start the server, and if {our_url} is not its address from \
             there, set `our-url` under [gateway] and run `messageroom gateway sync`"
        ),
        "server.serverproxy.ioerror" => format!("our server may have refused the Security Server's certificate: {PIN}"),
        "" if matches!(error, ProxyError::Unreachable(_)) => {
            "see /var/log/xroad/proxy.log on the Security Server".into()
        }
        "" => format!(
            "the service leads to a server without this room: reload ours, check that it is at {our_url}, and {SYNC}"
        ),
        _ => "see the Diagnostics page of the Security Server's UI, and /var/log/xroad/proxy.log".into(),
    }
}
