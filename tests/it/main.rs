//! Tests that run the real binary against stand-ins for everything around it.

#![allow(clippy::unwrap_used)]

mod captures;
mod discover;
mod gateway_check;
mod gateway_sync;
mod support;
