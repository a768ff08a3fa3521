//! A topic as a source. librdkafka's calls block, so each connection has a thread.

use std::{
    collections::VecDeque,
    sync::{Arc, mpsc as blocking},
    thread,
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{
    consumer::{Consumer, Fetched, Offsets},
    group::Group,
};
use crate::{
    bridges::{
        Start,
        broker::Link,
        source::{Arrival, Marks, Reader, Source},
    },
    delivery::Unavailable,
};

#[derive(Clone)]
pub struct Topic {
    pub(super) link: Link,
    pub(super) start: Start,
    /// Offsets are copied to this group, so that the usual tools can show the lag.
    pub(super) group: String,
}

impl Topic {
    pub fn new(link: Link, start: Start, group: Option<String>) -> Self {
        Self { group: group.unwrap_or_else(|| format!("messageroom.{}", link.bridge)), link, start }
    }

    async fn connect(&self, marks: &Marks) -> Result<Box<dyn Reader>, Unavailable> {
        let (found, fetched) = mpsc::channel(1);
        let (stored, acknowledged) = blocking::channel();
        let topic = self.clone();
        let marks = marks.clone();
        let problem = Arc::new(Mutex::new(None));
        let noted = problem.clone();
        let read = move || {
            if let Err(unavailable) = read(topic, &marks, &found, &acknowledged, &noted) {
                found.blocking_send(Err(unavailable)).ok();
            }
        };
        let thread = thread::Builder::new().name("kafka-source".into()).spawn(read);
        thread.map_err(|error| Unavailable(format!("cannot start a thread: {error}")))?;
        let mut reader = Connection { fetched, stored, problem, unacknowledged: VecDeque::new() };
        // The first answer is empty, and says that the brokers are there.
        reader.next().await?;
        Ok(Box::new(reader))
    }
}

type Answer = Result<Vec<Fetched>, Unavailable>;

/// Ends when the connection is dropped. The channel holds one answer, which bounds the memory in use.
fn read(
    topic: Topic,
    marks: &Marks,
    found: &mpsc::Sender<Answer>,
    acknowledged: &blocking::Receiver<Offsets>,
    problem: &Mutex<Option<String>>,
) -> Result<(), Unavailable> {
    let group = Group::new(&topic)?;
    let mut consumer = Consumer::new(topic)?;
    let mut run = || {
        let first = consumer.start(marks)?;
        *problem.lock() = consumer.problem();
        found.blocking_send(Ok(Vec::new())).and_then(|()| found.blocking_send(Ok(first))).ok();
        while !found.is_closed() {
            group.tell(&acknowledged.try_iter().flatten().collect());
            let fetched = consumer.fetch()?;
            *problem.lock() = consumer.problem();
            if !fetched.is_empty() {
                found.blocking_send(Ok(fetched)).ok();
            }
        }
        Ok(())
    };
    // Told before the consumer closes, which can take long.
    run().or_else(|error| {
        found.blocking_send(Err(consumer.explain(&error))).ok();
        Ok(())
    })
}

struct Connection {
    fetched: mpsc::Receiver<Answer>,
    stored: blocking::Sender<Offsets>,
    problem: Arc<Mutex<Option<String>>>,
    unacknowledged: VecDeque<(i32, i64)>,
}

impl Connection {
    async fn next(&mut self) -> Result<Vec<Arrival>, Unavailable> {
        let fetched = self.fetched.recv().await.ok_or_else(|| Unavailable("the Kafka client ended".into()))??;
        self.unacknowledged.extend(fetched.iter().map(|fetched| (fetched.partition, fetched.next)));
        Ok(fetched.into_iter().map(|fetched| fetched.arrival).collect())
    }
}

impl Source for Topic {
    fn place(&self) -> &str {
        &self.link.place
    }

    fn open<'a>(&'a self, marks: &'a Marks) -> BoxFuture<'a, Result<Box<dyn Reader>, Unavailable>> {
        self.connect(marks).boxed()
    }
}

impl Reader for Connection {
    fn receive(&mut self) -> BoxFuture<'_, Result<Vec<Arrival>, Unavailable>> {
        self.next().boxed()
    }

    fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    fn acknowledge(&mut self, count: usize) -> BoxFuture<'_, Result<(), Unavailable>> {
        let count = count.min(self.unacknowledged.len());
        // If the thread has ended, the next receive says why.
        self.stored.send(self.unacknowledged.drain(..count).collect()).ok();
        async { Ok(()) }.boxed()
    }
}
