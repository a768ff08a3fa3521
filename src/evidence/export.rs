//! Gathering the evidence for one message, and nothing about any other.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};

use super::{
    Bundle, archive,
    block::{Block, stored_certificates},
    bundle::{Exhibit, RECORDS_MAX},
    seal::{Certificates, Seal},
};
use crate::{
    model::{ChannelName, MessageId, NodeId, Outline, Refusal, Sequence},
    store::{LogFilter, LogKey, offline::Reader},
    xroad::ClientId,
};

#[derive(Clone)]
pub struct Export {
    pub message: MessageId,
    /// Only this subscriber's deliveries; a member's id takes in its subsystems.
    pub recipient: Option<ClientId>,
    /// Set when the recipient itself asks, in this room. It gets only what was sent to exactly it.
    pub asked_in: Option<ClientId>,
}

#[derive(Debug, thiserror::Error)]
pub enum Missing {
    #[error("no such message was published here, or it was never sent to that recipient")]
    Message,
    #[error("its newest records are not sealed yet; try again after the next seal")]
    Seal,
}

/// A message's place, as its publish record gives it.
pub(super) type Place = (ChannelName, Sequence);

pub(super) fn place_of(publish: &Outline) -> Option<Place> {
    publish.channel_name().zip(publish.sequences.first().map(|span| span.first)).filter(|_| publish.kind == "publish")
}

/// Calls `each` with the database's records about a message.
pub(super) fn records_about(
    reader: &mut Reader,
    ((name, kind), sequence): &Place,
    mut each: impl FnMut(Outline) -> Result<()>,
) -> Result<()> {
    let filter = LogFilter {
        channel: Some(reader.read(|db| db.named_channel(name, kind))?.id),
        sequence: Some(*sequence),
        ..LogFilter::default()
    };
    let mut next = Some(LogKey::START);
    while let Some(after) = next {
        let records;
        (records, next) = reader.read(|db| db.search_log(filter, after))?;
        for record in records {
            let outline: Outline = serde_json::from_slice(&record.bytes)?;
            if outline.is_about(*sequence) {
                each(outline)?;
            }
        }
    }
    Ok(())
}

impl Export {
    /// Without `archives`, only what is still in the database is found.
    pub fn gather(&self, reader: &mut Reader, archives: Option<&Path>) -> Result<Bundle> {
        let mut gathering = Gathering {
            export: self,
            place: None,
            bundle: Bundle::default(),
            keys: BTreeSet::new(),
            was_sent: false,
            is_emptied: false,
        };
        let mut certificates = reader.read(|db| Ok(stored_certificates(db)))??;
        let publish = reader
            .read(|db| db.publishes_from(self.message, 1))?
            .pop()
            .filter(|record| record.published == Some(self.message));
        gathering.place =
            publish.map(|record| serde_json::from_slice(&record.bytes)).transpose()?.as_ref().and_then(place_of);

        // In a cluster an attempt may be sealed before its publish, so the place is found first.
        let archives = self.archives_since(archives)?;
        for path in &archives {
            if gathering.place.is_none() {
                gathering.place = self.place_in(path).with_context(|| path.display().to_string())?;
            }
        }
        for path in &archives {
            gathering.take_archive(path, &mut certificates).with_context(|| path.display().to_string())?;
        }
        let place = gathering
            .place
            .clone()
            .filter(|((name, kind), _)| self.asked_in.as_ref().is_none_or(|room| room == name && kind.is_room()))
            .ok_or(Missing::Message)?;

        let mut wanted: Vec<(NodeId, u64)> = Vec::new();
        records_about(reader, &place, |record| {
            gathering.note(&record);
            wanted.extend(self.wants(&record).then_some((record.node, record.n)));
            Ok(())
        })?;
        // Before anything else is said, so that nobody learns of a message that it was not sent.
        ensure!(gathering.was_sent || self.recipient.is_none(), Missing::Message);
        let mut covered = (NodeId::default(), 0..=0);
        for (node, n) in wanted {
            if covered.0 != node || !covered.1.contains(&n) {
                let seal = reader.read(|db| db.seal_over(node, n))?.ok_or(Missing::Seal)?;
                covered = (node, seal.first..=seal.last);
                if !gathering.bundle.seals.contains_key(&seal.number) {
                    gathering.take(reader.read(|db| Block::load(db, seal))?)?;
                }
            }
        }

        let Gathering { mut bundle, keys, .. } = gathering;
        certificates.retain(|key_id, _| keys.contains(key_id));
        bundle.certificates = certificates;
        bundle.body = reader.read(|db| db.body(self.message))?;
        if let Some((room, recipient)) = self.asked_in.as_ref().zip(self.recipient.as_ref()) {
            // What it was sent stays provable, but the body is not handed out anew once its access has ended.
            let may_read = reader.read(|db| db.room(room).and_then(|room| db.floor_of(&room, recipient)))?;
            bundle.body.take_if(|_| may_read.is_none_or(|floor| floor >= place.1));
        }
        Ok(bundle)
    }

