//! The operator's listener: health checks for anyone, and the admin API behind a token.

mod health;
mod token;

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Body,
    extract::{Path, Request, State},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
pub use health::Health;
use http::{HeaderValue, StatusCode, Uri, header::WWW_AUTHENTICATE};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub use token::Token;

use crate::{
    alarms::{Alarm, Alarms, Subject},
    evidence::{Erased, Evidence},
    inbound::{Problem, parse_query, read_json},
    model::Refusal,
    rooms::{Decision, NodeStatus, Room, RoomStatus, Rooms},
    xroad::ClientId,
};

pub struct Admin {
    pub token: Token,
    pub evidence: Arc<Evidence>,
    pub rooms: Rooms,
    pub alarms: Alarms,
    pub health: Health,
}

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub rooms: Vec<RoomStatus>,
    /// Empty unless the database is shared.
    pub nodes: Vec<NodeStatus>,
    /// This node's.
    pub alarms: Vec<Alarm>,
}

#[derive(Deserialize)]
struct InRoom {
    room: ClientId,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct About {
    room: ClientId,
    client: ClientId,
}

type Shared = State<Arc<Admin>>;

impl Admin {
    pub fn router(self) -> Router {
        let admin = Arc::new(self);
        Router::new()
            .route("/api/v1/status", get(status))
            .route("/api/v1/release", post(release))
            .route("/api/v1/seal", post(seal))
            .route("/api/v1/erase", post(erase))
            .route("/api/v1/requests", get(requests))
            .route("/api/v1/requests/{decision}", post(decide))
            .route("/api/v1/approvals", get(approvals))
            .fallback(async || {
                Problem::new(StatusCode::NOT_FOUND, "Client.UnknownPath", "the admin API has no such path")
            })
            .layer(middleware::from_fn_with_state(admin.clone(), authenticate))
            .route("/healthz", get(async |admin: Shared| verdict(admin.health.alive())))
            .route("/readyz", get(async |admin: Shared| verdict(admin.health.ready().await)))
            .with_state(admin)
    }

    fn room_in(&self, uri: &Uri) -> Result<Arc<Room>, Refusal> {
        self.rooms.room(&parse_query::<InRoom>(uri)?.room)
    }
}

fn verdict(health: Result<(), String>) -> (StatusCode, String) {
    health.map_or_else(|reason| (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"), |()| (StatusCode::OK, "ok\n".into()))
}

async fn authenticate(admin: Shared, request: Request, next: Next) -> Response {
    if admin.token.is_in(request.headers()) {
        return next.run(request).await;
    }
    let message = "send `Authorization: Bearer` with the token in admin.token, in the state folder";
    let problem = Problem::new(StatusCode::UNAUTHORIZED, "Client.InvalidToken", message);
    ([(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))], problem).into_response()
}

async fn status(admin: Shared) -> Result<Json<Status>, Problem> {
    let (mut rooms, settings) = (admin.rooms.overview().await?, admin.rooms.settings());
    rooms.retain_mut(|room| {
        let is_configured = settings.rooms.contains_key(&room.id);
        room.requests &= is_configured;
        is_configured || room.backlog > 0
    });
    Ok(Json(Status {
        version: env!("CARGO_PKG_VERSION").into(),
        rooms,
        nodes: admin.rooms.nodes().await?,
        alarms: admin.alarms.list(),
    }))
}

async fn release(admin: Shared) -> Result<Json<Value>, Problem> {
    let released = admin.rooms.release().await?;
    admin.alarms.clear(&Subject::Restore);
    Ok(Json(json!({ "released": released })))
}

async fn seal(admin: Shared) -> Result<Json<Value>, Problem> {
    let failed =
        |error| Problem::new(StatusCode::SERVICE_UNAVAILABLE, "Server.Unavailable", &format!("cannot seal: {error:#}"));
    admin.evidence.seal(true).await.map_err(failed)?;
    Ok(Json(json!({ "stamping_error": admin.evidence.stamp().await.err().map(|error| format!("{error:#}")) })))
}

async fn erase(admin: Shared, body: Body) -> Result<Json<Erased>, Problem> {
    Ok(Json(admin.evidence.clone().erase(read_json(body).await?).await?))
}

async fn requests(admin: Shared, uri: Uri) -> Result<Json<Value>, Problem> {
    Ok(Json(admin.rooms.requests(&*admin.room_in(&uri)?, parse_query(&uri)?).await?.named("requests")))
}

async fn approvals(admin: Shared, uri: Uri) -> Result<Json<Value>, Problem> {
    Ok(Json(admin.rooms.approvals(&*admin.room_in(&uri)?, parse_query(&uri)?).await?.named("approvals")))
}

async fn decide(admin: Shared, Path(word): Path<String>, body: Body) -> Result<Json<Value>, Problem> {
    let decision = match word.as_str() {
        "approve" => Decision::Approve,
        "reject" => Decision::Reject,
        "revoke" => Decision::Revoke,
        _ => return Err(Refusal::Invalid("the decision must be approve, reject or revoke".into()).into()),
    };
    let About { room, client } = read_json(body).await?;
    admin.rooms.decide(&*admin.rooms.room(&room)?, client.clone(), decision).await?;
    Ok(Json(json!({ "room": room, "client": client, "decision": word })))
}
