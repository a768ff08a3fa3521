//! `requests`: deciding who is let into a private room.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::{Remote, items, texts, with_query};
use crate::protocol::xroad::ClientId;

#[derive(Args)]
#[command(after_help = "Examples:
  messageroom requests
  messageroom requests approve DEV/GOV/1001/births DEV/COM/2002/benefits")]
pub struct Requests {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum Command {
    /// Show who is waiting, and who has been approved (the default)
    List,
    /// Let a client in; its pending subscriptions start
    Approve(About),
    /// Turn a client's request down
    Reject(About),
    /// End an approval; push, pull and replay stop at once
    Revoke(About),
}

#[derive(Args)]
struct About {
    /// The room
    #[arg(value_parser = ClientId::from_typed)]
    room: ClientId,
    /// The subsystem that asked
    #[arg(value_parser = ClientId::from_typed)]
    client: ClientId,
}

impl Requests {
    pub async fn run(self) -> Result<()> {
        let (About { room, client }, decision, done) = match self.command {
            None | Some(Command::List) => return list(&self.remote).await,
            Some(Command::Approve(about)) => (about, "approve", "Approved"),
            Some(Command::Reject(about)) => (about, "reject", "Rejected"),
            Some(Command::Revoke(about)) => (about, "revoke", "Revoked"),
        };
        let body = json!({ "room": room, "client": client });
        let answer = self.remote.open()?.post(&format!("/api/v1/requests/{decision}"), &body).await?;
        self.remote.print(&answer, &format!("{done} {client} in {room}."))
    }
}

async fn list(remote: &Remote) -> Result<()> {
    let (admin, mut rows) = (remote.open()?, Vec::new());
    let rooms: Value = admin.get("/api/v1/rooms").await?;
    for room in items(&rooms["rooms"]).iter().filter(|room| room["requests"] == true) {
        for (list, state) in [("requests", "pending"), ("approvals", "approved")] {
            for item in admin.list(&with_query(list, &json!({ "room": room["id"] }))?, list).await? {
                rows.push(
                    json!({ "room": room["id"], "client": item["client"], "state": state, "since": item["since"] }),
                );
            }
        }
    }
    let row = |row: &Value| texts(row, ["room", "client", "state", "since"]);
    remote.print_list(&rows, ["ROOM", "CLIENT", "STATE", "SINCE"], row)
}
