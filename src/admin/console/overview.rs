//! The overview, and a room's page.

use std::sync::Arc;

use askama::Template;

use super::{
    Page, Visit,
    chart::Chart,
    page,
    show::{Badge, Count, Moment, advice},
};
use crate::{
    admin::{
        Shared,
        history::Span,
        operator::{Census, RoomStatus},
        wire::{Condition, Message, SubscriptionPage, SubscriptionQuery},
    },
    model::{Interval, PageQuery, Refusal},
    protocol::xroad::ClientId,
    rooms::Room,
    telemetry::alarms::Alarm,
};

const ROWS_IN_BRIEF: usize = 8;

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    visit: Visit,
    alarms: Vec<Alarm>,
    alarms_omitted: u64,
    census: Census,
    /// For each room.
    charts: Vec<Chart>,
    totals: Totals,
}

#[derive(Default)]
struct Totals {
    published: u64,
    delivered: u64,
    backlog: u64,
    dead_letters: u64,
    pending: u64,
}

pub async fn overview(admin: Shared, visit: Visit) -> Page {
    let census = admin.installation.census().await?;
    let mut totals = Totals::default();
    let mut charts = Vec::new();
    for room in &census.rooms {
        let points = admin.history.of(room, Span::Hour);
        totals.published += points.iter().map(|point| point.published).sum::<u64>();
        totals.delivered += points.iter().map(|point| point.delivered).sum::<u64>();
        totals.pending += room.pending;
        charts.push(Chart::throughput(&points));
    }
    for channel in census.rooms.iter().chain(census.others.iter().map(|(_, channel)| channel)) {
        totals.backlog += channel.backlog;
        totals.dead_letters += channel.dead_letters;
    }
    // A failing subscription is listed in its own right, with more to say.
    let mut alarms: Vec<_> = admin.alarms.list().into_iter().filter(|alarm| alarm.kind() != "subscription").collect();
    let alarms_omitted = alarms.split_off(alarms.len().min(ROWS_IN_BRIEF)).len() as u64;
    page(&Overview { visit, alarms, alarms_omitted, census, charts, totals })
}

#[derive(Template)]
#[template(path = "room.html")]
struct RoomPage {
    visit: Visit,
    status: RoomStatus,
    /// Unless it is no longer configured.
    room: Option<Arc<Room>>,
    span: Span,
    charts: [Chart; 2],
    found: SubscriptionPage,
    messages: Vec<Message>,
}

pub async fn room(admin: Shared, visit: Visit) -> Page {
    #[derive(serde::Deserialize)]
    struct Query {
        id: ClientId,
        #[serde(default)]
        span: Span,
    }
    let Query { id, span } = visit.query.parse()?;
    let status = admin.installation.census().await?.rooms.into_iter().find(|room| room.id == id);
    let status = status.ok_or_else(|| Refusal::NoRoom(id.clone()))?;
    let points = admin.history.of(&status, span);
    let in_room = SubscriptionQuery { room: Some(id.clone()), ..SubscriptionQuery::default() };
    let found = admin.subscriptions.list(in_room, PageQuery::new(None, ROWS_IN_BRIEF)).await?;
    page(&RoomPage {
        room: admin.rooms.room(&id).ok(),
        messages: admin.messages.list(id, PageQuery::new(None, ROWS_IN_BRIEF)).await?.messages,
        charts: [Chart::throughput(&points), Chart::backlog(&points)],
        visit,
        status,
        span,
        found,
    })
}

impl RoomPage {
    fn retention(&self) -> Option<Interval> {
        self.room.as_ref().map(|room| Interval(room.rules.retention))
    }
}
