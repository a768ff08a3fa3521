//! Searching the message log, for a running server and for `log list` alike.

use std::{
    str::FromStr,
    time::{Duration, Instant},
};

use memchr::memmem;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::messages::locate;
use crate::{
    admin::wire::typed,
    model::{
        Entry, Event, Heading, Interval, MessageId, NodeId, PageQuery, Refusal, Sequence, Span, Timestamp, codec,
        recipient, schema::describe,
    },
    protocol::xroad::ClientId,
    store::{Db, LogFilter, LogKey, Operator, Result, Store},
};

/// Only time, messages and acts are indexed, to spare deliveries. Any other search reads on for this long, then
/// says how far it came.
const SCAN_TIME: Duration = Duration::from_millis(80);
const SPANS_SHOWN: usize = 6;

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

/// A record's `kind`, as a person gives it.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct RecordKind(Box<str>);

impl FromStr for RecordKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = Event::KINDS.into_iter().find(|kind| kind.eq_ignore_ascii_case(text.trim()));
        known
            .map(|kind| Self(kind.into()))
            .ok_or_else(|| format!("the kinds of record are {}", Event::KINDS.join(", ")))
    }
}

impl TryFrom<String> for RecordKind {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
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
    pub kind: Option<RecordKind>,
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
    pub message: Option<Heading>,
    query: LogQuery,
    /// A record that matches holds each of these, which is far quicker to see than what it says.
    needles: Vec<String>,
}

impl LogQuery {
    pub fn prepare(self, db: &mut Db<'_>) -> Result<LogSearch> {
        let since = self.since.map(|When(at)| at);
        let until = self.until.map(|When(at)| at);
        let mut filter = LogFilter { since, until, acts: self.acts, ..LogFilter::default() };
        filter.channel = self.room.as_ref().map(|room| db.room(room)).transpose()?.map(|room| room.id);
        let message = self.message.map(|id| locate(db, id)).transpose()?;
        if let Some(Heading { channel, sequence, .. }) = message {
            // Of another room's message, nothing is found: sequences count from 1.
            let is_elsewhere = filter.channel.replace(channel).is_some_and(|room| room != channel);
            filter.sequence = Some(if is_elsewhere { Sequence::ZERO } else { sequence });
        }
        let ids = [self.client.as_ref().map(ClientId::to_string), self.subscription.map(|id| id.to_string())];
        let needles = ids.into_iter().chain([self.kind.as_ref().map(|kind| kind.0.to_string())]).flatten().collect();
        Ok(LogSearch { filter, message, query: self, needles })
    }
}

impl LogSearch {
    /// The record, if it matches.
    pub fn pick(&self, bytes: &[u8], erasable: Option<&[u8]>) -> Result<Option<LogEntry>> {
        if !self.needles.iter().all(|needle| memmem::find(bytes, needle.as_bytes()).is_some()) {
            return Ok(None);
        }
        let entry = codec::decode(bytes)?;
        let record = &entry.record;
        let query = &self.query;
        let is_clients = |wanted: &ClientId| record.client.as_ref().is_some_and(|client| wanted.covers(client));
        let is_messages = |(id, sequence)| record.is_about(id, sequence);
        let is_match = query.client.as_ref().is_none_or(is_clients)
            && query.subscription.is_none_or(|id| record.subscription == Some(id))
            && query.kind.as_ref().is_none_or(|kind| *kind.0 == *record.event.kind())
            && (!query.acts || record.token.is_some())
            && query.message.zip(self.filter.sequence).is_none_or(is_messages);
        if !is_match {
            return Ok(None);
        }
        let mut json = serde_json::to_value(&entry)?;
        if query.text.as_ref().is_some_and(|text| !json.to_string().contains(text)) {
            return Ok(None);
        }
        if let Some(erasable) = erasable {
            json["erasable"] = serde_json::to_value(codec::Salted::decode(erasable)?)?;
        }
        Ok(Some(LogEntry { entry, json }))
    }

    /// The end of the archived records, if any of them might match.
    fn archived_until(&self, db: &mut Db<'_>) -> Result<Option<Timestamp>> {
        let since = self.filter.since.max(self.message.as_ref().map(|message| message.published));
        Ok(db.archived_through()?.map(|through| through.at).filter(|until| since <= Some(*until)))
    }
}

#[derive(Serialize)]
#[serde(transparent)]
pub struct LogEntry {
    #[serde(skip)]
    pub entry: Entry,
    pub json: Value,
}

impl LogEntry {
    pub fn field(&self, name: &str) -> Option<String> {
        text_of(&self.json[name])
    }

    /// A field of the erasable part, if that was asked for.
    pub fn personal(&self, name: &str) -> Option<String> {
        text_of(&self.json["erasable"][name])
    }

    /// The messages that it is about, like `#1, #5, #7-9`.
    pub fn range(&self) -> Option<String> {
        self.first_spans(usize::MAX)
    }

