//! The API's calls about the server as a whole: its state, its rooms and its tokens.

use axum::{Json, body::Body};
use http::Uri;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Answer, At};
use crate::{
    admin::{Fields, Shared, history::Span, operator::RoomStatus, tokens::MadeToken},
    model::{Interval, Refusal},
    net::inbound::read_json,
    protocol::xroad::ClientId,
    store::Operator,
    telemetry::alarms::Subject,
};

pub async fn status(admin: Shared) -> Answer {
    let census = admin.installation.census().await?;
    Ok(Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "rooms": census.rooms,
        "queues": census.queues,
        "bridges": census.bridges,
        "troubled": census.troubled,
        "troubled_total": census.troubled_total,
        "nodes": admin.installation.nodes().await?,
        "alarms": admin.alarms.list(),
        "seals": admin.seal_status().await?,
    })))
}

pub async fn alarms(admin: Shared) -> Json<Value> {
    Json(json!({ "alarms": admin.alarms.list() }))
}

pub async fn certificates(admin: Shared) -> Json<Value> {
    Json(json!({ "certificates": **admin.certificates.load() }))
}

pub async fn nodes(admin: Shared) -> Answer {
    Ok(Json(json!({ "nodes": admin.installation.nodes().await? })))
}

pub async fn rooms(admin: Shared) -> Answer {
    let settings = admin.rooms.settings();
    let described = |status: RoomStatus| {
        let (room, mut described) = (settings.rooms.get(&status.id), json!(status));
        described["description"] = json!(room.map(|room| &room.description));
        described["retention"] = json!(room.map(|room| Interval(room.rules.retention)));
        described
    };
    Ok(Json(json!({ "rooms": admin.installation.census().await?.rooms.into_iter().map(described).collect::<Value>() })))
}

pub async fn history(admin: Shared, uri: Uri) -> Answer {
    #[derive(Deserialize)]
    struct Query {
        room: ClientId,
        #[serde(default)]
        span: Span,
    }
    let Query { room, span } = Fields::of(&uri).parse()?;
    let status = admin.installation.census().await?.rooms.into_iter().find(|status| status.id == room);
    Ok(Json(json!({ "points": admin.history.of(&status.ok_or(Refusal::NoRoom(room))?, span) })))
}

pub async fn release_warning(admin: Shared, _: Operator) -> Answer {
    Ok(Json(json!({ "warning": admin.rooms.release_warning().await? })))
}

pub async fn release(admin: Shared, operator: Operator, body: Body) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Release {
        #[serde(default)]
        confirmed: bool,
    }
    let Release { confirmed } = read_json(body).await?;
    Ok(Json(json!({ "released": admin.release(&operator, confirmed).await? })))
}

pub async fn confirm_clock(admin: Shared, operator: Operator) -> Answer {
    let time = admin.store.confirm_clock(&operator).await?;
    if admin.store.wrong_clock().is_none() {
        admin.alarms.clear(&Subject::Clock);
    }
    Ok(Json(json!({ "time": time })))
}

pub async fn tokens(admin: Shared, operator: Operator) -> Answer {
    Ok(Json(json!({ "tokens": admin.tokens.list(&operator).await? })))
}

pub async fn create_token(admin: Shared, operator: Operator, body: Body) -> Answer<Json<MadeToken>> {
    Ok(Json(admin.tokens.create(&operator, read_json(body).await?).await?))
}

pub async fn revoke_token(admin: Shared, operator: Operator, At(name): At<String>) -> Answer {
    admin.tokens.revoke(&operator, name.clone()).await?;
    Ok(Json(json!({ "name": name, "revoked": true })))
}
