//! Keeping the list of keys in step with the keys that sign.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};

use super::{Room, Rooms, Settings};
use crate::{
    keys::Keyring,
    model::Timestamp,
    store::{Key, KeyStatus, Offer, Result, Tx},
};

/// Keeps `/room/keys` small however often a member rotates.
const KEYS_LISTED_MAX: usize = 100;

impl Rooms {
    pub async fn keys(&self, room: &Room) -> Result<Vec<Key>> {
        let member = room.id.member();
        self.store.read(move |db| db.keys(&member, KEYS_LISTED_MAX)).await
    }

    /// Takes up what other nodes have revoked, and lists a key whose time has come as active.
    pub async fn refresh_keys(&self) -> Result<()> {
        let revocations = self.store.read(|db| db.revocations()).await?;
        let mut offered = self.offered.lock().await;
        let settings = self.settings();
        settings.revoke(&revocations);
        let offer = settings.offer()?;
        if offered.as_ref() != Some(&offer) {
            let listed = offer.clone();
            self.store.write(move |tx| tx.set_offer(&listed).and_then(|()| tx.settle_keys())).await?;
            *offered = Some(offer);
        }
        Ok(())
    }
}

impl Settings {
    /// Stores the keys and revocations, and revokes what earlier configurations did.
    pub(super) fn list_keys(&self, tx: &mut Tx<'_>) -> Result<Offer> {
        for (member, keyring) in &self.keyrings {
            keyring.all().try_for_each(|signer| tx.add_key(member, signer.certificate()))?;
        }
        for (key_id, from) in &self.revoked_keys {
            tx.revoke_key(key_id, *from)?;
            if tx.key(key_id)?.is_none() {
                tracing::warn!("the revoked key {key_id} was never a signer here; compare its id with `/room/keys`");
            }
        }
        self.revoke(&tx.revocations()?);
        let offer = self.offer()?;
        tx.set_offer(&offer)?;
        tx.settle_keys()?;
        Ok(offer)
    }

    fn revoke(&self, revocations: &[(String, Timestamp)]) {
        for (key_id, from) in revocations {
            self.keyrings.values().for_each(|keyring| keyring.revoke(key_id, (*from).into()));
        }
    }
}

/// The keys that sign at `now` or will later, by id.
pub fn in_use(keyring: &Keyring, now: DateTime<Utc>) -> BTreeMap<String, KeyStatus> {
    let next = keyring.upcoming(now).map(|signer| (signer, KeyStatus::Next));
    let keys = next.chain(keyring.current(now).map(|signer| (signer, KeyStatus::Active)));
    keys.filter(|(signer, _)| !signer.is_revoked(now)).map(|(signer, it)| (signer.key_id().to_string(), it)).collect()
}
