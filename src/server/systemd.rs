//! Telling systemd how we are. Without it, these do nothing.

use sd_notify::NotifyState;

use crate::admin::Health;

pub fn ready() {
    notify(NotifyState::Ready);
}

pub fn stopping() {
    notify(NotifyState::Stopping);
}

/// A full disk or a locked database still counts as alive, since a restart would fix neither.
pub async fn feed_watchdog(health: Health) {
    let Some(limit) = sd_notify::watchdog_enabled() else { return std::future::pending().await };
    loop {
        match health.alive() {
            Ok(()) => notify(NotifyState::Watchdog),
            Err(reason) => tracing::error!("not feeding the watchdog: {reason}"),
        }
        tokio::time::sleep(limit / 3).await;
    }
}

fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}
