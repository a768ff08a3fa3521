//! Tests that run the real binary against stand-ins for everything around it.

#![allow(clippy::unwrap_used)]

mod access;
mod batches;
mod callers;
mod captures;
mod commands;
mod config;
mod discover;
mod durability;
mod events;
mod fairness;
mod gateway_check;
mod gateway_sync;
mod guests;
mod layers;
mod log;
mod operator;
mod publish;
mod pull;
mod push;
mod reload;
mod replay;
mod retention;
mod subscribe;
mod support;
mod verified;
