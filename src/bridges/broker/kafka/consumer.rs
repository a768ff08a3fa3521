//! Reading every partition of a topic from offsets that we keep ourselves. All of it blocks.
//!
//! It joins no consumer group: which node reads is settled by the bridge's cursor.

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::{AssertUnwindSafe, catch_unwind},
    time::{Duration, Instant},
};

use bytes::Bytes;
use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer as _},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    message::{BorrowedMessage, Headers},
};

use super::{
    ANSWER_WAIT, Complaints, Topic, client_config,
    partition::{Finding, Partition},
    partitions,
    trail::Trail,
};
use crate::{
    bridges::{
        Start,
        broker::wire::{ARRIVAL_BYTES_MAX, ARRIVALS_MAX, Incoming, Seen},
        source::{Arrival, Content, Marks},
    },
    delivery::Unavailable,
    protocol::xroad::header,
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
    partitions: BTreeMap<i32, Partition>,
    /// The partitions that have no leader, or none that we can reach.
    unreadable: BTreeSet<i32>,
    surveyed: Instant,
    /// A broker was lost. The one that comes back may have another log.
    is_in_doubt: bool,
}

impl Consumer {
    pub fn new(topic: Topic) -> Result<Self, Unavailable> {
        let mut config = client_config(&topic.link);
        let complaints = Complaints::default();
        config
            .set("group.id", &topic.group)
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            .set("isolation.level", "read_committed")
            .set("auto.offset.reset", "error")
            .set("enable.partition.eof", "true")
            .set("check.crcs", "true")
            .set("queued.max.messages.kbytes", "8192")
            .set("fetch.queue.backoff.ms", "10");
        let client = config.create_with_context(complaints.clone()).map_err(|error| complaints.explain(&error))?;
        Ok(Self {
            client,
            topic,
            cluster: String::new(),
            partitions: BTreeMap::new(),
            unreadable: BTreeSet::new(),
            surveyed: Instant::now(),
            is_in_doubt: false,
        })
    }

    /// For a new source the result holds marks, so that a restart does not start from a later now, and
    /// whatever expires from here on counts as a loss.
    pub fn start(&mut self, marks: &Marks) -> KafkaResult<Vec<Fetched>> {
        let leaders = partitions(self.client.client(), self.name())?;
        self.cluster = self.cluster_id()?;
        self.unreadable = self.find_unreadable(&leaders, false);
        let mut is_new = true;
        for partition in leaders.keys() {
            let stored = marks.get(&self.lane(*partition)).and_then(|mark| Trail::parse(mark));
            is_new &= stored.is_none();
            self.partitions.insert(*partition, Partition::new(stored.unwrap_or_default()));
        }
        let mut first = Vec::new();
        if is_new {
            let has_moved = marks.keys().any(|lane| lane.split(' ').nth(1) == Some(self.name()));
            // The bridge's "now" was long ago, if it has read this topic in another cluster.
            let is_from_now = self.topic.start == Start::Now && !has_moved;
            let mut notice = has_moved.then(|| Content::Lost { reason: self.moved(), count: 1 });
            for partition in leaders.into_keys() {
                if is_from_now || !self.unreadable.contains(&partition) {
                    let (low, high) = self.client.fetch_watermarks(self.name(), partition, ANSWER_WAIT)?;
                    self.partition(partition).trail = Trail::at(if is_from_now { high } else { low });
                }
                first.push(self.marked(partition, notice.take().unwrap_or(Content::Nothing).into()));
            }
        }
        self.assign().map(|()| first)
    }

