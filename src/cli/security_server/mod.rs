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

pub use check::{Link, Outcome, check_caller, check_gateway, check_listener, check_registration, check_room};
pub use discover::{Discovery, Found, Sighting};
pub use management::{Management, how_to_get_certificate};
pub use plan::Wishes;
pub use proxy::Proxy;
pub use sync::{Report, Synchroniser};

use crate::server::config::management::Settings;
