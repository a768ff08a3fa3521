//! Durable, signed publish/subscribe for X-Road.
//!
//! This is the `messageroom` program. As a library it offers only its entry point, [`run`], and
//! [`verify`], with which a subscriber written in Rust checks what a room sends it.

// The layers, from the top down. `tests/it/layers.rs` holds imports to this order, and `docs/architecture.md` has a map.

#[cfg(any(test, fuzzing))]
pub mod fuzz;

// Commands, and the server's start: load, wire, reload.
mod cli;
mod server;

// The edges: parse, authenticate, call the core, answer.
mod admin;
mod api;
mod bridges;
mod client;
mod stream;

// The core.
mod delivery;
mod log;
mod rooms;

// All SQL.
mod store;

// Signing keys, the network, and what is counted.
mod keys;
mod net;
mod telemetry;

// The shared nouns.
mod model;

// What a subscriber needs to know too.
mod protocol;

#[cfg(test)]
mod testing;

pub use cli::run;
pub use protocol::verify;
