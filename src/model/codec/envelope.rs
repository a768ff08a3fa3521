//! The bytes of an envelope, beside its message and in its publish record. Schema 3 wrote JSON, which is only read.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use minicbor::{Decode, Decoder, Encode, bytes::ByteArray};
use uuid::Uuid;

use super::{Error, Result, is_json};
use crate::model::{
    Cut, Envelope, Hmac, Member, MessageId, Original,
    grants::{Labels, Traces},
};

/// What is most often missing comes last, where it takes no room.
#[derive(Encode, Decode)]
struct Stored<'a> {
    #[n(0)]
    publisher: Cow<'a, str>,
    #[n(1)]
    digest: Option<ByteArray<32>>,
    #[n(2)]
    content_type: Option<Cow<'a, str>>,
    #[n(3)]
    event_type: Option<Cow<'a, str>>,
    #[n(4)]
    key: Option<Cow<'a, str>>,
    #[n(5)]
    headers: Option<Cow<'a, BTreeMap<String, String>>>,
    #[n(6)]
    related_keys: Option<Vec<String>>,
    #[n(7)]
    unsigned: Option<Vec<(String, String)>>,
    #[n(8)]
    members: Option<Vec<StoredMember>>,
    #[n(9)]
    labels: Option<StoredLabels>,
    #[n(10)]
    view: Option<Cow<'a, str>>,
    #[n(11)]
    original: Option<StoredOriginal>,
}

#[derive(Encode, Decode)]
struct StoredLabels {
    #[n(0)]
    attributes: BTreeMap<String, BTreeSet<String>>,
    #[n(1)]
    restrictions: BTreeSet<String>,
    #[n(2)]
    key_restrictions: BTreeSet<String>,
    #[n(3)]
    traced_key: Option<ByteArray<16>>,
    #[n(4)]
    traced_related_keys: Vec<ByteArray<16>>,
    #[n(5)]
    traced_attributes: Vec<ByteArray<16>>,
}

impl From<Labels> for StoredLabels {
    fn from(Labels { attributes, restrictions, key_restrictions, traces }: Labels) -> Self {
        let pack = |hmacs: Vec<Hmac>| hmacs.into_iter().map(Into::into).collect();
        Self {
            attributes,
            restrictions,
            key_restrictions,
            traced_key: traces.key.map(Into::into),
            traced_related_keys: pack(traces.related_keys),
            traced_attributes: pack(traces.attributes),
        }
    }
}

impl From<StoredLabels> for Labels {
    fn from(stored: StoredLabels) -> Self {
        let unpack = |hmacs: Vec<ByteArray<16>>| hmacs.into_iter().map(Into::into).collect();
        Self {
            attributes: stored.attributes,
            restrictions: stored.restrictions,
            key_restrictions: stored.key_restrictions,
            traces: Traces {
                key: stored.traced_key.map(Into::into),
                related_keys: unpack(stored.traced_related_keys),
                attributes: unpack(stored.traced_attributes),
            },
        }
    }
}

#[derive(Encode, Decode)]
struct StoredMember {
    #[n(0)]
    keys: Vec<String>,
    #[n(1)]
    source: Option<ByteArray<16>>,
    /// The members follow one another, each before its own. This is how many of those it has.
    #[n(2)]
    members: Option<usize>,
    #[n(3)]
    is_bare: Option<bool>,
    #[n(4)]
    original: Option<StoredOriginal>,
}

#[derive(Encode, Decode)]
struct StoredOriginal {
    #[n(0)]
    id: ByteArray<16>,
    #[n(1)]
    cuts: Vec<(ByteArray<16>, ByteArray<32>)>,
}

impl From<&Original> for StoredOriginal {
    fn from(Original { id, cuts }: &Original) -> Self {
        let pack = |Cut { whole, way }: &Cut| (pack_id(*whole), <[u8; 32]>::from(*way).into());
        Self { id: pack_id(*id), cuts: cuts.iter().map(pack).collect() }
    }
}

impl From<StoredOriginal> for Original {
    fn from(StoredOriginal { id, cuts }: StoredOriginal) -> Self {
        let unpack = |(whole, way)| Cut { whole: unpack_id(whole), way: <[u8; 32]>::from(way).into() };
        Self { id: unpack_id(id), cuts: cuts.into_iter().map(unpack).collect() }
    }
}

