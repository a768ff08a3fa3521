//! The nouns that every layer shares. Nothing here does I/O.

pub mod aggregate;
pub mod batch;
pub mod call;
mod carriage;
mod channel;
pub mod cloud_event;
pub mod codec;
mod cursor;
mod entry;
mod failure;
pub mod field;
mod heading;
pub mod history;
mod interval;
mod message;
mod options;
mod origin;
mod page;
mod record;
mod refusal;
pub mod schema;
pub mod signed;
mod span;
mod text;
pub mod via;

pub use aggregate::Member;
pub use channel::{Channel, ChannelId, ChannelKind, ChannelName, ChannelRules, Grant, GrantSource};
pub use cursor::{
    Addressee, CursorId, CursorRow, DeadLetter, DeadState, Health, Outage, Place, State, Target, recipient,
};
pub use entry::{Address, Entry};
pub use failure::{Blame, Code, Failure};
pub use heading::Heading;
pub use interval::Interval;
pub use message::{Draft, Envelope, Message, Receipt, SourcePosition, media_type};
pub use options::{BATCH_MAX, Filter, Mode, Options, Retry, StartAt, check_event_type};
pub use origin::Origin;
pub use page::{Page, PageQuery};
pub use record::{Actor, Change, Erasable, Event, NodeId, Record, Verdict};
pub use refusal::Refusal;
pub use span::Span;
pub use text::{excerpt, first_line, key_bytes, key_text, printable, printable_json, without_bom};

pub use crate::protocol::{MessageId, Run, Sequence, Timestamp, batch::Kind};
