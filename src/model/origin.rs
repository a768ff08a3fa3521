//! The proof that a room at another site signed a message. It shows nothing of the rest of that batch.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderMap, Method, StatusCode, Uri};
use serde::{Deserialize, Serialize};

use crate::protocol::{
    Digest,
    batch::Head,
    certificate::Certificate,
    merkle::{climb, leaf},
    signature::{PublicKey, Received, Start, TAG},
    xroad::header,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// Those that the signature covers, and its own two.
    pub headers: BTreeMap<String, String>,
    /// DER, in base64.
    pub certificate: String,
    /// The message's leaf, and its way to the root in `X-Road-Room-Entries`.
    pub entry: String,
    pub index: u64,
    pub count: u64,
    pub path: Vec<Digest>,
}

impl Origin {
    /// Who signed, and what.
    pub fn verify(&self) -> Result<(Certificate, Head<'static>)> {
        let headers = self.headers.iter().map(|(name, value)| Ok((name.try_into()?, value.try_into()?)));
        let headers: HeaderMap = headers.collect::<Result<_>>()?;
        let signer = Certificate::from_der(&STANDARD.decode(&self.certificate)?)?;
        let signature = Received::labelled(TAG, &headers)?;
        let uri = Uri::default();
        let start = if signature.covers("@status") {
            Start::Answer(StatusCode::OK)
        } else {
            Start::Request(&Method::POST, &uri)
        };
        signature.verify(start, &headers, &PublicKey::of(&signer)?)?;
        let root = self.headers.get(header::ENTRIES.as_str()).filter(|_| signature.covers(header::ENTRIES.as_str()));
        let root = root.context("it signs no entries")?.parse()?;
        ensure!(
            climb(leaf(self.entry.as_bytes()), self.index, self.count, &self.path) == Some(root),
            "its entry was not in that batch"
        );
        Ok((signer, serde_json::from_str(&self.entry)?))
    }
}
