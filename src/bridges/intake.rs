//! The way into a channel, with the checks that a publish meets.

use std::sync::Arc;

use bytesize::ByteSize;
use tokio::task::spawn_blocking;

use super::{
    Bridge, Core, Route, Shaping, Transform,
    shape::{Passage, Piece},
};
use crate::{
    model::{Channel, ChannelName, Draft, Refusal, cloud_event, via},
    protocol::xroad::header::VIA,
    rooms::Room,
    store::{self, Clearance, Db, Remainder, Result},
};

pub const CHANGED: &str = "the messages changed while they were being passed on";
pub const INSEPARABLE: &str =
    "a part of it was erased or withdrawn in the room, and it is no longer split as it was then";

#[derive(Clone)]
pub struct Intake {
    pub core: Core,
    /// The place that messages leave.
    pub from: String,
    pub into: ChannelName,
    pub shaping: Shaping,
    /// `None` for a hidden channel.
    pub route: Option<store::Route>,
}

impl Intake {
    pub fn new(core: &Core, from: String, into: ChannelName, bridge: &Bridge) -> Self {
        let mut shaping = bridge.shaping.clone();
        if let Some(Transform::Aggregate(aggregate)) = &mut shaping.transform {
            aggregate.keeps_types_apart = into.1.is_room() && shaping.event_type.is_none();
        }
        let route = match &bridge.route {
            Route::Local { from, to } => Some(store::Route::between(&from.room, to)),
            Route::In { to, .. } => Some(store::Route::inward(to)),
            Route::Out { .. } => None,
        };
        Self { core: core.clone(), from, into, shaping, route }
    }

    /// `message` less what was erased or withdrawn in the room when it came before.
    pub fn remainder(&self, db: &mut Db<'_>, message: &Draft) -> Result<Remainder> {
        let Some(route) = &self.route else { return Ok(Remainder::All) };
        db.remainder_on(route, &self.shaping.labelled(message), &|whole| self.shaping.parts(whole))
    }

    /// For the commit of `messages`: whether [`Self::remainder`] still leaves all of each.
    pub fn are_still_whole(&self, db: &mut Db<'_>, messages: &[Draft]) -> Result<bool> {
        if !db.has_undone_originals()? {
            return Ok(true);
        }
        for message in messages {
            if !matches!(self.remainder(db, message)?, Remainder::All) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn channel(&self, db: &mut Db<'_>) -> Result<Channel> {
        db.named_channel(&self.into.0, &self.into.1)
    }

    /// `None` for a hidden channel.
    pub fn room(&self) -> Result<Option<Arc<Room>>> {
        Ok(self.into.1.is_room().then(|| self.core.rooms.room(&self.into.0)).transpose()?)
    }

    /// What the first of `messages` become, as far as they fit just now. An error is one that passes.
    pub async fn shape(self: &Arc<Self>, messages: Vec<Draft>) -> Result<Vec<Piece>> {
        self.fit(self.pieces(messages).await?).await
    }

    /// The same, whatever the channel's quota.
    pub async fn pieces(self: &Arc<Self>, messages: Vec<Draft>) -> Result<Vec<Piece>> {
        if messages.is_empty() {
            return Ok(Vec::new());
        }
        let messages =
            if self.shaping.aggregate().is_some() { self.mark_restricted(messages).await? } else { messages };
        let clearance = self.clear(messages.iter().map(|message| message.body.len() as u64).sum())?;
        let this = self.clone();
        let room = self.room()?;
        let shape = spawn_blocking(move || {
            let passage = Passage { from: &this.from, owner: &this.into.0, room: room.as_deref(), clearance };
            this.shaping.pieces(&messages, &passage)
        });
        Ok(shape.await.map_err(|_| Refusal::Unavailable("the messages could not be checked"))?)
    }

    /// Notes the restrictions that each message's keys will give it in the channel, so that it joins no aggregate.
    async fn mark_restricted(self: &Arc<Self>, mut messages: Vec<Draft>) -> Result<Vec<Draft>> {
        let this = self.clone();
        let mark = self.core.store.read(move |db| {
            if !db.is_any_key_restricted()? {
                return Ok(messages);
            }
            let channel = this.channel(db)?;
            for Draft { envelope, body, .. } in &mut messages {
                let mut arrived = envelope.clone();
                arrived.relate(cloud_event::keys_of(envelope, body));
                arrived.headers.insert(VIA.to_string(), via::after(envelope, &this.from));
                envelope.labels.key_restrictions.extend(db.restrictions_of_keys(&channel, &arrived)?);
            }
            Ok(messages)
        });
        mark.await
    }

    /// Whether the server takes so many bytes just now.
    pub fn clear(&self, size: u64) -> Result<Clearance> {
        let admission = &self.core.admission;
        if self.into.1.is_room() {
            admission.clear(size, admission.memory_for_bridge(size))
        } else {
            admission.clear_hidden(size)
        }
    }

    /// As many of them as the channel's quota has space for.
    pub async fn fit(self: &Arc<Self>, pieces: Vec<Piece>) -> Result<Vec<Piece>> {
        if pieces.is_empty() {
            return Ok(pieces);
        }
        let this = self.clone();
        let channel = self.core.store.read(move |db| this.channel(db)).await?;
        match channel.rules.quota {
            Some(quota) => Ok(within_quota(pieces, quota, channel.bytes)?),
            None => Ok(pieces),
        }
    }
}

fn within_quota(mut pieces: Vec<Piece>, quota: u64, mut used: u64) -> Result<Vec<Piece>, Refusal> {
    for piece in pieces.iter_mut().filter(|piece| piece.size() > quota) {
        piece.drafts = Err(format!("it is larger than the room's whole quota of {}", ByteSize(quota)));
    }
    let fit = pieces.iter().take_while(|piece| {
        used += piece.size();
        used <= quota
    });
    pieces.truncate(fit.count());
    if pieces.is_empty() { Err(Refusal::OverQuota(quota)) } else { Ok(pieces) }
}
