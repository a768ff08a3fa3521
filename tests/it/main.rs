//! Tests that run the real binary against stand-ins for everything around it.

#![allow(clippy::unwrap_used)]

mod access;
mod admin;
mod authority;
mod batches;
mod browser;
mod callers;
mod captures;
mod cluster;
mod commands;
mod config;
mod console;
mod discover;
mod durability;
mod events;
mod evidence;
mod examples;
mod fairness;
mod gateway_check;
mod gateway_sync;
mod guests;
mod init;
mod keys;
mod layers;
mod log;
mod manual;
mod metrics;
mod openapi;
mod operator;
mod publish;
mod pull;
mod push;
mod reload;
mod replay;
mod retention;
mod soap;
mod subscribe;
mod support;
mod tampering;
mod verified;
