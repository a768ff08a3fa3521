//! A span for each request, so that a line in the server's log says what it is about.
//!
//! It never has the path or the query: a call's may name a person.

use http::Method;
use tracing::{Span, field};
use uuid::Uuid;

use crate::protocol::xroad::ClientId;

pub(super) fn of_request(method: &Method) -> Span {
    tracing::info_span!("request", %method, route = field::Empty, room = field::Empty, subscription = field::Empty)
}

pub fn note_route(kind: &'static str) {
    Span::current().record("route", field::display(kind));
}

/// Only for a room that exists, so that a caller cannot put its own text into the log.
pub fn note_room(room: &ClientId) {
    Span::current().record("room", field::display(room));
}

pub fn note_subscription(id: Uuid) {
    Span::current().record("subscription", field::display(id));
}
