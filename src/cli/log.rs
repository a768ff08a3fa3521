//! `log list`. It reads the database itself, so it works whether or not the server is running.

use std::{
    io::{self, BufWriter, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use serde_json::Value;
use tokio::task::block_in_place;

use super::{ConfigFile, evidence};
use crate::{
    config::Locations,
    model::{Interval, MessageId, Outline, Timestamp, printable, printable_json},
    store::{LogFilter, LogKey, StoredRecord, offline::Reader},
    xroad::ClientId,
};

#[derive(Subcommand)]
pub enum Log {
    /// Show records, oldest first
    List(List),
    /// Check every record against its seal, and every seal and time-stamp
    Verify(evidence::VerifyLog),
    /// Seal now, and print the newest seal, to keep elsewhere
    Seal(ConfigFile),
    /// Write the evidence for one message to a zip file
    Export(evidence::Export),
}

#[derive(Args)]
#[command(after_long_help = "Example:
  messageroom log list --client DEV/COM/2002 --since 2h")]
pub struct List {
    #[command(flatten)]
    config: ConfigFile,
    /// Only this room's
    #[arg(long, value_name = "ID", value_parser = ClientId::from_typed)]
    room: Option<ClientId>,
    /// Only those about this message
    #[arg(long, value_name = "ID")]
    message: Option<MessageId>,
    /// Only this publisher's or subscriber's; a member's id takes in its subsystems
    #[arg(long, value_name = "ID", value_parser = ClientId::from_typed)]
    client: Option<ClientId>,
    /// From this time on: RFC 3339, a date in UTC, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
    /// Print whole records as JSON Lines; their `erasable` part may identify people
    #[arg(long)]
    json: bool,
    /// Read this backup or replaced database in place of the configured one
    #[arg(long, value_name = "FILE")]
    database: Option<PathBuf>,
}

fn parse_time(text: &str) -> Result<Timestamp> {
    let age = |Interval(age)| Timestamp(Timestamp::now().0 - age.as_millis() as i64);
    let time = text.parse().or_else(|_| format!("{text}T00:00:00Z").parse()).or_else(|_| text.parse().map(age));
    time.ok().context("write it like 2030-01-31T12:00:00Z, 2030-01-31 or 2h")
}

impl Log {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::List(list) => block_in_place(|| list.run()),
            Self::Verify(verify) => block_in_place(|| verify.run()),
            Self::Seal(config) => evidence::print_seal(&config).await,
            Self::Export(export) => export.run().await,
        }
    }
}

impl List {
    fn run(self) -> Result<()> {
        let mut database = match &self.database {
            Some(file) => Reader::open_file(file)?,
            None => Reader::open(&Locations::load(&self.config.path)?.store)?,
        };
        let mut filter = LogFilter { since: self.since, until: self.until, ..LogFilter::default() };
        filter.channel = self.room.as_ref().map(|room| database.read(|db| Ok(db.room(room)?.id))).transpose()?;
        if let Some(id) = self.message {
            let Some((channel, sequence)) = database.read(|db| db.locate(id))? else {
                bail!(
                    "no message {id} was published here, unless its records are archived; `log export` searches those"
                )
            };
            if filter.channel.replace(channel).is_some_and(|room| room != channel) {
                return Ok(());
            }
            filter.sequence = Some(sequence);
        }

        let mut out = BufWriter::new(io::stdout().lock());
        let mut next = Some(LogKey::START);
        // A page is read whole before it is printed, so a reader that stalls holds no snapshot open.
        while let Some(after) = next {
            let records;
            (records, next) = database.read(|db| db.search_log(filter, after))?;
            for record in records {
                let (node, n) = (record.key.node.0, record.key.n);
                let line =
                    self.line(&record, &filter).with_context(|| format!("record {n} of node {node} is damaged"))?;
                line.map(|line| writeln!(out, "{line}")).transpose()?;
            }
        }
        Ok(out.flush()?)
    }

    fn line(&self, stored: &StoredRecord, filter: &LogFilter) -> Result<Option<String>> {
        let outline: Outline = serde_json::from_slice(&stored.bytes)?;
        let is_clients = |wanted: &ClientId| outline.client.as_ref().is_some_and(|client| wanted.covers(client));
        if !self.client.as_ref().is_none_or(is_clients)
            || !filter.sequence.is_none_or(|sequence| outline.is_about(sequence))
        {
            return Ok(None);
        }
        let mut record: Value = serde_json::from_slice(&stored.bytes)?;
        if !self.json {
            return Ok(Some(summary(&outline, &record)));
        }
        if let Some(erasable) = &stored.erasable {
            record["erasable"] = serde_json::from_slice(erasable)?;
        }
        Ok(Some(printable_json(&record)))
    }
}

fn summary(outline: &Outline, record: &Value) -> String {
    let text = |field: &str| {
        record
            .get(field)
            .filter(|value| !value.is_null())
            .map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    };
    let range =
        outline.sequences.first().zip(outline.sequences.last()).map(|(first, last)| match (first.first, last.last) {
            (first, last) if first == last => format!("#{first}"),
            (first, last) => format!("#{first}-{last}"),
        });
    let who = match text("target") {
        Some(service) if service.contains('/') => Some(service),
        Some(name) => text("client").map(|client| format!("{client} ({name})")),
        None => text("client"),
    };
    let id = text("message_id").filter(|_| outline.kind == "publish");
    let details =
        ["sent", "result", "change", "state", "source", "status", "error", "reason", "version", "backup"].map(text);
    let words: Vec<_> = [text("room"), range, who, id].into_iter().chain(details).flatten().collect();
    printable(&format!("{}  {:12}  {}", outline.at, outline.kind, words.join("  ")))
}
