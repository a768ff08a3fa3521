//! Verifying what arrives, and writing it into the history.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use http::HeaderMap;
use messageroom::verify::{Error, Message, Verifier};
use parking_lot::{Mutex, MutexGuard};

use crate::{
    history::{Arrival, History, Mode},
    rounds::CLOCK_ERROR,
    support::{OWNER, ROOM, World},
};

/// Clones write the same history.
#[derive(Clone)]
pub struct Witness {
    history: Arc<Mutex<History>>,
    certificate: String,
}

impl Witness {
    pub fn new(world: &World) -> Self {
        Self { history: Arc::default(), certificate: world.signer(OWNER).certificate_pem() }
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock()
    }

    pub fn verifier(&self, recipient: &str) -> Verifier {
        let mut verifier = Verifier::new(ROOM, recipient).unwrap();
        verifier.trust_certificates(self.certificate.as_bytes()).unwrap();
        // Wider than any error of the server's clock.
        verifier.set_max_age(Duration::from_secs(2 * CLOCK_ERROR.unsigned_abs()));
        verifier
    }

    /// Notes that something left the server, and whether it verified.
    pub fn saw<T>(&self, headers: &HeaderMap, verified: Result<T, Error>) -> Option<T> {
        let mut history = self.history();
        history.signatures.extend(headers.get("signature").map(|value| value.to_str().unwrap().to_owned()));
        verified.map_err(|error| history.unverified.push(error.to_string())).ok()
    }

    /// Notes a pulled or streamed batch, and gives its messages.
    pub fn pulled(&self, mode: Mode, recipient: &str, nonce: &str, headers: HeaderMap, body: Bytes) -> Vec<Message> {
        let mut answer = http::Response::new(body);
        *answer.headers_mut() = headers;
        match self.verifier(recipient).verify_pull(&answer, nonce, SystemTime::now()) {
            // An empty answer is not logged.
            Ok(messages) if messages.is_empty() => messages,
            verified => {
                let messages = self.saw(answer.headers(), verified).unwrap_or_default();
                self.history().of(mode).arrivals.extend(messages.iter().map(|it| Arrival::new(it.clone(), true)));
                messages
            }
        }
    }
}
