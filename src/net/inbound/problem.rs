//! An error as callers get it: X-Road's body, with a stable type and a true status.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::{HeaderValue, StatusCode, header};
use uuid::Uuid;

use crate::{
    model::{Refusal, excerpt, printable},
    protocol::xroad,
};

/// A message may quote the caller, and must stay short whatever was sent.
const MESSAGE_BYTES_MAX: usize = 1000;

pub struct Problem {
    pub status: StatusCode,
    pub kind: &'static str,
    pub message: String,
    /// Finds this answer in the server's own log.
    pub detail: Uuid,
    allow: Option<&'static str>,
}

impl Problem {
    pub fn new(status: StatusCode, kind: &'static str, message: &str) -> Self {
        let message = excerpt(message.as_bytes(), MESSAGE_BYTES_MAX);
        let detail = Uuid::new_v4();
        // A message may quote a body, so only our own faults are logged in full.
        if status.is_server_error() {
            tracing::warn!("answered {} {kind} ({detail}): {}", status.as_u16(), printable(&message));
        } else {
            tracing::info!("answered {} {kind} ({detail})", status.as_u16());
        }
        Self { status, kind, message, detail, allow: None }
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        use {Refusal::*, StatusCode as S};
        let (status, kind) = match refusal {
            Invalid(_) => (S::BAD_REQUEST, "Client.InvalidRequest"),
            InvalidId(..) => (S::BAD_REQUEST, "Client.InvalidId"),
            InvalidHeader(..) => (S::BAD_REQUEST, "Client.InvalidHeader"),
            InvalidEvent(_) | SchemaNotMet { .. } => (S::BAD_REQUEST, "Client.InvalidEvent"),
            Stalled => (S::BAD_REQUEST, "Client.BodyStalled"),
            NotProven(_) => (S::FORBIDDEN, "Client.IdentityNotProven"),
            Forbidden(_) => (S::FORBIDDEN, "Client.Forbidden"),
            NotSigned(_) => (S::FORBIDDEN, "Client.InvalidSignature"),
            NotOwner(_) => (S::FORBIDDEN, "Client.ServiceNotOwned"),
            NotAdmitted(_) => (S::FORBIDDEN, "Client.AccessDenied"),
            NoRoute => (S::NOT_FOUND, "Client.UnknownPath"),
            NoRoom(_) => (S::NOT_FOUND, "Client.UnknownRoom"),
            NoSubscription => (S::NOT_FOUND, "Client.UnknownSubscription"),
            NoMessage => (S::NOT_FOUND, "Client.UnknownMessage"),
            NoDeadLetter => (S::NOT_FOUND, "Client.UnknownDeadLetter"),
            NoRequest(_) => (S::NOT_FOUND, "Client.UnknownRequest"),
            Unknown(_) => (S::NOT_FOUND, "Client.NotFound"),
            WrongMethod(_) => (S::METHOD_NOT_ALLOWED, "Client.InvalidHttpMethod"),
            KeyReused => (S::CONFLICT, "Client.IdempotencyKeyReused"),
            OtherOptions(_) => (S::CONFLICT, "Client.SubscriptionExists"),
            OldRun => (S::CONFLICT, "Client.RunEnded"),
            NotServed(_) => (S::CONFLICT, "Client.NotServed"),
            NotActive(_) => (S::CONFLICT, "Client.SubscriptionNotActive"),
            Conflict(_) => (S::CONFLICT, "Client.Conflict"),
            TooLarge(_) => (S::PAYLOAD_TOO_LARGE, "Client.BodyTooLarge"),
            TooManySubscriptions(_) => (S::TOO_MANY_REQUESTS, "Client.TooManySubscriptions"),
            TooManyCalls => (S::TOO_MANY_REQUESTS, "Client.TooManyCalls"),
            OverQuota(_) => (S::TOO_MANY_REQUESTS, "Client.QuotaExceeded"),
            DiskFull => (S::SERVICE_UNAVAILABLE, "Server.DiskFull"),
            Held => (S::SERVICE_UNAVAILABLE, "Server.DeliveriesHeld"),
            Unavailable(_) => (S::SERVICE_UNAVAILABLE, "Server.Unavailable"),
        };
        let allow = if let WrongMethod(methods) = refusal { Some(methods) } else { None };
        Self { allow, ..Self::new(status, kind, &refusal.to_string()) }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let body = serde_json::json!({ "type": self.kind, "message": self.message, "detail": self.detail });
        let mut response = (self.status, Json(body)).into_response();
        let headers = response.headers_mut();
        headers.insert(xroad::header::ERROR, HeaderValue::from_static(self.kind));
        if let Some(methods) = self.allow {
            headers.insert(header::ALLOW, HeaderValue::from_static(methods));
        }
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(header::RETRY_AFTER, HeaderValue::from_static("5"));
        }
        response
    }
}
