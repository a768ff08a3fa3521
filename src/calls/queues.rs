//! Calls that are stored first and delivered later: a queue for each sender and service.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use uuid::Uuid;

use crate::{
    model::{Channel, ChannelKind, ChannelRules, Draft, MessageId, Refusal, Sequence, Target},
    protocol::xroad::{ClientId, ServiceId},
    store::{Admitted, Error, Result, Scope, Store, Tx},
};

/// Destinations come from the configuration, but the services for replies are the sender's choice.
const REPLY_SERVICES_MAX: usize = 256;

/// A local client whose member has a key here.
pub struct Sender {
    pub id: ClientId,
    pub may_call: BTreeSet<ServiceId>,
    /// For each of its queues.
    pub rules: ChannelRules,
}

impl Sender {
    fn rules_for(&self, kind: &ChannelKind) -> ChannelRules {
        // A reply is never refused, since its call has been made by then.
        ChannelRules { quota: self.rules.quota.filter(|_| matches!(kind, ChannelKind::Queue(_))), ..self.rules.clone() }
    }

    /// Makes the channel, with the one cursor that pushes from it.
    fn open(&self, tx: &mut Tx<'_>, kind: &ChannelKind) -> Result<()> {
        let channel = tx.put_channel(&self.id, kind, &self.rules_for(kind))?;
        if let ChannelKind::Queue(service) | ChannelKind::Replies(Some(service)) = kind {
            tx.put_cursor(&channel, &service.owner(), &Target::Service(service.clone()), Sequence::ZERO)?;
        }
        Ok(())
    }
}

/// Gives the queues that exist the retention and quota that are now configured.
pub fn apply_queue_rules(tx: &mut Tx<'_>, senders: &BTreeMap<ClientId, Arc<Sender>>) -> Result<()> {
    for Channel { name, kind, .. } in tx.all_channels()? {
        if let (Some(sender), ChannelKind::Queue(_) | ChannelKind::Replies(_)) = (senders.get(&name), &kind) {
            tx.put_channel(&name, &kind, &sender.rules_for(&kind))?;
        }
    }
    Ok(())
}

/// Stores calls, for `delivery` to make.
#[derive(Clone)]
pub struct Queues {
    store: Store,
}

impl Queues {
    pub fn new(store: Store) -> Self {
        Self { store }
    }

    /// Returns once the call is synced to disk.
    pub async fn enqueue(&self, sender: Arc<Sender>, service: ServiceId, call: Admitted) -> Result<MessageId> {
        self.open_queues(&sender, std::slice::from_ref(&service), &call).await?;
        let kind = ChannelKind::Queue(service);
        let append = self.store.write_within(Scope::Append, move |tx| {
            let queue = tx.named_channel(&sender.id, &kind)?;
            tx.append(queue, std::slice::from_ref(&call))
        });
        let receipt = append.await?.pop().ok_or_else(|| Error::Failed("an append gave no receipt".into()))?;
        Ok(receipt.id)
    }

    /// Queues the call for all of `services`, or for none.
    pub async fn fan_out(&self, sender: Arc<Sender>, services: Vec<ServiceId>, call: Admitted) -> Result<Uuid> {
        self.open_queues(&sender, &services, &call).await?;
        let fan_out = self.store.write_within(Scope::Append, move |tx| {
            let queues =
                services.iter().map(|service| tx.named_channel(&sender.id, &ChannelKind::Queue(service.clone())));
            let queues = queues.collect::<Result<_>>()?;
            tx.fan_out(queues, &call)
        });
        fan_out.await
    }

    /// Apart from the append, which then need not stop the other nodes.
    async fn open_queues(&self, sender: &Arc<Sender>, services: &[ServiceId], call: &Draft) -> Result<()> {
        let replies = [None, call.envelope.reply_to()].map(ChannelKind::Replies);
        let kinds: BTreeSet<_> = services.iter().cloned().map(ChannelKind::Queue).chain(replies).collect();
        let id = sender.id.clone();
        let sender = sender.clone();
        let missing = self.store.read(move |db| {
            let missing = |kind| db.find_channel(&id, &kind).map(|found| found.is_none().then_some(kind)).transpose();
            kinds.into_iter().filter_map(missing).collect::<Result<Vec<_>>>()
        });
        let missing = missing.await?;
        if missing.is_empty() {
            return Ok(());
        }
        let open = self.store.write(move |tx| {
            let is_pushed = |kind: &ChannelKind| matches!(kind, ChannelKind::Replies(Some(_)));
            let in_use = tx.all_channels()?.into_iter().filter(|it| it.name == sender.id && is_pushed(&it.kind));
            if missing.iter().any(is_pushed) && in_use.count() >= REPLY_SERVICES_MAX {
                let limit = format!("a sender may name {REPLY_SERVICES_MAX} services for replies; use one of those");
                return Err(Refusal::Conflict(limit).into());
            }
            missing.iter().try_for_each(|kind| sender.open(tx, kind))
        });
        open.await
    }
}
