//! Removing a person's data from our files for good, while the seals still verify.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    path::Path,
    sync::Arc,
};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::{
    Evidence,
    catalogue::{Catalogue, Gap, Selection},
    search::{read_file, sort_as_written},
};
use crate::{
    model::{
        Address, ChannelKind, Heading, MessageId, Refusal, Sequence, codec, disclosure::Disclosure,
        history::MessageHistory,
    },
    protocol::xroad::ClientId,
    store::{self, Db, FoundBy, LogFilter, LogKey, Placed, ServerAdministrator, TypedKey, offline::Reader},
};

/// So that publishers are not held up.
const MESSAGES_PER_COMMIT: usize = 100;

/// Whose data to erase: one message, or every message with a key.
#[derive(Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Whom {
    pub message: Option<MessageId>,
    pub key: Option<String>,
    pub room: Option<ClientId>,
    /// Only tell what would be erased.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize, schemars::JsonSchema)]
pub struct Erased {
    pub messages: Vec<ErasedMessage>,
    /// How many clients' lists of followed keys had the key. Restrictions keep it, as an HMAC.
    #[serde(default)]
    pub followed_lists: usize,
    /// Who was sent these messages, and why. This stays known after the erasure.
    #[serde(default)]
    pub disclosures: Vec<Disclosure>,
    /// Copies that somebody else must see to.
    pub beyond_reach: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize, schemars::JsonSchema)]
pub struct ErasedMessage {
    pub id: MessageId,
    pub room: ClientId,
    #[serde(default, skip_serializing_if = "ChannelKind::is_room")]
    pub channel: ChannelKind,
    pub sequence: Sequence,
    /// Everyone that it was sent to, and whether it is known to have arrived.
    pub recipients: BTreeMap<ClientId, bool>,
}

impl Erased {
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty() && self.followed_lists == 0
    }
}

impl Whom {
    fn found_by(&self) -> FoundBy {
        match (self.key.clone().map(TypedKey), &self.room) {
            (None, _) => FoundBy::Id,
            (Some(key), None) => FoundBy::Key(key),
            (Some(key), Some(_)) => FoundBy::KeyInRoom(key),
        }
    }

    /// The messages that it names itself, without what was made of them.
    fn find(&self, db: &mut Db<'_>) -> store::Result<Vec<MessageId>> {
        let mut ids = match (self.message, &self.key) {
            (Some(id), None) => db.related_to(id)?,
            (None, Some(key)) => db.messages_with_key(&TypedKey(key.clone()))?,
            _ => return Err(Refusal::Invalid("give either `message` or `key`".into()).into()),
        };
        let Some(room) = &self.room else { return Ok(ids) };
        let channels: Vec<_> = db.all_channels()?.into_iter().filter(|channel| channel.name == *room).collect();
        if channels.is_empty() {
            return Err(Refusal::NoRoom(room.clone()).into());
        }
        for id in std::mem::take(&mut ids) {
            let is_there = |message: &Heading| channels.iter().any(|channel| channel.id == message.channel);
            ids.extend(db.find_message(id)?.or(db.undone_message(id)?).filter(is_there).map(|message| message.id));
        }
        Ok(ids)
    }

    /// What `erased` and their copies were before a restore. Whoever received that has it still.
    fn find_undone(&self, db: &mut Db<'_>, erased: &[MessageId]) -> store::Result<Vec<Placed>> {
        let mut undone = db.undone_copies(erased)?;
        for id in erased {
            undone.extend(db.former_places(*id)?);
        }
        if let Some(id) = self.message.filter(|id| erased.contains(id)) {
            undone.extend(db.undone_holders(id)?);
        }
        if let Some(key) = &self.key {
            let about_key: HashSet<_> = db.messages_ever_with_key(&TypedKey(key.clone()))?.into_iter().collect();
            undone.retain(|message| about_key.contains(message));
        }
        Ok(undone)
    }
}

