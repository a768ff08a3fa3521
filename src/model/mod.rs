//! The nouns that every layer shares. Nothing here does I/O.

pub mod aggregate;
pub mod batch;
pub mod call;
mod carriage;
mod channel;
pub mod cloud_event;
pub mod codec;
mod cursor;
pub mod disclosure;
mod entry;
pub mod extract;
mod failure;
pub mod field;
pub mod grants;
mod heading;
pub mod history;
pub mod holds;
mod interval;
mod message;
mod options;
mod origin;
mod original;
mod page;
mod record;
mod refusal;
pub mod schema;
mod secret;
mod share;
pub mod signed;
mod span;
mod tally;
mod text;
pub mod transfers;
pub mod via;

pub use aggregate::Member;
pub use channel::{Channel, ChannelId, ChannelKind, ChannelName, ChannelRules, SnapshotState};
pub use cursor::{
    Addressee, CursorId, CursorRow, DEAD_LETTERS_MAX, DeadLetter, DeadState, Health, Outage, Parent, Place, State,
    Target, recipient,
};
pub use entry::{Address, Entry};
pub use failure::{Blame, Code, Failure};
pub use heading::Heading;
pub use interval::Interval;
pub use message::{Draft, Envelope, Message, Receipt, SourcePosition, media_type};
pub use options::{BATCH_MAX, Filter, Mode, OnRefusal, Options, Retry, StartAt, check_event_type};
pub use origin::Origin;
pub use original::{Cut, Original, PartName};
pub use page::{Page, PageQuery};
pub use record::{Actor, Change, Erasable, Event, NodeId, Record, Verdict};
pub use refusal::Refusal;
pub use secret::{Hmac, Secret};
pub use share::{Party, Share};
pub use span::Span;
pub use tally::Tally;
pub use text::{excerpt, first_line, key_bytes, key_text, printable, printable_json, without_bom};

pub use crate::protocol::{MessageId, Run, Sequence, Timestamp, batch::Kind};
