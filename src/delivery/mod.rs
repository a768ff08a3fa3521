//! Moving cursors: push, batches, notices and pull, all on one [`cursor::Cursor`].
//!
//! `diagnosis`, `outcome`, `decide` and `schedule` are plain functions of their arguments. The rest carries them out.

mod cursor;
mod decide;
mod diagnosis;
mod dispatcher;
mod driver;
mod http_sender;
mod leases;
mod on_demand;
pub mod outcome;
mod outlet;
mod prepare;
mod proxy;
mod queued;
mod receipt;
mod schedule;
mod scheduler;
mod source_health;
mod stream_cursor;

use std::{collections::HashMap, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
pub use decide::Policy;
use http_sender::HttpSender;
pub use on_demand::PullRequest;
pub use outcome::Report;
pub use outlet::{Outlet, Portion};
pub use prepare::Prepared;
pub use source_health::SourceHealth;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub use crate::model::Blame;
use crate::{
    keys::Keyring,
    model::{Channel, ChannelKind},
    net::outbound::Routes,
    protocol::xroad::ClientId,
    store::Store,
    telemetry::alarms::Alarms,
};

#[derive(Clone)]
pub struct Settings {
    /// By room.
    pub signers: HashMap<ClientId, Keyring>,
    /// By client that may make calls.
    pub senders: HashMap<ClientId, Keyring>,
    pub routes: Routes,
    pub timeout: Duration,
    pub policy: Policy,
    /// How long a subscriber's outage lasts before it raises an alarm.
    pub alarm_after: Duration,
}

impl Settings {
    fn keyring_of(&self, channel: &Channel) -> Option<&Keyring> {
        match channel.kind {
            ChannelKind::Room | ChannelKind::Bridge(_) => self.signers.get(&channel.name),
            ChannelKind::Proxy(_) | ChannelKind::Queue(_) | ChannelKind::Replies(_) => self.senders.get(&channel.name),
        }
    }
}

pub struct Delivery {
    store: Store,
    alarms: Alarms,
    settings: ArcSwap<Settings>,
    reconfigured: Notify,
    http_sender: HttpSender,
    lanes: on_demand::Lanes,
    outlets: outlet::Outlets,
    running: leases::Running,
    stop: CancellationToken,
}

impl Delivery {
    /// After `stop`, no attempt starts and waiting pulls are answered.
    pub fn new(store: Store, alarms: Alarms, settings: Settings, stop: CancellationToken) -> Arc<Self> {
        let (http_sender, settings) = (HttpSender::new(alarms.clone()), ArcSwap::from_pointee(settings));
        Arc::new(Self {
            store,
            alarms,
            settings,
            reconfigured: Notify::new(),
            http_sender,
            lanes: Default::default(),
            outlets: Default::default(),
            running: Default::default(),
            stop,
        })
    }

    /// `None` if the server stops first, which must not wait for a long poll.
    pub async fn unless_stopping<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        self.stop.run_until_cancelled(wait).await
    }

    pub fn configure(&self, settings: Settings) {
        self.settings.store(Arc::new(settings));
        self.reconfigured.notify_one();
    }
}