    /// The same, for a narrow column.
    pub fn short_range(&self) -> Option<String> {
        self.first_spans(SPANS_SHOWN)
    }

    fn first_spans(&self, limit: usize) -> Option<String> {
        let record = &self.entry.record;
        let shown = record.sequences.iter().take(limit).map(Span::to_string).reduce(|all, next| all + ", " + &next)?;
        Some(match record.event {
            // Its range also spans what the filter dropped.
            Event::DeadLetter { count, .. } if count < record.count() => format!("{count} of {shown}"),
            _ if record.sequences.len() > limit => format!("{shown} and others, {} in all", record.count()),
            _ => shown,
        })
    }

    pub fn party(&self) -> Option<String> {
        let record = &self.entry.record;
        let client = record.client.as_ref()?;
        Some(record.target.as_ref().map_or_else(|| client.to_string(), |target| recipient(client, target.as_str())))
    }

    pub fn is_failure(&self) -> bool {
        matches!(self.entry.record.event, Event::Outcome { error: Some(_), .. } | Event::DeadLetter { .. })
    }

    pub fn details(&self) -> Vec<String> {
        let names: &[&str] = match self.entry.record.event {
            Event::Grant { readable_after: None, .. } => return vec!["access revoked".into()],
            Event::Grant { .. } => &["source"],
            Event::Attempt { .. } => &["sent"],
            Event::Outcome { .. } => &["result", "status", "error"],
            Event::DeadLetter { .. } => &["reason"],
            Event::Subscription { .. } => &["change", "state"],
            Event::Admin { .. } => &["act", "about"],
            Event::Configure { .. } => &["version"],
            Event::RevokeKey { .. } => &["key_id", "from"],
            Event::Restore { .. } => &["backup"],
            Event::Publish { .. }
            | Event::Withdraw
            | Event::Ack { .. }
            | Event::Stream { .. }
            | Event::Origin
            | Event::Expire
            | Event::Erase { .. }
            | Event::Archive { .. }
            | Event::Release { .. } => &[],
        };
        names.iter().filter_map(|name| self.field(name)).collect()
    }
}

describe!(LogEntry, { "type": "object", "required": ["node", "n", "at", "kind"] });

#[derive(Serialize, JsonSchema)]
pub struct LogPage {
    /// Newest first. There may be none, and yet a next page.
    pub records: Vec<LogEntry>,
    pub next: Option<String>,
    /// How far back the search came, if it is not over.
    pub searched_to: Option<Timestamp>,
    /// On the last page: records up to this time are archived, and were not searched.
    pub archived_until: Option<Timestamp>,
}

/// Searches the records that are still in the database.
#[derive(Clone)]
pub struct MessageLog {
    store: Store,
}

impl MessageLog {
    pub fn new(store: Store) -> Self {
        Self { store }
    }

    pub async fn search(&self, query: LogQuery, page: PageQuery<String>) -> Result<LogPage> {
        self.scan(query, page.after.clone(), page.limit()?, false).await
    }

    /// With the records' erasable parts. Each page that shows any is logged first.
    pub async fn search_personal(
        &self,
        operator: &Operator,
        query: LogQuery,
        page: PageQuery<String>,
    ) -> Result<LogPage> {
        let ids = [
            query.room.as_ref().map(ClientId::to_string),
            query.client.as_ref().map(ClientId::to_string),
            query.message.map(|id| id.to_string()),
            query.subscription.map(|id| id.to_string()),
        ];
        let whose: String = ids.iter().flatten().map(|id| format!(", of {id}")).collect();
        let found = self.scan(query, page.after.clone(), page.limit()?, true).await?;
        if let Some((newest, oldest)) = found.records.first().zip(found.records.last()) {
            let about =
                format!("{} record(s) from {} to {}{whose}", found.records.len(), oldest.entry.at, newest.entry.at);
            self.store.log_act(operator, "read_personal_log", Some(about)).await?;
        }
        Ok(found)
    }

    pub(super) async fn scan(
        &self,
        query: LogQuery,
        after: Option<String>,
        limit: usize,
        with_erasable: bool,
    ) -> Result<LogPage> {
        let unknown = || Refusal::Invalid("`after` must be the `next` of the page before".into());
        let after = after.as_deref().map_or(Some(LogKey::END), parse_key).ok_or_else(unknown)?;
        let scan = self.store.read_aside(move |db| {
            let search = query.prepare(db)?;
            let started = Instant::now();
            let mut records = Vec::new();
            let mut next = Some(after);
            while let Some(after) = next.filter(|_| records.len() < limit) {
                let (stored, rest) = db.search_log(LogFilter { newest_first: true, ..search.filter }, after)?;
                next = rest;
                for (index, record) in stored.iter().enumerate() {
                    records.extend(search.pick(&record.bytes, record.erasable.as_deref().filter(|_| with_erasable))?);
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
            let archived_until = search.archived_until(db)?.filter(|_| next.is_none());
            Ok(LogPage { records, next: next.map(key), searched_to: next.map(|key| key.at), archived_until })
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
