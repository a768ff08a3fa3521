//! Tests that run the real binary against stand-ins for everything around it.

#![allow(clippy::unwrap_used)]

mod captures;
mod examples;
mod openapi;
mod soap;
mod support;
