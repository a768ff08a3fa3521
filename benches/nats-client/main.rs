//! The NATS side of the benchmark `batched`. It is a package of its own, so that the tests do not compile its client.
//!
//! It prints `ready`. Then, for each line `MESSAGES AT_ONCE` that it reads, it publishes and prints the deliveries a second.

use std::{
    io::stdin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use async_nats::jetstream::{self, consumer::push, stream};
use bytes::Bytes;
use futures_util::{StreamExt, future::try_join_all};
use tokio::time::{sleep, timeout};

const SUBJECT: &str = "births";
const LIMIT: Duration = Duration::from_secs(600);

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [address, consumers, window, retention, size] = arguments.as_slice() else {
        bail!("usage: nats-client ADDRESS CONSUMERS WINDOW RETENTION_SECONDS BODY_BYTES");
    };
    let consumers: usize = consumers.parse()?;
    // A static body is cloned without counting references.
    let body = Bytes::from_static(vec![b'x'; size.parse()?].leak());

    let publisher = connect(address).await?;
    let config = stream::Config {
        name: SUBJECT.into(),
        storage: stream::StorageType::File,
        max_age: Duration::from_secs(retention.parse()?),
        ..Default::default()
    };
    publisher.create_stream(config).await?;
    let received = Arc::<AtomicUsize>::default();
    for number in 0..consumers {
        start_consumer(address, number, window.parse()?, Arc::clone(&received)).await?;
    }
    println!("ready");

    for line in stdin().lines() {
        let line = line?;
        let (messages, at_once) = line.split_once(' ').context("give MESSAGES AT_ONCE")?;
        let messages: usize = messages.parse()?;
        let deliveries = messages * consumers;
        let goal = received.load(Relaxed) + deliveries;
        let start = Instant::now();
        timeout(LIMIT, publish(&publisher, &body, messages, at_once.parse()?)).await??;
        timeout(LIMIT, until_received(&received, goal)).await?;
        println!("{}", deliveries as f64 / start.elapsed().as_secs_f64());
    }
    Ok(())
}

async fn connect(address: &str) -> Result<jetstream::Context> {
    Ok(jetstream::new(async_nats::connect(address).await?))
}

/// It is durable, has a connection of its own, and acknowledges each message.
async fn start_consumer(address: &str, number: usize, window: i64, received: Arc<AtomicUsize>) -> Result<()> {
    let config = push::Config {
        durable_name: Some(format!("c{number}")),
        deliver_subject: format!("inbox.{number}"),
        max_ack_pending: window,
        ..Default::default()
    };
    let stream = connect(address).await?.get_stream(SUBJECT).await?;
    let mut messages = stream.create_consumer(config).await?.messages().await?;
    tokio::spawn(async move {
        while let Some(message) = messages.next().await {
            message.expect("NATS delivers").ack().await.expect("NATS takes the acknowledgement");
            received.fetch_add(1, Relaxed);
        }
    });
    Ok(())
}

async fn publish(publisher: &jetstream::Context, body: &Bytes, messages: usize, at_once: usize) -> Result<()> {
    let one_publisher = async |_| {
        for _ in 0..messages / at_once {
            publisher.publish(SUBJECT, body.clone()).await?.await?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..at_once).map(one_publisher)).await?;
    Ok(())
}

/// It polls, as the other side of the benchmark does.
async fn until_received(received: &AtomicUsize, goal: usize) {
    while received.load(Relaxed) < goal {
        sleep(Duration::from_millis(5)).await;
    }
}
