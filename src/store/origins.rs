//! Where a message came from, and what was erased or withdrawn of what came from there.

use std::collections::BTreeSet;

use super::{Db, Reached, Result, Tx, TypedKey};
use crate::model::{Hmac, MessageId, Secret};

const WHOLE: &[u8] = &[];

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

    pub fn parts(&self) -> impl Iterator<Item = &[u8]> {
        self.parts.iter().map(Vec::as_slice)
    }

    pub fn takes(&self, key: &[u8]) -> bool {
        let wanted = part_hmac(&self.secret, &self.origin, key);
        self.parts.iter().any(|part| *part == wanted)
    }
}

fn part_hmac(secret: &Secret, origin: &[u8], key: &[u8]) -> Hmac {
    secret.hmac("key at origin", &[origin, key])
}

impl Db<'_> {
    pub fn has_removed_origins(&mut self) -> Result<bool> {
        self.value::<Vec<u8>>("SELECT origin FROM removed_origins LIMIT 1", &[]).map(|found| found.is_some())
    }

    /// Their HMACs, one after the other.
    pub fn origins_of(&mut self, message: MessageId) -> Result<Option<Vec<u8>>> {
        self.value("SELECT hmacs FROM origins WHERE message = $1", &[&message])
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
    pub(super) fn insert_origins(&mut self, id: MessageId, origins: &BTreeSet<String>) -> Result<()> {
        if origins.is_empty() {
            return Ok(());
        }
        let hmacs = origins.iter().map(|origin| self.origin_hmac(origin)).collect::<Result<Vec<_>>>()?;
        self.put_origins(id, &hmacs.concat())
    }

    /// A message that comes again after a restore has a row already.
    pub fn put_origins(&mut self, id: MessageId, hmacs: &[u8]) -> Result<()> {
        let sql = "INSERT INTO origins (message, hmacs) VALUES ($1, $2) ON CONFLICT DO NOTHING";
        self.execute(sql, &[&id, &hmacs]).map(drop)
    }

    pub(super) fn inherit_origins(&mut self, old: MessageId, rest: MessageId) -> Result<()> {
        self.origins_of(old)?.map_or(Ok(()), |hmacs| self.put_origins(rest, &hmacs))?;
        self.execute("DELETE FROM origins WHERE message = $1", &[&old]).map(drop)
    }

    /// Keeps out the originals that a message was made of: what is about `key`, or else all of them.
    pub(super) fn remove_origins(&mut self, reached: &Reached, key: Option<&TypedKey>) -> Result<()> {
        // It only loses a member, whose own source is kept out.
        if key.is_none() && !reached.is_whole {
            return Ok(());
        }
        let hmacs = self.origins_of(reached.message.id)?;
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

    pub(super) fn remove_at(&mut self, origin: &str, part: &[u8]) -> Result<()> {
        let origin = self.origin_hmac(origin)?.to_vec();
        self.add_removed_origin(&RemovedOrigin { origin, part: part.to_vec() })
    }

    pub fn add_removed_origin(&mut self, RemovedOrigin { origin, part }: &RemovedOrigin) -> Result<()> {
        let sql = "INSERT INTO removed_origins (origin, part) VALUES ($1, $2) ON CONFLICT DO NOTHING";
        self.execute(sql, &[origin, part]).map(drop)
    }
}
