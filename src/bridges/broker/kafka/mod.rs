//! Apache Kafka, through librdkafka.

mod consumer;
mod group;
mod partition;
mod producer;
mod source;
mod trail;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
pub use producer::Producer;
use rdkafka::{
    ClientConfig, ClientContext,
    client::Client,
    config::RDKafkaLogLevel,
    consumer::ConsumerContext,
    error::{KafkaError, RDKafkaErrorCode},
};
pub use source::Topic;

use super::{Link, Mechanism};
use crate::delivery::Unavailable;

/// For a question to the brokers, which includes connecting to one.
const ANSWER_WAIT: Duration = Duration::from_secs(5);

fn client_config(link: &Link) -> ClientConfig {
    // Left to itself, OpenSSL frees its state at exit, under the feet of librdkafka's threads.
    openssl_sys::init();
    let broker = &link.broker;
    let mut config = ClientConfig::new();
    let addresses: Vec<_> = broker.addresses.iter().map(ToString::to_string).collect();
    let protocol = match (&broker.login, &broker.tls) {
        (None, None) => "plaintext",
        (None, Some(_)) => "ssl",
        (Some(_), None) => "sasl_plaintext",
        (Some(_), Some(_)) => "sasl_ssl",
    };
    config
        .set("bootstrap.servers", addresses.join(","))
        .set("client.id", format!("messageroom.{}", link.bridge))
        .set("security.protocol", protocol)
        .set("socket.keepalive.enable", "true")
        .set("enable.metrics.push", "false")
        // A misspelt name must not put personal data in a new topic that nobody guards.
        .set("allow.auto.create.topics", "false");
    if let Some(tls) = &broker.tls {
        config.set("ssl.ca.pem", &tls.authorities).set("ssl.endpoint.identification.algorithm", "https");
        if let Some((certificates, key)) = &tls.identity {
            config.set("ssl.certificate.pem", certificates).set("ssl.key.pem", key);
        }
    }
    if let Some(login) = &broker.login {
        let mechanism = match login.mechanism {
            Mechanism::Plain => "PLAIN",
            Mechanism::Scram256 => "SCRAM-SHA-256",
            Mechanism::Scram512 => "SCRAM-SHA-512",
        };
        config.set("sasl.mechanism", mechanism).set("sasl.username", &login.user).set("sasl.password", &login.password);
    }
    config
}

/// Keeps the client's last complaint: a call that fails says only that it timed out.
#[derive(Clone, Default)]
struct Complaints(Arc<Mutex<Option<String>>>);

impl Complaints {
    fn explain(&self, error: &KafkaError) -> Unavailable {
        let error = error.rdkafka_error_code().map_or_else(|| error.to_string(), |code| code.to_string());
        Unavailable(match self.0.lock().take() {
            Some(complaint) => format!("Kafka: {error}: {complaint}"),
            None => format!("Kafka: {error}"),
        })
    }
}

impl ClientContext for Complaints {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, line: &str) {
        tracing::debug!("librdkafka: {facility}: {line}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *self.0.lock() = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for Complaints {}

/// The topic's partitions, each with its leader if it has one. It blocks.
fn partitions<C: ClientContext>(client: &Client<C>, topic: &str) -> Result<BTreeMap<i32, Option<i32>>, KafkaError> {
    let metadata = client.fetch_metadata(Some(topic), ANSWER_WAIT)?;
    let topic = metadata.topics().first().ok_or(KafkaError::MetadataFetch(RDKafkaErrorCode::UnknownTopic))?;
    match topic.error() {
        Some(error) => Err(KafkaError::MetadataFetch(error.into())),
        None => Ok(topic.partitions().iter().map(|it| (it.id(), Some(it.leader()).filter(|id| *id >= 0))).collect()),
    }
}
