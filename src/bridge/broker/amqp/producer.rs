//! Sending to an address.

use std::time::Duration;

use fe2o3_amqp::{
    Sender,
    link::SendError,
    types::{
        definitions::{AmqpError, ErrorCondition, SenderSettleMode},
        messaging::Outcome,
    },
};
use futures_util::{FutureExt, future::BoxFuture};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout_at},
};

use super::{Peer, answered, message, outage};
use crate::{
    bridge::{
        broker::{
            Link,
            wire::{self, Failure},
        },
        endpoint::{Destination, Outage},
    },
    delivery::{Blame, Prepared, Report},
    model::batch::Batch,
};

const DELIVERY_WAIT: Duration = Duration::from_secs(30);
/// More than a batch has, so that the client's tasks never wait for each other.
const FRAMES: usize = 8192;

pub struct Producer {
    link: Link,
    attached: Mutex<Option<(Sender, Peer)>>,
}

impl Producer {
    pub fn new(link: Link) -> Self {
        Self { link, attached: Mutex::default() }
    }

    async fn attach(&self) -> Result<(), Outage> {
        let mut attached = self.attached.lock().await;
        attached.take_if(|(sender, peer)| peer.connection.is_closed() || sender.on_detach().now_or_never().is_some());
        if attached.is_none() {
            let mut peer = Peer::connect(&self.link, FRAMES).await?;
            // In either mode, the broker's answer is what tells a dead letter from a delivery.
            let sender = Sender::builder()
                .name(&self.link.bridge)
                .target(self.link.broker.name.as_str())
                .sender_settle_mode(SenderSettleMode::Unsettled);
            *attached = Some((answered(sender.attach(&mut peer.session)).await?, peer));
        }
        Ok(())
    }

    async fn transfer(&self, batch: &Batch) -> Report {
        let mut attached = self.attached.lock().await;
        let Some((sender, _)) = attached.as_mut() else { return Report::outage(Blame::Unknown, "AMQP: not connected") };
        let (deadline, mut sent) = (Instant::now() + DELIVERY_WAIT, Vec::new());
        let late = |_| Failure::Outage(outage("the broker takes nothing; it may be short of memory or disk").0);
        for entry in &batch.entries {
            let send = sender.send_batchable(message::encode(&entry.message, &self.link.room));
            let outcome = timeout_at(deadline, send).await.map_err(late).and_then(|sent| sent.map_err(failure));
            let is_broken = matches!(outcome, Err(Failure::Outage(_)));
            sent.push((entry.message.sequence, outcome));
            if is_broken {
                break;
            }
        }
        let mut results = Vec::new();
        for (sequence, outcome) in sent {
            let result = async { judge(timeout_at(deadline, outcome?).await.map_err(late)?.map_err(failure)?) };
            results.push((sequence, result.await));
        }
        let (report, is_in_doubt) = wire::report(results);
        attached.take_if(|_| is_in_doubt);
        report
    }
}

fn failure(error: SendError) -> Failure {
    match error {
        SendError::MessageSizeExceeded(_) => Failure::Unfit("it is too large for the broker".into()),
        SendError::MessageEncodeError => Failure::Unfit("it cannot be written as AMQP".into()),
        error => Failure::Outage(outage(error).0),
    }
}

/// Only the condition of a rejection is kept, since its description may quote the message.
fn judge(outcome: Outcome) -> Result<(), Failure> {
    const FULL: ErrorCondition = ErrorCondition::AmqpError(AmqpError::ResourceLimitExceeded);
    match outcome {
        Outcome::Accepted(_) => Ok(()),
        Outcome::Rejected(rejected) => Err(match rejected.error.map(|error| error.condition) {
            Some(condition) if condition == FULL => Failure::Outage(outage("the address is full").0),
            Some(condition) => Failure::Refused(format!("the broker rejected it: {condition:?}")),
            None => Failure::Refused("the broker rejected it; its queue may be full".into()),
        }),
        _ => Err(Failure::Outage(outage("the broker gave the message back; is a queue bound to the address?").0)),
    }
}

impl Destination for Producer {
    fn place(&self) -> &str {
        &self.link.place
    }

    fn ready(&self) -> BoxFuture<'_, Result<(), Outage>> {
        self.attach().boxed()
    }

    fn send<'a>(&'a self, batch: &'a Batch, _: Prepared) -> BoxFuture<'a, Report> {
        self.transfer(batch).boxed()
    }
}
