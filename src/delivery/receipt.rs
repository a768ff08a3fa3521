//! A signed answer to a publish.

use bytes::Bytes;
use chrono::Utc;
use http::{HeaderMap, HeaderValue, StatusCode, header::CONTENT_TYPE};
use serde_json::json;

use super::{LiveSettings, signing::Unprepared};
use crate::{
    model::{Receipt, signed::Headers},
    protocol::{
        Digest,
        signature::Start,
        xroad::{ClientId, header},
    },
};

pub struct ReceiptSigner {
    settings: LiveSettings,
}

impl ReceiptSigner {
    pub(super) fn new(settings: LiveSettings) -> Self {
        Self { settings }
    }

    /// Says that `room` took the bytes with this digest from `publisher`.
    pub async fn sign(
        &self,
        room: &ClientId,
        publisher: &ClientId,
        receipt: Receipt,
        digest: Digest,
        nonce: Option<&str>,
    ) -> Result<(HeaderMap, Bytes), Unprepared> {
        let Receipt { id, sequence, published } = receipt;
        let now = Utc::now();
        let signer = self.settings.load().signers.get(room).ok_or(Unprepared::NoSigner)?.signer_at(now)?;
        let body = json!({ "id": id, "room": room, "sequence": sequence, "published": published, "digest": digest })
            .to_string();
        let mut headers = Headers::default();
        headers.set(header::KIND, "receipt")?;
        headers.set(header::RECIPIENT, publisher)?;
        headers.set(header::MESSAGE_ID, id)?;
        headers.set(header::SEQUENCE, sequence)?;
        headers.set(header::CONTENT_DIGEST, Digest::of(body.as_bytes()))?;
        headers.set_some(header::NONCE, nonce)?;
        signer.sign_headers(Start::Answer(StatusCode::OK), &mut headers.map, now).await?;
        headers.map.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Ok((headers.map, body.into()))
    }
}
