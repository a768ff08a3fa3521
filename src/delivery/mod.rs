//! Moving cursors: push, batches, notices and pull, all on one [`cursor::Cursor`].
//!
//! `diagnosis`, `outcome`, `decide` and `schedule` are plain functions of their arguments. The rest carries them out.

mod budget;
mod courier;
mod cursor;
mod decide;
mod diagnosis;
mod dispatcher;
mod driver;
mod leases;
mod on_demand;
pub mod outcome;
mod outlet;
mod prepare;
mod proxy;
mod queued;
mod receipt;
mod schedule;
mod source_health;
mod tap;

use std::{collections::HashMap, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use courier::Courier;
pub use decide::Policy;
pub use on_demand::PullRequest;
pub use outcome::Report;
pub use outlet::{Outlet, Portion};
pub use prepare::Prepared;
pub use source_health::SourceHealth;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub use crate::model::Blame;
use crate::{
    alarms::Alarms,
    model::{Channel, ChannelKind},
    outbound::Routes,
    signing::Keyring,
    store::Store,
    xroad::ClientId,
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
    courier: Courier,
    lanes: on_demand::Lanes,
    outlets: outlet::Outlets,
    running: leases::Running,
    stop: CancellationToken,
}

impl Delivery {
    /// After `stop`, no attempt starts and waiting pulls are answered.
    pub fn new(store: Store, alarms: Alarms, settings: Settings, stop: CancellationToken) -> Arc<Self> {
        let (courier, settings) = (Courier::new(alarms.clone()), ArcSwap::from_pointee(settings));
        Arc::new(Self {
            store,
            alarms,
            settings,
            reconfigured: Notify::new(),
            courier,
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
