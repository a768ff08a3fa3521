//! Reading what a request carries, within bounds of size and time.

use std::{fmt, time::Duration};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http::{HeaderMap, Uri, header::AUTHORIZATION};
use http_body_util::BodyExt;
use serde::de::{Deserialize, DeserializeOwned, Deserializer, Error, MapAccess, Visitor};
use serde_json::{Map, Value};
use tokio::time::{Instant, timeout_at};

use super::check_names;
use crate::model::{Refusal, without_bom};

const SILENCE_MAX: Duration = Duration::from_secs(10);
const TIME_MAX: Duration = Duration::from_secs(120);
const JSON_BYTES_MAX: u64 = 64 << 10;

/// A declared length over the limit is refused before a byte is read.
pub async fn read_body(body: Body, bytes_max: u64) -> Result<Bytes, Refusal> {
    Ok(read_with_trailers(body, bytes_max).await?.0)
}

/// [`read_body`], and the fields that followed a chunked body.
pub async fn read_with_trailers(mut body: Body, bytes_max: u64) -> Result<(Bytes, HeaderMap), Refusal> {
    let declared = body.size_hint().lower();
    if declared > bytes_max {
        return Err(Refusal::TooLarge(bytes_max));
    }
    let deadline = Instant::now() + TIME_MAX;
    let mut bytes = Vec::with_capacity(declared.try_into().unwrap_or(0));
    let mut trailers = HeaderMap::new();
    while let Some(frame) =
        timeout_at(deadline.min(Instant::now() + SILENCE_MAX), body.frame()).await.map_err(|_| Refusal::Stalled)?
    {
        let frame = frame.map_err(|error| Refusal::Invalid(format!("the body broke off ({error}); send it again")))?;
        trailers.extend(frame.trailers_ref().cloned().unwrap_or_default());
        let data = frame.into_data().unwrap_or_default();
        if (bytes.len() + data.len()) as u64 > bytes_max {
            return Err(Refusal::TooLarge(bytes_max));
        }
        bytes.extend_from_slice(&data);
    }
    bytes.shrink_to_fit();
    Ok((bytes.into(), trailers))
}

/// A JSON object, whatever the request's media type says. No body is the empty object.
pub async fn read_json<T: DeserializeOwned>(body: Body) -> Result<T, Refusal> {
    let bytes = read_body(body, JSON_BYTES_MAX).await?;
    let text = without_bom(&bytes);
    let object = serde_json::from_slice(if text.is_empty() { b"{}" } else { text });
    let Members(object) =
        object.map_err(|error| Refusal::Invalid(format!("the body must be a JSON object: {error}")))?;
    parse_json(object)
}

/// [`read_json`], for an object that may have no other fields than these.
pub async fn read_object(body: Body, known: &[&str]) -> Result<Map<String, Value>, Refusal> {
    let object: Map<String, Value> = read_json(body).await?;
    check_names("field", object.keys().map(String::as_str), known)?;
    Ok(object)
}

/// An object that has no field twice. Of two filters, one would be dropped in silence.
struct Members(Map<String, Value>);

impl<'de> Deserialize<'de> for Members {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Map::new()))
    }
}

impl<'de> Visitor<'de> for Members {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = object.next_entry::<String, Value>()? {
            if self.0.contains_key(&name) {
                return Err(A::Error::custom(format!("`{name}` is repeated")));
            }
            self.0.insert(name, value);
        }
        Ok(self)
    }
}

/// An error names the field.
pub fn parse_json<T: DeserializeOwned>(object: Map<String, Value>) -> Result<T, Refusal> {
    serde_path_to_error::deserialize(object).map_err(|error| Refusal::Invalid(format!("in the body: {error}")))
}

pub fn parse_query<T: DeserializeOwned>(uri: &Uri) -> Result<T, Refusal> {
    use axum::extract::Query;
    Query::try_from_uri(uri).map(|Query(query)| query).map_err(|error| Refusal::Invalid(error.body_text()))
}

/// The credentials in `Authorization: Bearer`.
pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, credentials) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| credentials.trim())
}
