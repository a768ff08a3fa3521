//! The bytes of a log record. `docs/reference/log.md` describes them.
//!
//! Version 1 is JSON, and is only read. Version 2 is one CBOR array, which stands alone in a seal, an archive or an
//! export. The database stores its items apart, so that what many records have in common is stored once.

mod details;
pub mod envelope;
mod erasable;
#[cfg(test)]
mod tests;

use minicbor::{Decoder, Encoder, bytes::ByteArray};
use serde::Deserialize;

pub use self::erasable::Salted;
use super::{Entry, Event, NodeId, Record, Sequence, Span, Timestamp};
use crate::protocol::Digest;

const VERSION: u8 = 2;
const ITEMS: u64 = 9;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("{0}")]
    Cbor(String),
    #[error("it is not as a record is written")]
    Malformed,
}

impl From<minicbor::decode::Error> for Error {
    fn from(error: minicbor::decode::Error) -> Self {
        Self::Cbor(error.to_string())
    }
}

impl From<minicbor::encode::Error<std::convert::Infallible>> for Error {
    fn from(error: minicbor::encode::Error<std::convert::Infallible>) -> Self {
        Self::Cbor(error.to_string())
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// No CBOR item of ours starts with this byte.
pub fn is_json(bytes: &[u8]) -> bool {
    bytes.first() == Some(&b'{')
}

/// The items of a record that are also the columns which find it.
#[derive(Clone, Copy)]
pub struct Header {
    pub node: NodeId,
    pub n: u64,
    pub at: Timestamp,
    /// From the first message that the record is about to the last.
    pub range: Option<(Sequence, Sequence)>,
}

impl Header {
    pub fn of(record: &Record, node: NodeId, n: u64, at: Timestamp) -> Self {
        let ends = record.sequences.first().zip(record.sequences.last());
        Self { node, n, at, range: ends.map(|(first, last)| (first.first, last.last)) }
    }
}

/// A record without what tells it from the next one of its kind: its room, subscriber, run and key, say.
#[derive(PartialEq)]
pub struct Context(Record);

impl Context {
    /// JSON is quicker to make than its CBOR, which only a new context needs.
    pub fn hash(&self) -> Result<[u8; 32]> {
        Ok(Digest::of(&serde_json::to_vec(&self.0)?).into())
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        to_cbor(&serde_json::from_slice(&serde_json::to_vec(&self.0)?)?)
    }
}

/// A record, ready to be stored.
pub struct Parts {
    pub context: Context,
    /// Whether many more records are likely to have the same context.
    pub is_context_shared: bool,
    /// The items after the context. While there is an erasable part, its hash is not among them.
    pub rest: Vec<u8>,
    pub erasable: Option<Vec<u8>>,
}

pub fn encode(record: &Record, header: Header) -> Result<Parts> {
    let mut rest = Vec::with_capacity(128);
    let context = details::split(record, header, &mut rest)?;
    let erasable = record.erasable.as_ref().map(|part| erasable::encode(part, &record.event)).transpose()?;
    if erasable.is_none() {
        Encoder::new(&mut rest).null()?;
    }
    let is_context_shared = context.token.is_none()
        && match &context.event {
            Event::Publish { .. } | Event::Ack { .. } => true,
            // Each proxied call has a run of its own.
            Event::Attempt { basis_of, .. } => context.subscription.is_some() && basis_of.is_empty(),
            Event::Outcome { error, request_id, request_hash, .. } => {
                error.is_none() && request_id.is_none() && request_hash.is_none()
            }
            _ => false,
        };
    Ok(Parts { context: Context(context), is_context_shared, rest, erasable })
}

/// The bytes that are sealed. They are only joined, so they stay the same whatever later releases would encode.
pub fn assemble(header: Header, context: &[u8], rest: &[u8], erasable: Option<&[u8]>) -> Result<Vec<u8>> {
    let mut encoder = Encoder::new(Vec::with_capacity(80 + context.len() + rest.len()));
    encoder.array(ITEMS)?.u8(VERSION)?.i64(header.node.0)?.u64(header.n)?.i64(header.at.0)?;
    encoder.encode(header.range.map(|(first, _)| first.0))?.encode(header.range.map(|(_, last)| last.0))?;
    let mut bytes = encoder.into_writer();
    bytes.extend_from_slice(context);
    bytes.extend_from_slice(rest);
    if let Some(erasable) = erasable {
        bytes.extend(hash_item(erasable)?);
    }
    Ok(bytes)
}

/// The last item of a record that has this erasable part.
pub fn hash_item(erasable: &[u8]) -> Result<Vec<u8>> {
    Ok(minicbor::to_vec(<&minicbor::bytes::ByteSlice>::from(Digest::of(erasable).as_bytes()))?)
}

/// Of either version. The erasable part is stored apart, so the result has none.
pub fn decode(bytes: &[u8]) -> Result<Entry> {
    if is_json(bytes) {
        return Ok(serde_json::from_slice(bytes)?);
    }
    let mut decoder = Decoder::new(bytes);
    if decoder.array()? != Some(ITEMS) || decoder.u8()? != VERSION {
        return Err(Error::Malformed);
    }
    let node = NodeId(decoder.i64()?);
    let n = decoder.u64()?;
    let at = Timestamp(decoder.i64()?);
    let first: Option<u64> = decoder.decode()?;
    let last: Option<u64> = decoder.decode()?;
    let range = first.map(Sequence).zip(last.map(Sequence));

    let mut record = decode_context(&mut decoder)?;
    record.sequences = range.map(|(first, last)| Span { first, last, previous: None }).into_iter().collect();
    details::join(&mut record, Header { node, n, at, range }, &mut decoder)?;
    let erasable_hash = decoder.decode::<Option<ByteArray<32>>>()?.map(|hash| Digest::from(<[u8; 32]>::from(hash)));
    if decoder.position() != bytes.len() {
        return Err(Error::Malformed);
    }
    Ok(Entry { v: VERSION, node, n, at, record, erasable_hash })
}

fn decode_context(decoder: &mut Decoder<'_>) -> Result<Record> {
    /// Flattening makes serde read ids and times as text, which is how a context has them.
    #[derive(Deserialize)]
    struct AsText {
        #[serde(flatten)]
        record: Record,
    }
    Ok(from_cbor::<AsText>(decoder)?.record)
}

fn to_cbor(json: &serde_json::Value) -> Result<Vec<u8>> {
    let mut serializer = minicbor_serde::Serializer::new(Vec::new());
    serde::Serialize::serialize(json, serializer.serialize_unit_as_null(true))
        .map_err(|error| Error::Cbor(error.to_string()))?;
    Ok(serializer.into_encoder().into_writer())
}

/// serde reads nested items by recursion, so their depth is checked first.
fn from_cbor<T: serde::de::DeserializeOwned>(decoder: &mut Decoder<'_>) -> Result<T> {
    let start = decoder.position();
    skip_shallow(decoder, DEPTH_MAX)?;
    let item = decoder.input().get(start..decoder.position()).ok_or(Error::Malformed)?;
    minicbor_serde::from_slice(item).map_err(|error| Error::Cbor(error.to_string()))
}

const DEPTH_MAX: u8 = 8;

fn skip_shallow(decoder: &mut Decoder<'_>, depth: u8) -> Result<()> {
    use minicbor::data::Type;
    let items = match decoder.datatype()? {
        Type::Array => decoder.array()?,
        Type::Map => decoder.map()?.and_then(|pairs| pairs.checked_mul(2)),
        Type::ArrayIndef | Type::MapIndef | Type::Tag => None,
        _ => return Ok(decoder.skip()?),
    };
    let (items, depth) = items.zip(depth.checked_sub(1)).ok_or(Error::Malformed)?;
    (0..items).try_for_each(|_| skip_shallow(decoder, depth))
}
