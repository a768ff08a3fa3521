//! Calls to a gateway's port for information systems: its metaservices, and what a room says of itself.

use std::{collections::BTreeSet, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header::ACCEPT};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    model::excerpt,
    net::outbound::{Call, Endpoint, Reading, Unreachable, Url},
    protocol::xroad::{CARRIED_BYTES_MAX, ClientId, Fault, FaultCause, header},
};

/// Over 100,000 clients.
const CLIENTS_BYTES_MAX: usize = 32 << 20;
/// Above the 30 s that a gateway takes to give up on a connection, so that its fault arrives.
const TIMEOUT: Duration = Duration::from_secs(40);
const FAULT_BYTES_MAX: usize = 64 << 10;
const QUOTE_BYTES_MAX: usize = 200;

#[derive(Clone)]
pub struct Proxy {
    endpoint: Endpoint,
    timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum ProxyError {
    #[error(transparent)]
    Unreachable(#[from] Unreachable),
    #[error("{} ({})", quote(.0.message.as_bytes()), quote(.0.code.as_bytes()))]
    Fault(Fault),
    #[error("the answer was {0}: {1}")]
    Refused(StatusCode, String),
    #[error("the answer is not the JSON expected: {0}")]
    Unexpected(String),
}

impl ProxyError {
    /// What to do, if a part of our own gateway fails whoever calls.
    pub fn gateway_remedy(&self) -> Option<&'static str> {
        use FaultCause::{OurAuthentication, OurGlobalConfiguration, OurLog, OurSigning, OurTimestamping};
        let Self::Fault(fault) = self else { return None };
        let cause = fault.cause();
        matches!(cause, OurLog | OurTimestamping | OurSigning | OurGlobalConfiguration | OurAuthentication)
            .then(|| cause.explain().remedy)
    }

    /// What to do about a failed `listClients`, if a gateway has said why it failed.
    pub fn listing_remedy(&self) -> Option<&'static str> {
        let Self::Fault(fault) = self else { return None };
        let code = fault.normal_code();
        Some(if code.ends_with("globalconfoutdated") || code.ends_with("outdatedglobalconf") {
            "the Security Server has no current global configuration; check that xroad-confclient is running and \
             reaches the Central Server, on the Diagnostics page of the Security Server's UI"
        } else if fault.message.contains("instance identifier") {
            "the Security Server does not know that X-Road instance; check its code, which is case-sensitive, and \
             for a partner instance the Security Server's `allowed-federations`"
        } else {
            "see the Diagnostics page of the Security Server's UI, and /var/log/xroad/proxy.log"
        })
    }
}

#[derive(Deserialize)]
pub struct About {
    id: ClientId,
    pub access: String,
    #[serde(default)]
    pub requests: bool,
    pub description: String,
}

impl Proxy {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, timeout: TIMEOUT }
    }

    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub fn url(&self) -> &Url {
        self.endpoint.url()
    }

    /// `listClients`, less the members, and less any id that cannot be put in a URL.
    pub async fn subsystems(&self, instance: &str) -> Result<BTreeSet<ClientId>, ProxyError> {
        #[derive(Deserialize)]
        struct Clients {
            #[serde(default)]
            member: Vec<Client>,
        }
        #[derive(Deserialize)]
        struct Client {
            id: Id,
        }
        #[derive(Deserialize)]
        struct Id {
            xroad_instance: String,
            member_class: String,
            member_code: String,
            subsystem_code: Option<String>,
        }
        let query = serde_urlencoded::to_string([("xRoadInstance", instance)]).unwrap_or_default();
        let clients: Clients = self.get(None, &format!("/listClients?{query}"), CLIENTS_BYTES_MAX).await?;
        let ids = clients.member.iter().map(|client| &client.id).filter(|id| id.xroad_instance == instance);
        let subsystem = |id: &Id| plain_id(&[instance, &id.member_class, &id.member_code, id.subsystem_code.as_ref()?]);
        Ok(ids.filter_map(subsystem).collect())
    }

    /// `listMethods`: the codes of a subsystem's REST services.
    pub async fn services(&self, caller: &ClientId, subsystem: &ClientId) -> Result<BTreeSet<String>, ProxyError> {
        #[derive(Deserialize)]
        struct Services {
            service: Option<Vec<Service>>,
        }
        #[derive(Deserialize)]
        struct Service {
            service_code: String,
        }
        let list: Services = self.get(Some(caller), &format!("/r1/{subsystem}/listMethods"), CARRIED_BYTES_MAX).await?;
        Ok(list.service.into_iter().flatten().map(|service| service.service_code).collect())
    }

    pub async fn about(&self, caller: &ClientId, room: &ClientId) -> Result<About, ProxyError> {
        let about: About = self.get(Some(caller), &format!("/r1/{room}/room"), CARRIED_BYTES_MAX).await?;
        if about.id == *room { Ok(about) } else { Err(ProxyError::Unexpected(format!("it describes {}", about.id))) }
    }

    async fn get<T: DeserializeOwned>(
        &self,
        caller: Option<&ClientId>,
        path: &str,
        bytes_max: usize,
    ) -> Result<T, ProxyError> {
        let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("application/json"))]);
        headers.extend(caller.and_then(|caller| Some((header::CLIENT, HeaderValue::from_str(caller.as_str()).ok()?))));
        let timeout = self.timeout;
        let reading = Reading::Whole { bytes_max };
        let call = Call { method: Method::GET, path, headers, body: Bytes::new(), timeout, reading };
        let answer = self.endpoint.call(call).await?;
        // An answer with a request hash is the provider's own, whatever else it claims.
        if let Some(code) = answer.header(header::ERROR).filter(|_| !answer.headers.contains_key(header::REQUEST_HASH))
        {
            return Err(ProxyError::Fault(Fault::new(code, &answer.body)));
        }
        if let Some(fault) = soap_fault(&answer.body).filter(|_| !answer.headers.contains_key(header::REQUEST_HASH)) {
            return Err(ProxyError::Fault(fault));
        }
        if !answer.status.is_success() {
            return Err(ProxyError::Refused(answer.status, quote(&answer.body)));
        }
        serde_json::from_slice(&answer.body).map_err(|_| ProxyError::Unexpected(quote(&answer.body)))
    }
}

/// How `listClients` fails: with status 200 and no `X-Road-Error`, whatever was asked for in `Accept`.
fn soap_fault(body: &[u8]) -> Option<Fault> {
    const ENVELOPE: &str = "http://schemas.xmlsoap.org/soap/envelope/";
    let text = str::from_utf8(body).ok().filter(|text| text.len() <= FAULT_BYTES_MAX)?;
    let document = roxmltree::Document::parse(text).ok()?;
    let fault = document.descendants().find(|node| node.has_tag_name((ENVELOPE, "Fault")))?;
    let field = |name| fault.children().find(|node| node.has_tag_name(name))?.text();
    Some(Fault { code: field("faultcode")?.into(), message: field("faultstring").unwrap_or_default().into() })
}

/// An id from parts that are not percent-encoded, so that a `%` must not be taken for an escape.
pub fn plain_id(parts: &[&str]) -> Option<ClientId> {
    ClientId::from_parts(parts.iter().copied()).ok().filter(|_| !parts.iter().any(|part| part.contains('%')))
}

fn quote(text: &[u8]) -> String {
    excerpt(text, QUOTE_BYTES_MAX)
}
