//! The keys with which a subscriber verifies a room, however its messages arrive.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{HeaderMap, Method, Response};
use tokio::sync::Mutex;

use super::Client;
use crate::protocol::{
    certificate::Certificate,
    verify::{self, Message, Verifier},
    xroad::ClientId,
};

/// A retired key is trusted no longer than this, if the room can be reached.
const KEYS_FRESH: Duration = Duration::from_mins(5);
/// So that deliveries with made-up key ids cannot make us flood the room.
const REFETCH_GAP: Duration = Duration::from_secs(1);

/// A verifier whose keys are either fixed, or kept up to date from the room.
pub struct Keys {
    source: Option<(Client, String)>,
    /// With when the keys were last asked for.
    verifier: Mutex<(Verifier, Option<Instant>)>,
}

/// A batch that was pulled or streamed, and found to be the room's.
pub struct Verified {
    pub messages: Vec<Message>,
    pub signer: Certificate,
    pub answer: Response<Bytes>,
}

impl Keys {
    pub fn fixed(verifier: Verifier) -> Self {
        Self { source: None, verifier: Mutex::new((verifier, None)) }
    }

    pub fn fetched(verifier: Verifier, client: Client, room: &ClientId) -> Self {
        Self { source: Some((client, format!("/r1/{room}/room/keys"))), ..Self::fixed(verifier) }
    }

    pub async fn verify<T>(&self, check: impl Fn(&Verifier) -> Result<T, verify::Error>) -> Result<T, verify::Error> {
        let (verifier, asked) = &mut *self.verifier.lock().await;
        let result = check(verifier);
        let age = if matches!(result, Err(verify::Error::UnknownKey(_))) { REFETCH_GAP } else { KEYS_FRESH };
        let Some((client, path)) = self.source.as_ref().filter(|_| asked.is_none_or(|at| at.elapsed() >= age)) else {
            return result;
        };
        let list = client.send(Method::GET, path, HeaderMap::new(), Bytes::new()).await;
        *asked = Some(Instant::now());
        if let Err(error) = list.and_then(|list| Ok(verifier.trust_key_list(&list.body)?)) {
            tracing::warn!("cannot fetch the room's keys: {}", crate::model::printable(&format!("{error:#}")));
        }
        check(verifier)
    }

    pub async fn verify_answer(&self, answer: Response<Bytes>, nonce: &str) -> Result<Verified> {
        let check = |verifier: &Verifier| {
            Ok((verifier.verify_pull(&answer, nonce, SystemTime::now())?, verifier.signer_of(answer.headers())?))
        };
        let (messages, signer) = self.verify(check).await.context("the answer was refused")?;
        Ok(Verified { messages, signer, answer })
    }
}
