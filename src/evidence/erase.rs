//! Removing a person's data from our files for good, while the seals still verify.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::{
    Evidence,
    archive::{self, Archive},
    block::Logged,
    export::{Place, place_of, records_about},
};
use crate::{
    model::{Actor, ChannelKind, Envelope, Event, MessageId, NodeId, Outline, Record, Refusal, Verdict},
    store::{self, Location, Operator, Tx, offline::Reader},
    xroad::ClientId,
};

const PAGE: usize = 1000;
const MESSAGES_MAX: usize = 10_000;

/// Whose data to erase: one message, or every message with a key.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Whom {
    pub message: Option<MessageId>,
    pub key: Option<String>,
    pub room: Option<ClientId>,
}

#[derive(Serialize, Deserialize)]
pub struct Erased {
    pub messages: Vec<ErasedMessage>,
    /// Copies that somebody else must see to.
    pub beyond_reach: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ErasedMessage {
    pub id: MessageId,
    pub room: ClientId,
    #[serde(default, skip_serializing_if = "ChannelKind::is_room")]
    pub channel: ChannelKind,
    pub sequence: u64,
    /// Everyone that it was sent to, and whether it is known to have arrived.
    pub recipients: BTreeMap<ClientId, bool>,
    #[serde(skip)]
    is_emptied: bool,
}

impl ErasedMessage {
    fn note(&mut self, record: &Outline) {
        self.is_emptied |= record.empties_message();
        let Some(client) = record.client.clone() else { return };
        if record.kind == "attempt" && !self.is_emptied {
            self.recipients.entry(client).or_default();
        } else if record.kind == "ack" || record.result == Some(Verdict::Delivered) {
            self.recipients.entry(client).and_modify(|arrived| *arrived = true);
        }
    }
}

impl Whom {
    fn picks(&self, record: &Logged) -> Result<Option<ErasedMessage>> {
        let outline: Outline = serde_json::from_slice(&record.bytes)?;
        let Some((((room, channel), sequence), id)) = place_of(&outline).zip(outline.message_id) else {
            return Ok(None);
        };
        let key = record
            .erasable
            .as_deref()
            .map(serde_json::from_slice::<Envelope>)
            .transpose()?
            .and_then(|envelope| envelope.key);
        let is_picked = (self.message == Some(id) || (key.is_some() && key == self.key))
            && self.room.as_ref().is_none_or(|only| *only == room);
        Ok(is_picked.then(|| ErasedMessage {
            id,
            room,
            channel,
            sequence,
            recipients: BTreeMap::new(),
            is_emptied: false,
        }))
    }

    fn find_with_kin(&self, reader: &mut Reader, archives: &[PathBuf]) -> Result<Vec<ErasedMessage>> {
        let Some(id) = self.message else { return self.find(reader, archives) };
        let kin = reader.read(|db| db.kin_of(id))?;
        let found = kin.into_iter().map(|id| Self { message: Some(id), ..self.clone() }.find(reader, archives));
        Ok(found.collect::<Result<Vec<_>>>()?.concat())
    }

    fn find(&self, reader: &mut Reader, archives: &[PathBuf]) -> Result<Vec<ErasedMessage>> {
        let (mut found, mut next) = (BTreeMap::new(), Some(self.message.unwrap_or_default()));
        let mut consider = |record: &Logged| {
            found.extend(self.picks(record)?.map(|message| (message.id, message)));
            anyhow::ensure!(
                found.len() <= MESSAGES_MAX,
                Refusal::Invalid(format!("over {MESSAGES_MAX} messages have that key; name a room or a message"))
            );
            Ok(())
        };
        while let Some(first) = next {
            let page = reader.read(|db| db.publishes_from(first, if self.key.is_some() { PAGE } else { 1 }))?;
            next = page.get(PAGE - 1).and_then(|last| last.published);
            page.into_iter().try_for_each(|record| consider(&record.into()))?;
        }
        for path in archives {
            let read = Archive::open(path).and_then(|mut archive| {
                archive.try_for_each(|block| block?.records.iter().try_for_each(&mut consider))
            });
            read.with_context(|| path.display().to_string())?;
        }
        Ok(found.into_values().collect())
    }
}

impl Evidence {
    /// It is safe to repeat. Every message's erasure is logged before any key goes, so one that was
    /// interrupted can be finished by id.
    pub async fn erase(self: Arc<Self>, operator: Operator, whom: Whom) -> store::Result<Erased> {
        if whom.message.is_some() == whom.key.is_some() {
            return Err(Refusal::Invalid("give either `message` or `key`".into()).into());
        }
        // Its own task, so that it is finished even if the operator hangs up.
        let erased = tokio::spawn(async move { self.erase_everywhere(&operator, whom).await })
            .await
            .map_err(anyhow::Error::from)
            .flatten();
        erased.map_err(|error| {
            error
                .downcast::<Refusal>()
                .unwrap_or_else(|error| {
                    Refusal::Conflict(format!(
                        "{error:#}; mend that, then erase by --message each that the log lists as erased"
                    ))
                })
                .into()
        })
    }

