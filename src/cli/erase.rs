//! `erase`.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;

use super::{ConfigFile, operator::connect, terminal::say};
use crate::{
    evidence::{Erased, Whom},
    model::{MessageId, printable, printable_json},
    xroad::ClientId,
};

#[derive(Args)]
pub struct Erase {
    #[command(flatten)]
    config: ConfigFile,
    /// This message
    #[arg(long, value_name = "ID", required_unless_present = "key", conflicts_with = "key")]
    message: Option<MessageId>,
    /// Every message that was published with this X-Road-Room-Key
    #[arg(long)]
    key: Option<String>,
    /// Only in this room
    #[arg(long, value_name = "ID", value_parser = ClientId::from_typed)]
    room: Option<ClientId>,
    /// Do not ask first, as it does on a terminal
    #[arg(long)]
    yes: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Erase {
    pub async fn run(self) -> Result<()> {
        if !self.yes && io::stdin().is_terminal() {
            eprint!("This cannot be undone, and what is not yet delivered never will be. Type \"erase\" to go on: ");
            ensure!(
                io::stdin().lines().next().transpose()?.is_some_and(|line| line.trim() == "erase"),
                "nothing was erased"
            );
        }
        let whom = Whom { message: self.message, key: self.key, room: self.room };
        let erased: Erased = connect(&self.config)?.post("/api/v1/erase", &json!(whom)).await?;
        ensure!(!erased.messages.is_empty(), "no message matches; one that was erased before no longer has its key");
        if self.json {
            return say!("{}", printable_json(&json!(erased)));
        }
        for message in &erased.messages {
            let of = if message.channel.is_room() { String::new() } else { format!("the {} of ", message.channel) };
            say!("Erased message {}, number {} in {of}{}.", message.id, message.sequence, message.room)?;
            for (recipient, arrived) in &message.recipients {
                say!("  {recipient} {} it.", if *arrived { "received" } else { "may have received" })?;
            }
        }
        say!("\nThese copies are beyond our reach:")?;
        erased.beyond_reach.iter().try_for_each(|copy| say!("  {}", printable(copy)))
    }
}
