//! Reading every partition of a topic from offsets that we keep ourselves. All of it blocks.
//!
//! It joins no consumer group: which node reads is settled by the bridge's cursor.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    time::{Duration, Instant},
};

use bytes::Bytes;
use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, CommitMode, Consumer as _},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    message::{BorrowedMessage, Headers},
};

use super::{ANSWER_WAIT, Complaints, Topic, client_config, partitions};
use crate::{
    bridge::{
        Start,
        broker::wire::{ARRIVAL_BYTES_MAX, ARRIVALS_MAX, Incoming},
        endpoint::{Arrival, Content, Marks, Outage},
    },
    xroad::header,
};

const POLL: Duration = Duration::from_millis(100);
/// This finds new partitions, and brokers that have gone silent.
const SURVEY_EVERY: Duration = Duration::from_secs(5);

/// By partition: the offset to read next.
pub type Offsets = BTreeMap<i32, i64>;

pub struct Fetched {
    pub arrival: Arrival,
    pub partition: i32,
    pub next: i64,
}

pub struct Consumer {
    client: BaseConsumer<Complaints>,
    topic: Topic,
    /// Offsets mean nothing in another cluster.
    cluster: String,
    partitions: Vec<i32>,
    offsets: Offsets,
    surveyed: Instant,
}

impl Consumer {
    pub fn new(topic: Topic) -> Result<Self, Outage> {
        let (mut config, complaints) = (client_config(&topic.link), Complaints::default());
        config
            .set("group.id", &topic.group)
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            .set("isolation.level", "read_committed")
            .set("auto.offset.reset", "error")
            .set("enable.partition.eof", "true")
            .set("check.crcs", "true")
            .set("queued.max.messages.kbytes", "8192")
            .set("fetch.queue.backoff.ms", "10")
            // A commit that is under way holds up closing for this long.
            .set("session.timeout.ms", "6000");
        let client = config.create_with_context(complaints.clone()).map_err(|error| complaints.explain(&error))?;
        let (cluster, partitions, offsets) = Default::default();
        Ok(Self { client, topic, cluster, partitions, offsets, surveyed: Instant::now() })
    }

    /// With `start = "now"`, the result holds marks, so that a restart does not start from a later now.
    pub fn start(&mut self, marks: &Marks) -> KafkaResult<Vec<Fetched>> {
        self.partitions = partitions(self.client.client(), self.name())?;
        let cluster = self.client.client().fetch_cluster_id(ANSWER_WAIT);
        self.cluster = cluster.ok_or(KafkaError::MetadataFetch(RDKafkaErrorCode::OperationTimedOut))?;
        let stored = |partition: &i32| Some((*partition, marks.get(&self.lane(*partition))?.parse().ok()?));
        self.offsets = self.partitions.iter().filter_map(stored).collect();
        let mut first = Vec::new();
        if self.offsets.is_empty() && self.topic.start == Start::Now {
            for partition in self.partitions.clone() {
                let (_, high) = self.client.fetch_watermarks(self.name(), partition, ANSWER_WAIT)?;
                first.push(self.advance(partition, high, Content::Nothing.into()));
            }
        }
        self.assign().map(|()| first)
    }

