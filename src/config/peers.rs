//! `[gateway]` and `[[client]]`: who may call us, and where we call them.

use super::{management, reader::Section};
use crate::{
    api, gateway,
    outbound::{Endpoint, Gateway, Routes, Url},
    tls::{Identity, Trust},
    xroad::ClientId,
};

const IN_FLIGHT_DEFAULT: u64 = 16;

pub fn read(
    root: &Section<'_>,
    identity: Option<&Identity>,
    listen_port: u16,
) -> (api::Settings, Routes, Option<gateway::Settings>) {
    let (mut callers, mut routes) = (api::Settings::default(), Routes::default());
    let mut managed = None;
    if let Some(section) = root.section("gateway") {
        callers.gateway = section.pins("certificates");
        routes.gateway = gateway(&section, identity, &callers.gateway);
        managed = management::read(&section, routes.gateway.as_ref().and_then(|it| it.endpoints.first()), listen_port);
    }
    for section in root.sections("client") {
        let (id, trust) = (section.required::<ClientId>("id", "give the client's X-Road id"), section.client_trust());
        if trust.shares_a_pin_with(&callers.gateway) {
            section.fault(
                "certificates",
                "lists the gateway's certificate, which speaks for anyone; give the client its own",
            );
        }
        let endpoint = section.optional("url").and_then(|url| endpoint(&section, url, identity, &trust));
        let Some(id) = id else { continue };
        if endpoint.is_some() && !id.is_subsystem() {
            section.fault("url", "only a subsystem has services; add the subsystem's code to `id`");
        }
        routes.direct.extend(endpoint.map(|endpoint| (id.clone(), endpoint)));
        if callers.clients.insert(id.clone(), trust).is_some() {
            section.fault("id", format!("{id} is listed twice; put all its certificates in one [[client]]"));
        }
    }
    (callers, routes, managed)
}

fn gateway(section: &Section<'_>, identity: Option<&Identity>, trust: &Trust) -> Option<Gateway> {
    let max_in_flight = section.within("max-in-flight", 1..=1024).unwrap_or(IN_FLIGHT_DEFAULT) as usize;
    let max_rate = section.within("max-rate", 0.1..=100_000.0);
    const REMEDY: &str = "give the Security Server's address for information systems";
    let urls: Vec<Url> = section.required("url", REMEDY)?;
    if urls.is_empty() {
        section.fault("url", format!("is an empty list; {REMEDY}"));
    }
    if section.lists_nothing("certificates") {
        let remedy = "list the Security Server's internal TLS certificate";
        if urls.iter().any(Url::is_tls) {
            section.fault("certificates", format!("is missing; {remedy}"));
        } else {
            section.warn("certificates", format!("is missing, so nobody can subscribe through the gateway; {remedy}"));
        }
    }
    let endpoints = urls.into_iter().filter_map(|url| endpoint(section, url, identity, trust));
    Some(Gateway::new(endpoints.collect(), max_in_flight, max_rate))
}

fn endpoint(section: &Section<'_>, url: Url, identity: Option<&Identity>, trust: &Trust) -> Option<Endpoint> {
    if !url.is_tls() && !url.is_loopback() {
        section.fault("url", "plain http is allowed on loopback only; use https");
    }
    section.check("url", Endpoint::new(url, identity, trust.clone()))
}
