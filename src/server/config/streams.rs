//! `[streams]`.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use super::reader::Section;
use crate::{
    model::Interval,
    net::{
        outbound::StreamUrl,
        tls::{self, Identity, Trust},
    },
    stream,
};

const REMEDY: &str = "give the address to listen on, like \"0.0.0.0:8742\"";

/// Looks at no other key, which [`read`] does.
pub fn listen(root: &Section<'_>) -> Option<SocketAddr> {
    let section = root.section("streams")?;
    let address = section.required("listen", REMEDY);
    section.skip_rest();
    address
}

pub fn read(root: &Section<'_>, listen: Option<SocketAddr>, identity: Option<&Identity>) -> Option<stream::Settings> {
    let section = root.section("streams")?;
    let duration = |key, default| {
        let allowed = Interval(Duration::from_millis(100))..=Interval(Duration::from_hours(1));
        section.within(key, allowed).map_or(Duration::from_secs(default), |Interval(duration)| duration)
    };
    let ticket_lifetime = duration("ticket-lifetime", 60);
    let idle_timeout = duration("idle-timeout", 60);
    let max_per_member = section.within("max-per-member", 1..=256).unwrap_or(8_u64) as usize;
    let url = section.optional::<StreamUrl>("url").map(|url| url.to_string());
    // Read already, but it must be known here too.
    section.has("listen");
    let listen = listen?;
    if listen.ip().is_unspecified() && !section.has("url") {
        section.fault(
            "url",
            format!("is missing; give the address that members dial, like \"wss://host:{}\"", listen.port()),
        );
    }
    let identity = identity?;
    Some(stream::Settings {
        url: url.unwrap_or_else(|| format!("wss://{listen}")),
        tls: Arc::new(root.check("tls", tls::server_config(identity, Trust::anyone()))?),
        fingerprint: identity.certificate().fingerprint(),
        ticket_lifetime,
        idle_timeout,
        max_per_member,
    })
}
