//! HTTP to gateways and clients. Addresses come from the configuration or the command line, never from a caller.

mod connector;
mod endpoint;
mod url;

use std::collections::HashMap;

pub use endpoint::{Answer, Call, Endpoint, Reading, Unreachable};
pub use url::Url;

use crate::xroad::ClientId;

#[derive(Clone)]
pub struct Gateway {
    pub endpoint: Endpoint,
    pub max_in_flight: usize,
    /// Calls a second.
    pub max_rate: Option<f64>,
}

#[derive(Clone, Default)]
pub struct Routes {
    pub gateway: Option<Gateway>,
    /// The clients whose services are called at their own address.
    pub direct: HashMap<ClientId, Endpoint>,
}
