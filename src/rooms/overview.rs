//! Rooms and their backlogs, for the operator.

use serde::{Deserialize, Serialize};

use super::{Rooms, view::lag};
use crate::{
    model::{Channel, NodeId, Sequence, State, Timestamp},
    store::{Db, Node, Result, Scope},
    xroad::ClientId,
};

#[derive(Serialize, Deserialize)]
pub struct RoomStatus {
    pub id: ClientId,
    pub access: String,
    /// Whether it takes requests to be let in.
    pub requests: bool,
    /// The newest sequence.
    pub head: Sequence,
    /// How many are kept, and their size.
    pub messages: u64,
    pub bytes: u64,
    pub held: bool,
    pub subscriptions: u64,
    pub failing: u64,
    pub suspended: u64,
    pub pending: u64,
    /// Deliveries still to make, over all subscriptions.
    pub backlog: u64,
    pub oldest_waiting: Option<Timestamp>,
    pub dead_letters: u64,
}

#[derive(Serialize, Deserialize)]
pub struct NodeStatus {
    pub id: NodeId,
    pub name: String,
    pub started: Timestamp,
    /// How many it pushes to.
    pub subscriptions: usize,
}

impl Rooms {
    pub async fn nodes(&self) -> Result<Vec<NodeStatus>> {
        if !self.store.is_shared() {
            return Ok(Vec::new());
        }
        let (me, now) = (self.store.node(), self.store.write_within(Scope::Own, |tx| Ok(tx.now())).await?);
        let (nodes, holdings) = self.store.read(move |db| Ok((db.live_nodes(me, now)?, db.holdings()?))).await?;
        let status = |Node { id, started, offer, .. }| {
            let subscriptions = holdings.iter().filter(|holding| holding.holder == Some(id)).count();
            NodeStatus { id, name: offer.name, started, subscriptions }
        };
        Ok(nodes.into_iter().map(status).collect())
    }

    /// Every room in the store, whether or not it is still configured.
    pub async fn overview(&self) -> Result<Vec<RoomStatus>> {
        self.store.read(|db| db.channels()?.iter().map(|channel| status(db, channel)).collect()).await
    }
}

pub fn backlog(db: &mut Db<'_>, channel: &Channel) -> Result<u64> {
    Ok(status(db, channel)?.backlog)
}

fn status(db: &mut Db<'_>, channel: &Channel) -> Result<RoomStatus> {
    let mut cursors = db.cursors_in(channel.id)?;
    let count = |state| cursors.iter().filter(|cursor| cursor.state == state).count() as u64;
    let (suspended, pending) = (count(State::Suspended), count(State::Pending));
    cursors.retain(|cursor| cursor.state.is_admitted());
    let (mut backlog, mut dead_letters, mut furthest_behind) = (0, 0, channel.head);
    for cursor in &cursors {
        let lag = lag(db, channel, cursor)?;
        backlog += lag;
        dead_letters += db.count_dead_letters(cursor.id)?;
        if lag > 0 {
            furthest_behind = furthest_behind.min(cursor.place.position);
        }
    }
    Ok(RoomStatus {
        id: channel.name.clone(),
        access: if channel.rules.public { "public" } else { "private" }.into(),
        requests: channel.rules.requests,
        head: channel.head,
        messages: channel.head - channel.tail,
        bytes: channel.bytes,
        held: channel.held,
        subscriptions: cursors.len() as u64,
        failing: cursors.iter().filter(|cursor| cursor.health.trouble.is_some()).count() as u64,
        suspended,
        pending,
        backlog,
        oldest_waiting: db.published_at(channel.id, furthest_behind + 1)?,
        dead_letters,
    })
}
