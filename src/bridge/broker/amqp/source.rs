//! An address as a source. It has no position, so a repeat is known by its `message-id`.

use std::collections::VecDeque;

use fe2o3_amqp::{
    Receiver,
    link::{RecvError, delivery::DeliveryInfo, receiver::CreditMode},
    types::{
        definitions::{self, AmqpError, SenderSettleMode},
        messaging::Body,
        primitives::Value,
    },
};
use futures_util::{FutureExt, future::BoxFuture};
use tokio::task::coop::unconstrained;

use super::{Peer, answered, message, outage};
use crate::{
    bridge::{
        Mode,
        broker::{
            Link,
            wire::{ARRIVAL_BYTES_MAX, ARRIVALS_MAX, MESSAGE_BYTES_MAX},
        },
        endpoint::{Arrival, Content, Marks, Outage, Reader, Source},
    },
    xroad::ClientId,
};

/// Credit is renewed when half of it is settled, and the other half must hold the largest aggregate.
const CREDIT: u32 = 2048;
/// Credit counts messages, so it is the client's queues that bound the bytes.
const FRAMES: usize = 256;
const UNREADABLE: &str = "an AMQP message was malformed, or its body neither bytes nor text; it was rejected";

pub struct Queue(pub(in super::super) Link);

impl Queue {
    /// With no credit, the broker sends nothing.
    pub async fn probe(&self) -> Result<(), Outage> {
        let Connection { receiver, mut peer, .. } = self.attach(CreditMode::Manual).await?;
        answered(receiver.close()).await?;
        answered(peer.session.end()).await?;
        answered(peer.connection.close()).await
    }

    async fn attach(&self, credit: CreditMode) -> Result<Connection, Outage> {
        let (link, mut peer) = (&self.0, Peer::connect(&self.0, FRAMES).await?);
        let settling = match link.mode {
            Mode::Transacted => SenderSettleMode::Unsettled,
            Mode::AtMostOnce => SenderSettleMode::Settled,
        };
        let mut builder = Receiver::builder()
            .name(&link.bridge)
            .source(link.broker.name.as_str())
            .sender_settle_mode(settling)
            .max_message_size(MESSAGE_BYTES_MAX as u64)
            .auto_accept(false)
            .credit_mode(credit);
        builder.buffer_size = FRAMES;
        let receiver = answered(builder.attach(&mut peer.session)).await?;
        Ok(Connection { receiver, peer, room: link.room.clone(), unsettled: VecDeque::new(), failure: None })
    }
}

struct Connection {
    receiver: Receiver,
    peer: Peer,
    room: ClientId,
    /// Each with whether it could be read.
    unsettled: VecDeque<(DeliveryInfo, bool)>,
    /// Met after some arrivals, and told once those are handed over.
    failure: Option<Outage>,
}

impl Connection {
    async fn next(&mut self) -> Result<Arrival, Outage> {
        let (delivery, arrival) = match self.receiver.recv::<Body<Value>>().await {
            Ok(delivery) => {
                let (delivery, message) = delivery.into_parts();
                (delivery, message::decode(message, &self.room))
            }
            Err(RecvError::MessageDecode(error)) => (error.info, None),
            Err(error) => return Err(outage(error)),
        };
        self.unsettled.push_back((delivery, arrival.is_some()));
        Ok(arrival.unwrap_or_else(|| Content::Lost { reason: UNREADABLE.into(), count: 1 }.into()))
    }

    /// Waits only for the first, so that nothing is in hand when it is cancelled.
    async fn gather(&mut self) -> Result<Vec<Arrival>, Outage> {
        self.failure.take().map_or(Ok(()), Err)?;
        let (mut next, mut arrivals, mut bytes) = (Some(self.next().await?), Vec::new(), 0);
        while let Some(arrival) = next.take() {
            bytes += if let Content::Message(draft) = &arrival.content { draft.body.len() } else { 0 };
            arrivals.push(arrival);
            if arrivals.len() < ARRIVALS_MAX && bytes < ARRIVAL_BYTES_MAX {
                let ready = unconstrained(self.next()).now_or_never();
                next = ready.and_then(|ready| ready.map_err(|failure| self.failure = Some(failure)).ok());
            }
        }
        Ok(arrivals)
    }

    /// What we cannot keep is rejected, so that the broker's own dead-lettering can.
    async fn settle(&mut self, count: usize) -> Result<(), Outage> {
        let settled = self.unsettled.drain(..count.min(self.unsettled.len()));
        let (read, unread): (Vec<_>, Vec<_>) = settled.partition(|(_, is_read)| *is_read);
        for (delivery, _) in unread {
            let error = definitions::Error::new(AmqpError::DecodeError, UNREADABLE.to_owned(), None);
            answered(self.receiver.reject(delivery, error)).await?;
        }
        let read: Vec<_> = read.into_iter().map(|(delivery, _)| delivery).collect();
        if read.is_empty() { Ok(()) } else { answered(self.receiver.accept_all(read)).await }
    }
}

impl Source for Queue {
    fn place(&self) -> &str {
        &self.0.place
    }

    fn open<'a>(&'a self, _: &'a Marks) -> BoxFuture<'a, Result<Box<dyn Reader>, Outage>> {
        async { Ok(Box::new(self.attach(CreditMode::Auto(CREDIT)).await?) as Box<dyn Reader>) }.boxed()
    }
}

impl Reader for Connection {
    fn receive(&mut self) -> BoxFuture<'_, Result<Vec<Arrival>, Outage>> {
        self.gather().boxed()
    }

    fn acknowledge(&mut self, count: usize) -> BoxFuture<'_, Result<(), Outage>> {
        self.settle(count).boxed()
    }
}