    /// What has come, after a short wait at most.
    pub fn fetch(&mut self) -> KafkaResult<Vec<Fetched>> {
        if self.surveyed.elapsed() >= SURVEY_EVERY {
            self.survey()?;
        }
        let (mut fetched, mut bytes) = (Vec::new(), 0);
        while fetched.len() < ARRIVALS_MAX && bytes < ARRIVAL_BYTES_MAX {
            let Some(polled) = self.client.poll(if fetched.is_empty() { POLL } else { Duration::ZERO }) else { break };
            let polled = polled.map(|record| {
                bytes += size_of_record(&record);
                (record.partition(), record.offset() + 1, self.arrival(&record))
            });
            match polled {
                Ok((partition, next, arrival)) => fetched.push(self.advance(partition, next, arrival)),
                Err(KafkaError::PartitionEOF(partition)) => fetched.extend(self.pass_markers(partition)?),
                Err(KafkaError::MessageConsumption(RDKafkaErrorCode::AutoOffsetReset)) => {
                    fetched.extend(self.rejoin()?)
                }
                Err(error) if is_harmless(&error) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(fetched)
    }

    /// Nothing rests on this, so a failure is let pass.
    pub fn tell_group(&self, stored: &Offsets) {
        if !stored.is_empty() {
            let offsets = self.list(stored.iter().map(|(partition, next)| (*partition, Offset::Offset(*next))));
            offsets.and_then(|offsets| self.client.commit(&offsets, CommitMode::Async)).ok();
        }
    }

    pub fn explain(&self, error: &KafkaError) -> Outage {
        // Complaints are delivered only by polling.
        (0..ARRIVALS_MAX).map_while(|_| self.client.poll(Duration::from_millis(1))).for_each(drop);
        self.client.context().explain(error)
    }

    fn survey(&mut self) -> KafkaResult<()> {
        let found = partitions(self.client.client(), self.name())?;
        self.surveyed = Instant::now();
        if found.len() == self.partitions.len() {
            return Ok(());
        }
        self.partitions = found;
        self.assign()
    }

    fn assign(&self) -> KafkaResult<()> {
        let offset = |partition| self.offsets.get(partition).map_or(Offset::Beginning, |next| Offset::Offset(*next));
        self.client.assign(&self.list(self.partitions.iter().map(|partition| (*partition, offset(partition))))?)
    }

    /// Transactions leave offsets that hold no record. If we stopped short of them, their expiry would look like a loss.
    fn pass_markers(&mut self, partition: i32) -> KafkaResult<Option<Fetched>> {
        let position = self.client.position()?.find_partition(self.name(), partition).map(|found| found.offset());
        Ok(match position {
            Some(Offset::Offset(next)) if self.offsets.get(&partition).is_none_or(|ours| *ours < next) => {
                Some(self.advance(partition, next, Content::Nothing.into()))
            }
            _ => None,
        })
    }

    /// An offset is not in the broker's log. That is reported as a loss, and reading goes on from the oldest record.
    fn rejoin(&mut self) -> KafkaResult<Vec<Fetched>> {
        let mut losses = Vec::new();
        for (partition, next) in self.offsets.clone() {
            let (low, high) = self.client.fetch_watermarks(self.name(), partition, ANSWER_WAIT)?;
            let of = format!("partition {partition} of {}", self.name());
            let (reason, count) = if next < low {
                (format!("Kafka removed offsets {next} to {} of {of} before they were read", low - 1), low - next)
            } else if next > high {
                (
                    format!(
                        "{of} ends at offset {high}, not {next}; it was cut or made anew, and is read from its start"
                    ),
                    1,
                )
            } else {
                continue;
            };
            losses.push(self.advance(partition, low, Content::Lost { reason, count: count.unsigned_abs() }.into()));
        }
        self.assign().map(|()| losses)
    }

    fn arrival(&self, record: &BorrowedMessage<'_>) -> Arrival {
        let mut incoming = Incoming::default();
        for header in headers(record) {
            incoming.set(header.key, header.value.unwrap_or_default());
        }
        record.key().into_iter().for_each(|key| incoming.set(header::KEY, crate::model::key_text(key).as_bytes()));
        incoming.into_arrival(record.payload().map(Bytes::copy_from_slice), &self.topic.link.room)
    }

    fn advance(&mut self, partition: i32, next: i64, arrival: Arrival) -> Fetched {
        self.offsets.insert(partition, next);
        Fetched {
            arrival: Arrival { mark: Some((self.lane(partition), next.to_string())), ..arrival },
            partition,
            next,
        }
    }

    fn list(&self, offsets: impl Iterator<Item = (i32, Offset)>) -> KafkaResult<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition_offset(self.name(), partition, offset)?;
        }
        Ok(list)
    }

    fn lane(&self, partition: i32) -> String {
        format!("{} {} {partition}", self.cluster, self.name())
    }

    fn name(&self) -> &str {
        &self.topic.link.broker.name
    }
}

/// rdkafka panics on a name that is not UTF-8. No room passes such a header on, so it is left out.
fn headers<'a>(record: &'a BorrowedMessage<'_>) -> impl Iterator<Item = rdkafka::message::Header<'a, &'a [u8]>> {
    record.headers().into_iter().flat_map(|headers| {
        (0..headers.count()).filter_map(move |index| catch_unwind(AssertUnwindSafe(|| headers.try_get(index))).ok()?)
    })
}

fn size_of_record(record: &BorrowedMessage<'_>) -> usize {
    let headers = headers(record).map(|header| header.key.len() + header.value.map_or(0, <[u8]>::len));
    record.payload_len() + record.key_len() + headers.sum::<usize>()
}

/// The client gets over the loss of one broker by itself, and the group is only for show.
fn is_harmless(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{BrokerTransportFailure, GroupAuthorizationFailed, Resolve};
    matches!(error, KafkaError::MessageConsumption(BrokerTransportFailure | Resolve | GroupAuthorizationFailed))
}
