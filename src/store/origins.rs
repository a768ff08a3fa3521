//! Keeping out what was erased or withdrawn, when a broker's log is read again.
//!
//! A message's id does that for one record. But records may be grouped otherwise the next time, and a batch of events
//! may have lost only one person, so for those each record's place is noted.

use super::{Db, Reached, Result, Tx, TypedKey};
use crate::model::{Channel, Draft, Hmac, MessageId, Secret, aggregate, cloud_event, key_bytes};

const WHOLE: &[u8] = &[];

/// Where in a broker's log a message was read.
#[derive(Clone, Default)]
pub struct Provenance {
    /// The same whenever the same message is made of the same records. `None` if they cannot be read again.
    pub seed: Option<String>,
    /// Those of the records that are wholly in it.
    pub origins: Vec<String>,
}

#[derive(Clone)]
pub struct RemovedOrigin {
    origin: Vec<u8>,
    part: Vec<u8>,
}

/// What was erased or withdrawn at one origin.
pub(super) struct Removal {
    origin: Hmac,
    parts: Vec<Vec<u8>>,
    secret: Secret,
}

impl Removal {
    pub fn is_whole(&self) -> bool {
        self.parts.iter().any(|part| part == WHOLE)
    }

    pub fn takes(&self, key: &[u8]) -> bool {
        let wanted = part_hmac(&self.secret, &self.origin, key);
        self.parts.iter().any(|part| *part == wanted)
    }

    /// What is left of the record there. `None` if nothing is.
    fn rest_of(&self, record: &Draft) -> Option<Draft> {
        let is_erased = |key: &str| self.takes(&key_bytes(key));
        if self.is_whole() {
            None
        } else if cloud_event::keys_of(&record.envelope, &record.body).iter().any(|key| is_erased(key)) {
            aggregate::batch_without(&record.envelope, &record.body, &is_erased)
        } else {
            Some(record.clone())
        }
    }
}

fn part_hmac(secret: &Secret, origin: &[u8], key: &[u8]) -> Hmac {
    secret.hmac("key at origin", &[origin, key])
}

impl Db<'_> {
    pub fn has_removed_origins(&mut self) -> Result<bool> {
        self.value::<Vec<u8>>("SELECT origin FROM removed_origins LIMIT 1", &[]).map(|found| found.is_some())
    }

    /// What is left of the record at `origin`. `None` if nothing is.
    pub fn rest_of_record(&mut self, origin: &str, record: Draft) -> Result<Option<Draft>> {
        Ok(match self.removal_at(origin)? {
            Some(removal) => removal.rest_of(&record),
            None => Some(record),
        })
    }

    pub(super) fn removal_at(&mut self, origin: &str) -> Result<Option<Removal>> {
        let origin = self.origin_hmac(origin)?;
        let parts = self.all("SELECT part FROM removed_origins WHERE origin = $1", &[&origin], |row| row.take())?;
        if parts.is_empty() { Ok(None) } else { Ok(Some(Removal { origin, parts, secret: self.secret()?.clone() })) }
    }

    pub(super) fn removed_origins(&mut self) -> Result<Vec<RemovedOrigin>> {
        self.all("SELECT origin, part FROM removed_origins", &[], |row| {
            Ok(RemovedOrigin { origin: row.take()?, part: row.take()? })
        })
    }

    fn origin_hmac(&mut self, origin: &str) -> Result<Hmac> {
        self.hmac("origin", &[origin.as_bytes()])
    }
}

impl Tx<'_> {
    pub(super) fn note_origins(&mut self, into: &Channel, id: MessageId, draft: &Draft, of: &Provenance) -> Result<()> {
        // A dead letter may be let into the room the next time, and then has another id.
        if into.kind.is_room() && !aggregate::holds_several(&draft.envelope) {
            return Ok(());
        }
        self.insert_origins(id, &of.origins)
    }

    pub(super) fn insert_origins(&mut self, id: MessageId, origins: &[String]) -> Result<()> {
        if origins.is_empty() {
            return Ok(());
        }
        let hmacs = origins.iter().map(|origin| self.origin_hmac(origin)).collect::<Result<Vec<_>>>()?;
        self.execute("INSERT INTO origins (message, hmacs) VALUES ($1, $2)", &[&id, &hmacs.concat()]).map(drop)
    }

    pub(super) fn inherit_origins(&mut self, old: MessageId, rest: MessageId) -> Result<()> {
        self.execute("UPDATE origins SET message = $2 WHERE message = $1", &[&old, &rest]).map(drop)
    }

    /// Keeps out the records that a message was made of: what is about `key`, or else all of them.
    pub(super) fn remove_origins(&mut self, reached: &Reached, key: Option<&TypedKey>) -> Result<()> {
        // It only loses a member, whose own source is kept out.
        if key.is_none() && !reached.is_whole {
            return Ok(());
        }
        let message = reached.message.id;
        let hmacs = self.value::<Vec<u8>>("SELECT hmacs FROM origins WHERE message = $1", &[&message])?;
        let mut spellings: Vec<_> = key.into_iter().flat_map(TypedKey::spellings).collect();
        spellings.dedup();
        for origin in hmacs.unwrap_or_default().chunks(size_of::<Hmac>()) {
            if key.is_none() {
                self.add_removed_origin(&RemovedOrigin { origin: origin.to_vec(), part: WHOLE.to_vec() })?;
            }
            for spelling in &spellings {
                let part = part_hmac(self.secret()?, origin, spelling).to_vec();
                self.add_removed_origin(&RemovedOrigin { origin: origin.to_vec(), part })?;
            }
        }
        Ok(())
    }

    pub fn add_removed_origin(&mut self, RemovedOrigin { origin, part }: &RemovedOrigin) -> Result<()> {
        let sql = "INSERT INTO removed_origins (origin, part) VALUES ($1, $2) ON CONFLICT DO NOTHING";
        self.execute(sql, &[origin, part]).map(drop)
    }
}
