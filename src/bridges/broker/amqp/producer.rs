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

use super::{
    Peer,
    artemis::{self, Management},
    heard::{Heard, Product, condition_name},
    message, rabbit, unavailable,
};
use crate::{
    bridges::{
        Mode,
        broker::{
            Link,
            wire::{self, NotTaken},
        },
    },
    delivery::{Prepared, Report, Sink, Unavailable},
    model::{
        BATCH_MAX, Blame, Sequence,
        batch::{Batch, BatchEntry},
    },
    store::Logged,
};

const DELIVERY_WAIT: Duration = Duration::from_secs(30);
/// More than a batch has, so that the client's tasks never wait for each other.
const FRAMES: usize = 8192;
/// A batch that is sent one message at a time must not take long.
const STEPWISE_BATCH_MAX: u32 = 100;

pub struct Producer {
    link: Link,
    attached: Mutex<Option<Attached>>,
}

struct Attached {
    sender: Sender,
    management: Option<Management>,
    peer: Peer,
}

impl Producer {
    pub fn new(link: Link) -> Self {
        Self { link, attached: Mutex::default() }
    }

    async fn check(&self) -> Result<(), Unavailable> {
        let mut attached = self.attached.lock().await;
        attached.take_if(|it| it.peer.connection.is_closed() || it.sender.on_detach().now_or_never().is_some());
        // Taken out, so that a check that fails or is cancelled leaves no connection behind.
        *attached = Some(match attached.take() {
            Some(mut kept) => {
                if let Some(management) = &mut kept.management {
                    management.check_target(&self.link, &kept.peer).await?;
                }
                kept
            }
            None => self.attach().await?,
        });
        Ok(())
    }

    async fn attach(&self) -> Result<Attached, Unavailable> {
        let link = &self.link;
        let mut peer = Peer::connect_with(link, FRAMES).await?;
        let (address, management) = match peer.heard.product() {
            Product::Artemis => (link.broker.name.clone(), artemis::prepare_target(link, &mut peer).await?),
            Product::RabbitMq => (rabbit::address(link), None),
            Product::Other => (link.broker.name.clone(), None),
        };
        // In either mode, the broker's answer is what tells a dead letter from a delivery.
        let sender =
            Sender::builder().name(&link.bridge).target(address).sender_settle_mode(SenderSettleMode::Unsettled);
        let sender = peer.heard.answered(sender.attach(&mut peer.session)).await?;
        Ok(Attached { sender, management, peer })
    }

    async fn transfer(&self, batch: &Batch) -> Report {
        let mut attached = self.attached.lock().await;
        let Some(connection) = attached.as_mut() else { return Report::outage(Blame::Unknown, "AMQP: not connected") };
        let mut results = Vec::new();
        match self.link.mode {
            // A broker may reject one message and take the next, which would then overtake the retry.
            Mode::Transacted => {
                for entry in batch.entries.chunks(1) {
                    results.extend(connection.send(entry, &self.link).await);
                    if matches!(results.last(), Some((_, Err(NotTaken::Refused(_) | NotTaken::Unavailable(_))))) {
                        break;
                    }
                }
            }
            Mode::AtMostOnce => results = connection.send(&batch.entries, &self.link).await,
        }
        let (report, is_in_doubt) = wire::report(results);
        attached.take_if(|_| is_in_doubt);
        report
    }
}

impl Attached {
    /// Sends them all, and then waits for the answers.
    async fn send(&mut self, entries: &[BatchEntry], link: &Link) -> Vec<(Sequence, Result<(), NotTaken>)> {
        let deadline = Instant::now() + DELIVERY_WAIT;
        let late =
            |_| NotTaken::Unavailable(unavailable("the broker takes nothing; it may be short of memory or disk").0);
        let failed = |error| failure(error, &self.peer.heard);
        let mut sent = Vec::new();
        for entry in entries {
            let send = self.sender.send_batchable(message::encode(&entry.message, &link.room));
            let outcome = timeout_at(deadline, send).await.map_err(late).and_then(|sent| sent.map_err(failed));
            let is_broken = matches!(outcome, Err(NotTaken::Unavailable(_)));
            sent.push((entry.message.sequence, outcome));
            if is_broken {
                break;
            }
        }
        let mut results = Vec::new();
        for (sequence, outcome) in sent {
            let result = async { judge(timeout_at(deadline, outcome?).await.map_err(late)?.map_err(failed)?) };
            results.push((sequence, result.await));
        }
        results
    }
}

fn failure(error: SendError, heard: &Heard) -> NotTaken {
    match error {
        SendError::MessageSizeExceeded(_) => NotTaken::Unfit("it is too large for the broker".into()),
        SendError::MessageEncodeError => NotTaken::Unfit("it cannot be written as AMQP".into()),
        error => NotTaken::Unavailable(heard.explain(error).0),
    }
}

/// Only the condition of a rejection is kept, since its description may quote the message.
fn judge(outcome: Outcome) -> Result<(), NotTaken> {
    let condition = match outcome {
        Outcome::Accepted(_) => return Ok(()),
        Outcome::Rejected(rejected) => rejected.error.map(|error| error.condition),
        _ => {
            return Err(NotTaken::Unavailable(
                unavailable("the broker gave the message back; is a queue bound to the address?").0,
            ));
        }
    };
    Err(match condition {
        // RabbitMQ gives no cause when a queue is full or has failed.
        None | Some(ErrorCondition::AmqpError(AmqpError::ResourceLimitExceeded)) => {
            NotTaken::Unavailable(unavailable("the broker rejected the message; its queue may be full").0)
        }
        Some(condition) => NotTaken::Refused(format!("the broker rejected it with {}", condition_name(&condition))),
    })
}

impl Sink for Producer {
    fn ready(&self) -> BoxFuture<'_, Result<(), Unavailable>> {
        self.check().boxed()
    }

    fn batch_max(&self) -> u32 {
        if self.link.mode == Mode::Transacted { STEPWISE_BATCH_MAX } else { BATCH_MAX }
    }

    fn send<'a>(&'a self, batch: &'a Batch, _: Logged<Prepared>) -> BoxFuture<'a, Report> {
        self.transfer(batch).boxed()
    }
}
