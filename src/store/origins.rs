//! Where a message came from, and what was erased or withdrawn of what came from there.

use std::collections::{BTreeSet, HashSet};

use super::{Db, Reached, Result, Tx, TypedKey};
use crate::{
    model::{Cut, Hmac, MessageId, Secret},
    protocol::xroad::ClientId,
};

const WHOLE: &[u8] = &[];

/// Into one room. What is kept out on this route may still come on another.
#[derive(Clone, PartialEq, Eq)]
pub struct Route(String);

impl Route {
    pub fn between(from: &ClientId, into: &ClientId) -> Self {
        Self(format!("{from} {into}"))
    }

    /// An original from outside is named after its bridge already.
    pub fn inward(into: &ClientId) -> Self {
        Self(into.to_string())
    }

    pub(super) fn origin(&self, original: &Hmac) -> String {
        format!("{} {}", self.0, hex::encode(original))
    }

    /// Stands for some part of `whole`.
    pub(super) fn origin_of_parts(&self, whole: &Hmac) -> String {
        format!("{} parts", self.origin(whole))
    }

    pub(super) fn origin_of_cut(&self, [whole, way]: &[Hmac; 2]) -> String {
        format!("{} {}", self.origin(whole), hex::encode(way))
    }
}

/// The originals that a bridge made a message of. They are HMACs, since a part's id follows from its content.
#[derive(Clone)]
pub struct Origins {
    pub(super) route: Route,
    pub(super) originals: BTreeSet<Hmac>,
    /// Each whole that one of them was cut from, and in which way.
    pub(super) cuts: BTreeSet<[Hmac; 2]>,
}

impl Origins {
    /// Whether it has one of `originals`, or a part of one.
    pub(super) fn has_any_of(&self, originals: &HashSet<Hmac>) -> bool {
        self.lineage().any(|own| originals.contains(own))
    }

    pub(super) fn lineage(&self) -> impl Iterator<Item = &Hmac> {
        self.originals.iter().chain(self.cuts.iter().map(|[whole, _]| whole))
    }

    fn each(&self) -> impl Iterator<Item = String> {
        let of_cut = |cut @ [whole, _]: &[Hmac; 2]| [self.route.origin_of_parts(whole), self.route.origin_of_cut(cut)];
        self.originals.iter().map(|original| self.route.origin(original)).chain(self.cuts.iter().flat_map(of_cut))
    }
}

#[derive(Clone)]
pub struct RemovedOrigin {
    pub(super) origin: Vec<u8>,
    pub(super) part: Vec<u8>,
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

pub(super) fn original_hmac(secret: &Secret, original: MessageId) -> Hmac {
    secret.hmac("original", &[original.0.as_bytes()])
}

pub(super) fn cut_hmacs(secret: &Secret, Cut { whole, way }: &Cut) -> [Hmac; 2] {
    [original_hmac(secret, *whole), secret.hmac("way of a cut", &[way.as_bytes()])]
}

fn part_hmac(secret: &Secret, origin: &[u8], key: &[u8]) -> Hmac {
    secret.hmac("key at origin", &[origin, key])
}

impl Db<'_> {
    pub fn has_removed_origins(&mut self) -> Result<bool> {
        self.value::<Vec<u8>>("SELECT origin FROM removed_origins LIMIT 1", &[]).map(|found| found.is_some())
    }

    pub(super) fn origins_of(&mut self, message: MessageId) -> Result<Option<Origins>> {
        self.one("SELECT route, originals, cuts FROM origins WHERE message = $1", &[&message], |row| {
            Ok(Origins {
                route: Route(row.take()?),
                originals: row.take::<&[u8]>()?.as_chunks().0.iter().copied().collect(),
                cuts: row.take::<&[u8]>()?.as_chunks().0.as_chunks().0.iter().copied().collect(),
            })
        })
    }

    /// Whether all that a bridge made the message of has been removed on its route.
    pub(super) fn is_kept_out(&mut self, message: MessageId) -> Result<bool> {
        let Some(Origins { route, originals, .. }) = self.origins_of(message)? else { return Ok(false) };
        for original in &originals {
            if !self.removal_at(&route.origin(original))?.is_some_and(|removal| removal.is_whole()) {
                return Ok(false);
            }
        }
        Ok(true)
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

    pub(super) fn origin_hmac(&mut self, origin: &str) -> Result<Hmac> {
        self.hmac("origin", &[origin.as_bytes()])
    }
}

impl Tx<'_> {
    /// A message that comes again after a restore has a row already.
    pub(super) fn put_origins(&mut self, id: MessageId, Origins { route, originals, cuts }: &Origins) -> Result<()> {
        let originals: Vec<u8> = originals.iter().flatten().copied().collect();
        let cuts: Vec<u8> = cuts.iter().flatten().flatten().copied().collect();
        self.execute(
            "INSERT INTO origins (message, route, originals, cuts) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
            &[&id, &route.0, &originals, &cuts],
        )
        .map(drop)
    }

    /// Keeps out the originals that a message was made of: what is about `key`, or else all of them.
    pub(super) fn remove_origins(&mut self, reached: &Reached, key: Option<&TypedKey>) -> Result<()> {
        // It only loses a member, whose own source is kept out.
        if key.is_none() && !reached.is_whole {
            return Ok(());
        }
        let Some(origins) = self.origins_of(reached.message.id)? else { return Ok(()) };
        let mut spellings: Vec<_> = key.into_iter().flat_map(TypedKey::spellings).collect();
        spellings.dedup();
        for origin in origins.each() {
            let origin = self.origin_hmac(&origin)?;
            if key.is_none() {
                self.add_removed_origin(&RemovedOrigin { origin: origin.to_vec(), part: WHOLE.to_vec() })?;
            }
            for spelling in &spellings {
                let part = part_hmac(self.secret()?, &origin, spelling).to_vec();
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
