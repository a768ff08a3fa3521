//! The `restores` table: each time that the database went back, on purpose or not.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Db, FoundBy, Reached, Restored, Result, Tx, high_water::Mark};
use crate::{
    model::{
        ChannelId, CursorRow, Draft, Heading, Hmac, MessageId, NodeId, Options, Sequence, State, Target, Timestamp,
        grants::{Grant, GrantSource},
    },
    protocol::xroad::ClientId,
};

/// Stands for the backup, in a restore that nobody asked for.
pub(super) const EARLIER_STATE: &str = "an earlier state of the database";

/// A restore that has not been released.
#[derive(Clone)]
pub struct Restore {
    /// The stream that it began.
    pub(super) node: NodeId,
    /// The file in the state folder that keeps the database from before it.
    pub replaced: Option<String>,
    /// Until it has been checked against that file.
    pub brought_back: Option<Access>,
}

/// Who could do what at one moment. It tells what a backup brought back from what was added since.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Access {
    subscriptions: HashMap<Uuid, Choices>,
    grants: HashSet<(i64, ClientId, GrantSource)>,
    /// Their hashes, in hex.
    tokens: HashSet<String>,
}

/// What a cursor's owner and the operator have chosen for it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Choices {
    pub target: Target,
    pub options: Options,
    pub state: State,
}

impl Choices {
    pub fn of(cursor: &CursorRow) -> Self {
        Self { target: cursor.target.clone(), options: cursor.options.clone(), state: cursor.state }
    }
}

impl Access {
    pub fn has_subscription(&self, id: Uuid) -> bool {
        self.subscriptions.contains_key(&id)
    }

    pub fn choices(&self, id: Uuid) -> Option<&Choices> {
        self.subscriptions.get(&id)
    }

    pub fn has_grant(&self, channel: ChannelId, grant: &Grant) -> bool {
        self.grants.contains(&(channel.0, grant.grantee.clone(), grant.source))
    }

    pub fn has_token(&self, hash: &[u8]) -> bool {
        self.tokens.contains(&hex::encode(hash))
    }
}

impl Db<'_> {
    pub fn unreleased_restores(&mut self) -> Result<Vec<Restore>> {
        self.all("SELECT node, replaced, brought_json FROM restores WHERE is_released = 0 ORDER BY node", &[], |row| {
            Ok(Restore {
                node: row.take()?,
                replaced: row.take()?,
                brought_back: row.take::<Option<&[u8]>>()?.map(serde_json::from_slice).transpose()?,
            })
        })
    }

    /// The messages since a restore that share a key with one of `keyed` that the backup did not have.
    pub fn published_since_with(&mut self, restore: &Restore, keyed: &[(MessageId, Hmac)]) -> Result<Vec<MessageId>> {
        let restored = Timestamp(restore.node.0);
        let mut ids = Vec::new();
        for (id, hmac) in keyed {
            if self.find_message(*id)?.is_none_or(|message| message.published >= restored) {
                ids.extend(self.all(
                    "SELECT m.id FROM message_keys k CROSS JOIN messages m
                     WHERE k.hmac = $1 AND m.id = k.message AND m.published >= $2 AND m.body IS NOT NULL",
                    &[hmac, &restored],
                    |row| row.take::<MessageId>(),
                )?);
            }
        }
        Ok(ids)
    }

    /// Each named token's name and hash.
    pub fn token_hashes(&mut self) -> Result<Vec<(String, Vec<u8>)>> {
        self.all("SELECT name, hash FROM tokens", &[], |row| Ok((row.take()?, row.take()?)))
    }

    pub(super) fn is_backup(&mut self) -> Result<bool> {
        Ok(self.value::<Timestamp>("SELECT MAX(taken) FROM backups", &[])?.is_some())
    }

    /// How far each stream had come in the backup.
    pub(super) fn marks_before(&mut self, restore: &Restore) -> Result<Vec<Mark>> {
        let streams = self.streams()?.into_iter().filter(|stream| stream.node.0 < restore.node.0);
        Ok(streams.map(|stream| Mark { node: stream.node, n: stream.last.max(stream.sealed) }).collect())
    }

    fn access(&mut self) -> Result<Access> {
        let mut subscriptions = HashMap::new();
        for channel in self.all_channels()? {
            subscriptions.extend(self.cursors_in(channel.id)?.iter().map(|it| (it.public_id, Choices::of(it))));
        }
        let grants = self.all("SELECT channel, grantee, source FROM grants", &[], |row| {
            Ok((row.take()?, row.take()?, row.take()?))
        })?;
        Ok(Access {
            subscriptions,
            grants: grants.into_iter().collect(),
            tokens: self.token_hashes()?.into_iter().map(|(_, hash)| hex::encode(hash)).collect(),
        })
    }
}

