//! Tests that run the real binary against stand-ins for everything around it.

#![allow(clippy::unwrap_used)]

mod captures;
mod init;
mod manual;
mod support;
