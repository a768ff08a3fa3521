//! `requests`: deciding who is let into a private room.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde::Serialize;

use super::{Call, Received, Remote};
use crate::{
    admin::wire::{Applicant, ClientInRoom, Decided, InRoom, RoomList, RoomSummary},
    model::Timestamp,
    protocol::xroad::ClientId,
};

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
        let words = format!("{done} {client} in {room}.");
        let call = Call::to(format!("requests/{decision}"));
        let answer: Received<Decided> = self.remote.open()?.post(&call, &ClientInRoom { room, client }).await?;
        self.remote.print(&answer, &words)
    }
}

/// A request or an approval. The API lists those apart, and for one room at a time.
#[derive(Serialize)]
struct Row {
    room: ClientId,
    client: ClientId,
    state: &'static str,
    since: Timestamp,
}

async fn list(remote: &Remote) -> Result<()> {
    let admin = remote.open()?;
    let RoomList::<RoomSummary> { rooms } = admin.get(&Call::to("rooms")).await?;
    let mut rows = Vec::new();
    for room in rooms.iter().filter(|room| room.requests) {
        for (list, state) in [("requests", "pending"), ("approvals", "approved")] {
            let call = Call::to(list).with(&InRoom { room: room.id.clone() })?;
            for it in admin.list::<Applicant>(call, list).await? {
                let row = Row { room: room.id.clone(), client: it.client.clone(), state, since: it.since };
                rows.push(Received::of(row)?);
            }
        }
    }
    let cells = |row: &Row| [row.room.to_string(), row.client.to_string(), row.state.to_owned(), row.since.to_string()];
    remote.print_list(&rows, ["ROOM", "CLIENT", "STATE", "SINCE"], cells)
}
