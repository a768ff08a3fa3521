//! A subscription as its owner sees it.

use serde::Serialize;
use uuid::Uuid;

use crate::{
    model::{Channel, CursorRow, Failure, Options, Run, Sequence, State, Target, Timestamp},
    protocol::xroad::ClientId,
    store::{Db, Result},
};

/// A filter is applied to this many waiting messages; the rest all count as lag.
const LAG_SCAN_MAX: u64 = 1000;

#[derive(Serialize)]
pub struct SubscriptionView {
    id: Uuid,
    room: ClientId,
    #[serde(flatten)]
    target: TargetView,
    state: State,
    created: Timestamp,
    #[serde(flatten)]
    options: Options,
    /// Left out for an owner who is not let in: even the room's pace is not its business.
    #[serde(flatten)]
    progress: Option<Progress>,
}

#[derive(Serialize)]
enum TargetView {
    #[serde(rename = "x-road-service")]
    Service(String),
    #[serde(rename = "name")]
    Name(String),
}

#[derive(Serialize)]
struct Progress {
    run: Run,
    position: Sequence,
    lag: u64,
    dead_letters: u64,
    attempts: u32,
    last_error: Option<String>,
    next_attempt: Option<Timestamp>,
}

impl SubscriptionView {
    pub(super) fn of(db: &mut Db<'_>, channel: &Channel, cursor: CursorRow) -> Result<Self> {
        let outage = cursor.health.outage;
        let progress = cursor.state.is_admitted().then(|| {
            Result::<_>::Ok(Progress {
                run: cursor.run,
                position: cursor.place.position,
                lag: lag(db, channel, &cursor)?,
                dead_letters: db.count_dead_letters(cursor.id)?,
                attempts: outage.map_or(0, |outage| outage.attempts),
                last_error: cursor.health.last_error.as_ref().map(Failure::for_subscriber),
                next_attempt: outage
                    .filter(|_| cursor.state == State::Active)
                    .map(|outage| outage.at.plus(outage.wait)),
            })
        });
        Ok(Self {
            id: cursor.public_id,
            room: channel.name.clone(),
            target: match cursor.target {
                Target::Service(service) => TargetView::Service(service.to_string()),
                Target::Name(name) | Target::Bridge(name) => TargetView::Name(name),
            },
            state: cursor.state,
            created: cursor.created,
            options: cursor.options,
            progress: progress.transpose()?,
        })
    }

    pub(super) fn key(&self) -> String {
        let (TargetView::Service(key) | TargetView::Name(key)) = &self.target;
        key.clone()
    }
}

/// How many messages wait for a cursor.
pub fn lag(db: &mut Db<'_>, channel: &Channel, cursor: &CursorRow) -> Result<u64> {
    let position = cursor.place.position;
    let filter = &cursor.options.event_types;
    let behind = channel.head.since(position);
    if behind == 0 || filter.0.is_empty() {
        return Ok(behind);
    }
    let waiting = db.list_unchecked(channel.id, position, position + LAG_SCAN_MAX)?;
    Ok(behind
        .saturating_sub(waiting.iter().filter(|message| !filter.passes(message.event_type.as_deref())).count() as u64))
}
