//! Watching that each member can sign, whether or not anything is being delivered.

use std::{future::pending, sync::Arc, time::Duration};

use chrono::Utc;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use crate::{
    keys::Keyring,
    protocol::xroad::ClientId,
    rooms::{Rooms, Settings},
    telemetry::alarms::{Alarms, Subject},
};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Rare while all is well, since a token may log or bill each signature.
const PROBE_EVERY: Duration = Duration::from_mins(1);

pub async fn watch(rooms: Rooms, alarms: Alarms) {
    loop {
        let settings = rooms.settings();
        alarms.clear_where(
            |subject| matches!(subject, Subject::Key(room) if !settings.signed_for().any(|id| id == room)),
        );
        let members = async {
            join_all(settings.keyrings.iter().map(|(member, keys)| watch_member(&settings, member, keys, &alarms)))
                .await;
            pending().await
        };
        let until_reload = async {
            while Arc::ptr_eq(&settings, &rooms.settings()) {
                // The store has an alarm of its own.
                if let Err(error) = rooms.refresh_keys().await {
                    tracing::debug!("cannot refresh the list of keys: {error}");
                }
                sleep(LOOK_EVERY).await;
            }
        };
        tokio::select! {
            biased;
            () = until_reload => {}
            () = members => {}
        }
    }
}

async fn watch_member(settings: &Settings, member: &ClientId, keyring: &Keyring, alarms: &Alarms) {
    let rooms = settings.signed_for().filter(|room| room.member() == *member);
    let subjects: Vec<_> = rooms.cloned().map(Subject::Key).collect();
    for signer in keyring.upcoming(Utc::now()) {
        if let Err(error) = signer.probe().await {
            tracing::warn!("the next key of {member} cannot sign: {error}");
        }
    }
    let mut proven = None;
    loop {
        let outcome = match keyring.signer_at(Utc::now()) {
            Ok(signer) => {
                let is_proven =
                    matches!(&proven, Some((id, until)) if id == signer.key_id() && Instant::now() < *until);
                if is_proven && !subjects.iter().any(|subject| alarms.is_active(subject)) {
                    sleep(LOOK_EVERY).await;
                    continue;
                }
                proven = Some((signer.key_id().clone(), Instant::now() + PROBE_EVERY));
                signer.probe().await
            }
            Err(error) => Err(error),
        };
        for subject in &subjects {
            match &outcome {
                Ok(()) => alarms.clear(subject),
                Err(error) => alarms.raise(subject.clone(), format!("deliveries are held: {error}")),
            }
        }
        sleep(LOOK_EVERY).await;
    }
}
