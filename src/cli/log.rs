//! `log` and its `list`, which reads the database itself, so it works whether or not the server is running.

use std::{
    io::{self, BufWriter, Write},
    path::PathBuf,
};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use tokio::task::block_in_place;

use super::{ConfigFile, evidence};
use crate::{
    config::Locations,
    model::{MessageId, Outline, printable, printable_json},
    rooms::operator::{LogEntry, LogQuery, When},
    store::{LogFilter, LogKey, offline::Reader},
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
    #[arg(long, value_name = "TIME")]
    since: Option<When>,
    /// Before this time
    #[arg(long, value_name = "TIME")]
    until: Option<When>,
    /// Only records of this kind, such as outcome
    #[arg(long)]
    kind: Option<String>,
    /// Only what operators did with a token
    #[arg(long)]
    acts: bool,
    /// Print whole records as JSON Lines; their `erasable` part may identify people
    #[arg(long)]
    json: bool,
    /// Read this backup or replaced database in place of the configured one
    #[arg(long, value_name = "FILE")]
    database: Option<PathBuf>,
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
        let (room, message, client, since, until) = (self.room, self.message, self.client, self.since, self.until);
        let query =
            LogQuery { room, message, client, since, until, kind: self.kind, acts: self.acts, ..LogQuery::default() };
        let search = database.read(|db| query.prepare(db))?;

        let mut out = BufWriter::new(io::stdout().lock());
        let mut next = Some(LogKey::START);
        // A page is read whole before it is printed, so a reader that stalls holds no snapshot open.
        while let Some(after) = next {
            let records;
            // A backup from an older release has no index of acts.
            (records, next) = database.read(|db| db.search_log(LogFilter { acts: false, ..search.filter }, after))?;
            for record in records {
                let (node, n) = (record.key.node.0, record.key.n);
                let entry =
                    search.pick(&record, self.json).with_context(|| format!("record {n} of node {node} is damaged"))?;
                let line = entry.map(|entry| if self.json { printable_json(&entry.record) } else { summary(&entry) });
                line.map(|line| writeln!(out, "{line}")).transpose()?;
            }
        }
        Ok(out.flush()?)
    }
}

fn summary(entry: &LogEntry) -> String {
    let Outline { at, kind, token, .. } = &entry.outline;
    let id = entry.field("message_id").filter(|_| kind == "publish");
    let subject = [entry.field("room"), entry.field("channel"), entry.range(), entry.party(), id].into_iter().flatten();
    let words: Vec<_> = subject.chain(entry.details()).chain(token.iter().map(|name| format!("by {name}"))).collect();
    printable(&format!("{at}  {kind:12}  {}", words.join("  ")))
}