impl Evidence {
    /// It is safe to repeat.
    pub async fn erase(self: Arc<Self>, operator: ServerAdministrator, whom: Whom) -> store::Result<Erased> {
        // Its own task, so that it is finished even if the operator hangs up.
        let erased = tokio::spawn(async move { self.erase_everywhere(&operator, whom).await });
        erased.await.map_err(anyhow::Error::from).flatten().map_err(|error| match error.downcast() {
            Ok(store::Error::Refused(refusal)) => refusal.into(),
            Ok(error) => error,
            Err(error) => Refusal::Conflict(format!("{error:#}; fix that, then erase again")).into(),
        })
    }

    async fn erase_everywhere(&self, operator: &ServerAdministrator, whom: Whom) -> Result<Erased> {
        let _alone = self.archives.lock().await;
        let folder = self.settings.load().archive_dir.clone();
        let mut failures = self.index().await?;
        self.extract_undone().await?;
        let messages = self.empty_messages(operator, &whom).await?;
        let followed_lists = self.unfollow(operator, &whom).await?;
        let leftovers = if whom.dry_run {
            // It shows who was told of a person.
            self.store.log_act(operator, "erase_dry_run", Some(format!("{} message(s)", messages.len()))).await?;
            self.store.describe_old_copies().await?
        } else {
            self.redact_database().await?;
            failures.extend(self.redact_archives().await?);
            self.store.remove_leftovers().await?
        };
        if let Some(error) = failures.into_iter().next() {
            return Err(error.context("an archive may still hold what the database no longer does"));
        }

        let mut placed: HashSet<_> = messages.iter().cloned().map(Placed::from).collect();
        let (wanted, ids) = (whom.clone(), Vec::from_iter(messages.iter().map(|message| message.id)));
        placed.extend(self.store.read_aside(move |db| wanted.find_undone(db, &ids)).await?);
        let location = self.location.clone();
        let report = spawn_blocking(move || report(&mut Reader::open(&location)?, &folder, messages));
        let mut erased = Erased { followed_lists, ..report.await?? };
        match self.disclosures_of(&Vec::from_iter(placed)).await {
            Ok(disclosures) => erased.disclosures = disclosures,
            // That there are too many to list must not keep anyone from being erased.
            Err(store::Error::Refused(_)) => {
                erased.beyond_reach.push("more disclosures than can be listed; see `messageroom disclosures`".into());
            }
            Err(error) => return Err(error.into()),
        }
        if let Some(id) = whom.message
            && self.store.read(move |db| db.has_unnamed_sources(id)).await?
        {
            erased.beyond_reach.push(format!("the messages from which a bridge made {id}, unless you erase them too"));
        }
        if !erased.is_empty() {
            erased.beyond_reach.extend(self.beyond_reach());
        }
        // An old copy may hold messages that this database never had.
        erased.beyond_reach.extend(leftovers);
        if !self.store.read(|db| db.unreleased_restores()).await?.is_empty() {
            let to_come = "what publishers and the held bridges have yet to bring since the restore; erase again then";
            erased.beyond_reach.push(to_come.into());
        }
        Ok(erased)
    }

    /// Takes the bodies, or in a dry run only finds them. After this no new attempt holds one.
    async fn empty_messages(&self, operator: &ServerAdministrator, whom: &Whom) -> store::Result<Vec<Heading>> {
        let wanted = whom.clone();
        let roots = self.store.read_aside(move |db| wanted.find(db)).await?;
        let mut seen = HashSet::new();
        let mut messages = Vec::new();
        for roots in roots.chunks(MESSAGES_PER_COMMIT) {
            let roots: Vec<_> = roots.iter().copied().filter(|id| !seen.contains(id)).collect();
            let found_by = whom.found_by();
            let found = if whom.dry_run {
                self.store.read_aside(move |db| db.would_erase(&roots, &found_by)).await?
            } else {
                self.store.write_as(operator, move |tx| tx.erase(&roots, &found_by)).await?
            };
            messages.extend(found.into_iter().filter(|message| seen.insert(message.id)));
        }
        Ok(messages)
    }

    /// Takes the key off the lists that have it, or in a dry run only counts them.
    async fn unfollow(&self, operator: &ServerAdministrator, whom: &Whom) -> store::Result<usize> {
        let Some(key) = whom.key.clone().map(TypedKey) else { return Ok(0) };
        let room = whom.room.clone();
        if whom.dry_run {
            return self.store.read_aside(move |db| db.count_lists_with(&key, room.as_ref())).await;
        }
        self.store.write_as(operator, move |tx| tx.forget_followed_key(&key, room.as_ref())).await
    }

