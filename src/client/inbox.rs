//! What a subscriber does with verified messages: drop duplicates, report gaps, hand the rest on.

use std::{io::Write, path::Path, time::Duration};

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderMap, HeaderName, Method, StatusCode, header::CONTENT_TYPE};
use serde_json::json;
use tokio::sync::{Mutex, mpsc};

use super::seen::{Arrival, Seen};
use crate::{
    model::{Kind, printable_json},
    outbound::{Call, Endpoint, Reading},
    verify::Message,
    xroad::header,
};

/// Under the 60 s after which a gateway gives up on us.
const FORWARD_TIMEOUT: Duration = Duration::from_secs(50);

pub enum Output {
    /// One line of JSON each.
    Print,
    Forward(Endpoint),
    /// With a label.
    Send(&'static str, mpsc::Sender<(&'static str, Message)>),
}

/// The application behind `--forward-to` said no.
#[derive(Debug, thiserror::Error)]
#[error("the application answered {0}")]
pub struct Declined(pub StatusCode);

#[derive(Default)]
pub struct Accepted {
    /// From the front, duplicates included.
    pub read: usize,
    pub handed_on: usize,
}

pub struct Inbox {
    seen: Mutex<Seen>,
    output: Output,
}

impl Inbox {
    pub fn new(output: Output, state: Option<&Path>) -> Result<Self> {
        Ok(Self { seen: Mutex::new(state.map(Seen::kept_in).transpose()?.unwrap_or_default()), output })
    }

    /// A message is remembered only once it has been handed on, so a failure loses nothing.
    pub async fn accept(&self, messages: &[Message]) -> Result<()> {
        self.accept_up_to(messages, usize::MAX).await.map(drop)
    }

    /// Stops once `limit` messages have been handed on. A duplicate does not count.
    pub async fn accept_up_to(&self, messages: &[Message], limit: usize) -> Result<Accepted> {
        let mut seen = self.seen.lock().await;
        let (mut accepted, mut result) = (Accepted::default(), Ok(()));
        for message in messages {
            if accepted.handed_on == limit {
                break;
            }
            accepted.read += 1;
            let Message { sequence, previous, run, .. } = message;
            let arrival = seen.classify(message);
            if arrival == Arrival::Duplicate {
                tracing::info!("dropped a duplicate of message {sequence}");
                continue;
            }
            result = self.hand_on(message).await.with_context(|| format!("message {sequence} was not taken"));
            if result.is_err() {
                break;
            }
            match arrival {
                Arrival::AfterGap { last_seen } => tracing::warn!(
                    "gap in run {run}: message {sequence} follows {previous}, but the last one seen here was {last_seen}"
                ),
                Arrival::Midway => {
                    tracing::info!("starting after message {previous}; only --state can tell if it came")
                }
                Arrival::InOrder | Arrival::Duplicate => {}
            }
            seen.remember(message);
            accepted.handed_on += 1;
        }
        result.and(seen.save()).map(|()| accepted)
    }

    async fn hand_on(&self, message: &Message) -> Result<()> {
        match &self.output {
            Output::Print => Ok(writeln!(std::io::stdout().lock(), "{}", line(message))?),
            Output::Send(label, sender) => Ok(sender.send((label, message.clone())).await?),
            Output::Forward(endpoint) => {
                let (headers, body) = (headers(message)?, message.body.clone().into());
                let call = Call {
                    method: Method::POST,
                    path: "",
                    headers,
                    body,
                    timeout: FORWARD_TIMEOUT,
                    reading: Reading::Excerpt,
                };
                let status = endpoint.call(call).await?.status;
                if status.is_success() { Ok(()) } else { Err(Declined(status).into()) }
            }
        }
    }
}

fn kind(message: &Message) -> &'static str {
    if message.withdrawn { Kind::Tombstone } else { Kind::Message }.name()
}

fn line(message: &Message) -> String {
    let (field, body) = match str::from_utf8(&message.body) {
        Ok(text) => ("body", text.to_owned()),
        Err(_) => ("body_base64", STANDARD.encode(&message.body)),
    };
    let Message { id, run, sequence, previous, published, publisher, event_type, key, content_type, headers, .. } =
        message;
    printable_json(&json!({
        "kind": kind(message), "id": id, "run": run, "sequence": sequence, "previous": previous,
        "published": published, "publisher": publisher, "event_type": event_type, "key": key,
        "content_type": content_type, "headers": headers, field: body,
    }))
}

/// As in a single delivery, less the signature, even if the message came in a batch.
fn headers(message: &Message) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, value) in &message.headers {
        headers.insert(HeaderName::try_from(name)?, value.try_into()?);
    }
    for (name, value) in [
        (header::KIND, Some(kind(message).to_owned())),
        (header::MESSAGE_ID, Some(message.id.clone())),
        (header::RUN, Some(message.run.clone())),
        (header::SEQUENCE, Some(message.sequence.to_string())),
        (header::PREVIOUS, Some(message.previous.to_string())),
        (header::PUBLISHED, Some(message.published.clone())),
        (header::PUBLISHER, Some(message.publisher.clone())),
        (header::EVENT_TYPE, message.event_type.clone()),
        (header::KEY, message.key.clone()),
        (CONTENT_TYPE, message.content_type.clone()),
    ] {
        headers.extend(value.map(|value| value.try_into()).transpose()?.map(|value| (name, value)));
    }
    Ok(headers)
}
