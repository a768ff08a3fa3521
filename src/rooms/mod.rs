//! What members and operators may do in a room, and what that changes.
//!
//! Each decision is made inside the transaction that acts on it, so none can be overtaken.

pub mod access;
mod directory;
pub mod overview;
mod preview;
mod publishing;
mod recovery;
mod retention;
pub mod revoked;
mod room;
mod settings;
mod subscriptions;

pub use access::{Access, Decision};
pub use directory::{Configured, Rooms};
pub use events::{EventType, Schema};
pub use preview::Preview;
pub use publishing::{Publishing, events, relay};
pub use recovery::{Recovery, mark_restored};
pub use retention::Retention;
pub use room::{NO_GUEST, Room, Roster};
pub use settings::Settings;
pub use subscriptions::{Changes, Subscription, Subscriptions, progress, seek, view};

pub use crate::calls::Sender;
