//! What a transaction tells the rest of the server.

use std::sync::Arc;

use super::cache::Cached;
use crate::model::{Channel, ChannelId, CursorId, Sequence, grants::Tag};

/// What others must hear of, once it has committed.
pub(super) enum Notice {
    /// Messages with consecutive sequences.
    Appended {
        channel: ChannelId,
        cache_epoch: u64,
        messages: Vec<Appended>,
    },
    Cursor(CursorId),
    Withdrawn,
    Erased,
    /// Retention removed bodies.
    Expired,
    /// A node joined, left, or gave up cursors.
    Nodes,
}

pub(super) struct Appended {
    pub sequence: Sequence,
    pub tags: Vec<Tag>,
    pub cached: Option<Arc<Cached>>,
}

impl Notice {
    /// Messages that follow one another share a notice, so that readers are woken once for all of them.
    pub fn add_appended(notices: &mut Vec<Self>, into: &Channel, message: Appended) {
        match notices.last_mut() {
            Some(Self::Appended { channel, cache_epoch, messages })
                if (*channel, *cache_epoch) == (into.id, into.cache_epoch) =>
            {
                messages.push(message)
            }
            _ => notices.push(Self::Appended {
                channel: into.id,
                cache_epoch: into.cache_epoch,
                messages: vec![message],
            }),
        }
    }
}
