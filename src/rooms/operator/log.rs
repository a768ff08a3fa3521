//! Searching the message log, for a running server and for `log list` alike.

use std::{
    str::FromStr,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::{recipient, typed};
use crate::{
    model::{Interval, MessageId, NodeId, Outline, PageQuery, Refusal, Timestamp},
    rooms::Rooms,
    store::{Db, LogFilter, LogKey, Operator, Result, StoredRecord},
    xroad::ClientId,
};

/// Only time, messages and acts are indexed, to spare deliveries. Any other search reads on for this long, then
/// says how far it came.
const SCAN_TIME: Duration = Duration::from_millis(80);

/// A time as a person gives it.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct When(pub Timestamp);

impl FromStr for When {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let time = ["", ":00Z", "T00:00:00Z"].iter().find_map(|rest| format!("{text}{rest}").parse().ok());
        let ago = || text.parse().ok().map(|Interval(age)| Timestamp(Timestamp::now().0 - age.as_millis() as i64));
        time.or_else(ago).map(Self).ok_or("write it like 2030-01-31T12:00:00Z, 2030-01-31 or 2h")
    }
}

impl TryFrom<String> for When {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

#[derive(Clone, Default, Deserialize)]
pub struct LogQuery {
    #[serde(default, deserialize_with = "typed")]
    pub room: Option<ClientId>,
    pub message: Option<MessageId>,
    /// A member's id takes in its subsystems.
    #[serde(default, deserialize_with = "typed")]
    pub client: Option<ClientId>,
    pub subscription: Option<Uuid>,
    pub kind: Option<String>,
    /// Anywhere in the record, but never in its erasable part.
    pub text: Option<String>,
    /// Only what was done with a token.
    #[serde(default)]
    pub acts: bool,
    pub since: Option<When>,
    pub until: Option<When>,
}

/// A query, ready to be run.
#[derive(Clone)]
pub struct LogSearch {
    pub filter: LogFilter,
    query: LogQuery,
    /// A record that matches holds each of these, which is far quicker to see than what it says.
    needles: Vec<String>,
}

impl LogQuery {
    pub fn prepare(self, db: &mut Db<'_>) -> Result<LogSearch> {
        let (since, until) = (self.since.map(|When(at)| at), self.until.map(|When(at)| at));
        let mut filter = LogFilter { since, until, acts: self.acts, ..LogFilter::default() };
        filter.channel = self.room.as_ref().map(|room| db.room(room)).transpose()?.map(|room| room.id);
        if let Some(id) = self.message {
            let (channel, sequence) = db.locate(id)?.ok_or_else(|| {
                Refusal::Unknown(format!(
                    "no message {id} was published here, unless its records are archived; `log export` searches those"
                ))
            })?;
            // Of another room's message, nothing is found: sequences count from 1.
            let is_elsewhere = filter.channel.replace(channel).is_some_and(|room| room != channel);
            filter.sequence = Some(if is_elsewhere { 0 } else { sequence });
        }
        let ids = [self.client.as_ref().map(ClientId::to_string), self.subscription.map(|id| id.to_string())];
        let needles = ids.into_iter().chain([self.kind.clone(), self.text.clone()]).flatten().collect();
        Ok(LogSearch { filter, query: self, needles })
    }
}

impl LogSearch {
    /// The record, if it matches.
    pub fn pick(&self, stored: &StoredRecord, with_erasable: bool) -> Result<Option<LogEntry>> {
        if str::from_utf8(&stored.bytes).is_ok_and(|text| !self.needles.iter().all(|needle| text.contains(needle))) {
            return Ok(None);
        }
        let (outline, query): (Outline, _) = (serde_json::from_slice(&stored.bytes)?, &self.query);
        let is_clients = |wanted: &ClientId| outline.client.as_ref().is_some_and(|client| wanted.covers(client));
        let is_match = query.client.as_ref().is_none_or(is_clients)
            && query.subscription.is_none_or(|id| outline.subscription == Some(id))
            && query.kind.as_ref().is_none_or(|kind| *kind == outline.kind)
            && (!query.acts || outline.token.is_some())
            && self.filter.sequence.is_none_or(|sequence| outline.is_about(sequence));
        if !is_match {
            return Ok(None);
        }
        let mut record: Value = serde_json::from_slice(&stored.bytes)?;
        if let Some(erasable) = stored.erasable.as_ref().filter(|_| with_erasable) {
            record["erasable"] = serde_json::from_slice(erasable)?;
        }
        Ok(Some(LogEntry { outline, record }))
    }
}

#[derive(Serialize)]
#[serde(transparent)]
pub struct LogEntry {
    #[serde(skip)]
    pub outline: Outline,
    pub record: Value,
}

impl LogEntry {
    pub fn field(&self, name: &str) -> Option<String> {
        text_of(&self.record[name])
    }