impl Tx<'_> {
    /// `replaced` is the file in the state folder that keeps what was there before.
    pub(super) fn begin_restore(&mut self, restored: Restored, source: &str, replaced: Option<&Path>) -> Result<()> {
        self.execute("DELETE FROM backups", &[])?;
        self.end_all_leases()?;
        self.skip_to_now()?;
        restored(self, source)?;
        let node = self.node;
        let replaced = replaced.and_then(Path::file_name).map(|name| name.to_string_lossy().into_owned());
        let brought_back = serde_json::to_string(&self.access()?)?;
        let sql = "INSERT INTO restores (node, replaced, brought_json, is_released) VALUES ($1, $2, $3, 0)";
        self.execute(sql, &[&node, &replaced, &brought_back]).map(drop)
    }

    /// For a start.
    pub(super) fn restore_if_gone_back(&mut self, restored: Restored, marks: &[Mark]) -> Result<()> {
        if self.is_backup()? {
            tracing::warn!("the database is a backup that was put in place by hand; this counts as a restore");
            self.begin_restore(restored, "a backup that was put in place by hand", None)?;
        } else if self.has_gone_back(marks)? {
            tracing::warn!("the database lacks commits that this server has seen; this counts as a restore");
            self.begin_restore(restored, EARLIER_STATE, None)?;
        }
        Ok(())
    }

    pub(super) fn mark_as_backup(&mut self) -> Result<()> {
        self.execute("INSERT INTO backups (taken) VALUES ($1) ON CONFLICT DO NOTHING", &[&self.now()]).map(drop)
    }

    pub fn note_carried_over(&mut self, restore: &Restore) -> Result<()> {
        self.execute("UPDATE restores SET brought_json = NULL WHERE node = $1", &[&restore.node]).map(drop)
    }

    pub fn release_restores(&mut self) -> Result<()> {
        self.execute("UPDATE restores SET is_released = 1, brought_json = NULL WHERE is_released = 0", &[]).map(drop)
    }

    pub fn raise_readable_after(&mut self, grant: &Grant, readable_after: Sequence) -> Result<()> {
        let floor = grant.through.map_or(readable_after, |through| through.min(readable_after));
        self.execute("UPDATE grants SET floor = $2 WHERE id = $1 AND floor < $2", &[&grant.id, &floor]).map(drop)
    }

    /// Repeats the erasure of a message of which `rest` was left.
    pub fn erase_part_again(&mut self, id: MessageId, rest: Draft) -> Result<()> {
        let Some(message) = self.unerased(id)? else { return Ok(()) };
        let rest = (!message.is_expired).then_some(rest);
        self.erase_reached(vec![Reached::alone(message, rest)]).map(drop)
    }

    fn unerased(&mut self, id: MessageId) -> Result<Option<Heading>> {
        if self.is_erased(id)? { Ok(None) } else { self.find_message(id) }
    }

    /// Repeats the erasure of `ids` alone, since an erasure by key spares the parts that are about other people.
    pub fn erase_again(&mut self, ids: &[MessageId]) -> Result<()> {
        for id in ids {
            let reached = self.unerased(*id)?.map(|message| Reached::alone(message, None));
            self.erase_reached(reached.into_iter().collect())?;
        }
        self.keep_out(ids)
    }

    /// Repeats withdrawals. The removed origins must have been carried over.
    pub fn withdraw_again(&mut self, ids: &[MessageId]) -> Result<()> {
        for &id in ids {
            // An aggregate may only have been recalled for one member, whose own withdrawal is repeated.
            let is_whole = self.origins_of(id)?.is_none() || self.is_kept_out(id)?;
            let is_known = self.find_message(id)?.is_some();
            if !is_known {
                self.keep_out(&[id])?;
            }
            if is_whole && is_known {
                self.withdraw_with_copies(id, None)?;
            } else if is_whole {
                // An earlier restore may have taken it away, and left its originals in other messages.
                let holders = self.reach(&[id], &FoundBy::Id)?;
                self.withdraw_reached(&holders, id, None)?;
            }
        }
        Ok(())
    }

    /// One that came after the backup would get the same id if it came again, and is then refused.
    pub(super) fn keep_out(&mut self, ids: &[MessageId]) -> Result<()> {
        for id in ids {
            let number = self.last_erasure()? + 1;
            let sql = "INSERT INTO erasures (message, number, channel, sequence, is_finished) VALUES ($1, $2, 0, 0, 1)
                       ON CONFLICT (message) DO NOTHING";
            self.execute(sql, &[id, &number])?;
        }
        Ok(())
    }
}
