//! What a release may bring back although all that is known has been carried over. Only the operator can judge it.

use std::collections::BTreeSet;

use super::Recovery;
use crate::{
    model::MessageId,
    store::{Replaced, Restore, Result},
};

const IDS_NAMED_MAX: usize = 20;

#[derive(Default)]
pub struct Doubts {
    /// Why the replaced databases do not tell all that happened.
    pub(super) gap: Option<String>,
    pub(super) maybe_resent: BTreeSet<MessageId>,
}

impl Doubts {
    pub(super) fn warning(&self) -> Option<String> {
        let of_gap = self.gap.as_ref().map(|gap| {
            format!(
                "{gap}, so whatever was taken away after the backup may come back: messages that were erased or \
                 withdrawn, subscribers who left or were revoked, and revoked tokens. Keys that were restricted or \
                 unfollowed since, and approvals that were narrowed, are as in the backup"
            )
        });
        let count = self.maybe_resent.len();
        let of_resent = (count > 0).then(|| {
            let ids: Vec<_> = self.maybe_resent.iter().take(IDS_NAMED_MAX).map(MessageId::to_string).collect();
            format!(
                "{count} new message(s) have the key of one that was erased or withdrawn after the backup, and may be \
                 that one again: {}{}. Remove those that are. If it was removed from a later room alone, pause that \
                 room's subscriptions and bridges, and repeat the removal there after the release",
                ids.join(", "),
                if count > ids.len() { " and others" } else { "" }
            )
        });
        of_gap.into_iter().chain(of_resent).reduce(|first, second| format!("{first}. Also, {second}"))
    }
}

impl Recovery {
    /// A removal is carried over by the message's id. One that is sent again without its idempotency key has another.
    pub(super) async fn maybe_resent(&self, restore: &Restore, replaced: &Replaced) -> Result<Vec<MessageId>> {
        let mut files = Vec::new();
        let mut removed = Vec::new();
        for file in &replaced.files {
            let later = file.open().await?;
            removed.extend(later.read(|db| db.removed_keys()).await?);
            files.push(later);
        }
        let restore = restore.clone();
        let mut ids = self.store.read_aside(move |db| db.published_since_with(&restore, &removed)).await?;
        for later in files {
            let unknown = later.read(move |db| {
                let mut unknown = Vec::new();
                for id in ids {
                    unknown.extend(db.find_message(id)?.is_none().then_some(id));
                }
                Ok(unknown)
            });
            ids = unknown.await?;
        }
        Ok(ids)
    }
}
