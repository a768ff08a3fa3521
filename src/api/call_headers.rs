//! From the head of a proxied request to the envelope of a call.

use http::{
    HeaderMap, HeaderName, Method,
    header::{CONTENT_ENCODING, CONTENT_TYPE},
};

use super::headers::{ascii, passed_on};
use crate::{
    model::{Envelope, Interval, Refusal, Timestamp},
    protocol::xroad::{ClientId, ServiceId, header},
};

/// It travels twice, in the request line and in our header, and a gateway takes 8 KiB in all.
const TARGET_BYTES_MAX: usize = 2048;
const CORRELATION_BYTES_MAX: usize = 255;
const PREFER: HeaderName = HeaderName::from_static("prefer");
pub const RESPOND_ASYNC: &str = "respond-async";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    Waiting,
    Queued,
    FanOut,
}

impl Manner {
    pub fn preferred(headers: &HeaderMap) -> Self {
        let values = headers.get_all(PREFER).iter().filter_map(|value| value.to_str().ok());
        if values.flat_map(|value| value.split(',')).any(is_respond_async) { Self::Queued } else { Self::Waiting }
    }
}

/// RFC 7240: a name in any case, perhaps with parameters.
fn is_respond_async(preference: &str) -> bool {
    preference.split([';', '=']).next().is_some_and(|name| name.trim().eq_ignore_ascii_case(RESPOND_ASYNC))
}

/// `target` is the path and query that follow the service's id. `now` is the latest that it may be.
pub fn envelope(
    sender: &ClientId,
    method: &Method,
    target: &str,
    sent: &HeaderMap,
    manner: Manner,
    now: Timestamp,
) -> Result<Envelope, Refusal> {
    if *method == Method::CONNECT {
        return Err(Refusal::WrongMethod("GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS, TRACE"));
    }
    if target.len() > TARGET_BYTES_MAX || !target.is_ascii() {
        let rule = format!("the path and query must be percent-encoded ASCII of up to {TARGET_BYTES_MAX} bytes");
        return Err(Refusal::Invalid(rule));
    }
    let mut envelope = Envelope::new(sender.clone());
    envelope.headers.insert(header::REQUEST.to_string(), format!("{method} {target}").trim_end().to_owned());

    let replaced = [header::CLIENT, header::CONTENT_DIGEST, header::REQUEST_HASH, header::REQUEST_ID, header::SERVICE];
    for name in sent.keys().filter(|name| !header::is_per_hop(name) && !replaced.contains(name)) {
        let refuse = |why| Err(Refusal::InvalidHeader(name.to_string(), why));
        let is_signed = ["x-road-", "ce-"].iter().any(|prefix| name.as_str().starts_with(prefix))
            || matches!(name.as_str(), "traceparent" | "tracestate")
            || [CONTENT_TYPE, CONTENT_ENCODING].contains(name);
        if [header::SIGNATURE, header::SIGNATURE_INPUT].contains(name) {
            return refuse("is set by the server; leave it out");
        } else if !is_signed {
            pass_on_unsigned(&mut envelope, sent, name)?;
            continue;
        } else if *name == header::TO && manner == Manner::FanOut {
            continue;
        }

        let Some(value) = passed_on(sent, name)?.filter(|value| !value.is_empty()) else { continue };
        let value = match name.as_str().strip_prefix(header::ROOM_PREFIX) {
            Some("reply-to" | "deadline") if manner == Manner::Waiting => {
                return refuse("is for a queued call; add `Prefer: respond-async`");
            }
            Some("reply-to") => own_service(sender, &value)?.to_string(),
            Some("deadline") => deadline(&value, now, sent.contains_key(header::IDEMPOTENCY_KEY))?.to_string(),
            Some("to") => return refuse("names the recipients of a fan-out; send it to /fan-out"),
            Some("correlation-id") if value.len() > CORRELATION_BYTES_MAX => {
                return refuse("is over 255 characters; send a shorter one");
            }
            Some("correlation-id" | "event-type" | "key") | None => value,
            Some(_) => {
                return refuse(
                    "is not for a sender to set; those that are end in -Reply-To, -Deadline, -Correlation-Id, \
                     -Event-Type, -Key and -To",
                );
            }
        };
        match name {
            _ if *name == CONTENT_TYPE => envelope.content_type = Some(value),
            _ if *name == header::EVENT_TYPE => envelope.event_type = Some(value),
            _ if *name == header::KEY => envelope.key = Some(value),
            _ => drop(envelope.headers.insert(name.to_string(), value)),
        }
    }
    envelope.check().map(|()| envelope)
}

fn pass_on_unsigned(envelope: &mut Envelope, sent: &HeaderMap, name: &HeaderName) -> Result<(), Refusal> {
    for value in sent.get_all(name) {
        let mut value = ascii(name, value)?.to_owned();
        if *name == PREFER {
            // That preference is met here, and must not make the provider answer 202 as well.
            value = value.split(',').filter(|it| !is_respond_async(it)).collect::<Vec<_>>().join(",").trim().to_owned();
        }
        envelope.unsigned.extend((*name != PREFER || !value.is_empty()).then(|| (name.to_string(), value)));
    }
    Ok(())
}

fn own_service(sender: &ClientId, text: &str) -> Result<ServiceId, Refusal> {
    let service: ServiceId = text.parse().map_err(|error| Refusal::InvalidId("X-Road-Room-Reply-To", error))?;
    if service.owner() == *sender { Ok(service) } else { Err(Refusal::NotOwner(service)) }
}

/// A repeat must get the first call's answer, however late it comes.
fn deadline(text: &str, now: Timestamp, may_be_repeat: bool) -> Result<Timestamp, Refusal> {
    let refusal = |why| Refusal::InvalidHeader(header::DEADLINE.to_string(), why);
    match text.parse().ok().or_else(|| text.parse().ok().map(|Interval(length)| now.plus(length))) {
        Some(deadline) if deadline > now || may_be_repeat => Ok(deadline),
        Some(_) => Err(refusal("has passed already; check the clocks")),
        None => Err(refusal("must be an RFC 3339 time, or a length such as 90s or 2h")),
    }
}

/// The services in `X-Road-Room-To`. A comma may be part of an id, so spaces separate them.
pub fn recipients(sent: &HeaderMap) -> Result<Vec<ServiceId>, Refusal> {
    const RECIPIENTS_MAX: usize = 256;
    let refusal = |why| Refusal::InvalidHeader(header::TO.to_string(), why);
    let mut services = Vec::new();
    for value in sent.get_all(header::TO) {
        // HTTP libraries join repeated headers with a comma and a space.
        for id in value
            .to_str()
            .map_err(|_| refusal("is not ASCII; percent-encode it"))?
            .replace('\t', " ")
            .replace(", ", " ")
            .split_whitespace()
        {
            let service = id.parse().map_err(|error| Refusal::InvalidId("a service in X-Road-Room-To", error))?;
            services.extend((!services.contains(&service)).then_some(service));
            if services.len() > RECIPIENTS_MAX {
                return Err(refusal("names over 256 services; for so many, use a room"));
            }
        }
    }
    if services.is_empty() {
        Err(refusal("is missing; name the services in it, with spaces between"))
    } else {
        Ok(services)
    }
}
