//! The newest messages read or written, so that a fan-out reads and checks each body once.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use parking_lot::RwLock;

use crate::model::{ChannelId, Message, Sequence, grants::Facts};

/// Room for two messages of the default largest size.
const WEIGHT_MAX: usize = 16 << 20;

/// The channel's cache epoch is part of the key, so what is cached under one never changes.
type Key = (ChannelId, u64, Sequence);

/// A message that was found intact.
pub struct Cached {
    pub message: Arc<Message>,
    pub facts: Facts,
    weight: usize,
}

impl Cached {
    pub fn new(message: Arc<Message>, facts: Facts) -> Arc<Self> {
        Arc::new(Self { weight: message.weight(), message, facts })
    }
}

#[derive(Default)]
pub struct Cache(RwLock<Inner>);

#[derive(Default)]
struct Inner {
    messages: HashMap<Key, Arc<Cached>>,
    /// Each with its weight.
    oldest_first: VecDeque<(Key, usize)>,
    weight: usize,
}

impl Cache {
    pub fn get(&self, channel: ChannelId, cache_epoch: u64, sequence: Sequence) -> Option<Arc<Cached>> {
        self.0.read().messages.get(&(channel, cache_epoch, sequence)).cloned()
    }

    pub fn insert(&self, channel: ChannelId, cache_epoch: u64, cached: Arc<Cached>) {
        let key = (channel, cache_epoch, cached.message.sequence);
        let weight = cached.weight;
        let inner = &mut *self.0.write();
        if inner.messages.insert(key, cached).is_none() {
            inner.oldest_first.push_back((key, weight));
            inner.weight += weight;
        }
        while inner.weight > WEIGHT_MAX
            && inner.oldest_first.len() > 1
            && let Some((key, weight)) = inner.oldest_first.pop_front()
        {
            inner.messages.remove(&key);
            inner.weight -= weight;
        }
    }

    pub fn clear(&self) {
        *self.0.write() = Inner::default();
    }
}
