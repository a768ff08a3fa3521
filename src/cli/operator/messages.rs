//! `messages`: who has a message and who has not, and what it holds.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use bytes::Bytes;
use clap::{Args, Subcommand};
use http::{HeaderMap, Method};
use serde_json::{Value, json};

use super::{Remote, explain, items, recipient, text, texts, with_query};
use crate::{
    cli::{
        new_files::{Readers, write_new},
        terminal::{say, table},
    },
    client::Client,
    model::{MessageId, history::DeliveryState, printable, printable_json},
    protocol::xroad::ClientId,
};

#[derive(Args)]
#[command(after_help = "Examples:
  messageroom messages list --room DEV/GOV/1001/births
  messageroom messages show 0193f0c2-7e1a-7c3b-8f4e-2b6d9a1c5e70 --search tax
  messageroom messages body 0193f0c2-7e1a-7c3b-8f4e-2b6d9a1c5e70 --out birth.json")]
pub struct Messages {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum Command {
    /// Show the latest messages (the default)
    List {
        /// Only this room's
        #[arg(long, value_name = "ID", value_parser = ClientId::from_typed)]
        room: Option<ClientId>,
        /// How many of each room
        #[arg(long, value_name = "N", default_value_t = LATEST)]
        limit: usize,
    },
    /// Tell for each subscriber whether it has a message and, if not, why
    Show(Show),
    /// Show its key, its headers and subscribers' replies; this is logged
    Content {
        /// The message's id
        id: MessageId,
    },
    /// Write its body to a file; this is logged
    Body(Save),
    /// Write the evidence for it to a zip file; this is logged
    Evidence {
        #[command(flatten)]
        save: Save,
        /// Only the deliveries to this subsystem, or to this member's
        #[arg(long, value_name = "ID", value_parser = ClientId::from_typed)]
        recipient: Option<ClientId>,
    },
}

const LATEST: usize = 20;

#[derive(Args)]
struct Show {
    /// The message's id
    id: MessageId,
    /// Only subscribers with this anywhere in their id, each with its timeline
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Only deliveries in this state
    #[arg(long)]
    state: Option<DeliveryState>,
}

#[derive(Args)]
struct Save {
    /// The message's id
    id: MessageId,
    /// The file to make; it must not exist
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

impl Messages {
    pub async fn run(self) -> Result<()> {
        let (remote, admin) = (&self.remote, self.remote.open()?);
        match self.command.unwrap_or(Command::List { room: None, limit: LATEST }) {
            Command::List { room, limit } => list(remote, &admin, room, limit).await,
            Command::Show(show) => show.run(remote, &admin).await,
            Command::Content { id } => content(remote, &admin.get(&format!("/api/v1/messages/{id}/content")).await?),
            Command::Body(save) => save.run(remote, &admin, "body", &json!({})).await,
            Command::Evidence { save, recipient } => {
                save.run(remote, &admin, "evidence", &json!({ "recipient": recipient })).await
            }
        }
    }
}

async fn list(remote: &Remote, admin: &Client, only: Option<ClientId>, limit: usize) -> Result<()> {
    let rooms = match only {
        Some(room) => vec![json!(room)],
        None => {
            items(&admin.get::<Value>("/api/v1/rooms").await?["rooms"]).iter().map(|room| room["id"].clone()).collect()
        }
    };
    let mut messages = Vec::new();
    for room in rooms {
        let page: Value = admin.get(&with_query("messages", &json!({ "room": room, "limit": limit }))?).await?;
        for mut message in items(&page["messages"]).iter().filter(|message| message.is_object()).cloned() {
            message["room"] = room.clone();
            messages.push(message);
        }
    }
    let row = |it: &Value| texts(it, ["room", "sequence", "id", "published", "event_type", "size"]);
    remote.print_list(&messages, ["ROOM", "SEQUENCE", "ID", "PUBLISHED", "EVENT TYPE", "BYTES"], row)
}

impl Show {
    async fn run(self, remote: &Remote, admin: &Client) -> Result<()> {
        let query = json!({ "search": self.search, "state": self.state, "limit": 1000 });
        let path = with_query(&format!("messages/{}", self.id), &query)?;
        let mut message: serde_json::Map<String, Value> = admin.get(&path).await?;
        if message.remove("next").is_some_and(|next| !next.is_null()) {
            message.insert("deliveries".into(), admin.list(&path, "deliveries").await?.into());
        }
        let message = Value::Object(message);
        let [sequence, room, published, publisher] = texts(&message, ["sequence", "room", "published", "publisher"]);
        remote.print(&message, &format!("Message {sequence} of {room}, published {published} by {publisher}"))?;
        for period in items(&message["missing"]).iter().filter_map(Value::as_str) {
            eprintln!(
                "warning: deliveries may be left out: {} are in an archive that was moved away",
                printable(period)
            );
        }
        let legs = items(&message["deliveries"]);
        ensure!(self.search.is_none() || !legs.is_empty(), "no subscriber matches");
        match (remote.json, self.search) {
            (true, _) => Ok(()),
            (false, Some(_)) => legs.iter().try_for_each(timeline),
            (false, None) => {
                let row = |leg: &Value| {
                    let [state, attempts, at] = texts(leg, ["state", "attempts", "delivered"]);
                    let why = text(if leg["error"].is_null() { &leg["why"] } else { &leg["error"] });
                    [recipient(&leg["subscriber"], &leg["target"]), state, attempts, at, why]
                };
                say!("").and_then(|()| {
                    table(["RECIPIENT", "STATE", "ATTEMPTS", "DELIVERED", "WHY NOT"], legs.iter().map(row))
                })
            }
        }
    }
}

fn timeline(leg: &Value) -> Result<()> {
    let words = |fields: &[&Value]| {
        printable(&fields.iter().filter(|it| !it.is_null()).map(|it| text(it)).collect::<Vec<_>>().join("  "))
    };
    say!("\n{}: {}", printable(&recipient(&leg["subscriber"], &leg["target"])), words(&[&leg["state"], &leg["why"]]))?;
    say!("  {:14}{}", "Subscription", words(&[&leg["subscription"]]))?;
    explain(&leg["error"], &leg["explanation"])?;
    for (index, step) in items(&leg["timeline"]).iter().enumerate() {
        if let (2, Some(omitted @ 1..)) = (index, leg["steps_omitted"].as_u64()) {
            say!("  ({omitted} more steps)")?;
        }
        say!("  {}", words(&[&step["at"], &step["what"], &step["token"], &step["error"]]))?;
    }
    Ok(())
}

fn content(remote: &Remote, content: &Value) -> Result<()> {
    if remote.json {
        return say!("{}", printable_json(content));
    }
    let own = ["key", "content_type"].map(|name| [name.to_owned(), text(&content[name])]);
    let headers = content["headers"].as_object().into_iter().flatten().map(|(name, value)| [name.clone(), text(value)]);
    table(["HEADER", "VALUE"], own.into_iter().chain(headers))?;
    let reply = |reply: &Value| texts(reply, ["at", "target", "status", "reply"]);
    say!("").and_then(|()| table(["AT", "FROM", "STATUS", "REPLY"], items(&content["replies"]).iter().map(reply)))
}

impl Save {
    async fn run(self, remote: &Remote, admin: &Client, what: &str, query: &Value) -> Result<()> {
        let path = with_query(&format!("messages/{}/{what}", self.id), query)?;
        let bytes = admin.send(Method::GET, &path, HeaderMap::new(), Bytes::new()).await?.body;
        write_new(&self.out, &bytes, Readers::Owner)?;
        let file = self.out.display().to_string();
        remote.print(&json!({ "file": file, "bytes": bytes.len() }), &format!("Wrote {} bytes to {file}.", bytes.len()))
    }
}
