//! A new message as the writer takes it.

use std::borrow::Cow;

use bytes::Bytes;

use super::{Vault, encryption::Place};
use crate::model::{Draft, Envelope};

#[derive(Clone, Copy)]
pub(super) struct Incoming<'a> {
    pub envelope: &'a Envelope,
    pub idempotency_key: Option<&'a str>,
    pub body: Body<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Body<'a> {
    Clear(&'a Bytes),
    Packed { stored: &'a [u8], size: usize },
}

impl<'a> Incoming<'a> {
    pub fn size(&self) -> usize {
        match self.body {
            Body::Clear(body) => body.len(),
            Body::Packed { size, .. } => size,
        }
    }

    pub fn stored_body(&self, vault: &Vault) -> Cow<'a, [u8]> {
        match self.body {
            Body::Clear(body) => vault.encrypt(Place::Body(self.envelope.digest), body),
            Body::Packed { stored, .. } => stored.into(),
        }
    }
}

impl<'a> From<&'a Draft> for Incoming<'a> {
    fn from(Draft { envelope, body, idempotency_key }: &'a Draft) -> Self {
        Self { envelope, idempotency_key: idempotency_key.as_deref(), body: Body::Clear(body) }
    }
}