    fn beyond_reach(&self) -> Vec<String> {
        let mut copies = [
            "what the recipients have stored",
            "the message logs of our Security Server and theirs",
            "backups",
            "archives that were copied elsewhere",
        ]
        .map(String::from)
        .to_vec();
        copies.extend(
            self.store.is_shared().then(|| "PostgreSQL's dead rows until it vacuums, its WAL and its standbys".into()),
        );
        copies
    }
}

/// Who got each message, and what is left of it that this erasure could not reach.
fn report(reader: &mut Reader, folder: &Path, messages: Vec<Heading>) -> Result<Erased> {
    let ids: HashSet<_> = messages.iter().map(|message| message.id).collect();
    let mut sources = BTreeSet::new();
    let mut histories = Histories::new();
    let selection = reader.read(|db| Catalogue::of_messages(db, &messages))?.select(Some(folder))?;
    // A file that left before it was indexed may hold messages with the key, which nothing else knows of.
    let unindexed = reader.read(Catalogue::of_unknown)?.select(Some(folder))?.missing;
    for message in messages {
        let (channel, its_sources) =
            reader.read(|db| Ok((db.channel(message.channel)?, db.sources_of(message.id)?)))?;
        if let [source] = its_sources[..]
            && !ids.contains(&source)
            && !reader.read(|db| db.is_erased(source))?
        {
            sources.insert(source);
        }
        let address = ((channel.name, channel.kind), message.sequence);
        histories.entry(address).or_default().push(MessageHistory::new(message));
    }
    read_histories(reader, &selection, &mut histories)?;

    let mut messages = Vec::new();
    for (((room, channel), sequence), histories) in histories {
        for history in histories {
            let message = history.message();
            let mut all = reader.read(|db| db.undone_histories(message))?;
            let id = message.id;
            // If a restore took it away, the log tells of another message at its sequence.
            all.extend(reader.read(|db| db.undone_message(id))?.is_none().then_some(history));
            let mut recipients = BTreeMap::new();
            for delivery in all.iter().flat_map(MessageHistory::sent) {
                *recipients.entry(delivery.subscriber.clone()).or_default() |= delivery.delivered.is_some();
            }
            messages.push(ErasedMessage { id, room: room.clone(), channel: channel.clone(), sequence, recipients });
        }
    }
    let absent = selection.missing.iter().filter(|gap| !unindexed.contains(gap)).map(|gap: &Gap| {
        format!("{gap}, until their archive is back in {}; it may name more recipients", folder.display())
    });
    let unsearched = unindexed.iter().map(|gap| {
        format!("{gap}, which were not searched; put their archive in {} and erase again", folder.display())
    });
    let sources = sources
        .iter()
        .map(|source| format!("message {source}, from which one of these was made, unless you erase it too"));
    let beyond_reach = sources.chain(absent).chain(unsearched).collect();
    Ok(Erased { messages, followed_lists: 0, disclosures: Vec::new(), beyond_reach })
}

type Histories = BTreeMap<Address, Vec<MessageHistory>>;

/// Each archive is read once, however many messages it is about.
fn read_histories(reader: &mut Reader, archives: &Selection, histories: &mut Histories) -> Result<()> {
    for file in &archives.files {
        read_file(file, |_, _, entry| {
            let Some(channel) = entry.record.channel_name() else { return Ok(()) };
            for span in &entry.record.sequences {
                let range = (channel.clone(), span.first)..=(channel.clone(), span.last.max(span.first));
                histories.range_mut(range).flat_map(|(_, all)| all).for_each(|history| {
                    history.enter(&entry);
                });
            }
            Ok(())
        })?;
    }
    for history in histories.values_mut().flatten() {
        let filter = LogFilter::about(history.message().channel, history.message().sequence);
        let mut next = Some(LogKey::START);
        while let Some(after) = next {
            let mut records;
            (records, next) = reader.read(|db| db.search_log(filter, after))?;
            sort_as_written(&mut records);
            records.iter().filter_map(|record| codec::decode(&record.bytes).ok()).for_each(|entry| {
                history.enter(&entry);
            });
        }
    }
    Ok(())
}
