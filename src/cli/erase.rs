//! `erase`.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;

use super::{ConfigFile, operator::connect, terminal::say};
use crate::{
    log::{Erased, Whom},
    model::{MessageId, printable, printable_json},
    protocol::xroad::ClientId,
};

const PATH: &str = "/api/v1/erase";

#[derive(Args)]
pub struct Erase {
    #[command(flatten)]
    config: ConfigFile,
    /// This message
    #[arg(long, value_name = "ID", required_unless_present = "key", conflicts_with = "key")]
    message: Option<MessageId>,
    /// Every message that was published with this X-Road-Room-Key, or CloudEvent subject or partitionkey
    #[arg(long)]
    key: Option<String>,
    /// Only in this room, and what bridges have made of its messages
    #[arg(long, value_name = "ID", value_parser = ClientId::from_typed)]
    room: Option<ClientId>,
    /// Only list what would be erased
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first; without a terminal this is required
    #[arg(long)]
    yes: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Erase {
    pub async fn run(self) -> Result<()> {
        let admin = connect(&self.config)?;
        let whom =
            |dry_run| json!(Whom { message: self.message, key: self.key.clone(), room: self.room.clone(), dry_run });
        if !self.yes && !self.dry_run {
            ensure!(
                io::stdin().is_terminal(),
                "erasing cannot be undone; see what it takes with --dry-run, then add --yes"
            );
            let found: Erased = admin.post(PATH, &whom(true)).await?;
            ensure_any(&found)?;
            eprint!(
                "{} message(s) match. This cannot be undone, and what is not yet delivered never will be. \
                 Type \"erase\" to go on: ",
                found.messages.len()
            );
            ensure!(
                io::stdin().lines().next().transpose()?.is_some_and(|line| line.trim() == "erase"),
                "nothing was erased"
            );
        }
        let erased: Erased = admin.post(PATH, &whom(self.dry_run)).await?;
        ensure_any(&erased)?;
        if self.json {
            return say!("{}", printable_json(&json!(erased)));
        }
        let verb = if self.dry_run { "Would erase" } else { "Erased" };
        for message in &erased.messages {
            let of = if message.channel.is_room() { String::new() } else { format!("the {} of ", message.channel) };
            say!("{verb} message {}, number {} in {of}{}.", message.id, message.sequence, message.room)?;
            for (recipient, arrived) in &message.recipients {
                say!("  {recipient} {} it.", if *arrived { "received" } else { "may have received" })?;
            }
        }
        say!("\nThese copies are beyond our reach:")?;
        erased.beyond_reach.iter().try_for_each(|copy| say!("  {}", printable(copy)))
    }
}

fn ensure_any(erased: &Erased) -> Result<()> {
    let unsearched: String = erased.beyond_reach.iter().map(|copy| format!("; beyond our reach: {copy}")).collect();
    ensure!(
        !erased.messages.is_empty(),
        "no message matches; one that was erased before no longer has its key{}",
        printable(&unsearched)
    );
    Ok(())
}
