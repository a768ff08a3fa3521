//! Subscriptions, queues and bridges.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Message, Search, typed};
use crate::{
    model::{Options, Sequence, StartAt, State, Timestamp, recipient},
    protocol::xroad::{self, ClientId, Party},
    rooms::revoked::Withheld,
};

/// A subscription's state, health and lag in one word. The most urgent comes first.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
    strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schemars(inline)]
pub enum Condition {
    Failing,
    Suspended,
    Held,
    Paused,
    Pending,
    Behind,
    Current,
    Rejected,
    Revoked,
}

impl Condition {
    pub const ALL: [Self; 9] = {
        use Condition::*;
        [Failing, Suspended, Held, Paused, Pending, Behind, Current, Rejected, Revoked]
    };

    /// Whether resuming would set anything going.
    pub fn can_resume(self) -> bool {
        matches!(self, Self::Failing | Self::Suspended | Self::Paused)
    }
}

/// Where a subscription reads, and for whom.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Whose {
    #[schemars(extend("enum" = ["room", "queue", "replies", "bridge"]))]
    pub kind: String,
    /// The room, or the sender of the calls.
    pub room: ClientId,
    /// A queue's service, or a bridge's name.
    pub label: Option<String>,
    pub client: ClientId,
    /// The service, or a pull subscription's name.
    pub target: String,
}

impl fmt::Display for Whose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&recipient(&self.client, &self.target))
    }
}

/// An error in plain words, if it is one that we know.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Explanation {
    pub meaning: String,
    pub who: Party,
    pub remedy: String,
}

impl From<xroad::Explanation> for Explanation {
    fn from(xroad::Explanation { meaning, who, remedy }: xroad::Explanation) -> Self {
        Self { meaning: meaning.to_owned(), who, remedy: remedy.to_owned() }
    }
}

/// A subscription, with the options that its owner set under the names that the owner uses.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Subscription")]
pub struct SubscriptionStatus {
    pub id: Uuid,
    #[serde(flatten)]
    pub whose: Whose,
    pub state: State,
    pub condition: Condition,
    pub created: Timestamp,
    #[serde(flatten)]
    pub options: Options,
    pub position: Sequence,
    pub head: Sequence,
    pub lag: u64,
    /// The oldest message that waits for it.
    pub next_message: Option<Message>,
    pub dead_letters: u64,
    /// Failures in a row.
    pub attempts: u32,
    pub failing_since: Option<Timestamp>,
    pub next_attempt: Option<Timestamp>,
    pub last_error: Option<String>,
    pub explanation: Option<Explanation>,
    pub revoked_backlog: Option<RevokedBacklog>,
    /// After a seek: where it landed and why, if not where it was sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
    /// Only for the console.
    #[serde(skip)]
    pub can_seek: bool,
}

/// What a revocation has set aside.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct RevokedBacklog {
    pub messages: u64,
    pub dead_letters: u64,
    /// The messages that retention has removed since.
    pub expired: u64,
    /// Only for the console: whether its owner is out, and an operator can let it in.
    #[serde(skip)]
    pub needs_approval: bool,
}

impl From<Withheld> for RevokedBacklog {
    fn from(Withheld { messages, dead_letters, expired, needs_approval }: Withheld) -> Self {
        Self { messages, dead_letters, expired, needs_approval }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SubscriptionQuery {
    #[serde(default, deserialize_with = "typed")]
    pub room: Option<ClientId>,
    pub kind: Option<String>,
    pub search: Option<Search>,
    pub condition: Option<Condition>,
    /// Only those that fail, are suspended, or have dead letters.
    #[serde(default)]
    pub troubled: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct SubscriptionPage {
    pub subscriptions: Vec<SubscriptionStatus>,
    pub next: Option<String>,
    pub total: u64,
}

// A command sends `from` as it was typed, and leaves judging it to the server.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Seek")]
pub struct Seek<T = StartAt> {
    /// `now`, `earliest`, a sequence or an RFC 3339 time that is not in the future.
    pub from: T,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Skip {
    /// Only if this is the next message.
    pub sequence: Option<Sequence>,
}
