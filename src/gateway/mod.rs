//! The Security Server: setting it up for our rooms, checking the way through it, and finding others' rooms.

mod audience;
mod check;
mod discover;
mod management;
mod offer;
mod pace;
mod plan;
mod proxy;
mod registration;
mod sync;

use std::path::PathBuf;

pub use check::{Link, Outcome, check_caller, check_gateway, check_listener, check_registration, check_room};
pub use discover::{Discovery, Found, Sighting};
pub use management::{Management, how_to_get_certificate};
pub use plan::Wishes;
pub use proxy::Proxy;
pub use sync::{Report, Synchroniser};

use crate::{
    outbound::{Endpoint, Url},
    xroad::ClientId,
};

/// The files are only named here: the server neither needs nor watches them.
#[derive(Clone)]
pub struct Settings {
    /// The gateway's port for information systems, called with our certificate.
    pub endpoint: Endpoint,
    pub management_url: Url,
    pub management_certificates: Vec<PathBuf>,
    pub api_key_file: Option<PathBuf>,
    /// How the gateway reaches us.
    pub our_url: Url,
    /// Those that the operator accepts anyone who reaches the gateway may send as.
    pub open_subsystems: Vec<ClientId>,
}
