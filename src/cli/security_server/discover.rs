//! Finding rooms: a subsystem is one if it has a room's services.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, anyhow, bail, ensure};
use futures_util::{Stream, StreamExt, stream};
use http::StatusCode;

use super::{
    Proxy,
    audience::instance_of,
    offer::Offer,
    pace::Pace,
    proxy::{About, ProxyError},
};
use crate::protocol::xroad::{ClientId, FaultClass};

/// Calls to dead members wait side by side, but each also holds a thread of the gateway.
const IN_FLIGHT_MAX: usize = 16;

pub struct Discovery {
    directory: Proxy,
    members: Proxy,
    caller: ClientId,
    pace: Pace,
}

pub enum Sighting {
    Room(Found),
    NoRoom,
    Unasked(String),
}

pub enum Found {
    Described(About),
    /// It does not let the caller in.
    Closed,
    Silent(String),
}

impl Discovery {
    /// `rate` is in calls a second, and `timeout` is for each call to a member.
    pub fn new(proxy: Proxy, caller: ClientId, rate: f64, timeout: Duration) -> Self {
        let pace = Pace::new(rate, (rate * 60.0).ceil() as usize);
        Self { members: proxy.clone().with_timeout(timeout), directory: proxy, caller, pace }
    }

    /// Those of the caller's own instance, if none is named.
    pub async fn subsystems(&self, instances: &[String]) -> Result<BTreeSet<ClientId>> {
        let own = [instance_of(&self.caller)];
        let mut all = BTreeSet::new();
        for instance in if instances.is_empty() { &own } else { instances } {
            let listed = self.directory.subsystems(instance).await.map_err(|error| {
                let doubt = format!("is {} a Security Server?", self.directory.url());
                let remedy = error.listing_remedy().unwrap_or(&doubt);
                anyhow!("cannot list the clients of {instance}: {error}; {remedy}")
            })?;
            ensure!(
                !listed.is_empty(),
                "the Security Server knows no subsystem of {instance}; check the instance's code"
            );
            all.extend(listed);
        }
        Ok(all)
    }

    /// In no order. An error is our own gateway's, and so would recur with every subsystem.
    pub fn survey(&self, subsystems: BTreeSet<ClientId>) -> impl Stream<Item = Result<(ClientId, Sighting)>> {
        let ask = move |id| async move { self.ask(&id).await.map(|sighting| (id, sighting)) };
        stream::iter(subsystems).map(ask).buffer_unordered(IN_FLIGHT_MAX)
    }

    async fn ask(&self, subsystem: &ClientId) -> Result<Sighting> {
        self.pace.wait().await;
        match self.members.services(&self.caller, subsystem).await {
            Ok(codes) if Offer::REST_CODES.iter().all(|code| codes.contains(*code)) => {}
            Ok(_) => return Ok(Sighting::NoRoom),
            Err(ProxyError::Fault(fault)) if fault.class() == FaultClass::OurGateway => {
                let error = ProxyError::Fault(fault);
                let remedy = error.gateway_remedy().unwrap_or(
                    "Check --client, that the Security Server lists your TLS certificate, and its Diagnostics page.",
                );
                bail!("the Security Server takes no calls from {}: {error}. {remedy}", self.caller)
            }
            Err(error) => return Ok(Sighting::Unasked(error.to_string())),
        }
        self.pace.wait().await;
        Ok(Sighting::Room(match self.members.about(&self.caller, subsystem).await {
            Ok(about) => Found::Described(about),
            Err(ProxyError::Fault(fault)) if fault.normal_code().ends_with("accessdenied") => Found::Closed,
            Err(ProxyError::Refused(StatusCode::FORBIDDEN, _)) => Found::Closed,
            Err(error) => Found::Silent(error.to_string()),
        }))
    }
}
