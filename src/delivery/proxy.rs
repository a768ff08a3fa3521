//! A call that its sender waits for: signed and logged like any delivery, but neither stored nor retried.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use tokio::time::timeout;

use super::{
    Delivery,
    http_sender::Sink,
    on_demand::{BUSY, UNSIGNED},
    outcome::{Outcome, Report},
    prepare::{Payload, outcome_record},
    schedule::Priority,
};
use crate::{
    model::{
        Addressee, ChannelKind, ChannelRules, Draft, MessageId, Run, Sequence, Target, Verdict,
        batch::{Batch, Entry},
        call::Reply,
    },
    protocol::xroad::ServiceId,
    store::{Result, Scope},
};

const SLOT_WAIT: Duration = Duration::from_secs(30);

impl Delivery {
    /// Whether calls to `service` go straight to its owner, with no Security Server between.
    pub fn is_direct(&self, service: &ServiceId) -> bool {
        self.settings.load().routes.direct.contains_key(&service.owner())
    }

    /// An error means that nothing was sent.
    pub async fn proxy(self: &Arc<Self>, service: ServiceId, call: Draft) -> Result<(MessageId, Reply)> {
        let (turn, delivery) = (self.lanes.call(&call.envelope.publisher)?, self.clone());
        // Its own task, so that a caller who hangs up cannot leave the attempt without an outcome.
        tokio::spawn(async move { delivery.relay(service, call).await.inspect(|_| drop(turn)) })
            .await
            .map_err(|_| BUSY)?
    }

    async fn relay(&self, service: ServiceId, call: Draft) -> Result<(MessageId, Reply)> {
        let (sender, kind) = (call.envelope.publisher.clone(), ChannelKind::Proxy(service.clone()));
        let sink =
            timeout(SLOT_WAIT, self.sink(sender.clone(), service.clone(), Priority::Waited)).await.map_err(|_| BUSY)?;
        let numbered = self.store.write_within(Scope::Append, move |tx| {
            let rules = ChannelRules::closed(Duration::ZERO, None);
            let channel =
                tx.find_channel(&sender, &kind)?.map_or_else(|| tx.put_channel(&sender, &kind, &rules), Ok)?;
            Ok((tx.pass_through(&channel, call.clone())?, channel))
        });
        let (message, channel) = numbered.await?;

        // Calls side by side have no order, so each is a run of its own.
        let (id, owner, target) = (message.id, service.owner(), Target::Service(service));
        let to = Addressee { owner: &owner, target: &target, subscription: None, run: Run(id.0) };
        let batch = Batch {
            entries: vec![Entry { message: Arc::new(message), previous: Sequence::ZERO }],
            ..Batch::empty(Run(id.0))
        };
        let (prepared, record) = self.prepare(&channel, to, Payload::Bare(&batch)).await.map_err(|_| UNSIGNED)?;
        let attempt = self.store.write_within(Scope::Own, move |tx| tx.log(&record)).await?;
        // The caller gets a gateway's text. The log does not, since an erasure may have come and gone meanwhile.
        let report = Report { reply: None, ..sink.send(&batch, prepared).await };
        drop(sink);

        let is_answered = !matches!(report.outcome, Outcome::Outage { .. })
            && report.answer.as_ref().is_some_and(|reply| reply.is_delivered);
        let verdict = if is_answered { Verdict::Delivered } else { Verdict::Failed };
        let record = outcome_record(&channel, to, Some(&batch), attempt, verdict, &report);
        // The provider has acted, so the caller must hear of it in any case.
        if let Err(error) = self.store.write_within(Scope::Own, move |tx| tx.log(&record)).await {
            tracing::error!("the reply to call {id} is not in the log: {error}");
        }
        let told = report.told().unwrap_or_default();
        let unanswered = || {
            let message = format!("{told}; the call may have arrived even so");
            Reply::failure(StatusCode::BAD_GATEWAY, "Server.NoAnswer", &message)
        };
        Ok((id, report.answer.unwrap_or_else(unanswered)))
    }
}
