//! `erase`.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::{
    ConfigFile,
    operator::{AdminApi, Call, Received, connect, disclosures_table},
    terminal::{Agreement, Prompt, say},
};
use crate::{
    log::{Erased, Whom},
    model::{MessageId, printable, printable_json},
    protocol::xroad::ClientId,
};

#[derive(Args)]
pub struct Erase {
    #[command(flatten)]
    config: ConfigFile,
    /// This message
    #[arg(long, value_name = "ID", required_unless_present = "key", conflicts_with = "key")]
    message: Option<MessageId>,
    /// Every message that was published with this X-Road-Room-Key, related key, or CloudEvent subject or partitionkey.
    /// The key also leaves every list of followed keys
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
        let admin = AdminApi(connect(&self.config)?);
        let call = Call::to("erase");
        let whom = |dry_run| Whom { message: self.message, key: self.key.clone(), room: self.room.clone(), dry_run };
        if !self.yes && !self.dry_run {
            let found: Erased = admin.post(&call, &whom(true)).await?;
            ensure_any(&found)?;
            // Beside the question, so that standard output has only what was done.
            eprint!("{}", report(&found)?);
            let prompt =
                Prompt::open().context("erasing cannot be undone; see what it takes with --dry-run, then add --yes")?;
            let question = format!(
                "{} message(s) and {} list(s) of followed keys match. This cannot be undone, and what is not yet \
                 delivered never will be.",
                found.messages.len(),
                found.followed_lists
            );
            ensure!(prompt.confirm(&question, Agreement::Word("erase"))?, "nothing was erased");
        }
        let erased: Received<Erased> = admin.post(&call, &whom(self.dry_run)).await?;
        ensure_any(&erased)?;
        if self.json {
            return say!("{}", printable_json(&erased.json));
        }
        if self.dry_run || self.yes {
            write!(io::stdout(), "{}", report(&erased)?)?;
        }
        let verb = if self.dry_run { "Would erase" } else { "Erased" };
        for message in &erased.messages {
            let of = if message.channel.is_room() { String::new() } else { format!("the {} of ", message.channel) };
            say!("{verb} message {}, number {} in {of}{}.", message.id, message.sequence, message.room)?;
            for (recipient, arrived) in &message.recipients {
                let or_bridge = if *recipient == message.room { ", or a bridge from it," } else { "" };
                say!("  {recipient}{or_bridge} {} it.", if *arrived { "received" } else { "may have received" })?;
            }
        }
        if erased.followed_lists > 0 {
            let verb = if self.dry_run { "Would take" } else { "Took" };
            say!("{verb} the key off {} list(s) of followed keys.", erased.followed_lists)?;
        }
        if erased.messages.iter().any(|message| message.channel.is_snapshot()) {
            say!(
                "A snapshot's entry may be another person's, who is then missing from first loads. Upload a new one."
            )?;
        }
        say!("\nThese copies are beyond our reach:")?;
        erased.beyond_reach.iter().try_for_each(|copy| say!("  {}", printable(copy)))
    }
}

/// Who was sent the messages, and why.
fn report(erased: &Erased) -> Result<String> {
    if erased.disclosures.is_empty() {
        return Ok(String::new());
    }
    Ok(format!("{}\n", disclosures_table(&erased.disclosures)?))
}

fn ensure_any(erased: &Erased) -> Result<()> {
    let unsearched: String = erased.beyond_reach.iter().map(|copy| format!("; beyond our reach: {copy}")).collect();
    ensure!(
        !erased.is_empty(),
        "no message matches; one that was erased before no longer has its key{}",
        printable(&unsearched)
    );
    Ok(())
}
