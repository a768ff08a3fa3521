//! The API's calls about the server as a whole: its state, its rooms and its tokens.

use axum::{Json, body::Body};
use http::Uri;
use serde::Deserialize;

use super::{Answer, At};
use crate::{
    admin::{
        Fields, Shared,
        history::Span,
        operator::RoomStatus,
        wire::{
            AlarmList, CertificateList, ConfirmedClock, DescribedRoom, MadeToken, NodeList, Release, ReleaseWarning,
            Released, RevokedToken, RoomHistory, RoomList, Status, TokenList,
        },
    },
    model::{Interval, Refusal},
    net::inbound::read_json,
    protocol::xroad::ClientId,
    store::Operator,
    telemetry::alarms::Subject,
};

pub async fn status(admin: Shared) -> Answer<Json<Status>> {
    let census = admin.installation.census().await?;
    Ok(Json(Status {
        version: env!("CARGO_PKG_VERSION").into(),
        rooms: census.rooms.into_iter().map(Into::into).collect(),
        queues: census.queues,
        bridges: census.bridges,
        troubled: census.troubled,
        troubled_total: census.troubled_total,
        nodes: admin.installation.nodes().await?,
        alarms: admin.alarms.list(),
        seals: admin.seal_status().await?,
    }))
}

pub async fn alarms(admin: Shared) -> Json<AlarmList> {
    Json(AlarmList { alarms: admin.alarms.list() })
}

pub async fn certificates(admin: Shared) -> Json<CertificateList> {
    Json(CertificateList { certificates: admin.certificates.load().to_vec() })
}

pub async fn nodes(admin: Shared) -> Answer<Json<NodeList>> {
    Ok(Json(NodeList { nodes: admin.installation.nodes().await? }))
}

pub async fn rooms(admin: Shared) -> Answer<Json<RoomList>> {
    let settings = admin.rooms.settings();
    let census = admin.installation.census().await?;
    let describe = |status: RoomStatus| {
        let room = settings.rooms.get(&status.id);
        DescribedRoom {
            summary: status.into(),
            description: room.map(|room| room.description.clone()),
            retention: room.map(|room| Interval(room.rules.retention)),
        }
    };
    Ok(Json(RoomList { rooms: census.rooms.into_iter().map(describe).collect() }))
}

pub async fn history(admin: Shared, uri: Uri) -> Answer<Json<RoomHistory>> {
    #[derive(Deserialize)]
    struct Query {
        room: ClientId,
        #[serde(default)]
        span: Span,
    }
    let Query { room, span } = Fields::of(&uri).parse()?;
    let status = admin.installation.census().await?.rooms.into_iter().find(|status| status.id == room);
    Ok(Json(RoomHistory { points: admin.history.of(&status.ok_or(Refusal::NoRoom(room))?, span) }))
}

pub async fn release_warning(admin: Shared, _: Operator) -> Answer<Json<ReleaseWarning>> {
    Ok(Json(ReleaseWarning { warning: admin.recovery.release_warning().await? }))
}

pub async fn release(admin: Shared, operator: Operator, body: Body) -> Answer<Json<Released>> {
    let Release { confirmed } = read_json(body).await?;
    Ok(Json(Released { released: admin.release(&operator, confirmed).await? }))
}

pub async fn confirm_clock(admin: Shared, operator: Operator) -> Answer<Json<ConfirmedClock>> {
    let time = admin.store.confirm_clock(&operator).await?;
    if admin.store.wrong_clock().is_none() {
        admin.alarms.clear(&Subject::Clock);
    }
    Ok(Json(ConfirmedClock { time }))
}

pub async fn tokens(admin: Shared, operator: Operator) -> Answer<Json<TokenList>> {
    Ok(Json(TokenList { tokens: admin.tokens.list(&operator).await? }))
}

pub async fn create_token(admin: Shared, operator: Operator, body: Body) -> Answer<Json<MadeToken>> {
    Ok(Json(admin.tokens.create(&operator, read_json(body).await?).await?))
}

pub async fn revoke_token(admin: Shared, operator: Operator, At(name): At<String>) -> Answer<Json<RevokedToken>> {
    admin.tokens.revoke(&operator, name.clone()).await?;
    Ok(Json(RevokedToken { name, revoked: true }))
}
