//! Writing to a topic.

use std::{sync::Arc, thread, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use rdkafka::{
    error::{KafkaError, RDKafkaErrorCode},
    message::{Header, OwnedHeaders},
    producer::{DeliveryFuture, FutureProducer, FutureRecord, Producer as _},
};
use tokio::{
    task::spawn_blocking,
    time::{Instant, timeout_at},
};

use super::{Complaints, client_config, partitions};
use crate::{
    bridge::{
        Mode,
        broker::{
            Link,
            wire::{self, Failure, MESSAGE_BYTES_MAX},
        },
        endpoint::{Destination, Outage},
    },
    delivery::{Blame, Prepared, Report},
    model::{Message, batch::Batch, key_bytes},
};

const DELIVERY_WAIT: Duration = Duration::from_secs(20);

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

    fn connect(&self) -> Result<Connection, Outage> {
        let (mut config, complaints) = (client_config(&self.link), Complaints::default());
        config
            .set("acks", "all")
            // Java's choice of partition for a key. Messages without one share a partition, and so stay in order.
            .set("partitioner", "murmur2")
            .set("compression.type", "lz4")
            .set("linger.ms", "2")
            .set("batch.size", "262144")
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

    async fn check(&self) -> Result<(), Outage> {
        let kept = self.connection.lock().take();
        // What is sent at most once gets no second try, so the brokers are asked each time.
        let is_trusted = kept.is_some() && self.link.mode == Mode::Transacted;
        let connection = kept.map_or_else(|| self.connect().map(Arc::new), Ok)?;
        if !is_trusted {
            let (asker, topic) = (connection.clone(), self.link.broker.name.clone());
            let ask = move || asker.producer.as_ref().map(|producer| partitions(producer.client(), &topic)).transpose();
            let answer = spawn_blocking(ask).await.map_err(|error| Outage(error.to_string()))?;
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
        let queued: Vec<_> = batch.entries.iter().map(|entry| self.enqueue(producer, &entry.message)).collect();
        let (deadline, mut results) = (Instant::now() + 2 * DELIVERY_WAIT, Vec::new());
        for (entry, queued) in batch.entries.iter().zip(queued) {
            let result = match queued {
                Ok(delivery) => match timeout_at(deadline, delivery).await {
                    Ok(Ok(delivered)) => delivered.map(drop).map_err(|(error, _)| error),
                    Ok(Err(_)) | Err(_) => Err(KafkaError::MessageProduction(RDKafkaErrorCode::MessageTimedOut)),
                },
                Err(error) => Err(error),
            };
            results.push((entry.message.sequence, result.map_err(|error| failure(&error, complaints))));
        }
        let (report, is_in_doubt) = wire::report(results);
        self.connection.lock().take_if(|_| is_in_doubt);
        report
    }

    /// The record has no time of ours: with an old one, a backlog could pass the topic's retention at once.
    fn enqueue(&self, producer: &FutureProducer<Complaints>, message: &Message) -> Result<DeliveryFuture, KafkaError> {
        let mut headers = wire::headers_of(message, &self.link.room, "ce_");
        headers.extend(message.envelope.content_type.clone().map(|value| ("content-type".to_owned(), value)));
        let add = |all: OwnedHeaders, (key, value): (&String, &String)| all.insert(Header { key, value: Some(value) });
        let mut record =
            FutureRecord::to(&self.link.broker.name).headers(headers.iter().fold(OwnedHeaders::new(), add));
        let key = message.envelope.key.as_deref().map(key_bytes);
        (record.key, record.payload) = (key.as_deref(), wire::body_of(message));
        producer.send_result(record).map_err(|(error, _)| error)
    }
}

fn failure(error: &KafkaError, complaints: &Complaints) -> Failure {
    use RDKafkaErrorCode::{InvalidDifferentRecord, InvalidRecord, MessageBatchTooLarge, MessageSizeTooLarge};
    match error.rdkafka_error_code() {
        Some(MessageSizeTooLarge | MessageBatchTooLarge) => Failure::Unfit("it is too large for the topic".into()),
        // The second is for the others in its record batch, which pass once it is sent alone.
        Some(InvalidRecord | InvalidDifferentRecord) => {
            Failure::Refused("Kafka found the record invalid; a compacted topic needs a key".into())
        }
        _ => Failure::Outage(complaints.explain(error).0),
    }
}

impl Destination for Producer {
    fn place(&self) -> &str {
        &self.link.place
    }

    fn ready(&self) -> BoxFuture<'_, Result<(), Outage>> {
        self.check().boxed()
    }

    fn send<'a>(&'a self, batch: &'a Batch, _: Prepared) -> BoxFuture<'a, Report> {
        self.produce(batch).boxed()
    }
}
