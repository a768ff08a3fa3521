//! A durable, numbered channel, and who may read it from where.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Sequence, Timestamp};
use crate::xroad::ClientId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ChannelId(pub i64);

/// The part of a channel's policy that must be judged inside a transaction. The store keeps a copy,
/// so that a request racing with a reload cannot slip in under the old rules.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChannelRules {
    pub public: bool,
    pub requests: bool,
    pub history: bool,
    pub retention: Duration,
    pub quota: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Channel {
    pub id: ChannelId,
    pub name: ClientId,
    pub rules: ChannelRules,
    /// The newest message.
    pub head: Sequence,
    /// The newest message that retention has removed.
    pub tail: Sequence,
    /// The size of the bodies that are kept.
    pub bytes: u64,
    /// Rises when a stored message changes, which outdates what is cached.
    pub edition: u64,
    /// Set by a restore: nothing leaves until the operator releases it.
    pub held: bool,
}

/// Leave for a subsystem, or for all of a member's, to read what comes after `floor`.
#[derive(Clone, Debug)]
pub struct Grant {
    pub grantee: ClientId,
    pub source: GrantSource,
    pub floor: Sequence,
    pub since: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GrantSource {
    /// Named in the configuration.
    Listed,
    /// Subscribed while the room was public.
    Public,
    /// Let in by the operator on request.
    Approved,
}
