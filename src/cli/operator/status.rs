//! `status`, `rooms` and `release`.

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::{Args, Subcommand};
use serde_json::Value;

use super::{Remote, items, recipient, subscriptions, text, texts};
use crate::{
    cli::terminal::{say, table},
    model::{printable, printable_json},
};

#[derive(Args)]
#[command(after_help = "Examples:
  messageroom status
  messageroom status --check >/dev/null || echo 'messageroom needs attention'")]
pub struct Status {
    /// Exit with 1 if there is an alarm, a failing subscriber or a dead letter
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Status {
    pub async fn run(self) -> Result<()> {
        let status: Value =
            self.remote.open()?.get("/api/v1/status").await.context("no status; is the server running?")?;
        if self.remote.json { say!("{}", printable_json(&status)) } else { print(&status) }?;
        let (alarms, troubled) = (items(&status["alarms"]).len(), status["troubled_total"].as_u64().unwrap_or(0));
        ensure!(
            !self.check || (alarms, troubled) == (0, 0),
            "{alarms} alarm(s), and {troubled} subscription(s) in trouble"
        );
        Ok(())
    }
}

fn print(status: &Value) -> Result<()> {
    table(ROOM_HEADING, items(&status["rooms"]).iter().map(room))?;
    for (list, name) in [("queues", "QUEUE TO"), ("bridges", "BRIDGE")] {
        let row = |it: &Value| {
            let [kind, room, state, lag, dead] = texts(it, ["kind", "room", "condition", "lag", "dead_letters"]);
            [
                recipient(&it["client"], &it["target"]),
                kind,
                room,
                state,
                lag,
                text(&it["next_message"]["published"]),
                dead,
            ]
        };
        let heading = [name, "KIND", "FROM", "STATE", "BACKLOG", "WAITING SINCE", "DEAD LETTERS"];
        section(heading, items(&status[list]), row)?;
    }
    let node = |node: &Value| texts(node, ["name", "started", "subscriptions"]);
    section(["NODE", "STARTED", "PUSHES TO"], items(&status["nodes"]), node)?;
    let troubled = items(&status["troubled"]);
    if !troubled.is_empty() {
        say!("\nIn trouble ({} of {}; see `messageroom subscriptions`):", troubled.len(), status["troubled_total"])?;
        table(subscriptions::HEADING, troubled.iter().map(subscriptions::row))?;
    }
    let alarms = items(&status["alarms"]);
    say!("\n{}", if alarms.is_empty() { "No alarms." } else { "Alarms:" })?;
    alarms.iter().try_for_each(|alarm| {
        let [since, subject, message] = ["since", "subject", "message"].map(|field| printable(&text(&alarm[field])));
        say!("  {since}  {subject}: {message}")
    })
}

/// Left out if it has no rows.
fn section<const N: usize>(heading: [&str; N], items: &[Value], row: impl Fn(&Value) -> [String; N]) -> Result<()> {
    if items.is_empty() { Ok(()) } else { say!("").and_then(|()| table(heading, items.iter().map(row))) }
}

const ROOM_HEADING: [&str; 8] =
    ["ROOM", "ACCESS", "PUBLISHED", "STORED", "SUBSCRIPTIONS", "BACKLOG", "WAITING SINCE", "DEAD LETTERS"];

fn room(room: &Value) -> [String; 8] {
    let notes = [("failing", "failing"), ("suspended", "suspended"), ("paused", "paused"), ("pending", "asking")];
    let notes = notes
        .iter()
        .filter(|(field, _)| room[field].as_u64() > Some(0))
        .map(|(field, word)| format!(", {} {word}", room[field]));
    [
        text(&room["id"]),
        format!("{}{}", text(&room["access"]), if room["held"] == true { ", held" } else { "" }),
        text(&room["head"]),
        format!("{} ({})", room["messages"], ByteSize(room["bytes"].as_u64().unwrap_or(0))),
        format!("{}{}", room["subscriptions"], notes.collect::<String>()),
        text(&room["backlog"]),
        text(&room["oldest_waiting"]),
        text(&room["dead_letters"]),
    ]
}

#[derive(Args)]
#[command(after_help = "Examples:
  messageroom rooms
  messageroom rooms --json | jq -r 'select(.backlog > 0) | .id'")]
pub struct Rooms {
    #[command(subcommand)]
    command: Option<RoomsCommand>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum RoomsCommand {
    /// Show every room (the default)
    List,
}

impl Rooms {
    pub async fn run(self) -> Result<()> {
        let (None | Some(RoomsCommand::List)) = self.command;
        let answer: Value = self.remote.open()?.get("/api/v1/rooms").await?;
        self.remote.print_list(items(&answer["rooms"]), ROOM_HEADING, room)
    }
}
