//! `?wait=`, which makes a request a long poll.

use std::time::Duration;

use http::Uri;
use serde::Deserialize;

use crate::{
    model::{Interval, Refusal},
    net::inbound::parse_query,
};

/// A gateway gives up on a silent provider after 60 s.
const WAIT_MAX: Duration = Duration::from_secs(50);

pub fn wait(uri: &Uri) -> Result<Duration, Refusal> {
    #[derive(Deserialize)]
    struct Query {
        wait: Option<String>,
    }
    let wait = parse_query::<Query>(uri)?.wait.map_or(Some(Duration::ZERO), |wait| match wait.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&wait).ok(),
    });
    let wait = wait.filter(|wait| *wait <= WAIT_MAX);
    wait.ok_or_else(|| Refusal::Invalid(format!("`wait` must be from 0 to {}, in seconds", Interval(WAIT_MAX))))
}
