//! The nouns that every layer shares. Nothing here does I/O.

pub mod batch;
pub mod call;
mod carriage;
mod channel;
pub mod cloud_event;
mod cursor;
pub mod field;
pub mod merkle;
mod message;
mod options;
mod origin;
mod page;
mod record;
mod refusal;
pub mod signed;
mod text;
mod time;
pub mod via;

pub use channel::{Channel, ChannelId, ChannelKind, ChannelName, ChannelRules, Grant, GrantSource};
pub use cursor::{Addressee, CursorId, CursorRow, DeadLetter, DeadState, Health, Place, Run, State, Target, Trouble};
pub use message::{Draft, Envelope, Kind, Message, MessageId, Receipt, Sequence, SourcePosition, media_type};
pub use options::{BATCH_MAX, Filter, Mode, Options, Retry, StartAt, check_event_type};
pub use origin::Origin;
pub use page::{Page, PageQuery};
pub use record::{Actor, Change, Erasable, Event, NodeId, Outline, Record, Span, Verdict};
pub use refusal::Refusal;
pub use text::{excerpt, first_line, key_bytes, key_text, printable, printable_json, without_bom};
pub use time::{Interval, Timestamp};
