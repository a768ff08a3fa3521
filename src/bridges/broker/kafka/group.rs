//! Copying our offsets to a consumer group, so that the usual tools can show the lag. Nothing rests on it.

use std::time::Duration;

use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, CommitMode, Consumer},
    error::KafkaResult,
};

use super::{Complaints, Topic, client_config, consumer::Offsets};
use crate::delivery::Unavailable;

/// A client of its own: one that waits for a commit starts no new assignment, and the coordinator may be away.
pub struct Group {
    client: BaseConsumer<Complaints>,
    topic: String,
}

impl Group {
    pub fn new(topic: &Topic) -> Result<Self, Unavailable> {
        let complaints = Complaints::default();
        let client = client_config(&topic.link)
            .set("group.id", &topic.group)
            .set("enable.auto.commit", "false")
            // A commit that is under way holds up closing for this long.
            .set("session.timeout.ms", "6000")
            .create_with_context(complaints.clone());
        Ok(Self { client: client.map_err(|error| complaints.explain(&error))?, topic: topic.link.broker.name.clone() })
    }

    /// A failure is let pass.
    pub fn tell(&self, stored: &Offsets) {
        // Each poll takes one answer or complaint, which would otherwise pile up.
        for _ in 0..4 {
            self.client.poll(Duration::ZERO);
        }
        if !stored.is_empty() {
            self.commit(stored).ok();
        }
    }

    fn commit(&self, stored: &Offsets) -> KafkaResult<()> {
        let mut offsets = TopicPartitionList::new();
        for (partition, next) in stored {
            offsets.add_partition_offset(&self.topic, *partition, Offset::Offset(*next))?;
        }
        self.client.commit(&offsets, CommitMode::Async)
    }
}
