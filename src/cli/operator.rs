//! The commands that go through the admin API: `status`, `requests` and `release`.

use anyhow::{Context, Result};
use bytesize::ByteSize;
use clap::{Args, Subcommand};
use http::header::AUTHORIZATION;
use serde_json::{Value, json};

use super::{
    ConfigFile,
    terminal::{say, table},
};
use crate::{
    admin::{self, Token},
    client::Client,
    config::Locations,
    model::{printable, printable_json},
    outbound::Endpoint,
    rooms::RoomStatus,
    xroad::ClientId,
};

pub fn connect(file: &ConfigFile) -> Result<Client> {
    let Locations { admin, store, .. } = Locations::load(&file.path)?;
    let token =
        Token::read(&store.state_dir).context("run this as root or the service's user, while the server is running")?;
    let endpoint = Endpoint::new(format!("http://{admin}").parse()?, None, Default::default())?;
    Ok(Client::new(endpoint, AUTHORIZATION, format!("Bearer {token}").try_into()?))
}

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    config: ConfigFile,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Status {
    pub async fn run(self) -> Result<()> {
        let status: Value =
            connect(&self.config)?.get("/api/v1/status").await.context("no status; is the server running?")?;
        if self.json {
            return say!("{}", printable_json(&status));
        }
        let admin::Status { rooms, nodes, alarms, .. } = serde_json::from_value(status)?;
        let heading =
            ["ROOM", "ACCESS", "PUBLISHED", "STORED", "SUBSCRIPTIONS", "BACKLOG", "WAITING SINCE", "DEAD LETTERS"];
        table(heading, rooms.iter().map(row))?;
        if !nodes.is_empty() {
            say!("")?;
            table(
                ["NODE", "STARTED", "PUSHES TO"],
                nodes.iter().map(|node| [node.name.clone(), node.started.to_string(), node.subscriptions.to_string()]),
            )?;
        }
        say!("\n{}", if alarms.is_empty() { "No alarms." } else { "Alarms:" })?;
        alarms.iter().try_for_each(|alarm| {
            say!("  {}", printable(&format!("{}  {}: {}", alarm.since, alarm.subject, alarm.message)))
        })
    }
}

fn row(room: &RoomStatus) -> [String; 8] {
    let notes = [(room.failing, "failing"), (room.suspended, "suspended"), (room.pending, "asking")];
    let notes = notes.iter().filter(|(count, _)| *count > 0).map(|(count, word)| format!(", {count} {word}"));
    [
        room.id.to_string(),
        format!("{}{}", room.access, if room.held { ", held" } else { "" }),
        room.head.to_string(),
        format!("{} ({})", room.messages, ByteSize(room.bytes)),
        format!("{}{}", room.subscriptions, notes.collect::<String>()),
        room.backlog.to_string(),
        room.oldest_waiting.map_or("-".into(), |since| since.to_string()),
        room.dead_letters.to_string(),
    ]
}

pub async fn release(file: &ConfigFile) -> Result<()> {
    match connect(file)?.post::<Value>("/api/v1/release", &json!({})).await?["released"].as_u64() {
        None | Some(0) => say!("Nothing was held."),
        Some(rooms) => say!("Deliveries go on in {rooms} room(s)."),
    }
}

#[derive(Subcommand)]
pub enum Requests {
    /// Show who is waiting, and who has been approved
    List(List),
    /// Let a client in; its pending subscriptions start
    Approve(About),
    /// Turn a client's request down
    Reject(About),
    /// End an approval; push, pull and replay stop at once
    Revoke(About),
}

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    config: ConfigFile,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct About {
    /// The room
    #[arg(value_parser = ClientId::from_typed)]
    room: ClientId,
    /// The subsystem that asked
    #[arg(value_parser = ClientId::from_typed)]
    client: ClientId,
    #[command(flatten)]
    config: ConfigFile,
}

impl Requests {
    pub async fn run(self) -> Result<()> {
        let (About { room, client, config }, decision, done) = match self {
            Self::List(list) => return list.run().await,
            Self::Approve(about) => (about, "approve", "Approved"),
            Self::Reject(about) => (about, "reject", "Rejected"),
            Self::Revoke(about) => (about, "revoke", "Revoked"),
        };
        let body = json!({ "room": room, "client": client });
        connect(&config)?.post::<Value>(&format!("/api/v1/requests/{decision}"), &body).await?;
        say!("{done} {client} in {room}.")
    }
}

impl List {
    async fn run(self) -> Result<()> {
        let (admin, mut rows) = (connect(&self.config)?, Vec::new());
        for room in admin.get::<admin::Status>("/api/v1/status").await?.rooms.iter().filter(|room| room.requests) {
            let query = serde_urlencoded::to_string([("room", &room.id)])?;
            for (list, state) in [("requests", "pending"), ("approvals", "approved")] {
                for item in admin.list(&format!("/api/v1/{list}?{query}&"), list).await? {
                    let text = |field: &str| item[field].as_str().unwrap_or_default().to_owned();
                    rows.push([room.id.to_string(), text("client"), state.to_owned(), text("since")]);
                }
            }
        }
        if !self.json {
            return table(["ROOM", "CLIENT", "STATE", "SINCE"], rows);
        }
        let line = |[room, client, state, since]: &[String; 4]| json!({ "room": room, "client": client, "state": state, "since": since });
        rows.iter().try_for_each(|row| say!("{}", printable_json(&line(row))))
    }
}
