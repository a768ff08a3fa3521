//! An address as a source. Only a stream has a position, so a repeat is known by its `message-id`.

use std::{collections::VecDeque, convert::Infallible, future::pending, sync::Arc};

use fe2o3_amqp::{
    Receiver,
    link::delivery::DeliveryInfo,
    types::{
        definitions::{self, AmqpError},
        messaging::{self, Body},
        primitives::Value,
    },
};
use futures_util::{FutureExt, future::BoxFuture};
use tokio::{sync::Mutex, task::coop::unconstrained};

use super::{
    Peer, artemis,
    heard::{Heard, Product},
    locks::Locks,
    message::{self, Taken},
    rabbit::{self, Stream},
};
use crate::{
    bridges::{
        Bridge, Mode,
        broker::{
            Link,
            wire::{ARRIVAL_BYTES_MAX, ARRIVALS_MAX},
        },
        source::{Arrival, Content, Marks, Reader, Source},
    },
    delivery::Unavailable,
};

pub struct Queue {
    link: Link,
    window: Window,
}

/// The most messages that are unsettled at a time.
///
/// Each lost connection counts against all of those, and a broker drops a message after some 10 or 20. So the
/// window starts small, and grows only by what is stored: none is handed over often before its turn comes.
/// See [`Inbox::may_reorder`] for when it does not grow at all.
#[derive(Clone, Copy)]
struct Window {
    size: usize,
    max: usize,
    /// The limit if all of it may be in memory.
    max_in_memory: usize,
}

impl Queue {
    pub(in crate::bridges::broker) fn new(link: Link, bridge: &Bridge) -> Self {
        let aggregate = bridge.shaping.aggregate().map_or(0, |aggregate| aggregate.count);
        let max_in_memory = aggregate + 64;
        let max = match link.mode {
            Mode::Transacted => 2 * ARRIVALS_MAX,
            // Small, since all of it may be in memory, and may be lost in a crash.
            Mode::AtMostOnce => max_in_memory,
        };
        Self { link, window: Window { size: (2 * aggregate).clamp(1, max), max, max_in_memory } }
    }

    pub async fn probe(&self) -> Result<(), Unavailable> {
        let link = &self.link;
        let mut peer = Peer::connect(link).await?;
        match peer.heard.product() {
            Product::Artemis => artemis::probe_source(link, &mut peer).await?,
            Product::RabbitMq => peer.attach_and_close(link, rabbit::source(link, None)?).await?,
            Product::Other => peer.attach_and_close(link, link.broker.name.as_str().into()).await?,
        }
        peer.heard.answered(peer.session.end()).await?;
        peer.heard.answered(peer.connection.close()).await
    }

    async fn connect(&self, marks: &Marks) -> Result<Box<dyn Reader>, Unavailable> {
        let link = self.link.clone();
        let mut peer = Peer::connect(&link).await?;
        let (source, stream, loss) = match peer.heard.product() {
            Product::Artemis => (artemis::source(&link, &mut peer).await?, None, None),
            Product::RabbitMq => {
                let (stream, loss) = Stream::resume(&link, marks).await?;
                (stream.source()?, Some(stream), loss)
            }
            Product::Other => (link.broker.name.as_str().into(), None, None),
        };
        let mut inbox = Inbox {
            receiver: peer.attach(&link, source.clone()).await?,
            heard: peer.heard.clone(),
            peer: Arc::new(Mutex::new(peer)),
            link,
            locks: None,
            stream,
            losses: None,
            unsettled: VecDeque::new(),
            unread: VecDeque::new(),
        };
        inbox.report(loss);
        Ok(Box::new(Connection { inbox, source, window: self.window, has_credit: false, failure: None }))
    }
}

/// What the broker is told of an arrival, once that is stored.
enum Settlement {
    Accept(DeliveryInfo),
    /// So that the broker's own dead-lettering can keep it.
    Reject(DeliveryInfo),
    /// The arrival only told of a loss.
    Nothing,
}

struct Inbox {
    receiver: Receiver,
    heard: Arc<Heard>,
    /// Shared with the renewal of locks.
    peer: Arc<Mutex<Peer>>,
    link: Link,
    /// From the first message that has one.
    locks: Option<Locks>,
    stream: Option<Stream>,
    /// What the stream lost before `unread`. Kept here, so that being cancelled loses nothing.
    losses: Option<BoxFuture<'static, Result<Vec<Arrival>, Unavailable>>>,
    /// One for each arrival, `unread` included.
    unsettled: VecDeque<Settlement>,
    /// Taken from the link, and not yet handed over.
    unread: VecDeque<Arrival>,
}

impl Inbox {
    /// A quorum queue puts what a lost connection held behind what an earlier one held. So it keeps its order only if
    /// each connection takes all that the last one had. Nothing tells it from RabbitMQ's other queues.
    fn may_reorder(&self) -> bool {
        self.stream.as_ref().is_some_and(|stream| !stream.has_offsets())
    }