    /// What has come, after a short wait at most.
    pub fn fetch(&mut self) -> KafkaResult<Vec<Fetched>> {
        use RDKafkaErrorCode::{AutoOffsetReset, BrokerTransportFailure, GroupAuthorizationFailed, Resolve};
        if self.is_in_doubt || self.surveyed.elapsed() >= SURVEY_EVERY {
            self.survey()?;
        }
        let mut fetched = Vec::new();
        let mut bytes = 0;
        while fetched.len() < ARRIVALS_MAX && bytes < ARRIVAL_BYTES_MAX {
            let Some(polled) = self.client.poll(if fetched.is_empty() { POLL } else { Duration::ZERO }) else { break };
            let polled = polled.map(|record| {
                bytes += size_of_record(&record);
                let arrival = self.arrival(&record);
                let time = record.timestamp().to_millis().unwrap_or_default();
                (record.partition(), Seen::of(record.offset(), &time.to_be_bytes(), &arrival), arrival)
            });
            match polled {
                Ok((partition, record, arrival)) => fetched.extend(self.meet(partition, record, arrival)?),
                Err(KafkaError::PartitionEOF(partition)) => fetched.extend(self.meet_end(partition)?),
                Err(KafkaError::MessageConsumption(AutoOffsetReset)) => {
                    fetched.extend(self.rejoin()?);
                    break;
                }
                // The client gets over the loss of one broker by itself.
                Err(KafkaError::MessageConsumption(BrokerTransportFailure | Resolve)) => {
                    self.is_in_doubt = true;
                    break;
                }
                // The group is only for show.
                Err(KafkaError::MessageConsumption(GroupAuthorizationFailed)) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(fetched)
    }

    /// What keeps some partitions from being read, while the others go on.
    pub fn problem(&self) -> Option<String> {
        let first = self.unreadable.first()?;
        let others = match self.unreadable.len() - 1 {
            0 => String::new(),
            count => format!(", nor have {count} more"),
        };
        Some(format!("Kafka: {} has no leader that can be reached{others}", describe(*first, self.name())))
    }

    pub fn explain(&self, error: &KafkaError) -> Unavailable {
        // Complaints are delivered only by polling.
        (0..ARRIVALS_MAX).map_while(|_| self.client.poll(Duration::from_millis(1))).for_each(drop);
        self.client.context().explain(error)
    }

    fn survey(&mut self) -> KafkaResult<()> {
        let leaders = partitions(self.client.client(), self.name())?;
        let was_in_doubt = std::mem::take(&mut self.is_in_doubt);
        self.unreadable = self.find_unreadable(&leaders, was_in_doubt || !self.unreadable.is_empty());
        self.surveyed = Instant::now();
        if !was_in_doubt && leaders.len() <= self.partitions.len() {
            return Ok(());
        }
        for partition in leaders.into_keys() {
            self.partitions.entry(partition).or_default();
        }
        self.reassign()
    }

    /// Asking each leader takes time, so that is done only once a broker has been lost.
    fn find_unreadable(&self, leaders: &BTreeMap<i32, Option<i32>>, asks: bool) -> BTreeSet<i32> {
        let mut answers = BTreeMap::new();
        let mut is_readable = |partition, leader: Option<i32>| {
            let ask = || !asks || self.client.fetch_watermarks(self.name(), partition, ANSWER_WAIT / 2).is_ok();
            leader.is_some_and(|leader| *answers.entry(leader).or_insert_with(ask))
        };
        leaders.iter().filter(|(partition, leader)| !is_readable(**partition, **leader)).map(|(it, _)| *it).collect()
    }

    fn cluster_id(&self) -> KafkaResult<String> {
        let cluster = self.client.client().fetch_cluster_id(ANSWER_WAIT);
        cluster.ok_or(KafkaError::MetadataFetch(RDKafkaErrorCode::OperationTimedOut))
    }

    fn moved(&self) -> String {
        format!(
            "{} is now in another Kafka cluster, and is read from its start; \
             any records of the old cluster that were not yet read never came",
            self.name()
        )
    }

    /// Each partition is read from a little before our place, which shows whether its log is still the same.
    fn assign(&self) -> KafkaResult<()> {
        let mut list = TopicPartitionList::new();
        for (number, partition) in &self.partitions {
            list.add_partition_offset(self.name(), *number, Offset::Offset(partition.read_from()))?;
        }
        self.client.assign(&list)
    }

    fn reassign(&self) -> KafkaResult<()> {
        if self.cluster_id()? != self.cluster {
            return Err(KafkaError::Subscription("the brokers are now another cluster".into()));
        }
        self.assign()
    }

    fn meet(&mut self, partition: i32, record: Seen, arrival: Arrival) -> KafkaResult<Option<Fetched>> {
        let topic = &self.topic.link.broker.name;
        Ok(match self.partitions.entry(partition).or_default().meet(record, || describe(partition, topic)) {
            Finding::New => {
                let origin = Some(format!("{} {} {record}", self.topic.link.bridge, self.lane(partition)));
                Some(self.marked(partition, Arrival { origin, ..arrival }))
            }
            Finding::Known => None,
            Finding::Noted(content) => Some(self.marked(partition, content.into())),
            Finding::Differs(offset) => self.step_back(partition, offset)?,
        })
    }

    fn meet_end(&mut self, partition: i32) -> KafkaResult<Option<Fetched>> {
        if let Some(sought) = self.partition(partition).sought() {
            return self.step_back(partition, sought.offset);
        }
        let position = self.client.position()?.find_partition(self.name(), partition).map(|found| found.offset());
        let next = self.partition(partition).trail.next;
        match position {
            Some(Offset::Offset(end)) if end == next => Ok(None),
            // Transactions leave offsets that hold no record. If we stopped short of them, their expiry would
            // look like a loss.
            Some(Offset::Offset(end)) if end > next => {
                self.partition(partition).trail.next = end;
                Ok(Some(self.marked(partition, Content::Nothing.into())))
            }
            _ if next == 0 => Ok(None),
            _ => match self.client.fetch_watermarks(self.name(), partition, ANSWER_WAIT)? {
                (_, high) if high < next => self.step_back(partition, high),
                _ => Ok(None),
            },
        }
    }

    /// The log differs from ours at `offset`, so an older record is looked for.
    fn step_back(&mut self, partition: i32, offset: i64) -> KafkaResult<Option<Fetched>> {
        let loss = self.fit(partition, offset)?;
        self.reassign().map(|()| loss)
    }

    /// An offset is not in the broker's log, and the client does not say in which partition.
    fn rejoin(&mut self) -> KafkaResult<Vec<Fetched>> {
        let readable: Vec<_> = self.partitions.keys().filter(|it| !self.unreadable.contains(it)).copied().collect();
        let mut losses = Vec::new();
        for partition in readable {
            losses.extend(self.fit(partition, i64::MAX)?);
        }
        self.reassign().map(|()| losses)
    }

    /// Fits our place to the broker's log, as far as that lies before `end`.
    fn fit(&mut self, partition: i32, end: i64) -> KafkaResult<Option<Fetched>> {
        let (low, high) = self.client.fetch_watermarks(self.name(), partition, ANSWER_WAIT)?;
        let name = describe(partition, self.name());
        let loss = self.partition(partition).fit(low..high.min(end), &name);
        Ok(loss.map(|loss| self.marked(partition, loss.into())))
    }

    fn partition(&mut self, number: i32) -> &mut Partition {
        self.partitions.entry(number).or_default()
    }

    fn arrival(&self, record: &BorrowedMessage<'_>) -> Arrival {
        let mut incoming = Incoming::default();
        for header in headers(record) {
            incoming.set(header.key, header.value.unwrap_or_default());
        }
        record.key().into_iter().for_each(|key| incoming.set(header::KEY, crate::model::key_text(key).as_bytes()));
        incoming.into_arrival(record.payload().map(Bytes::copy_from_slice), &self.topic.link.room)
    }

    fn marked(&mut self, partition: i32, arrival: Arrival) -> Fetched {
        let lane = self.lane(partition);
        let trail = &self.partition(partition).trail;
        Fetched { arrival: Arrival { mark: Some((lane, trail.to_string())), ..arrival }, partition, next: trail.next }
    }

    fn lane(&self, partition: i32) -> String {
        format!("{} {} {partition}", self.cluster, self.name())
    }

    fn name(&self) -> &str {
        &self.topic.link.broker.name
    }
}

fn describe(partition: i32, topic: &str) -> String {
    format!("partition {partition} of {topic}")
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
