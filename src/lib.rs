//! Durable, signed publish/subscribe for X-Road.
//!
//! This is the `messageroom` program. As a library it offers only its entry point, [`run`], and
//! [`verify`], with which a subscriber written in Rust checks what a room sends it.

// The layers, from the top down. `tests/it/layers.rs` holds imports to this order.

#[cfg(any(test, fuzzing))]
pub mod fuzz;

// Start-up: load, wire, reload.
mod cli;
mod config;
mod server;

// The edges: parse, authenticate, call the core, answer.
mod admin;
mod api;
mod bridge;
mod client;
mod gateway;
mod stream;

// The core.
mod delivery;
mod evidence;
mod relay;
mod rooms;
pub mod verify;

// I/O: all SQL and all HTTP.
mod alarms;
mod inbound;
mod metrics;
mod outbound;
mod store;

// The shared nouns.
mod model;

// Protocols.
mod signing;
mod stamping;
mod tls;
mod xroad;

#[cfg(test)]
mod testing;

pub use cli::run;
