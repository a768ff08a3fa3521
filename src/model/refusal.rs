//! Every reason to turn a caller down. Each message says what to do about it.

use std::time::Duration;

use bytesize::ByteSize;

use super::{Sequence, Share, State};
use crate::protocol::xroad::{ClientId, InvalidId, ServiceId};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Invalid(String),
    #[error("{0} is not a valid X-Road id: {1}")]
    InvalidId(&'static str, InvalidId),
    #[error("header {0} {1}")]
    InvalidHeader(String, &'static str),
    #[error("{0}")]
    InvalidEvent(String),
    /// `place` and `fault` may quote the names of the message's members. `rule` is a place in the schema.
    #[error("the message does not meet its schema at \"{place}\": {fault}")]
    SchemaNotMet { place: String, fault: String, rule: String },
    /// A whole batch is refused for the entry at `index`. `message` is that of `cause`, in the names of its fields.
    #[error("messages[{index}]: {message}")]
    InEntry { index: usize, message: String, cause: Box<Refusal> },

    #[error("this TLS certificate is not listed for {0}; claim the id that it is listed under, or have it listed")]
    NotProven(ClientId),
    #[error("{0}")]
    Forbidden(&'static str),
    #[error("this guest may publish only these event types: {0}")]
    TypeNotAllowed(String),
    #[error("the batch is not accepted: {0}")]
    NotSigned(String),
    #[error("{0} is not a service of the caller; name one of the subsystem that makes this call")]
    NotOwner(ServiceId),
    #[error("{0} has no access to this private room; ask the room's operator for it")]
    NotAdmitted(ClientId),

    #[error("there is nothing at this path; a room describes its services at /r1/{{room}}/room")]
    NoRoute,
    #[error("this path takes {0} only")]
    WrongMethod(&'static str),
    #[error("{0} is not a room on this server; check the id, which is case-sensitive")]
    NoRoom(ClientId),
    #[error("the caller has no such subscription in this room; list its own at room/subscriptions")]
    NoSubscription,
    #[error("the caller has no such message in this room; it may have passed the room's retention")]
    NoMessage,
    #[error("the subscription has no such dead letter; list them at dead-letters")]
    NoDeadLetter,
    #[error("{0} has no such request or approval in this room")]
    NoRequest(ClientId),
    #[error("{0}")]
    Unknown(String),

    #[error("this Idempotency-Key was used for a different message; a new message needs a new key")]
    KeyReused,
    #[error(
        "this Idempotency-Key belongs to a message that has been erased or withdrawn; do not send it again. A new \
         message needs a new key{}",
        other_entries(.0)
    )]
    Erased(Vec<usize>),
    #[error(
        "before a restore, this Idempotency-Key was used for a different message, and a later room's copy of that was \
         erased or withdrawn; send exactly the same message, or ask the operator before you use a new key"
    )]
    NotAsBeforeRestore,
    #[error("this subscription exists with other options; change them with PATCH on room/subscriptions/{0}")]
    OtherOptions(uuid::Uuid),
    #[error(
        "that would make {wanted} keys, and `max-keys` allows {keys_max}; nothing was changed, so remove some first"
    )]
    TooManyKeys { keys_max: u64, wanted: u64 },
    #[error("that run has ended; pull again, and acknowledge with the run of the new answer")]
    OldRun,
    #[error("only messages up to {0} have been served in this run; pull the rest before acknowledging them")]
    NotServed(Sequence),
    #[error("the subscription is {0}; resume it first")]
    NotActive(State),
    #[error("{0}")]
    Conflict(String),

    #[error("the body is over the limit of {}; send a smaller one", ByteSize(*.0))]
    TooLarge(u64),
    #[error("the body did not arrive in time; send it again")]
    Stalled,

    #[error("a member may hold {0} subscriptions to this room; delete one first")]
    TooManySubscriptions(u64),
    #[error("this member {}; {}", .share.excess(), .share.remedy())]
    OverShare { share: Share, retry_after: Duration },
    #[error("the room has used its quota of {}, snapshots included; try again once older messages have expired", ByteSize(*.0))]
    OverQuota(u64),
    #[error(
        "guests may fill the room up to {}, and the rest of its quota is for its own publisher; try again once older \
         messages have expired",
        ByteSize(*.0)
    )]
    OverGuestQuota(u64),

    #[error("the server is short of disk space and stored nothing; try again later")]
    DiskFull,
    #[error("deliveries are held after a restore until the operator releases them; try again later")]
    Held,
    #[error("{0}; try again later")]
    Unavailable(&'static str),
}

fn other_entries(indexes: &[usize]) -> String {
    match indexes.len() {
        0 => String::new(),
        count => format!(". The same goes for {count} more; `entries` lists them all"),
    }
}

impl Refusal {
    /// Why a room refused a message, in words that quote none of its values or members. These can be kept for good.
    pub fn cause(&self) -> String {
        match self {
            Self::SchemaNotMet { rule, .. } => format!("the message does not meet its schema, by the rule \"{rule}\""),
            other => other.to_string(),
        }
    }

    /// Whether the same request may succeed later.
    pub fn will_pass(&self) -> bool {
        matches!(
            self,
            Self::OverShare { .. }
                | Self::OverQuota(_)
                | Self::OverGuestQuota(_)
                | Self::DiskFull
                | Self::Held
                | Self::Unavailable(_)
        )
    }

    /// Whether this message will never be taken, though the next may be.
    pub fn is_about_the_message(&self) -> bool {
        matches!(
            self,
            Self::Invalid(_)
                | Self::InvalidHeader(..)
                | Self::InvalidEvent(_)
                | Self::SchemaNotMet { .. }
                | Self::TypeNotAllowed(_)
                | Self::KeyReused
                | Self::Erased(_)
                | Self::NotAsBeforeRestore
                | Self::TooLarge(_)
        )
    }
}