    /// A field of the erasable part, if that was asked for.
    pub fn personal(&self, name: &str) -> Option<String> {
        text_of(&self.record["erasable"][name])
    }

    /// The messages that it is about, like `#7` or `#7-9`.
    pub fn range(&self) -> Option<String> {
        let (first, last) = (self.outline.sequences.first()?.first, self.outline.sequences.last()?.last);
        Some(if first == last { format!("#{first}") } else { format!("#{first}-{last}") })
    }

    pub fn party(&self) -> Option<String> {
        let client = self.outline.client.as_ref()?;
        Some(
            self.outline
                .target
                .as_ref()
                .map_or_else(|| client.to_string(), |target| recipient(client, target.as_str())),
        )
    }

    pub fn details(&self) -> Vec<String> {
        const TELLING: [&str; 12] = [
            "act", "about", "sent", "result", "change", "state", "source", "status", "error", "reason", "version",
            "backup",
        ];
        let names: &[&str] = if self.outline.kind == "revoke_key" { &["key_id", "from"] } else { &TELLING };
        names.iter().filter_map(|name| self.field(name)).collect()
    }
}

#[derive(Serialize)]
pub struct LogPage {
    /// Newest first. There may be none, and yet a next page.
    pub records: Vec<LogEntry>,
    pub next: Option<String>,
    /// How far back the search came, if it is not over.
    pub searched_to: Option<Timestamp>,
}

impl Rooms {
    pub async fn search_log(&self, query: LogQuery, page: PageQuery<String>) -> Result<LogPage> {
        self.scan_log(query, page.after.clone(), page.limit()?, false).await
    }

    /// With the records' erasable parts. Each page that shows any is logged first.
    pub async fn search_personal_log(
        &self,
        operator: &Operator,
        query: LogQuery,
        page: PageQuery<String>,
    ) -> Result<LogPage> {
        let ids = [query.room.as_ref(), query.client.as_ref()].into_iter().flatten().map(ClientId::to_string);
        let ids =
            ids.chain([query.message, query.subscription].iter().flatten().map(Uuid::to_string).collect::<Vec<_>>());
        let whose: String = ids.map(|id| format!(", of {id}")).collect();
        let found = self.scan_log(query, page.after.clone(), page.limit()?, true).await?;
        if let Some((newest, oldest)) = found.records.first().zip(found.records.last()) {
            let about =
                format!("{} record(s) from {} to {}{whose}", found.records.len(), oldest.outline.at, newest.outline.at);
            self.store.log_act(operator, "read_personal_log", Some(about)).await?;
        }
        Ok(found)
    }

    pub(super) async fn scan_log(
        &self,
        query: LogQuery,
        after: Option<String>,
        limit: usize,
        with_erasable: bool,
    ) -> Result<LogPage> {
        let unknown = || Refusal::Invalid("`after` must be the `next` of the page before".into());
        let after = after.as_deref().map_or(Some(LogKey::END), parse_key).ok_or_else(unknown)?;
        let scan = self.store.read_aside(move |db| {
            let (search, started) = (query.prepare(db)?, Instant::now());
            let (mut records, mut next) = (Vec::new(), Some(after));
            while let Some(after) = next.filter(|_| records.len() < limit) {
                let stored;
                (stored, next) = db.search_log(LogFilter { newest_first: true, ..search.filter }, after)?;
                for (index, record) in stored.iter().enumerate() {
                    records.extend(search.pick(record, with_erasable)?);
                    if records.len() == limit && index + 1 < stored.len() {
                        next = Some(record.key);
                        break;
                    }
                }
                if started.elapsed() > SCAN_TIME {
                    break;
                }
            }
            let key = |LogKey { at, node, n }| format!("{}.{}.{n}", at.0, node.0);
            Ok(LogPage { records, next: next.map(key), searched_to: next.map(|key| key.at) })
        });
        scan.await
    }
}

fn text_of(value: &Value) -> Option<String> {
    (!value.is_null()).then(|| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}

fn parse_key(text: &str) -> Option<LogKey> {
    let [at, node, n] = text.split('.').collect::<Vec<_>>()[..] else { return None };
    Some(LogKey { at: Timestamp(at.parse().ok()?), node: NodeId(node.parse().ok()?), n: n.parse().ok()? })
}
