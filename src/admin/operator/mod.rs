//! What an operator may see and do, for a cursor on any kind of channel.
//!
//! The admin API, the commands and the console all come here. Whatever changes something or shows personal data
//! takes an [`Operator`](crate::store::Operator), and is logged with its name.

mod content;
mod dead_letters;
mod log;
mod messages;
mod status;
mod subscriptions;

pub use content::{Content, Contents};
pub use dead_letters::{DeadLetterPage, DeadLetters, Letter, Selection};
pub use log::{LogEntry, LogPage, LogQuery, MessageLog, RecordKind, When};
pub use messages::{MessageTrace, Messages};
use serde::{Deserialize, Deserializer, de::Error};
pub use status::{Census, Installation, NodeStatus, Whose};
pub use subscriptions::{Action, Condition, SubscriptionQuery, SubscriptionStatus, Subscriptions};

pub use crate::rooms::{access::Applicant, overview::RoomStatus};
use crate::{model::CursorRow, protocol::xroad::ClientId};

/// For a field that holds an id as a person types it.
fn typed<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<ClientId>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?;
    text.map(|text| ClientId::from_typed(&text).map_err(D::Error::custom)).transpose()
}

/// Any part of a subscriber's id, service or name, in any case.
#[derive(Clone, Deserialize)]
#[serde(from = "String")]
pub struct Search(String);

impl From<String> for Search {
    fn from(text: String) -> Self {
        Self(text.trim().to_ascii_lowercase())
    }
}

impl Search {
    fn finds(&self, client: &ClientId, target: &str) -> bool {
        [client.as_str(), target].iter().any(|text| text.to_ascii_lowercase().contains(&self.0))
    }

    fn finds_cursor(&self, cursor: &CursorRow) -> bool {
        self.finds(&cursor.owner, cursor.target.as_str())
    }
}
