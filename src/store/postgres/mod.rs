//! The PostgreSQL back end, which any number of nodes may share.

mod connection;
mod error;
mod peers;
mod schema;
mod settings;

pub(super) use connection::Postgres;
pub(super) use schema::{advance_ids, join, open_for_tool};
pub use settings::Settings;
