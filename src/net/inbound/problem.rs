//! An error as callers get it: X-Road's body, with a stable type and a true status.

use std::time::Duration;

use axum::{
    Extension, Json,
    response::{IntoResponse, Response},
};
use http::{HeaderName, HeaderValue, StatusCode, header};
use uuid::Uuid;

use crate::{
    model::{Refusal, Share, excerpt, printable},
    protocol::xroad,
};

/// A message may quote the caller, and must stay short whatever was sent.
const MESSAGE_BYTES_MAX: usize = 1000;
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub struct Problem {
    pub status: StatusCode,
    pub kind: &'static str,
    pub message: String,
    /// Finds this answer in the server's own log.
    pub detail: Uuid,
    allow: Option<&'static str>,
    retry_after: Option<Duration>,
    at_fault: Option<Box<AtFault>>,
}

/// Why a batch is refused.
struct AtFault {
    entry: usize,
    /// If that entry was erased or withdrawn: it, and all others that were.
    removed: Option<Vec<usize>>,
}

impl AtFault {
    fn of(refusal: &Refusal) -> Option<Self> {
        let Refusal::InEntry { index, cause, .. } = refusal else { return None };
        let removed =
            if let Refusal::Erased(others) = &**cause { Some([&[*index], &others[..]].concat()) } else { None };
        Some(Self { entry: *index, removed })
    }
}

/// Among a response's extensions: what it says went wrong, whatever form it says that in.
#[derive(Clone)]
pub struct Answered {
    pub status: StatusCode,
    pub message: String,
}

impl Problem {
    pub fn answered(&self) -> Extension<Answered> {
        Extension(Answered { status: self.status, message: self.message.clone() })
    }

    pub fn new(status: StatusCode, kind: &'static str, message: &str) -> Self {
        let message = excerpt(message.as_bytes(), MESSAGE_BYTES_MAX);
        let detail = Uuid::new_v4();
        // A message may quote a body, so only our own faults are logged in full.
        if status.is_server_error() {
            tracing::warn!("answered {} {kind} ({detail}): {}", status.as_u16(), printable(&message));
        } else {
            tracing::info!("answered {} {kind} ({detail})", status.as_u16());
        }
        let retry_after = (status == StatusCode::SERVICE_UNAVAILABLE).then_some(RETRY_AFTER);
        Self { status, kind, message, detail, allow: None, retry_after, at_fault: None }
    }

    /// In whole seconds, and never too early.
    pub fn retry_header(&self) -> Option<[(HeaderName, HeaderValue); 1]> {
        self.retry_after.map(|wait| [(header::RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).max(1).into())])
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let (status, kind) = status_and_type(&refusal);
        let allow = if let Refusal::WrongMethod(methods) = refusal { Some(methods) } else { None };
        let at_fault = AtFault::of(&refusal).map(Box::new);
        let mut problem = Self { allow, at_fault, ..Self::new(status, kind, &refusal.to_string()) };
        if let Refusal::OverShare { retry_after, .. } = refusal {
            problem.retry_after = Some(retry_after);
        }
        problem
    }
}

fn status_and_type(refusal: &Refusal) -> (StatusCode, &'static str) {
    use {Refusal::*, StatusCode as S};
    match refusal {
        InEntry { cause, .. } => status_and_type(cause),
        Invalid(_) => (S::BAD_REQUEST, "Client.InvalidRequest"),
        InvalidId(..) => (S::BAD_REQUEST, "Client.InvalidId"),
        InvalidHeader(..) => (S::BAD_REQUEST, "Client.InvalidHeader"),
        InvalidEvent(_) | SchemaNotMet { .. } => (S::BAD_REQUEST, "Client.InvalidEvent"),
        Stalled => (S::BAD_REQUEST, "Client.BodyStalled"),
        NotProven(_) => (S::FORBIDDEN, "Client.IdentityNotProven"),
        Forbidden(_) => (S::FORBIDDEN, "Client.Forbidden"),
        TypeNotAllowed(_) => (S::FORBIDDEN, crate::protocol::batch::TYPE_NOT_ALLOWED),
        TooManyKeys { .. } => (S::CONFLICT, "Client.TooManyKeys"),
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
        KeyReused | Erased(_) | NotAsBeforeRestore => (S::CONFLICT, "Client.IdempotencyKeyReused"),
        OtherOptions(_) => (S::CONFLICT, "Client.SubscriptionExists"),
        OldRun => (S::CONFLICT, "Client.RunEnded"),
        NotServed(_) => (S::CONFLICT, "Client.NotServed"),
        NotActive(_) => (S::CONFLICT, "Client.SubscriptionNotActive"),
        Conflict(_) => (S::CONFLICT, "Client.Conflict"),
        TooLarge(_) => (S::PAYLOAD_TOO_LARGE, "Client.BodyTooLarge"),
        TooManySubscriptions(_) => (S::TOO_MANY_REQUESTS, "Client.TooManySubscriptions"),
        OverShare { share: Share::Calls, .. } => (S::TOO_MANY_REQUESTS, "Client.TooManyCalls"),
        OverShare { share: Share::Streams, .. } => (S::TOO_MANY_REQUESTS, "Client.TooManyStreams"),
        OverShare { .. } => (S::TOO_MANY_REQUESTS, "Client.ShareExceeded"),
        OverQuota(_) | OverGuestQuota(_) => (S::TOO_MANY_REQUESTS, "Client.QuotaExceeded"),
        DiskFull => (S::SERVICE_UNAVAILABLE, "Server.DiskFull"),
        Held => (S::SERVICE_UNAVAILABLE, "Server.DeliveriesHeld"),
        Unavailable(_) => (S::SERVICE_UNAVAILABLE, "Server.Unavailable"),
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut body = serde_json::json!({ "type": self.kind, "message": self.message, "detail": self.detail });
        if let Some(AtFault { entry, removed }) = self.at_fault.as_deref() {
            body["entry"] = (*entry).into();
            if let Some(removed) = removed {
                body["entries"] = removed.clone().into();
            }
        }
        let mut response = (self.status, self.answered(), self.retry_header(), Json(body)).into_response();
        let headers = response.headers_mut();
        headers.insert(xroad::header::ERROR, HeaderValue::from_static(self.kind));
        if let Some(methods) = self.allow {
            headers.insert(header::ALLOW, HeaderValue::from_static(methods));
        }
        response
    }
}