    async fn erase_everywhere(&self, operator: &Operator, whom: Whom) -> Result<Erased> {
        let _alone = self.archives.lock().await;
        let (location, archives) = (self.location.clone(), archive::list(&self.settings.load().archive_dir)?);
        archive::remove_unfinished(&self.settings.load().archive_dir)?;
        let (at, paths) = (location.clone(), archives.clone());
        let messages = spawn_blocking(move || whom.find_with_kin(&mut Reader::open(&at)?, &paths)).await??;
        // Bodies first: after that no new attempt holds them, so the search below misses none.
        for message in messages.clone() {
            self.store.write_as(operator, move |tx| erase_message(tx, &message)).await?;
        }
        let (messages, records) = spawn_blocking(move || erase_in_archives(&location, &archives, messages)).await??;
        for (id, keys) in records {
            let erase = self.store.write(move |tx| {
                keys.iter().try_for_each(|(node, n)| tx.erase_part(*node, *n))?;
                tx.erase_idempotency_key(id)
            });
            erase.await?;
        }
        self.store.write(|tx| tx.scrub()).await?;
        Ok(Erased { messages, beyond_reach: self.beyond_reach()? })
    }

    fn beyond_reach(&self) -> Result<Vec<String>> {
        let mut copies = [
            "what the recipients have stored",
            "the message logs of our Security Server and theirs",
            "backups",
            "archives that were copied or moved elsewhere",
        ]
        .map(String::from)
        .to_vec();
        copies.extend(
            self.store.is_shared().then(|| "PostgreSQL's dead rows until it vacuums, its WAL and its standbys".into()),
        );
        for file in self.store.state_dir().path().read_dir()? {
            let path = file?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let is_old = name.starts_with("messageroom.db.") || (self.store.is_shared() && name == "messageroom.db");
            copies.extend(is_old.then(|| format!("the old database {}", path.display())));
        }
        Ok(copies)
    }
}

fn erase_message(tx: &mut Tx<'_>, message: &ErasedMessage) -> store::Result<()> {
    let channel = tx.named_channel(&message.room, &message.channel)?;
    match tx.message(channel.id, message.id) {
        Ok(stored) => tx.make_tombstone(&channel, &stored)?,
        Err(store::Error::Refused(_)) => {}
        Err(error) => return Err(error),
    }
    let record =
        Record::of_channel(&channel, Event::Erase { by: Actor::Operator }).about(message.sequence, message.sequence);
    tx.log(&Record { message_id: Some(message.id), ..record }).map(drop)
}

type Keys = Vec<(MessageId, Vec<(NodeId, u64)>)>;

/// Also finds the recipients, and the database's records that are left to erase.
fn erase_in_archives(
    location: &Location,
    archives: &[PathBuf],
    messages: Vec<ErasedMessage>,
) -> Result<(Vec<ErasedMessage>, Keys)> {
    let mut messages: BTreeMap<Place, _> = messages
        .into_iter()
        .map(|message| (((message.room.clone(), message.channel.clone()), message.sequence), message))
        .collect();
    for path in archives.iter().filter(|_| !messages.is_empty()).cloned().collect::<Vec<_>>() {
        rewrite(&path, &mut messages).with_context(|| path.display().to_string())?;
    }
    let (mut reader, mut keys) = (Reader::open(location)?, Keys::new());
    for (place, message) in &mut messages {
        let mut own = Vec::new();
        records_about(&mut reader, place, |record| {
            message.note(&record);
            own.extend(record.erasable_hash.map(|_| (record.node, record.n)));
            Ok(())
        })?;
        keys.push((message.id, own));
    }
    Ok((messages.into_values().collect(), keys))
}

/// Leaves a file that has nothing to erase untouched.
fn rewrite(path: &std::path::Path, messages: &mut BTreeMap<Place, ErasedMessage>) -> Result<()> {
    let mut erase_in = |record: &mut Logged| {
        let (outline, mut is_hit): (Outline, _) = (serde_json::from_slice(&record.bytes)?, false);
        for (room, span) in
            outline.channel_name().iter().flat_map(|room| outline.sequences.iter().map(move |span| (room, span)))
        {
            for (_, message) in
                messages.range_mut((room.clone(), span.first)..=(room.clone(), span.last.max(span.first)))
            {
                message.note(&outline);
                is_hit = true;
            }
        }
        anyhow::Ok(is_hit && record.erasable.take().is_some())
    };
    let mut has_any = false;
    for block in Archive::open(path)? {
        block?.records.iter_mut().try_for_each(|record| erase_in(record).map(|erased| has_any |= erased))?;
    }
    if !has_any {
        return Ok(());
    }
    let archive = Archive::open(path)?;
    let (seals, certificates) = (archive.seals.clone(), archive.certificates.clone());
    let blocks = archive.map(|block| {
        let mut block = block?;
        block.records.iter_mut().try_for_each(|record| erase_in(record).map(drop))?;
        Ok(block)
    });
    archive::write(path, &seals, &certificates, blocks)
}
