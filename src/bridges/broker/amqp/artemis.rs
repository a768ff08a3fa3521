//! Artemis creates any address that a client names, and drops a message that no queue is there for.

use fe2o3_amqp::{
    Receiver, Sender,
    link::receiver::CreditMode,
    types::{
        definitions::AmqpError,
        messaging::{ApplicationProperties, Message, Properties, Source, TerminusDurability, TerminusExpiryPolicy},
        primitives::Symbol,
    },
};
use uuid::Uuid;

use super::{Peer, unavailable};
use crate::{bridges::broker::Link, delivery::Unavailable};

/// Between an address and one of its queues.
const QUALIFIER: &str = "::";
const NO_QUEUE: &str = "Artemis has no queue at this address, and would drop the messages; \
                        correct the address, or create its queue";
const NO_ADDRESS: &str = "Artemis has no such address; correct it, or the bridge will wait at a new, empty queue";
const UNSEEN_TOPIC: &str = "this is a multicast address, which drops messages while it has no queue; \
                            give our user the `manage` permission, so that it can look, or name a queue as ADDRESS::QUEUE";

/// Artemis's management address, which is the only one to tell of an address without creating it.
pub struct Management {
    requests: Sender,
    replies: Receiver,
}

impl Management {
    async fn open(peer: &mut Peer) -> Result<Self, Unavailable> {
        let name = || format!("messageroom.management.{}", Uuid::new_v4());
        let requests = peer.heard.answered(Sender::attach(&mut peer.session, name(), "activemq.management")).await?;
        let replies = Receiver::builder().name(name()).source(Source::builder().dynamic(true).build());
        let replies = peer.heard.answered(replies.attach(&mut peer.session)).await?;
        Ok(Self { requests, replies })
    }

    /// The queues and diverts of an address, on any node of the cluster. `None` if there is no such address.
    async fn bindings(&mut self, link: &Link, peer: &Peer) -> Result<Option<Vec<String>>, Unavailable> {
        let address = link.broker.name.split(QUALIFIER).next().unwrap_or_default();
        let reply_to = self.replies.source().as_ref().and_then(|source| source.address.clone());
        let question = ApplicationProperties::builder()
            .insert("_AMQ_ResourceName", format!("address.{address}"))
            .insert("_AMQ_Attribute", "bindingNames");
        let request = Message::builder()
            .properties(Properties { reply_to, ..Properties::default() })
            .application_properties(question.build())
            .value("[]");
        if !peer.heard.answered(self.requests.send(request.build())).await?.is_accepted() {
            return Err(unavailable("Artemis does not say what queues the address has"));
        }
        let reply = peer.heard.answered(self.replies.recv::<String>()).await?;
        peer.heard.answered(self.replies.accept(&reply)).await?;
        // A failure has a sentence in place of the list.
        Ok(serde_json::from_str::<[Vec<String>; 1]>(reply.body()).ok().map(|[names]| names))
    }

    /// Fails unless a message that is sent now has a queue to go to.
    pub async fn check_target(&mut self, link: &Link, peer: &Peer) -> Result<(), Unavailable> {
        check_bindings(link, self.bindings(link, peer).await?)
    }

    /// `None` if our user may not ask.
    async fn ask(link: &Link, peer: &mut Peer) -> Option<(Self, Option<Vec<String>>)> {
        let asked = async {
            let mut management = Self::open(peer).await?;
            let bindings = management.bindings(link, peer).await?;
            Ok::<_, Unavailable>((management, bindings))
        };
        let asked = asked.await.ok();
        peer.heard.forget();
        asked
    }
}

fn check_bindings(link: &Link, bindings: Option<Vec<String>>) -> Result<(), Unavailable> {
    let wanted = link.broker.name.split_once(QUALIFIER).map(|(_, queue)| queue);
    let has_queue = bindings.iter().flatten().any(|name| wanted.is_none_or(|wanted| name == wanted));
    if has_queue { Ok(()) } else { Err(unavailable(NO_QUEUE)) }
}

/// Makes sure that what is sent will be kept. With the result, that can be checked again.
///
/// The sender itself must not ask for a queue: Artemis would add one to a topic, and pass its subscribers by.
pub async fn prepare_target(link: &Link, peer: &mut Peer) -> Result<Option<Management>, Unavailable> {
    if let Some((management, bindings)) = Management::ask(link, peer).await {
        return check_bindings(link, bindings).map(|()| Some(management));
    }
    if link.broker.name.contains(QUALIFIER) {
        return Ok(None);
    }
    match is_topic(link, peer).await {
        Ok(true) => Err(unavailable(UNSEEN_TOPIC)),
        Ok(false) => Ok(None),
        // Artemis looks at the kind of the address before the right to read it.
        Err(_) if peer.heard.take(AmqpError::UnauthorizedAccess) => Ok(None),
        Err(unavailable) => Err(unavailable),
    }
}

/// The queue to read. A topic gets a durable subscription, since a plain one ends with the connection.
pub async fn source(link: &Link, peer: &mut Peer) -> Result<Source, Unavailable> {
    let address = &link.broker.name;
    if !is_topic(link, peer).await? {
        return Ok(queue(address));
    }
    // Artemis reads a link's name up to a `|`.
    let name = format!("messageroom.{}.{}.{address}", link.room, link.bridge).replace('|', "-");
    let subscription = Source::builder()
        .address(address)
        .durable(TerminusDurability::UnsettledState)
        .expiry_policy(TerminusExpiryPolicy::Never)
        .capabilities(["topic", "shared", "global"].map(Symbol::from).to_vec());
    let receiver = Receiver::builder().name(&name).source(subscription.build()).credit_mode(CreditMode::Manual);
    let receiver = peer.heard.answered(receiver.attach(&mut peer.session)).await?;
    // Closing this link deletes the subscription, and dropping it closes it. So it is detached where nothing
    // can cancel that, and the subscription is read by the name of its queue.
    let detach = tokio::spawn(async { receiver.detach().await.is_ok() });
    if !peer.heard.answered(detach).await? {
        return Err(peer.heard.explain("the subscription could not be made"));
    }
    Ok(queue(&format!("{address}{QUALIFIER}{name}:global")))
}

/// For `check`, which makes no subscription.
pub async fn probe_source(link: &Link, peer: &mut Peer) -> Result<(), Unavailable> {
    if let Some((_, None)) = Management::ask(link, peer).await {
        return Err(unavailable(NO_ADDRESS));
    }
    is_topic(link, peer).await.map(drop)
}

/// An address that does not exist is created as a queue.
async fn is_topic(link: &Link, peer: &mut Peer) -> Result<bool, Unavailable> {
    match peer.attach_and_close(link, queue(&link.broker.name)).await {
        Ok(()) => Ok(false),
        Err(_) if peer.heard.take(AmqpError::IllegalState) => Ok(true),
        Err(unavailable) => Err(unavailable),
    }
}

fn queue(address: &str) -> Source {
    Source::builder().address(address).capabilities(vec![Symbol::from("queue")]).build()
}
