//! The API's calls about messages, the log and evidence.

use axum::{Extension, Json, body::Body, response::Response};
use http::{StatusCode, Uri};
use serde::Deserialize;

use super::{Answer, At};
use crate::{
    admin::{
        Fields, Shared,
        operator::LogPage,
        wire::{Content, ContentQuery, InRoom, MessagePage, MessageTrace, Sealed},
    },
    log::Erased,
    model::{MessageId, Refusal},
    net::inbound::{Problem, read_json},
    store::{Holder, Operator},
};

pub async fn messages(admin: Shared, uri: Uri) -> Answer<Json<MessagePage>> {
    let query = Fields::of(&uri);
    Ok(Json(admin.messages.list(query.parse::<InRoom>()?.room, query.parse()?).await?))
}

pub async fn trace(admin: Shared, At(id): At<MessageId>, uri: Uri) -> Answer<Json<MessageTrace>> {
    let query = Fields::of(&uri);
    Ok(Json(admin.messages.trace(id, query.parse()?, query.parse()?).await?))
}

pub async fn content(admin: Shared, operator: Operator, At(id): At<MessageId>, uri: Uri) -> Answer<Json<Content>> {
    let ContentQuery { subscription } = Fields::of(&uri).parse()?;
    Ok(Json(admin.contents.read(&operator, id, subscription).await?))
}

pub async fn body(admin: Shared, operator: Operator, At(id): At<MessageId>) -> Answer<Response> {
    Ok(admin.body_file(&operator, id).await?)
}

pub async fn evidence(admin: Shared, operator: Operator, At(id): At<MessageId>, uri: Uri) -> Answer<Response> {
    Ok(admin.evidence_file(&operator, id, Fields::of(&uri).parse()?).await?)
}

/// The operator who asks for the records' personal parts, if they are asked for.
fn personal_reader(holder: &Holder, query: &Fields) -> Result<Option<Operator>, Refusal> {
    #[derive(Deserialize)]
    struct Query {
        #[serde(default)]
        personal: bool,
    }
    query.parse::<Query>()?.personal.then(|| holder.as_operator()).transpose()
}

pub async fn log(admin: Shared, holder: Extension<Holder>, uri: Uri) -> Answer<Json<LogPage>> {
    let query = Fields::of(&uri);
    Ok(Json(match personal_reader(&holder, &query)? {
        Some(operator) => admin.log.search_personal(&operator, query.parse()?, query.parse()?).await?,
        None => admin.log.search(query.parse()?, query.parse()?).await?,
    }))
}

pub async fn log_file(admin: Shared, holder: Extension<Holder>, uri: Uri) -> Answer<Response> {
    let query = Fields::of(&uri);
    Ok(admin.log_file(query.parse()?, personal_reader(&holder, &query)?).await?)
}

pub async fn seal(admin: Shared, operator: Operator) -> Answer<Json<Sealed>> {
    let failed =
        |error| Problem::new(StatusCode::SERVICE_UNAVAILABLE, "Server.Unavailable", &format!("cannot seal: {error:#}"));
    // First, so that the seal covers it.
    admin.store.log_act(&operator, "seal", None).await?;
    admin.evidence.seal(true).await.map_err(failed)?;
    Ok(Json(Sealed { stamping_error: admin.evidence.stamp().await.err().map(|error| format!("{error:#}")) }))
}

pub async fn erase(admin: Shared, operator: Operator, body: Body) -> Answer<Json<Erased>> {
    Ok(Json(admin.evidence.clone().erase(operator, read_json(body).await?).await?))
}
