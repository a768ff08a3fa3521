//! An address as a source. It has no position, so a repeat is known by its `message-id`.

use std::collections::VecDeque;

use fe2o3_amqp::{
    Receiver,
    link::{RecvError, delivery::DeliveryInfo, receiver::CreditMode},
    types::{
        definitions::{self, AmqpError, SenderSettleMode},
        messaging::Body,
    },
};
use futures_util::{FutureExt, future::BoxFuture};
use tokio::task::coop::unconstrained;
use uuid::Uuid;

use super::{Peer, answered, message, outage};
use crate::{
    bridge::{
        Bridge, Mode,
        broker::{
            Link,
            wire::{ARRIVAL_BYTES_MAX, ARRIVALS_MAX, MESSAGE_BYTES_MAX},
        },
        endpoint::{Arrival, Content, Marks, Outage, Reader, Source},
    },
    xroad::ClientId,
};

/// Credit counts messages, so it is the client's queues that bound the bytes.
const FRAMES: usize = 256;
const UNREADABLE: &str = "an AMQP message was malformed, or its body neither bytes nor text; it was rejected";

pub struct Queue {
    link: Link,
    /// The most messages that are unsettled at a time. It has room for an aggregate.
    window: usize,
}

impl Queue {
    pub(in crate::bridge::broker) fn new(link: Link, bridge: &Bridge) -> Self {
        let window = match link.mode {
            Mode::Transacted => 2 * ARRIVALS_MAX,
            // Small, since all of it may be in memory, and may be lost in a crash.
            Mode::AtMostOnce => bridge.shaping.aggregate().map_or(0, |aggregate| aggregate.count) + 64,
        };
        Self { link, window }
    }

    pub async fn probe(&self) -> Result<(), Outage> {
        let mut peer = Peer::connect(&self.link, FRAMES).await?;
        round_trip(&self.link, &mut peer).await?;
        answered(peer.session.end()).await?;
        answered(peer.connection.close()).await
    }

    async fn connect(&self) -> Result<Box<dyn Reader>, Outage> {
        let (link, mut peer) = (self.link.clone(), Peer::connect(&self.link, FRAMES).await?);
        let (receiver, room) = (attach(&link, &mut peer).await?, link.room.clone());
        let mut inbox = Inbox { receiver, room, unsettled: VecDeque::new(), unread: VecDeque::new() };
        inbox.grant(self.window).await?;
        Ok(Box::new(Connection { inbox, peer, link, window: self.window }))
    }
}

/// It has no credit yet, so the broker sends nothing.
async fn attach(link: &Link, peer: &mut Peer) -> Result<Receiver, Outage> {
    let mut builder = Receiver::builder()
        .name(format!("{}.{}", link.bridge, Uuid::new_v4()))
        .source(link.broker.name.as_str())
        .sender_settle_mode(SenderSettleMode::Unsettled)
        .max_message_size(MESSAGE_BYTES_MAX as u64)
        .auto_accept(false)
        .credit_mode(CreditMode::Manual);
    builder.buffer_size = FRAMES;
    answered(builder.attach(&mut peer.session)).await
}

/// A session's frames are handled in order, so after this the broker has heard all that went before.
async fn round_trip(link: &Link, peer: &mut Peer) -> Result<(), Outage> {
    answered(attach(link, peer).await?.close()).await
}

struct Inbox {
    receiver: Receiver,
    room: ClientId,
    /// Each with whether it could be read.
    unsettled: VecDeque<(DeliveryInfo, bool)>,
    /// Taken from the link, and not yet handed over.
    unread: VecDeque<Arrival>,
}

impl Inbox {
    /// Takes one message from the link, and gives its size. It may be cancelled.
    async fn take(&mut self) -> Result<usize, Outage> {
        let (delivery, arrival) = match self.receiver.recv::<Body<message::Plain>>().await {
            Ok(delivery) => {
                let (delivery, message) = delivery.into_parts();
                (delivery, message::decode(message, &self.room))
            }
            Err(RecvError::MessageDecode(error)) => (error.info, None),
            Err(error) => return Err(outage(error)),
        };
        self.unsettled.push_back((delivery, arrival.is_some()));
        let arrival = arrival.unwrap_or_else(|| Content::Lost { reason: UNREADABLE.into(), count: 1 }.into());
        let size = if let Content::Message(draft) = &arrival.content { draft.body.len() } else { 0 };
        self.unread.push_back(arrival);
        Ok(size)
    }

    async fn take_until_failure(&mut self) -> Outage {
        loop {
            if let Err(outage) = self.take().await {
                return outage;
            }
        }
    }

    /// Waits for one, and adds those that are there already.
    async fn gather(&mut self) -> Result<Vec<Arrival>, Outage> {
        let mut bytes = if self.unread.is_empty() { self.take().await? } else { 0 };
        while self.unread.len() < ARRIVALS_MAX && bytes < ARRIVAL_BYTES_MAX {
            let Some(size) = unconstrained(self.take()).now_or_never() else { break };
            bytes += size?;
        }
        Ok(self.unread.drain(..).collect())
    }

    /// What we cannot keep is rejected, so that the broker's own dead-lettering can keep it.
    async fn settle(&mut self, count: usize) -> Result<(), Outage> {
        let settled = self.unsettled.drain(..count.min(self.unsettled.len()));
        let (read, unreadable): (Vec<_>, Vec<_>) = settled.partition(|(_, is_read)| *is_read);
        for (delivery, _) in unreadable {
            let error = definitions::Error::new(AmqpError::DecodeError, UNREADABLE.to_owned(), None);
            answered(self.receiver.reject(delivery, error)).await?;
        }
        let read: Vec<_> = read.into_iter().map(|(delivery, _)| delivery).collect();
        if read.is_empty() { Ok(()) } else { answered(self.receiver.accept_all(read)).await }
    }

    async fn grant(&mut self, window: usize) -> Result<(), Outage> {
        answered(self.receiver.set_credit(window.saturating_sub(self.unsettled.len()) as u32)).await
    }
}

struct Connection {
    inbox: Inbox,
    peer: Peer,
    link: Link,
    window: usize,
}

impl Connection {
    async fn settle(&mut self, count: usize) -> Result<(), Outage> {
        self.inbox.settle(count).await?;
        // Nothing answers an acceptance. The broker could settle as it sends, but then every stop
        // would lose all that is on its way.
        if self.link.mode == Mode::AtMostOnce {
            tokio::select! {
                heard = round_trip(&self.link, &mut self.peer) => heard?,
                // The answer is behind these.
                outage = self.inbox.take_until_failure() => return Err(outage),
            }
        }
        self.inbox.grant(self.window).await
    }
}

impl Source for Queue {
    fn place(&self) -> &str {
        &self.link.place
    }

    fn open<'a>(&'a self, _: &'a Marks) -> BoxFuture<'a, Result<Box<dyn Reader>, Outage>> {
        self.connect().boxed()
    }
}

impl Reader for Connection {
    fn receive(&mut self) -> BoxFuture<'_, Result<Vec<Arrival>, Outage>> {
        self.inbox.gather().boxed()
    }

    fn acknowledge(&mut self, count: usize) -> BoxFuture<'_, Result<(), Outage>> {
        self.settle(count).boxed()
    }
}
