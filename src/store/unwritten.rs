//! The log records that a transaction has yet to write.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use super::{Result, sql::Row};
use crate::{
    model::{ChannelId, Sequence, codec::Context},
    telemetry::metrics::Counts,
};

/// Beyond this the cache starts again, and contexts are looked up as they are needed.
const CONTEXTS_CACHED_MAX: usize = 100_000;

/// The ids of committed contexts, by their hashes.
#[derive(Clone, Default)]
pub(super) struct ContextCache(pub Arc<Mutex<HashMap<[u8; 32], i64>>>);

/// The end of a transaction's stream.
#[derive(Clone, Copy)]
pub(super) struct StreamEnd {
    pub base: i64,
    pub last: u64,
}

/// A transaction's records go in together, which saves a database server most of its round trips.
#[derive(Default)]
pub(super) struct Unwritten {
    /// Once it has been looked up.
    pub end: Option<StreamEnd>,
    pub rows: Vec<RecordRow>,
    /// Of all the records so far.
    pub bytes: u64,
    /// Whose act is being carried out.
    pub token: Option<Arc<str>>,
    /// For the metrics, once the transaction commits.
    pub tally: Vec<(ChannelId, Counts)>,
    pub contexts: ContextCache,
    /// They enter the cache only once the transaction commits.
    pub new_contexts: HashMap<[u8; 32], i64>,
    /// With its id. Publishes that commit together mostly have the same one.
    pub last_context: Option<(Context, i64)>,
}

impl Unwritten {
    pub fn note_commit(&mut self) {
        let mut cache = self.contexts.0.lock();
        if cache.len() > CONTEXTS_CACHED_MAX {
            cache.clear();
        }
        cache.extend(self.new_contexts.drain());
    }
}

pub(super) struct RecordRow {
    pub id: i64,
    pub channel: Option<ChannelId>,
    /// Null for a record about one message, which most are.
    pub first: Option<Sequence>,
    pub last: Option<Sequence>,
    pub context: Option<i64>,
    pub token: Option<String>,
    pub bytes: Vec<u8>,
    pub erasable: Option<Vec<u8>>,
}

impl StreamEnd {
    pub fn read(row: &mut Row<'_>) -> Result<Self> {
        Ok(Self { base: row.take()?, last: row.take()? })
    }
}
