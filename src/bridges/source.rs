//! What something outside this server must do to feed an inward bridge.

use std::{collections::BTreeMap, convert::Infallible, future::pending};

use futures_util::future::BoxFuture;

use crate::{
    delivery::Unavailable,
    model::{Draft, Record},
};

/// How far each lane of a source, such as a partition, has been read. They are kept by the bridge's
/// name, so a lane's name must tell it from those of any source that the bridge had before.
pub type Marks = BTreeMap<String, String>;

pub trait Source: Send + Sync {
    /// Its name in `X-Road-Room-Via`.
    fn place(&self) -> &str;

    /// Connects within a bounded time, to read on from the marks that were last committed. A source
    /// that counts deliveries must take nothing before the first receive.
    fn open<'a>(&'a self, marks: &'a Marks) -> BoxFuture<'a, Result<Box<dyn Reader>, Unavailable>>;
}

/// One connection. After an error it is dropped, and the source is opened again.
pub trait Reader: Send {
    /// Waits for a bounded amount. It must lose nothing if it is cancelled, and end if the connection is dead.
    fn receive(&mut self) -> BoxFuture<'_, Result<Vec<Arrival>, Unavailable>>;

    /// Why a part of the source cannot be read just now.
    fn problem(&self) -> Option<String> {
        None
    }

    /// Whether it gives nothing more until some arrivals are acknowledged.
    fn is_full(&self) -> bool {
        false
    }

    /// Keeps the source from taking back what it has handed over. It runs until it is cancelled, which loses nothing.
    fn keep_while_storing(&mut self) -> BoxFuture<'_, Infallible> {
        Box::pin(pending())
    }

    /// The source may forget the oldest `count` arrivals. A transacted bridge says so once they are on
    /// disk. An at-most-once bridge says so first, and then this must not return until the source has heard.
    fn acknowledge(&mut self, count: usize) -> BoxFuture<'_, Result<(), Unavailable>>;
}

pub struct Arrival {
    pub content: Content,
    /// The same each time that it arrives. One that is among the last 100,000 is taken for a repeat.
    pub id: Option<String>,
    /// The bridge's name and what its source knows it by, if it can be read again after a restore.
    /// Its id here is derived from that, and so stays the same.
    pub origin: Option<String>,
    /// A lane and how far it is read with this. It commits with the message.
    pub mark: Option<(String, String)>,
    /// Logged in the same commit, as being about what became of the message.
    pub records: Vec<Record>,
    /// Nothing waits for an aggregate any longer: its source may soon drop it, or gives no more until then.
    pub is_urgent: bool,
}

pub enum Content {
    /// With its digest. Headers that the room does not pass on are dropped later.
    Message(Box<Draft>),
    /// What the source should have had, and cannot give: a dead letter that cannot be replayed.
    Lost { reason: String, count: u64 },
    /// The same, for a message of a form that no room takes. The dead letter holds a copy.
    #[cfg_attr(not(feature = "amqp"), allow(dead_code))]
    Unusable { reason: String, copy: Box<Draft> },
    /// Only the mark moves.
    Nothing,
}

impl Content {
    /// What of it is to be stored.
    pub fn draft(&self) -> Option<&Draft> {
        match self {
            Self::Message(draft) | Self::Unusable { copy: draft, .. } => Some(draft),
            Self::Lost { .. } | Self::Nothing => None,
        }
    }
}

impl From<Content> for Arrival {
    fn from(content: Content) -> Self {
        Self { content, id: None, origin: None, mark: None, records: Vec::new(), is_urgent: false }
    }
}
