//! Tests that run the real binary against stand-ins for everything around it.

#![allow(clippy::unwrap_used)]

mod access;
mod authority;
mod batches;
mod bridges;
mod callers;
mod calls;
mod captures;
mod cluster;
mod commands;
mod config;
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
mod openapi;
mod operator;
mod patterns;
mod publish;
mod pull;
mod push;
mod reload;
mod replay;
mod retention;
mod sites;
mod soap;
mod streams;
mod subscribe;
mod support;
mod tampering;
mod topic;
mod verified;
