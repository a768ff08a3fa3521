//! The web console: pages rendered here, with no script and nothing from elsewhere.
//!
//! A handler that takes a [`Visit`] is open to any token. One that takes an [`Act`] runs only for an admin, on a form
//! from one of our own pages.

mod approvals;
mod chart;
mod dead_letters;
mod log;
mod messages;
mod overview;
mod sessions;
pub mod show;
mod sign_in;
mod subscriptions;
mod system;
mod visit;

use std::sync::Arc;

use askama::Template;
use axum::{
    Router,
    extract::Request,
    response::{Html, IntoResponse, Response},
    routing::{get, post},
};
use http::{
    StatusCode,
    header::{CACHE_CONTROL, CONTENT_TYPE},
};
pub use sessions::Sessions;
use show::Text;
use visit::{Act, Visit};

use super::Admin;
use crate::{
    model::Refusal,
    net::inbound::{self, Problem},
    protocol::xroad::ClientId,
};

/// Rows on one page.
const ROWS: usize = 50;

const SECTIONS: [(&str, &str); 7] = [
    ("/", "Overview"),
    ("/subscriptions", "Subscriptions"),
    ("/messages", "Messages"),
    ("/dead-letters", "Dead letters"),
    ("/approvals", "Approvals"),
    ("/log", "Log"),
    ("/system", "System"),
];

pub fn router() -> Router<Arc<Admin>> {
    let asset = |media_type, text: &'static str| {
        get(async move || ([(CONTENT_TYPE, media_type), (CACHE_CONTROL, "no-cache")], text))
    };
    Router::new()
        .route("/", get(overview::overview))
        .route("/room", get(overview::room))
        .route("/subscriptions", get(subscriptions::list))
        .route("/subscriptions/{id}", get(subscriptions::one).post(subscriptions::act))
        .route("/find", get(messages::find))
        .route("/messages", get(messages::list))
        .route("/messages/{id}", get(messages::one))
        .route("/messages/{id}/content", post(messages::content))
        .route("/messages/{id}/body", post(messages::body))
        .route("/messages/{id}/evidence", post(messages::evidence))
        .route("/dead-letters", get(dead_letters::list))
        .route("/dead-letters.csv", get(dead_letters::file))
        .route("/dead-letters/replay", post(dead_letters::replay))
        .route("/dead-letters/discard", post(dead_letters::discard))
        .route("/approvals", get(approvals::list).post(approvals::decide))
        .route("/log", get(log::search))
        .route("/log.csv", get(log::file).post(log::personal_file))
        .route("/system", get(system::page))
        .route("/system/release", post(system::release))
        .route("/system/tokens", post(system::create_token))
        .route("/system/tokens/revoke", post(system::revoke_token))
        .route("/sign-in", get(sign_in::page).post(sign_in::sign_in))
        .route("/sign-out", post(sign_in::sign_out))
        .route("/console.css", asset("text/css; charset=utf-8", include_str!("console.css")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("icon.svg")))
        .fallback(async || Halt::from(Refusal::Unknown("there is no page at this address".into())))
}

type Page = Result<Response, Halt>;

fn page(template: &impl Template) -> Page {
    let failed = |error| {
        Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "Server.Unavailable", &format!("cannot draw the page: {error}"))
    };
    Ok(Html(template.render().map_err(failed)?).into_response())
}

/// What is answered in place of what was asked for: an error, a question, or the way to sign in.
pub struct Halt(Box<Response>);

impl<E: Into<Problem>> From<E> for Halt {
    fn from(error: E) -> Self {
        #[derive(Template)]
        #[template(path = "error.html")]
        struct Error {
            problem: Problem,
        }
        let error = Error { problem: error.into() };
        Self(Box::new((error.problem.status, Html(error.render().unwrap_or_default())).into_response()))
    }
}

impl IntoResponse for Halt {
    fn into_response(self) -> Response {
        *self.0
    }
}

impl Admin {
    fn room_ids(&self) -> Vec<ClientId> {
        self.rooms.settings().rooms.keys().cloned().collect()
    }
}

/// An id in a page's path.
fn id_in(text: &str) -> Result<uuid::Uuid, Refusal> {
    text.parse().map_err(|_| {
        Refusal::Invalid(format!("{text:?} is not an id; one looks like 0193f0c2-7e1a-7c3b-8f4e-2b6d9a1c5e70"))
    })
}

pub async fn note_route(request: Request) -> Request {
    inbound::note_route("console");
    request
}
