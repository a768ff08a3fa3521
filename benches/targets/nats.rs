//! Debian's nats-server as a peer: JetStream with its file store, which does not sync before it acknowledges.

use std::{
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use async_nats::jetstream::{self, consumer::push, stream};
use bytes::Bytes;
use futures_util::{StreamExt, future::join_all};
use tempfile::TempDir;
use tokio::{net::TcpStream, task::JoinSet};

use crate::{
    measure::{per_second, until},
    support::{Loopback, eventually, tool::Tool},
    workload::BODY,
};

const SUBJECT: &str = "births";

pub struct Nats {
    publisher: jetstream::Context,
    consumers: JoinSet<()>,
    received: Arc<AtomicUsize>,
    _server: (Tool, TempDir, Loopback),
}

impl Nats {
    /// Each consumer is durable, has a connection of its own, and acknowledges each message.
    pub async fn with_consumers(count: usize, window: usize, retention: Duration) -> Self {
        let (folder, loopback) = (TempDir::new().unwrap(), Loopback::claim());
        let (address, mut command) = (loopback.next_address(), Command::new("/usr/sbin/nats-server"));
        command.args(["--addr", &address.ip().to_string(), "--port", &address.port().to_string()]);
        let server = Tool::spawn(command.args(["--jetstream", "--store_dir"]).arg(folder.path()));
        eventually("NATS listens", async || TcpStream::connect(address).await.is_ok()).await;
        let connect = async || jetstream::new(async_nats::connect(address.to_string()).await.unwrap());
        let (publisher, received, mut consumers) = (connect().await, Arc::<AtomicUsize>::default(), JoinSet::new());
        let storage = stream::StorageType::File;
        let config = stream::Config { name: SUBJECT.into(), storage, max_age: retention, ..Default::default() };
        publisher.create_stream(config).await.unwrap();
        for number in 0..count {
            let config = push::Config {
                durable_name: Some(format!("c{number}")),
                deliver_subject: format!("inbox.{number}"),
                max_ack_pending: window as i64,
                ..Default::default()
            };
            let stream = connect().await.get_stream(SUBJECT).await.unwrap();
            let mut messages = stream.create_consumer(config).await.unwrap().messages().await.unwrap();
            let received = received.clone();
            consumers.spawn(async move {
                while let Some(message) = messages.next().await {
                    message.unwrap().ack().await.unwrap();
                    received.fetch_add(1, Relaxed);
                }
            });
        }
        Self { publisher, consumers, received, _server: (server, folder, loopback) }
    }

    /// Deliveries a second.
    pub async fn fan_out(&self, messages: usize, at_once: usize) -> f64 {
        let publish = async |_| {
            for _ in 0..messages / at_once {
                self.publisher.publish(SUBJECT, Bytes::from_static(&BODY)).await.unwrap().await.unwrap();
            }
        };
        let count = messages * self.consumers.len();
        let goal = self.received.load(Relaxed) + count;
        let work =
            async { (join_all((0..at_once).map(publish)).await, until(|| self.received.load(Relaxed) >= goal).await) };
        per_second(count, work).await
    }
}
