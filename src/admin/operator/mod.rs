//! What an operator may see and do, for a cursor on any kind of channel.
//!
//! The admin API and the console both come here. Whatever changes something or shows personal data
//! takes an [`Operator`](crate::store::Operator), and is logged with its name.

mod content;
mod dead_letters;
mod log;
mod messages;
mod status;
mod subscriptions;

pub use content::Contents;
pub use dead_letters::DeadLetters;
pub use log::{LogEntry, LogPage, LogQuery, MessageLog, RecordKind, When};
pub use messages::Messages;
pub use status::{Census, Installation};
pub use subscriptions::{Action, Subscriptions};

pub use crate::rooms::overview::RoomStatus;