fn pack_id(id: MessageId) -> ByteArray<16> {
    id.0.into_bytes().into()
}

fn unpack_id(bytes: ByteArray<16>) -> MessageId {
    MessageId(Uuid::from_bytes(bytes.into()))
}

/// No message crosses more bridges than this, and each adds at most one level.
const DEPTH_MAX: u8 = 64;

fn flatten(members: &[Member]) -> Vec<StoredMember> {
    let stored = |Member { source, original, keys, members, is_bare }: &Member| StoredMember {
        keys: keys.clone(),
        source: source.map(pack_id),
        original: original.as_ref().map(Into::into),
        members: (!members.is_empty()).then_some(members.len()),
        is_bare: is_bare.then_some(true),
    };
    Member::all(members).into_iter().map(stored).collect()
}

fn nest(stored: &mut impl Iterator<Item = StoredMember>, count: usize, depth: u8) -> Result<Vec<Member>> {
    let depth = depth.checked_sub(1).ok_or(Error::Malformed)?;
    let mut nested = Vec::new();
    while nested.len() < count
        && let Some(StoredMember { keys, source, members, is_bare, original }) = stored.next()
    {
        nested.push(Member {
            source: source.map(unpack_id),
            original: original.map(Into::into),
            keys,
            members: nest(stored, members.unwrap_or(0), depth)?,
            is_bare: is_bare.unwrap_or(false),
        });
    }
    Ok(nested)
}

/// Enough for most, so that their buffer never grows.
pub(super) const USUAL_BYTES: usize = 256;

pub fn encode(envelope: &Envelope) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(USUAL_BYTES);
    encode_into(envelope, &mut bytes).map(|()| bytes)
}

pub(super) fn encode_into(envelope: &Envelope, out: &mut Vec<u8>) -> Result<()> {
    let Envelope {
        publisher,
        digest,
        content_type,
        event_type,
        key,
        headers,
        related_keys,
        unsigned,
        members,
        labels,
        view,
        original,
    } = envelope;
    let stored = Stored {
        publisher: publisher.as_str().into(),
        digest: digest.map(|digest| <[u8; 32]>::from(digest).into()),
        content_type: content_type.as_deref().map(Cow::from),
        event_type: event_type.as_deref().map(Cow::from),
        key: key.as_deref().map(Cow::from),
        headers: (!headers.is_empty()).then_some(Cow::Borrowed(headers)),
        related_keys: (!related_keys.is_empty()).then(|| related_keys.clone()),
        unsigned: (!unsigned.is_empty()).then(|| unsigned.clone()),
        members: (!members.is_empty()).then(|| flatten(members)),
        labels: (!labels.is_empty()).then(|| labels.clone().into()),
        view: view.as_deref().map(Cow::from),
        original: original.as_ref().map(Into::into),
    };
    Ok(minicbor::encode(stored, out)?)
}

pub fn decode(bytes: &[u8]) -> Result<Envelope> {
    if is_json(bytes) { Ok(serde_json::from_slice(bytes)?) } else { decode_next(&mut Decoder::new(bytes)) }
}

pub(super) fn decode_next(decoder: &mut Decoder<'_>) -> Result<Envelope> {
    let stored: Stored<'_> = decoder.decode()?;
    Ok(Envelope {
        publisher: stored.publisher.parse().map_err(|_| Error::Malformed)?,
        digest: stored.digest.map(|digest| <[u8; 32]>::from(digest).into()),
        content_type: stored.content_type.map(Cow::into_owned),
        event_type: stored.event_type.map(Cow::into_owned),
        key: stored.key.map(Cow::into_owned),
        headers: stored.headers.unwrap_or_default().into_owned(),
        related_keys: stored.related_keys.unwrap_or_default(),
        unsigned: stored.unsigned.unwrap_or_default(),
        members: nest(&mut stored.members.into_iter().flatten(), usize::MAX, DEPTH_MAX)?,
        labels: stored.labels.map(Labels::from).unwrap_or_default(),
        view: stored.view.map(Cow::into_owned),
        original: stored.original.map(Into::into),
    })
}
