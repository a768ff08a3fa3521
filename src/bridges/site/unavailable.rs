//! What we may log of a failure at another site. That site's own words may quote a message, so they are left out.

use std::{error::Error, io};

use tokio::time::error::Elapsed;

use crate::{client::Unsuccessful, delivery::Unavailable, net::outbound::Unreachable, protocol::verify, stream::Ended};

impl From<anyhow::Error> for Unavailable {
    fn from(error: anyhow::Error) -> Self {
        let known = error.chain().find_map(describe);
        Self(known.unwrap_or_else(|| "the other site's answer is not what a room gives; see that site's log".into()))
    }
}

impl From<Ended> for Unavailable {
    fn from(ended: Ended) -> Self {
        Self(ending(&ended))
    }
}

fn describe(cause: &(dyn Error + 'static)) -> Option<String> {
    if cause.is::<Unavailable>() {
        return Some(cause.to_string());
    }
    if cause.is::<Unreachable>() || cause.is::<io::Error>() || cause.is::<Elapsed>() {
        return Some(format!("cannot reach the other site: {cause}"));
    }
    if let Some(Unsuccessful { status, code, .. }) = cause.downcast_ref() {
        let code = code.as_deref().filter(|code| is_fault_code(code)).map(|code| format!(" ({code})"));
        return Some(format!("the other site, or a Security Server, answered {status}{}", code.unwrap_or_default()));
    }
    if let Some(error) = cause.downcast_ref() {
        let why = match error {
            verify::Error::Stale => "its signature is not fresh; check the clocks",
            verify::Error::UnknownKey(_) => "it is signed with a key that the other site does not list",
            _ => "it is altered, malformed, or meant for someone else",
        };
        return Some(format!("the other site's answer was refused: {why}"));
    }
    cause.downcast_ref().map(ending)
}

fn ending(ended: &Ended) -> String {
    match ended {
        Ended::Finished | Ended::Unable(_) => ended.to_string(),
        Ended::Broken(_) => "the stream broke".into(),
        Ended::Told(_) => "the other site closed the stream; see that site's log".into(),
        Ended::Refused(_) => "the other site broke the stream's protocol".into(),
    }
}

/// Like `Server.ServerProxy.AccessDenied`.
fn is_fault_code(code: &str) -> bool {
    let side = code.split('.').next().unwrap_or_default();
    (side.eq_ignore_ascii_case("client") || side.eq_ignore_ascii_case("server"))
        && code.len() <= 100
        && code.bytes().all(|byte| byte.is_ascii_alphabetic() || b"._".contains(&byte))
}