    /// Takes one message from the link, and gives its size. It may be cancelled.
    async fn take(&mut self) -> Result<usize, Unavailable> {
        let received = self.receiver.recv::<Body<Value>>().await;
        let Taken { delivery, mut arrival, offset, is_locked } =
            message::read(received, &self.link.room).map_err(|error| self.heard.explain(error))?;
        if is_locked {
            let start = || Locks::new(Arc::clone(&self.peer), self.link.broker.name.clone());
            self.locks.get_or_insert_with(start).hold(&delivery);
        }
        if let Some((stream, offset)) = self.stream.as_mut().zip(offset) {
            stream.pass(offset, &mut arrival);
        }
        self.unsettled.push_back(match arrival.content {
            Content::Message(_) => Settlement::Accept(delivery),
            _ => Settlement::Reject(delivery),
        });
        let size = arrival.content.draft().map_or(0, |draft| draft.body.len() + draft.envelope.header_bytes());
        self.unread.push_back(arrival);
        Ok(size)
    }

    async fn take_until_failure(&mut self) -> Unavailable {
        loop {
            if let Err(unavailable) = self.take().await {
                return unavailable;
            }
        }
    }

    /// They go first, so that no mark is committed past a loss that is not.
    fn report(&mut self, losses: impl IntoIterator<Item = Arrival>) {
        for (index, loss) in losses.into_iter().enumerate() {
            self.unsettled.insert(self.unsettled.len() - self.unread.len() + index, Settlement::Nothing);
            self.unread.insert(index, loss);
        }
    }

    /// Waits for one, and adds those that are there already.
    async fn gather(&mut self) -> Result<Vec<Arrival>, Unavailable> {
        if self.losses.is_none() {
            let mut bytes = if self.unread.is_empty() { self.take().await? } else { 0 };
            while self.unread.len() < ARRIVALS_MAX && bytes < ARRIVAL_BYTES_MAX {
                let Some(size) = unconstrained(self.take()).now_or_never() else { break };
                bytes += size?;
            }
            self.losses = self.stream.as_mut().and_then(Stream::explain_gaps);
        }
        while let Some(losses) = &mut self.losses {
            let losses = losses.await?;
            self.report(losses);
            self.losses = self.stream.as_mut().and_then(Stream::explain_gaps);
        }
        Ok(self.unread.drain(..).collect())
    }

    async fn settle(&mut self, count: usize) -> Result<(), Unavailable> {
        let settled: Vec<_> = self.unsettled.drain(..count.min(self.unsettled.len())).collect();
        let mut accepted = Vec::new();
        for settlement in settled {
            if let (Some(locks), Settlement::Accept(delivery) | Settlement::Reject(delivery)) =
                (&self.locks, &settlement)
            {
                locks.release(delivery);
            }
            match settlement {
                Settlement::Accept(delivery) => accepted.push(delivery),
                Settlement::Reject(delivery) => {
                    let cause = "it is malformed, or its body is neither bytes nor text".to_owned();
                    let error = definitions::Error::new(AmqpError::DecodeError, cause, None);
                    self.heard.answered(self.receiver.reject(delivery, error)).await?;
                }
                Settlement::Nothing => {}
            }
        }
        if accepted.is_empty() { Ok(()) } else { self.heard.answered(self.receiver.accept_all(accepted)).await }
    }

    async fn grant(&mut self, window: usize) -> Result<(), Unavailable> {
        self.heard.answered(self.receiver.set_credit(window.saturating_sub(self.unsettled.len()) as u32)).await
    }
}

struct Connection {
    inbox: Inbox,
    source: messaging::Source,
    window: Window,
    has_credit: bool,
    /// Met while waiting, and not yet told.
    failure: Option<Unavailable>,
}

impl Connection {
    async fn next(&mut self) -> Result<Vec<Arrival>, Unavailable> {
        self.failure.take().map_or(Ok(()), Err)?;
        if !self.has_credit {
            self.inbox.grant(self.window.size).await?;
            self.has_credit = true;
        }
        self.inbox.gather().await
    }

    async fn settle(&mut self, count: usize) -> Result<(), Unavailable> {
        self.inbox.settle(count).await?;
        // Nothing answers an acceptance. The broker could settle as it sends, but then every stop
        // would lose all that is on its way.
        if self.inbox.link.mode == Mode::AtMostOnce {
            let link = self.inbox.link.clone();
            let mut peer = Arc::clone(&self.inbox.peer).lock_owned().await;
            tokio::select! {
                // A session's frames are handled in order, so after this the broker has heard all that went before.
                heard = peer.attach_and_close(&link, self.source.clone()) => heard?,
                // The answer is behind these.
                unavailable = self.inbox.take_until_failure() => return Err(unavailable),
            }
        }
        let max = if self.inbox.locks.is_some() { self.window.max_in_memory } else { self.window.max };
        if !self.inbox.may_reorder() {
            self.window.size = max.min(self.window.size + count);
        }
        self.inbox.grant(self.window.size).await
    }

    /// A lock can be renewed only once its message has been taken from the link.
    async fn take_locked_messages(&mut self) -> Infallible {
        if self.inbox.locks.is_some() && self.failure.is_none() {
            self.failure = Some(self.inbox.take_until_failure().await);
        }
        pending().await
    }
}

impl Source for Queue {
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

    fn is_full(&self) -> bool {
        self.inbox.unsettled.len() - self.inbox.unread.len() >= self.window.size
    }

    fn keep_while_storing(&mut self) -> BoxFuture<'_, Infallible> {
        self.take_locked_messages().boxed()
    }

    fn acknowledge(&mut self, count: usize) -> BoxFuture<'_, Result<(), Unavailable>> {
        self.settle(count).boxed()
    }
}
