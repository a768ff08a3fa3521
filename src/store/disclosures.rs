//! Finding every message that is or was about a person, and keeping that for no longer than its room says.

use std::collections::HashMap;

use uuid::Uuid;

use super::{Db, Result, Tx, TypedKey, notice::Notice, sql::Row};
use crate::model::{
    Channel, ChannelId, Event, Heading, Hmac, MessageId, Record, Sequence, Timestamp, disclosure::RETENTION_DEFAULT,
};

/// So that publishers are not held up.
const KEYS_PER_COMMIT: usize = 1000;

/// What a report needs of a message. After a restore, one id may have had two places.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Placed {
    pub id: MessageId,
    pub channel: ChannelId,
    pub sequence: Sequence,
    pub event_type: Option<String>,
}

impl Placed {
    /// `None` if `record` is not a publish.
    pub fn by_publish(channel: ChannelId, record: &Record) -> Option<Self> {
        let Event::Publish { event_type, .. } = &record.event else { return None };
        let sequence = record.sequences.first()?.first;
        Some(Self { id: record.message_id?, channel, sequence, event_type: event_type.clone() })
    }

    pub(super) fn read(row: &mut Row<'_>) -> Result<Self> {
        Ok(Self { id: row.take()?, channel: row.take()?, sequence: row.take()?, event_type: row.take()? })
    }
}

impl From<Heading> for Placed {
    fn from(Heading { id, channel, sequence, event_type, .. }: Heading) -> Self {
        Self { id, channel, sequence, event_type }
    }
}

/// Each key's HMAC with each message that it is or was of, as far as `condition` holds for the key's row `k`.
pub(super) fn keyed_messages(condition: &str) -> String {
    // CROSS JOIN keeps SQLite to this order.
    format!(
        "SELECT m.id, m.channel, m.sequence, m.event_type, k.hmac FROM message_keys k CROSS JOIN messages m
         WHERE m.id = k.message AND {condition} UNION ALL
         SELECT m.message, m.channel, m.sequence, m.event_type, k.hmac FROM message_keys k CROSS JOIN expired_messages m
         WHERE m.message = k.message AND {condition} UNION ALL
         SELECT k.message, k.channel, k.sequence, k.event_type, k.hmac FROM former_keys k WHERE {condition}"
    )
}

impl Db<'_> {
    /// Unlike [`Db::messages_with_key`], with those that were erased. One may come twice.
    pub fn messages_ever_with_key(&mut self, key: &TypedKey) -> Result<Vec<Placed>> {
        let [exact, decoded] = self.hmacs_of(key)?;
        self.all(&keyed_messages("k.hmac IN ($1, $2)"), &[&exact, &decoded], Placed::read)
    }

    /// The channels here that this bridge's cursor has copied into.
    pub fn hop_destinations(&mut self, cursor: Uuid) -> Result<Vec<ChannelId>> {
        self.all("SELECT DISTINCT channel FROM hops WHERE cursor = $1", &[&cursor], |row| row.take())
    }

    /// Every channel, with the time from which its disclosures are kept. `now` is the earliest that the time may be.
    pub fn disclosure_periods(&mut self, now: Timestamp) -> Result<Vec<(Channel, Timestamp)>> {
        let sql = "SELECT channel, kept_since FROM disclosure_periods";
        let removed: HashMap<ChannelId, Timestamp> =
            self.all(sql, &[], |row| Ok((row.take()?, row.take()?)))?.into_iter().collect();
        let channels = self.all_channels()?;
        // A room's setting holds for all that is sent under its id.
        let rooms = channels.iter().filter(|channel| channel.kind.is_room());
        let retentions: HashMap<_, _> =
            rooms.map(|room| (room.name.clone(), room.rules.disclosure_retention)).collect();
        let with_start = |channel: Channel| {
            let retention = retentions.get(&channel.name).copied().unwrap_or(RETENTION_DEFAULT);
            let start = now.minus(retention).max(removed.get(&channel.id).copied().unwrap_or_default());
            (channel, start)
        };
        Ok(channels.into_iter().map(with_start).collect())
    }

    /// Archived transfers before this time have been removed, if any have.
    pub fn transfers_lost_before(&mut self, channel: ChannelId) -> Result<Option<Timestamp>> {
        self.value("SELECT kept_since FROM disclosure_periods WHERE channel = $1 AND has_lost = 1", &[&channel])
    }

    /// Whether the keys of what an older release stored are still being entered.
    pub fn is_indexing(&mut self) -> Result<bool> {
        Ok(self.value::<u64>("SELECT COUNT(*) FROM unindexed", &[])? > Some(0))
    }
}

