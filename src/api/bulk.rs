//! Publishing many messages in one call.

use std::sync::Arc;

use axum::{Json, extract::Request, response::IntoResponse};
use http::{HeaderMap, header::CONTENT_ENCODING};
use serde::Serialize;

use super::{
    Answer, Api, Caller,
    messages::{Received, envelope, idempotency_key, may_publish},
};
use crate::{
    accounts::Turn,
    model::{MessageId, Refusal, Sequence},
    net::inbound::{Problem, check_query},
    protocol::xroad::{ClientId, header},
    rooms::{
        NO_GUEST, Room,
        bulk::{self, Bulk, Destination, Entries, Stored},
    },
};

#[derive(Serialize)]
struct Published<'a> {
    room: &'a ClientId,
    messages: Vec<Option<Numbered>>,
}

#[derive(Serialize)]
struct Numbered {
    id: MessageId,
    sequence: Sequence,
}

impl Api {
    pub(super) async fn publish_bulk_as_room(&self, caller: &Caller, request: Request) -> Answer {
        let room = self.own_room(caller)?;
        check_query(request.uri(), &[])?;
        self.publish_bulk(&room, caller, request).await
    }

    pub(super) async fn publish_bulk(&self, room: &Arc<Room>, caller: &Caller, request: Request) -> Answer {
        if !may_publish(room, caller) {
            return Err(NO_GUEST.into());
        }
        let (entries, _turn) = self.read_bulk(room, Destination::Room, caller, request).await?;
        let Stored { receipts, repeats } = self.publishing.publish_bulk(room, entries).await?;
        let messages = receipts.iter().map(|it| it.map(|it| Numbered { id: it.id, sequence: it.sequence })).collect();
        // Not in the body, which is the same for a repeat as it was the first time.
        Ok(([(header::REPEATS, repeats.to_string())], Json(Published { room: &room.id, messages })).into_response())
    }

    /// Reads and admits the body of a bulk publish. Keep the turn until the entries are stored: even a small body can
    /// hold thousands.
    pub(super) async fn read_bulk(
        &self,
        room: &Arc<Room>,
        destination: Destination,
        caller: &Caller,
        request: Request,
    ) -> Result<(Entries, Turn), Problem> {
        self.admission.check_publishing()?;
        let (head, body) = request.into_parts();
        check_headers(&head.headers)?;
        let mut envelope = envelope(room, caller, &head.headers)?;
        envelope.headers.remove(CONTENT_ENCODING.as_str());
        let idempotency_key = idempotency_key(&head.headers)?;
        let turn = self.account(caller).bulk_turn().await?;
        let Received { body, memory, .. } =
            self.receive_messages(room, caller, &head.headers, body, bulk::BYTES_MAX).await?;
        let entries =
            self.publishing.admit_bulk(room, Bulk { envelope, body, idempotency_key, destination }, memory).await?;
        Ok((entries, turn))
    }
}

/// Passed over, a restriction in a header would leave every message unrestricted.
fn check_headers(headers: &HeaderMap) -> Result<(), Refusal> {
    let is_about_one = |name: &str| name.starts_with(header::ROOM_PREFIX) || name.starts_with("ce-");
    if let Some(name) = headers.keys().find(|name| is_about_one(name.as_str())) {
        return Err(Refusal::InvalidHeader(
            name.to_string(),
            "is about one message; in a batch, say that in each entry",
        ));
    }
    if headers.get_all(CONTENT_ENCODING).iter().any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"identity")) {
        return Err(Refusal::InvalidHeader(CONTENT_ENCODING.to_string(), "is not for a batch; send it uncompressed"));
    }
    Ok(())
}
