//! Reading what was taken away in the database that a restore replaced.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::{
    Db, Error, Location, RemovedOrigin, Restore, Result, Store, Unlock, disclosures::keyed_messages, high_water::Mark,
    offline::Reader,
};
use crate::model::{ChannelId, CursorRow, Draft, Hmac, MessageId, Timestamp, grants::RoomGrants};

/// What happened after a backup, as far as the replaced databases tell.
#[derive(Default)]
pub struct Replaced {
    /// Each before what was made of it.
    pub erased: Vec<MessageId>,
    pub withdrawn: Vec<MessageId>,
    /// By the id of an aggregate or a batch that lost members.
    pub rests: HashMap<MessageId, Rest>,
    pub removed_origins: Vec<RemovedOrigin>,
    pub revoked_keys: Vec<(String, Timestamp)>,
    /// Of each one that went on from the backup. Another says nothing by lacking a subscriber.
    pub access: Vec<LaterAccess>,
    /// Every one that could be read, for its lists of keys.
    pub files: Vec<LaterFile>,
    /// Why this may not be all.
    pub gap: Option<String>,
}

/// Where the other people's part of a message is stored.
#[derive(Clone)]
pub struct Rest {
    file: PathBuf,
    unlock: Unlock,
    channel: ChannelId,
    id: MessageId,
}

impl Rest {
    pub async fn read(self) -> Result<Draft> {
        let read = spawn_blocking(move || {
            let mut reader =
                Reader::open_file(&self.file, &self.unlock).map_err(|error| Error::Failed(format!("{error:#}")))?;
            reader.read(|db| {
                let envelope = db.message(self.channel, self.id)?.envelope;
                Ok(Draft { envelope, body: db.body(self.id)?.unwrap_or_default().into(), idempotency_key: None })
            })
        });
        read.await.map_err(|error| Error::Failed(error.to_string()))?
    }
}

/// A replaced database, for what is too large to read at once.
pub struct LaterFile {
    path: PathBuf,
    unlock: Unlock,
    /// Whether it went on from the backup.
    pub goes_on: bool,
}

#[derive(Clone)]
pub struct LaterReader(Arc<Mutex<Reader>>);

impl LaterFile {
    pub async fn open(&self) -> Result<LaterReader> {
        let path = self.path.clone();
        let unlock = self.unlock.clone();
        let opened =
            spawn_blocking(move || Reader::open_file(&path, &unlock)).await.map_err(anyhow::Error::from).flatten();
        Ok(LaterReader(Arc::new(Mutex::new(opened.map_err(|error| Error::Failed(format!("{error:#}")))?))))
    }
}

impl LaterReader {
    pub async fn read<T, F>(&self, operation: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&mut Db<'_>) -> Result<T> + Send + 'static,
    {
        let reader = self.0.clone();
        spawn_blocking(move || reader.lock().read(operation)).await.map_err(|error| Error::Failed(error.to_string()))?
    }
}

pub struct LaterAccess {
    /// By room.
    pub grants: HashMap<ChannelId, RoomGrants>,
    pub cursors: Vec<CursorRow>,
    pub token_hashes: HashSet<Vec<u8>>,
}

impl Store {
    pub async fn read_replaced(&self, restore: &Restore) -> Result<Replaced> {
        let location = self.location();
        let first = restore.replaced.clone();
        let restore = restore.clone();
        let backup = self.read(move |db| db.marks_before(&restore)).await?;
        let read = spawn_blocking(move || read_chain(&location, first, &backup));
        read.await.map_err(|error| Error::Failed(error.to_string()))
    }
}

/// The replaced database may itself have been restored a moment before, so its own replaced one is read too.
fn read_chain(Location { state_dir, unlock, .. }: &Location, first: Option<String>, backup: &[Mark]) -> Replaced {
    let mut replaced = Replaced::default();
    let mut waiting = vec![first];
    let mut seen = HashSet::new();
    while let Some(name) = waiting.pop() {
        let Some(name) = name else {
            replaced.gap = Some("no copy of the newer database was kept".into());
            continue;
        };
        if !seen.insert(name.clone()) {
            continue;
        }
        let file = state_dir.join(&name);
        match Reader::open_file(&file, unlock)
            .and_then(|mut reader| Ok(reader.read(|db| replaced.add(db, &file, backup))?))
        {
            Ok(earlier) => waiting.extend(earlier),
            Err(_) if !file.exists() => {
                replaced.gap = Some(format!("there was no database to replace, or its copy {name} was deleted"));
            }
            Err(error) => {
                replaced.gap = Some(format!("the replaced database {name} cannot be read ({})", error.root_cause()));
            }
        }
    }
    if replaced.access.is_empty() {
        replaced.gap.get_or_insert_with(|| "the replaced database does not go on from the backup".into());
    }
    replaced
}

impl Replaced {
    /// Returns the files that must be read as well.
    fn add(&mut self, db: &mut Db<'_>, file: &Path, backup: &[Mark]) -> Result<Vec<Option<String>>> {
        self.erased.extend(db.erased_ids()?);
        self.withdrawn.extend(db.withdrawn_ids()?);
        for (old, rest) in db.rests(file)? {
            // The newest database is read first.
            self.rests.entry(old).or_insert(rest);
        }
        self.removed_origins.extend(db.removed_origins()?);
        self.revoked_keys.extend(db.revocations()?);
        let goes_on = db.has_reached(backup)?;
        self.files.push(LaterFile { path: file.to_owned(), unlock: Unlock::Open(db.vault.clone()), goes_on });
        if goes_on {
            self.access.push(db.later_access()?);
        }
        let restores = db.unreleased_restores()?.into_iter();
        Ok(restores.filter(|it| it.brought_back.is_some() || !goes_on).map(|it| it.replaced).collect())
    }
}

impl Db<'_> {
    fn erased_ids(&mut self) -> Result<Vec<MessageId>> {
        self.all("SELECT message FROM erasures ORDER BY number", &[], |row| row.take())
    }

