//! Writing to a topic.

use std::{sync::Arc, thread, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use rdkafka::{
    error::{KafkaError, RDKafkaErrorCode},
    message::{Header, OwnedHeaders},
    producer::{FutureProducer, FutureRecord, Producer as _},
};
use tokio::{
    task::spawn_blocking,
    time::{Instant, timeout_at},
};

use super::{Complaints, client_config, partitions};
use crate::{
    bridges::{
        Mode,
        broker::{
            Link,
            wire::{self, MESSAGE_BYTES_MAX, NotTaken},
        },
    },
    delivery::{Prepared, Report, Sink, Unavailable},
    model::{
        Blame, Message, Sequence,
        batch::{Batch, BatchEntry},
        key_bytes,
    },
    store::Logged,
};

const DELIVERY_WAIT: Duration = Duration::from_secs(20);
/// The client holds a record back this long, which is ample to hand it a whole round.
const LINGER: Duration = Duration::from_millis(5);
const ROUND_BYTES_MAX: usize = 256 << 10;

pub struct Producer {
    link: Link,
    connection: Mutex<Option<Arc<Connection>>>,
}

struct Connection {
    /// `None` only while it is dropped.
    producer: Option<FutureProducer<Complaints>>,
    complaints: Complaints,
}

impl Drop for Connection {
    /// Closing blocks.
    fn drop(&mut self) {
        let producer = self.producer.take();
        thread::Builder::new().name("kafka-close".into()).spawn(move || drop(producer)).ok();
    }
}

impl Producer {
    pub fn new(link: Link) -> Self {
        Self { link, connection: Mutex::default() }
    }

    fn connect(&self) -> Result<Connection, Unavailable> {
        let mut config = client_config(&self.link);
        let complaints = Complaints::default();
        config
            .set("acks", "all")
            // Java's choice of partition for a key. Messages without one share a partition, and so stay in order.
            .set("partitioner", "murmur2")
            .set("compression.type", "lz4")
            .set("linger.ms", LINGER.as_millis().to_string())
            .set("batch.size", (2 * ROUND_BYTES_MAX).to_string())
            // The topic's own limit decides.
            .set("message.max.bytes", (2 * MESSAGE_BYTES_MAX).to_string())
            .set("message.timeout.ms", DELIVERY_WAIT.as_millis().to_string());
        match self.link.mode {
            Mode::Transacted => config.set("enable.idempotence", "true"),
            Mode::AtMostOnce => config.set("retries", "0").set("max.in.flight", "1"),
        };
        let producer = config.create_with_context(complaints.clone()).map_err(|error| complaints.explain(&error))?;
        Ok(Connection { producer: Some(producer), complaints })
    }

    async fn check(&self) -> Result<(), Unavailable> {
        let kept = self.connection.lock().take();
        // What is sent at most once gets no second try, so the brokers are asked each time.
        let is_trusted = kept.is_some() && self.link.mode == Mode::Transacted;
        let connection = kept.map_or_else(|| self.connect().map(Arc::new), Ok)?;
        if !is_trusted {
            let asker = connection.clone();
            let topic = self.link.broker.name.clone();
            let ask = move || asker.producer.as_ref().map(|producer| partitions(producer.client(), &topic)).transpose();
            let answer = spawn_blocking(ask).await.map_err(|error| Unavailable(error.to_string()))?;
            answer.map_err(|error| connection.complaints.explain(&error))?;
        }
        *self.connection.lock() = Some(connection);
        Ok(())
    }

    async fn produce(&self, batch: &Batch) -> Report {
        let connection = self.connection.lock().clone();
        let Some(Connection { producer: Some(producer), complaints }) = connection.as_deref() else {
            return Report::outage(Blame::Unknown, "Kafka: not connected");
        };
        let mut results = Vec::new();
        let mut rest = &batch.entries[..];
        while !rest.is_empty() && results.iter().all(|(_, result)| Result::is_ok(result)) {
            let (round, later) = rest.split_at(self.round_length(rest));
            results.extend(self.send_round(producer, complaints, round).await);
            rest = later;
        }
        let (report, is_in_doubt) = wire::report(results);
        self.connection.lock().take_if(|_| is_in_doubt);
        report
    }

    /// Kafka may refuse one record batch and take the next, which would then overtake the retry. So where
    /// there are retries, a round is no more than fits in one.
    fn round_length(&self, entries: &[BatchEntry]) -> usize {
        let mut bytes = 0;
        let fitting = entries.iter().take_while(|entry| {
            bytes += entry.message.weight();
            bytes <= ROUND_BYTES_MAX || self.link.mode == Mode::AtMostOnce
        });
        fitting.count().max(1)
    }

    async fn send_round(
        &self,
        producer: &FutureProducer<Complaints>,
        complaints: &Complaints,
        entries: &[BatchEntry],
    ) -> Vec<(Sequence, Result<(), NotTaken>)> {
        let keys: Vec<_> = entries.iter().map(|entry| entry.message.envelope.key.as_deref().map(key_bytes)).collect();
        // All are made first, so that handing them over is quick.
        let records: Vec<_> =
            entries.iter().zip(&keys).map(|(entry, key)| self.record(&entry.message, key.as_deref())).collect();
        let queued: Vec<_> =
            records.into_iter().map(|record| producer.send_result(record).map_err(|(error, _)| error)).collect();
        let deadline = Instant::now() + 2 * DELIVERY_WAIT;
        let mut results = Vec::new();
        for (entry, queued) in entries.iter().zip(queued) {
            let result = match queued {
                Ok(delivery) => match timeout_at(deadline, delivery).await {
                    Ok(Ok(delivered)) => delivered.map(drop).map_err(|(error, _)| error),
                    Ok(Err(_)) | Err(_) => Err(KafkaError::MessageProduction(RDKafkaErrorCode::MessageTimedOut)),
                },
                Err(error) => Err(error),
            };
            results.push((entry.message.sequence, result.map_err(|error| failure(&error, complaints))));
        }
        results
    }

    /// The record has no time of ours: with an old one, a backlog could pass the topic's retention at once.
    fn record<'a>(&'a self, message: &'a Message, key: Option<&'a [u8]>) -> FutureRecord<'a, [u8], [u8]> {
        let mut headers = wire::headers_of(message, &self.link.room, "ce_");
        headers.extend(message.envelope.content_type.clone().map(|value| ("content-type".to_owned(), value)));
        let add = |all: OwnedHeaders, (key, value): (&String, &String)| all.insert(Header { key, value: Some(value) });
        let mut record =
            FutureRecord::to(&self.link.broker.name).headers(headers.iter().fold(OwnedHeaders::new(), add));
        record.key = key;
        record.payload = wire::body_of(message);
        record
    }
}

fn failure(error: &KafkaError, complaints: &Complaints) -> NotTaken {
    use RDKafkaErrorCode::{InvalidDifferentRecord, InvalidRecord, MessageBatchTooLarge, MessageSizeTooLarge};
    match error.rdkafka_error_code() {
        Some(MessageSizeTooLarge | MessageBatchTooLarge) => NotTaken::Unfit("it is too large for the topic".into()),
        // The second is for the others in its record batch, which pass once it is sent alone.
        Some(InvalidRecord | InvalidDifferentRecord) => {
            NotTaken::Refused("Kafka found the record invalid; a compacted topic needs a key".into())
        }
        _ => NotTaken::Unavailable(complaints.explain(error).0),
    }
}

impl Sink for Producer {
    fn ready(&self) -> BoxFuture<'_, Result<(), Unavailable>> {
        self.check().boxed()
    }

    fn send<'a>(&'a self, batch: &'a Batch, _: Logged<Prepared>) -> BoxFuture<'a, Report> {
        self.produce(batch).boxed()
    }
}
