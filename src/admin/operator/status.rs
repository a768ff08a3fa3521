//! The whole installation at a glance: rooms, queues, bridges and nodes.

use std::cmp::Reverse;

use crate::{
    admin::wire::{Condition, NodeStatus, SubscriptionStatus, Whose},
    model::{Channel, CursorRow, Target},
    rooms::{
        Rooms,
        overview::{Gauged, RoomStatus, Survey},
    },
    store::{Db, Node, Result, Scope, Store},
};

/// A sender may have a queue to any number of services. The lists show those most in need.
const QUEUES_MAX: usize = 100;
const TROUBLED_MAX: usize = 6;

impl Whose {
    pub(super) fn of(channel: &Channel, cursor: &CursorRow) -> Self {
        let target = cursor.target.as_str();
        let bridge = target.split_once(':').filter(|_| matches!(cursor.target, Target::Bridge(_)));
        Self {
            kind: Self::kind_of(channel, cursor).to_owned(),
            room: channel.name.clone(),
            label: bridge.map(|(_, name)| name).or(channel.kind.label()).map(str::to_owned),
            client: cursor.owner.clone(),
            target: target.to_owned(),
        }
    }

    /// A bridge may read a room itself, or a hidden channel.
    pub(super) fn kind_of(channel: &Channel, cursor: &CursorRow) -> &'static str {
        if let Target::Bridge(_) = cursor.target { "bridge" } else { channel.kind.word() }
    }
}

#[derive(Default)]
pub struct Census {
    /// Those that are configured, or still have a backlog.
    pub rooms: Vec<RoomStatus>,
    /// Every other channel, with its kind.
    pub others: Vec<(&'static str, RoomStatus)>,
    pub queues: Vec<SubscriptionStatus>,
    pub bridges: Vec<SubscriptionStatus>,
    /// The worst of those that fail, are suspended or have dead letters, and how many there are.
    pub troubled: Vec<SubscriptionStatus>,
    pub troubled_total: usize,
}

/// Counts what the rooms, queues, bridges and nodes are doing.
pub struct Installation {
    store: Store,
    /// Only to tell which rooms are configured.
    rooms: Rooms,
}

impl Installation {
    pub fn new(store: Store, rooms: Rooms) -> Self {
        Self { store, rooms }
    }

    pub async fn nodes(&self) -> Result<Vec<NodeStatus>> {
        if !self.store.is_shared() {
            return Ok(Vec::new());
        }
        let me = self.store.node();
        let now = self.store.write_within(Scope::Own, |tx| Ok(tx.now())).await?;
        let (nodes, holdings) = self.store.read_aside(move |db| Ok((db.live_nodes(me, now)?, db.holdings()?))).await?;
        let status = |Node { id, started, offer, .. }| {
            let subscriptions = holdings.iter().filter(|holding| holding.holder == Some(id)).count();
            NodeStatus { id, name: offer.name, started, subscriptions }
        };
        Ok(nodes.into_iter().map(status).collect())
    }

    pub async fn census(&self) -> Result<Census> {
        let mut census = self.store.read_aside(census).await?;
        let settings = self.rooms.settings();
        census.rooms.retain_mut(|room| {
            let is_configured = settings.rooms.contains_key(&room.id);
            room.requests &= is_configured;
            is_configured || room.backlog > 0
        });
        Ok(census)
    }
}

fn census(db: &mut Db<'_>) -> Result<Census> {
    let channels = db.all_channels()?;
    let survey = Survey::new(db)?;
    let mut census = Census::default();
    let mut queues = Vec::new();
    let mut bridges = Vec::new();
    let mut troubled = Vec::new();
    for channel in &channels {
        let cursors = survey.gauge(db, channel)?;
        match RoomStatus::of(db, channel, &cursors)? {
            room if channel.kind.is_room() => census.rooms.push(room),
            other => census.others.push((channel.kind.word(), other)),
        }
        for gauged in cursors {
            match Whose::kind_of(channel, &gauged.cursor) {
                "room" => {}
                "bridge" => bridges.push((channel, gauged.clone())),
                _ => queues.push((channel, gauged.clone())),
            }
            if Condition::is_troubled(channel, &gauged) {
                troubled.push((channel, gauged));
            }
        }
    }
    census.troubled_total = troubled.len();
    census.troubled = worst(db, troubled, TROUBLED_MAX)?;
    census.queues = worst(db, queues, QUEUES_MAX)?;
    census.bridges = worst(db, bridges, QUEUES_MAX)?;
    Ok(census)
}

fn worst(db: &mut Db<'_>, mut all: Vec<(&Channel, Gauged)>, limit: usize) -> Result<Vec<SubscriptionStatus>> {
    all.sort_by_key(|(channel, it)| (Condition::of(channel, &it.cursor, it.lag), Reverse((it.dead_letters, it.lag))));
    all.into_iter().take(limit).map(|(channel, gauged)| SubscriptionStatus::of(db, channel, gauged)).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{
        admin::{
            operator::{Action, DeadLetters, Subscriptions},
            wire::Selection,
        },
        model::{ChannelKind, ChannelRules, Draft, StartAt},
        store::{Admitted, Holder, Location, Role},
    };

    #[tokio::test]
    async fn queues_and_bridges_are_seen_and_steered_like_subscriptions() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&Location { state_dir: folder.path().into(), postgres: None }, |_, _| Ok(())).unwrap();
        let fill = store.write(|tx| {
            let sender = "A/B/C/D".parse().unwrap();
            let service: crate::protocol::xroad::ServiceId = "A/B/E/F/in".parse().unwrap();
            let queue = (ChannelKind::Queue(service.clone()), Target::Service(service));
            for (kind, target) in [queue, (ChannelKind::Bridge("out".into()), Target::bridge("out"))] {
                let channel = tx.put_channel(&sender, &kind, &ChannelRules::closed(Duration::MAX, None))?;
                tx.put_cursor(&channel, &sender, &target, crate::model::Sequence::ZERO)?;
                let envelope = serde_json::from_str(r#"{"publisher":"A/B/C/D","headers":{}}"#)?;
                tx.append(
                    channel,
                    &[Admitted::unchecked(Draft { envelope, body: "1".into(), idempotency_key: None })],
                )?;
            }
            Ok(())
        });
        fill.await.unwrap();
        let subscriptions = Subscriptions::new(store.clone());
        let operator = Holder { name: "ops".into(), role: Role::Admin }.as_operator().unwrap();

        let Census { rooms: none, queues, bridges, .. } = store.read_aside(census).await.unwrap();
        let ([], [queue], [bridge]) = (&none[..], &queues[..], &bridges[..]) else { panic!("one of each") };
        for (it, label) in [(queue, "A/B/E/F/in"), (bridge, "out")] {
            assert_eq!((it.whose.label.as_deref(), it.lag), (Some(label), 1));
            assert!(subscriptions.act(&operator, it.id, Action::Seek(StartAt::Earliest)).await.is_err());
            assert_eq!(subscriptions.act(&operator, it.id, Action::Skip(None)).await.unwrap().dead_letters, 1);
        }
        assert_eq!(store.read_aside(census).await.unwrap().troubled_total, 2);
        assert_eq!(DeadLetters::new(store).replay(&operator, Selection::default()).await.unwrap(), 2);
    }
}