    /// Leaves out the files that were written before the message existed.
    fn archives_since(&self, folder: Option<&Path>) -> Result<Vec<PathBuf>> {
        let made = self.message.get_timestamp().map_or(0, |made| made.to_unix().0);
        let since = UNIX_EPOCH + Duration::from_secs(made.saturating_sub(86_400));
        let mut paths = folder.map(archive::list).transpose()?.unwrap_or_default();
        paths.retain(|path| !path.metadata().and_then(|file| file.modified()).is_ok_and(|written| written < since));
        Ok(paths)
    }

    fn place_in(&self, path: &Path) -> Result<Option<Place>> {
        for block in archive::Archive::open(path)? {
            for logged in block?.records {
                let record: Outline = serde_json::from_slice(&logged.bytes)?;
                if let Some(place) = place_of(&record).filter(|_| record.message_id == Some(self.message)) {
                    return Ok(Some(place));
                }
            }
        }
        Ok(None)
    }

    fn wants(&self, record: &Outline) -> bool {
        let is_recipients = |recipient: &ClientId| {
            record
                .client
                .as_ref()
                .is_some_and(|client| client == recipient || (self.asked_in.is_none() && recipient.covers(client)))
        };
        match record.kind.as_str() {
            // After a restore, another message may have had the same number.
            _ if record.message_id.is_some_and(|other| other != self.message) => false,
            "publish" | "origin" | "withdraw" | "erase" => true,
            "attempt" | "outcome" | "ack" | "dead_letter" => self.recipient.as_ref().is_none_or(is_recipients),
            _ => false,
        }
    }
}

struct Gathering<'a> {
    export: &'a Export,
    place: Option<Place>,
    bundle: Bundle,
    keys: BTreeSet<String>,
    was_sent: bool,
    is_emptied: bool,
}

impl Gathering<'_> {
    /// Whoever was sent only a tombstone must not learn from here what the message was about.
    fn note(&mut self, record: &Outline) {
        self.is_emptied |= record.empties_message();
        self.was_sent |= record.kind == "attempt" && !self.is_emptied && self.export.wants(record);
    }

    fn take_archive(&mut self, path: &Path, certificates: &mut Certificates) -> Result<()> {
        let mut archive = archive::Archive::open(path)?;
        certificates.extend(std::mem::take(&mut archive.certificates));
        archive.try_for_each(|block| self.take(block?))
    }

    fn take(&mut self, block: Block) -> Result<()> {
        let (seal, mut tree) = (Seal::parse(&block.seal)?, None);
        for (index, logged) in block.records.iter().enumerate() {
            let record: Outline = serde_json::from_slice(&logged.bytes)?;
            let is_about = self.place.as_ref().is_some_and(|(channel, sequence)| {
                record.is_about(*sequence) && record.channel_name().as_ref() == Some(channel)
            });
            if !is_about || !self.export.wants(&record) {
                continue;
            }
            ensure!(
                self.bundle.exhibits.len() < RECORDS_MAX,
                Refusal::Conflict(format!("it has over {RECORDS_MAX} records; export it for one recipient"))
            );
            let tree = tree.get_or_insert_with(|| block.tree());
            ensure!(
                tree.root() == seal.statement.root,
                "the records of seal {} have changed; run `messageroom log verify`",
                seal.statement.number
            );
            // A reply may quote the other messages of a batch.
            let erasable = logged.erasable.clone().filter(|_| record.kind != "outcome" || record.message_id.is_some());
            self.note(&record);
            self.keys.extend(record.key_id);
            self.bundle.exhibits.push(Exhibit {
                record: String::from_utf8(logged.bytes.clone())?,
                erasable: erasable.map(String::from_utf8).transpose()?,
                seal: seal.statement.number,
                path: tree.path(index),
            });
        }
        if tree.is_some() {
            self.keys.extend(seal.signatures.into_iter().map(|signature| signature.key_id));
            self.bundle.tokens.extend(block.token.map(|token| (seal.statement.number, token)));
            self.bundle.seals.insert(seal.statement.number, block.seal);
        }
        Ok(())
    }
}