    /// Only a room's: a bridge also empties its hidden copy of what it has handed on, which must now go again.
    pub fn withdrawn_ids(&mut self) -> Result<Vec<MessageId>> {
        const IN_ROOM: &str = "channel IN (SELECT id FROM channels WHERE kind = 'room')";
        const ONLY_ERASED: &str = "(SELECT message FROM erasures WHERE can_be_withdrawn = 1)";
        let sql = format!(
            "SELECT id, published FROM messages WHERE body IS NULL AND {IN_ROOM} AND id NOT IN {ONLY_ERASED} UNION ALL
             SELECT message, published FROM expired_messages
             WHERE withdrawn = 1 AND {IN_ROOM} AND message NOT IN {ONLY_ERASED} ORDER BY 2"
        );
        let mut whole = Vec::new();
        for id in self.all(&sql, &[], |row| row.take())? {
            // An aggregate loses a member again when that member's source is withdrawn.
            if !self.has_rest(id)? {
                whole.push(id);
            }
        }
        Ok(whole)
    }

    /// The keys of all that was erased or withdrawn, less those that are still in what is left of it.
    pub fn removed_keys(&mut self) -> Result<Vec<(MessageId, Hmac)>> {
        let removed = keyed_messages(
            "k.message IN (SELECT message FROM erasures UNION SELECT id FROM messages WHERE body IS NULL
                           UNION SELECT message FROM expired_messages WHERE withdrawn = 1)",
        );
        let sql = format!(
            "SELECT removed.id, removed.hmac FROM ({removed}) removed WHERE NOT EXISTS (
                 SELECT 1 FROM messages rest JOIN message_keys kept ON kept.message = rest.id
                 WHERE rest.channel = removed.channel AND rest.sequence = removed.sequence AND rest.body IS NOT NULL
                 AND kept.hmac = removed.hmac)"
        );
        self.all(&sql, &[], |row| Ok((row.take()?, row.take()?)))
    }

    fn rests(&mut self, file: &Path) -> Result<Vec<(MessageId, Rest)>> {
        let unlock = Unlock::Open(self.vault.clone());
        self.all(
            "SELECT e.message, m.channel, m.id FROM expired_messages e
             JOIN messages m ON m.channel = e.channel AND m.sequence = e.sequence AND m.published = e.published
             WHERE e.withdrawn = 1 AND m.body IS NOT NULL",
            &[],
            |row| {
                Ok((
                    row.take()?,
                    Rest { file: file.to_owned(), unlock: unlock.clone(), channel: row.take()?, id: row.take()? },
                ))
            },
        )
    }

    fn later_access(&mut self) -> Result<LaterAccess> {
        let token_hashes = self.token_hashes()?.into_iter().map(|(_, hash)| hash).collect();
        let mut access = LaterAccess { grants: HashMap::new(), cursors: Vec::new(), token_hashes };
        for room in self.channels()? {
            access.grants.insert(room.id, self.room_grants(&room)?);
        }
        for channel in self.all_channels()? {
            access.cursors.extend(self.cursors_in(channel.id)?);
        }
        Ok(access)
    }
}
