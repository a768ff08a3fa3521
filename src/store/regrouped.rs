//! After a restore, a bridge may put the same originals into other messages than before. Removing one of those, old or
//! new, must reach the others. The `holders` table finds them, and lists only originals that a restore has taken away.

use std::collections::BTreeSet;

use super::{Db, Placed, RemovedOrigin, Result, Tx, origins::Origins};
use crate::model::{MessageId, Refusal};

const UNCUT: &[u8] = &[];

/// What is needed to remove a message after a restore has taken it away.
pub struct Lineage {
    message: MessageId,
    origins: Option<Origins>,
    /// Its idempotency key, or those of what it was made of.
    keys: Vec<RemovedOrigin>,
}

impl Lineage {
    pub fn rows(&self) -> usize {
        self.keys.len() + self.origins.as_ref().map_or(0, |origins| origins.lineage().count())
    }
}

impl Db<'_> {
    /// In the replaced database.
    pub fn lineage_of(&mut self, message: MessageId) -> Result<Lineage> {
        Ok(Lineage { message, origins: self.origins_of(message)?, keys: self.keys_behind(&[message], None)? })
    }

    /// If so, a removal can change what a bridge may bring, although no source of it has changed.
    pub fn has_undone_originals(&mut self) -> Result<bool> {
        Ok(self.value::<MessageId>("SELECT message FROM holders LIMIT 1", &[])?.is_some())
    }

    /// The other messages on its route that have originals of a message which a restore took away, or parts of those.
    pub(super) fn regrouped(&mut self, id: MessageId) -> Result<Vec<MessageId>> {
        let Some(origins) = self.undone_origins(id)? else { return Ok(Vec::new()) };
        let mut holders = self.holders_of(&origins)?;
        holders.remove(&id);
        self.on_route(&origins, holders)
    }

    /// A part that a restore took away cannot be found in its whole, or in parts that were cut in another way.
    pub fn check_is_separable(&mut self, id: MessageId) -> Result<()> {
        let Some(origins) = self.undone_origins(id)? else { return Ok(()) };
        let holders = self.holders_cut_otherwise(&origins)?;
        for holder in self.on_route(&origins, holders)? {
            let is_new = self.former_places(holder)?.is_empty();
            if is_new && self.find_message(holder)?.is_some_and(|it| !it.withdrawn) && !self.is_kept_out(holder)? {
                return Err(Refusal::Conflict(format!(
                    "{id} holds a part of a message that has come again since a restore, and was not split as before; \
                     the part may now be in {holder}, which must first be removed whole, with all else that it holds"
                ))
                .into());
            }
        }
        Ok(())
    }

    /// All that had some of the message's originals before a restore: on its route, and in the rooms beyond.
    pub fn undone_holders(&mut self, id: MessageId) -> Result<Vec<Placed>> {
        let Some(origins) = self.origins_of(id)? else { return Ok(Vec::new()) };
        let mut holders = self.holders_of(&origins)?;
        holders.extend(self.holders_cut_otherwise(&origins)?);
        holders.remove(&id);
        let mut waiting = self.on_route(&origins, holders.clone())?;
        let mut found = Vec::new();
        while let Some(holder) = waiting.pop() {
            if holders.remove(&holder) {
                found.extend(self.former_places(holder)?);
                waiting.extend(self.undone_copies(&[holder])?.iter().map(|copy| copy.id));
            }
        }
        Ok(found)
    }

    pub(super) fn undone_origins(&mut self, id: MessageId) -> Result<Option<Origins>> {
        if self.former_places(id)?.is_empty() { Ok(None) } else { self.origins_of(id) }
    }

    /// On any route.
    fn holders_of(&mut self, origins: &Origins) -> Result<BTreeSet<MessageId>> {
        let mut holders = BTreeSet::new();
        for original in &origins.originals {
            let sql = "SELECT message FROM holders WHERE original = $1";
            holders.extend(self.all(sql, &[original], |row| row.take::<MessageId>())?);
        }
        Ok(holders)
    }

    fn holders_cut_otherwise(&mut self, origins: &Origins) -> Result<BTreeSet<MessageId>> {
        // Two ranges, so that the many parts which were cut in the same way are not read.
        const OTHERS: &str = "SELECT message FROM holders WHERE original = $1 AND way < $2
                              UNION ALL SELECT message FROM holders WHERE original = $1 AND way > $2";
        let mut holders = BTreeSet::new();
        for [whole, way] in &origins.cuts {
            holders.extend(self.all(OTHERS, &[whole, way], |row| row.take::<MessageId>())?);
        }
        Ok(holders)
    }

    fn on_route(&mut self, origins: &Origins, messages: BTreeSet<MessageId>) -> Result<Vec<MessageId>> {
        let mut on_route = Vec::new();
        for id in messages {
            on_route.extend(self.origins_of(id)?.filter(|its| its.route == origins.route).map(|_| id));
        }
        Ok(on_route)
    }

    /// Until the replaced database has been read, it may be so for any message.
    fn may_have_come_before(&mut self, origins: &Origins) -> Result<bool> {
        let sql = "SELECT COUNT(*), COUNT(is_extracted) FROM restores";
        let counts = self.one(sql, &[], |row| Ok((row.take::<u64>()?, row.take::<u64>()?)))?;
        let Some((restores @ 1.., extracted)) = counts else { return Ok(false) };
        for original in origins.lineage() {
            let sql = "SELECT message FROM holders WHERE original = $1 LIMIT 1";
            if self.value::<MessageId>(sql, &[original])?.is_some() {
                return Ok(true);
            }
        }
        Ok(extracted < restores)
    }
}

impl Tx<'_> {
    pub fn keep_lineage(&mut self, Lineage { message, origins, keys }: &Lineage) -> Result<()> {
        self.keep_undone_keys(*message, keys)?;
        let Some(origins) = origins else { return Ok(()) };
        self.put_origins(*message, origins)?;
        self.add_holder(*message, origins)
    }

    /// For a new message.
    pub(super) fn note_origins(&mut self, id: MessageId, origins: &Origins) -> Result<()> {
        self.put_origins(id, origins)?;
        if self.may_have_come_before(origins)? { self.add_holder(id, origins) } else { Ok(()) }
    }

    fn add_holder(&mut self, id: MessageId, Origins { originals, cuts, .. }: &Origins) -> Result<()> {
        let uncut = originals.iter().map(|original| (original, UNCUT));
        for (original, way) in uncut.chain(cuts.iter().map(|[whole, way]| (whole, &way[..]))) {
            let sql = "INSERT INTO holders (original, way, message) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
            self.execute(sql, &[original, &way, &id])?;
        }
        Ok(())
    }
}