impl Tx<'_> {
    /// For an erasure, which then takes the message out of `message_keys`.
    pub(super) fn keep_former_keys(&mut self, message: MessageId) -> Result<()> {
        let Some(placed) = self.find_message(message)?.map(Placed::from) else { return Ok(()) };
        let sql = "SELECT hmac FROM message_keys WHERE message = $1";
        let hmacs: Vec<Hmac> = self.all(sql, &[&message], |row| row.take())?;
        hmacs.iter().try_for_each(|hmac| self.add_former_key(hmac, &placed))
    }

    pub fn add_former_key(&mut self, hmac: &Hmac, message: &Placed) -> Result<()> {
        let Placed { id, channel, sequence, event_type } = message;
        // A clock that is behind must not shorten its time.
        let now = *self.time.bounds().end();
        self.execute(
            "INSERT INTO former_keys (hmac, message, sequence, channel, event_type, ended)
             VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING",
            &[hmac, id, sequence, channel, event_type, &now],
        )
        .map(drop)
    }

    /// Removes some of the disclosures from before `kept_since`. Returns whether there may be more.
    pub fn expire_disclosures(&mut self, channel: ChannelId, kept_since: Timestamp) -> Result<bool> {
        let has_lost = self.cut_extracts(channel, kept_since)?;
        // Nothing of these messages has left since.
        let keys = self.execute(
            "DELETE FROM former_keys WHERE (hmac, message, sequence) IN
                 (SELECT hmac, message, sequence FROM former_keys WHERE channel = $1 AND ended < $2 LIMIT $3)",
            &[&channel, &kept_since, &KEYS_PER_COMMIT],
        )?;
        let has_removed = has_lost || keys > 0;
        if has_removed {
            self.notices.push(Notice::Expired);
            self.execute(
                "INSERT INTO disclosure_periods AS p (channel, kept_since, has_lost) VALUES ($1, $2, $3)
                 ON CONFLICT (channel) DO UPDATE
                 SET kept_since = CASE WHEN p.kept_since > $2 THEN p.kept_since ELSE $2 END,
                     has_lost = CASE WHEN p.has_lost = 1 THEN 1 ELSE excluded.has_lost END",
                &[&channel, &kept_since, &has_lost],
            )?;
        }
        Ok(has_removed)
    }

    /// The channels that have disclosures to remove, each with the time from which they are kept.
    pub fn channels_with_expired_disclosures(&mut self) -> Result<Vec<(ChannelId, Timestamp)>> {
        let now = self.earliest_time();
        let oldest: Vec<(ChannelId, Option<Timestamp>, Option<Timestamp>)> = self.all(
            "SELECT id, (SELECT MIN(since) FROM log_extracts WHERE channel = channels.id AND since IS NOT NULL),
                    (SELECT MIN(ended) FROM former_keys WHERE channel = channels.id) FROM channels",
            &[],
            |row| Ok((row.take()?, row.take()?, row.take()?)),
        )?;
        let starts: HashMap<_, _> = self.disclosure_periods(now)?.iter().map(|(it, start)| (it.id, *start)).collect();
        let if_due = |(channel, transfer, key): (_, Option<_>, Option<_>)| {
            let start = *starts.get(&channel)?;
            transfer.into_iter().chain(key).any(|oldest: Timestamp| oldest < start).then_some((channel, start))
        };
        Ok(oldest.into_iter().filter_map(if_due).collect())
    }
}
