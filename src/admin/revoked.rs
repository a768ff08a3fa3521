//! The alarms about backlogs that the configuration has revoked.

use std::time::Duration;

use uuid::Uuid;

use super::{Admin, operator::Action, wire::SubscriptionStatus};
use crate::{
    store::{Operator, Result},
    telemetry::alarms::Subject,
};

const LOOK_EVERY: Duration = Duration::from_secs(2);

impl Admin {
    /// A backlog grows, and another node may revoke or reinstate.
    pub async fn watch_revocations(&self) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            self.update_revocation_alarms().await;
        }
    }

    pub async fn update_revocation_alarms(&self) {
        // One look at a time, or an older one could raise again what a newer one has cleared.
        let _turn = self.revocations_turn.lock().await;
        match self.access.revocation_alarms().await {
            Ok(alarms) => {
                let is_over = |id: &Uuid| alarms.iter().all(|(active, _)| active != id);
                self.alarms.clear_where(|subject| matches!(subject, Subject::Revoked(id) if is_over(id)));
                alarms.iter().for_each(|(id, message)| self.alarms.raise(Subject::Revoked(*id), message));
            }
            // The store has an alarm of its own.
            Err(error) => tracing::debug!("cannot look for revoked backlogs: {error}"),
        }
    }

    /// Acts on a subscription. An alarm that this deals with has ended on return.
    pub(super) async fn act(&self, operator: &Operator, id: Uuid, action: Action) -> Result<SubscriptionStatus> {
        let status = self.subscriptions.act(operator, id, action).await?;
        if matches!(action, Action::Reinstate | Action::Dismiss) {
            self.update_revocation_alarms().await;
        }
        Ok(status)
    }
}
