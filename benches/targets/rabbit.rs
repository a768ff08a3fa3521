//! RabbitMQ as a peer: quorum queues and publisher confirms, over AMQP 0-9-1.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use amqprs::{
    Ack, BasicProperties, Cancel, CloseChannel, Nack, Return,
    callbacks::ChannelCallback,
    channel::{
        BasicAckArguments, BasicConsumeArguments, BasicPublishArguments, BasicQosArguments, Channel,
        ConfirmSelectArguments,
    },
    connection::{Connection, OpenConnectionArguments},
    error::Error,
};
use tokio::{sync::watch, task::JoinSet};

use crate::{
    measure::{per_second, until},
    support::brokers::Rabbit,
    workload::BODY,
};

pub struct Quorum {
    publisher: (Connection, Channel),
    sent: u64,
    confirmed: watch::Receiver<u64>,
    consumers: JoinSet<()>,
    received: Arc<AtomicUsize>,
    broker: Rabbit,
}

async fn connect(broker: &Rabbit) -> (Connection, Channel) {
    let host = broker.address().ip().to_string();
    let port = broker.address().port();
    let connection = Connection::open(&OpenConnectionArguments::new(&host, port, "guest", "guest")).await.unwrap();
    let channel = connection.open_channel(None).await.unwrap();
    (connection, channel)
}

impl Quorum {
    /// Each queue gets every message.
    pub async fn start(queues: usize) -> Self {
        let broker = Rabbit::with_quorum_queues(queues).await;
        let (confirms, confirmed) = watch::channel(0);
        let publisher = connect(&broker).await;
        publisher.1.register_callback(Confirms(confirms)).await.unwrap();
        publisher.1.confirm_select(ConfirmSelectArguments::default()).await.unwrap();
        Self { publisher, sent: 0, confirmed, consumers: JoinSet::new(), received: Arc::default(), broker }
    }

    /// With a connection of its own, and one unacknowledged message at a time.
    pub async fn consume(&mut self, queue: usize) {
        let (connection, channel) = connect(&self.broker).await;
        let received = self.received.clone();
        channel.basic_qos(BasicQosArguments::new(0, 1, false)).await.unwrap();
        let consume = channel.basic_consume_rx(BasicConsumeArguments::new(&format!("q{queue}"), ""));
        let (_, mut messages) = consume.await.unwrap();
        self.consumers.spawn(async move {
            while let Some(message) = messages.recv().await {
                let tag = message.deliver.unwrap().delivery_tag();
                channel.basic_ack(BasicAckArguments::new(tag, false)).await.unwrap();
                received.fetch_add(1, Relaxed);
            }
            drop(connection);
        });
    }

    /// Returns once all are confirmed.
    pub async fn publish(&mut self, messages: usize, at_once: usize) {
        let properties = BasicProperties::default().with_persistence(true).finish();
        for _ in 0..messages {
            self.confirmed.wait_for(|confirmed| self.sent - confirmed < at_once as u64).await.unwrap();
            let to = BasicPublishArguments::new(Rabbit::FAN_OUT, "");
            self.publisher.1.basic_publish(properties.clone(), BODY.to_vec(), to).await.unwrap();
            self.sent += 1;
        }
        self.confirmed.wait_for(|confirmed| *confirmed == self.sent).await.unwrap();
    }

    /// Deliveries a second.
    pub async fn fan_out(&mut self, messages: usize, at_once: usize) -> f64 {
        let count = messages * self.consumers.len();
        let received = self.received.clone();
        let goal = received.load(Relaxed) + count;
        let work = async {
            self.publish(messages, at_once).await;
            until(|| received.load(Relaxed) >= goal).await;
        };
        per_second(count, work).await
    }
}

/// Each message goes to the same queues, so they are confirmed in order.
struct Confirms(watch::Sender<u64>);

#[async_trait::async_trait]
impl ChannelCallback for Confirms {
    async fn publish_ack(&mut self, _: &Channel, ack: Ack) {
        self.0.send_modify(|confirmed| *confirmed = ack.delivery_tag().max(*confirmed));
    }

    async fn publish_nack(&mut self, _: &Channel, nack: Nack) {
        panic!("{nack:?}");
    }

    async fn publish_return(&mut self, _: &Channel, returned: Return, _: BasicProperties, _: Vec<u8>) {
        panic!("{returned:?}");
    }

    async fn close(&mut self, _: &Channel, close: CloseChannel) -> Result<(), Error> {
        panic!("{close:?}");
    }

    async fn cancel(&mut self, _: &Channel, cancel: Cancel) -> Result<(), Error> {
        panic!("{cancel:?}");
    }

    async fn flow(&mut self, _: &Channel, is_active: bool) -> Result<bool, Error> {
        Ok(is_active)
    }
}
