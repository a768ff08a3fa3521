//! The bytes of a record's erasable part. Its hash stays after an erasure, so it must hold something random.

use base64::{Engine, engine::general_purpose::STANDARD};
use minicbor::{Decoder, Encoder, bytes::ByteArray, data::Type};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Result, envelope, from_cbor, is_json, to_cbor};
use crate::model::{Erasable, Event};

#[derive(Debug, Serialize, Deserialize)]
pub struct Salted {
    /// An ECDSA signature is random itself, and has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub salt: Option<Uuid>,
    #[serde(flatten)]
    pub part: Erasable,
}

pub(super) fn encode(part: &Erasable, event: &Event) -> Result<Vec<u8>> {
    let mut encoder = Encoder::new(Vec::with_capacity(envelope::USUAL_BYTES));
    if let Erasable::Signature { signature, digest: None, leaves: None, nonce: None, views: None, added: None } = part
        && matches!(event, Event::Attempt { algorithm, .. } if algorithm.starts_with("ecdsa-"))
        && let Ok(signature) = STANDARD.decode(signature)
    {
        encoder.bytes(&signature)?;
        return Ok(encoder.into_writer());
    }
    encoder.array(2)?.bytes(Uuid::new_v4().as_bytes())?;
    let mut bytes = encoder.into_writer();
    match part {
        Erasable::Envelope(part) => envelope::encode_into(part, &mut bytes)?,
        part => bytes.extend(to_cbor(&serde_json::to_value(part)?)?),
    }
    Ok(bytes)
}

impl Salted {
    /// Of either version.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        if is_json(bytes) {
            return Ok(serde_json::from_slice(bytes)?);
        }
        let mut decoder = Decoder::new(bytes);
        if decoder.datatype()? == Type::Bytes {
            let signature = STANDARD.encode(decoder.bytes()?);
            return Ok(Self {
                salt: None,
                part: Erasable::Signature {
                    signature,
                    digest: None,
                    leaves: None,
                    nonce: None,
                    views: None,
                    added: None,
                },
            });
        }
        decoder.array()?;
        let salt = Uuid::from_bytes(decoder.decode::<ByteArray<16>>()?.into());
        let part = match decoder.datatype()? {
            Type::Array => Erasable::Envelope(envelope::decode_next(&mut decoder)?),
            _ => from_cbor(&mut decoder)?,
        };
        Ok(Self { salt: Some(salt), part })
    }
}
