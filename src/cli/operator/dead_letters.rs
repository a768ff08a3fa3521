//! `dead-letters`: listing, replaying and discarding them.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Consent, Remote, recipient, text, texts, with_query};
use crate::{model::Sequence, protocol::xroad::ClientId};

#[derive(Args)]
#[command(after_help = "Examples:
  messageroom dead-letters
  messageroom dead-letters replay --search DEV/GOV/3003/tax
  messageroom dead-letters discard --room DEV/GOV/1001/births --sequence 17")]
pub struct DeadLetters {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum Command {
    /// Show them, by subscription (the default)
    List(Which),
    /// Send them again; exits with 1 if none can be
    Replay(Chosen),
    /// Give them up for good, after asking; exits with 1 if there are none
    Discard {
        #[command(flatten)]
        chosen: Chosen,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args, Default)]
struct Which {
    /// Only this room's
    #[arg(long, value_name = "ID", value_parser = ClientId::from_typed)]
    room: Option<ClientId>,
    /// Only this subscription's
    #[arg(long, value_name = "ID")]
    subscription: Option<Uuid>,
    /// Only those of subscribers with this anywhere in their id
    #[arg(long, value_name = "TEXT", value_parser = not_blank)]
    search: Option<String>,
    /// Only this message's; needs --room or --subscription
    #[arg(long, value_name = "N")]
    sequence: Option<Sequence>,
}

/// An unset shell variable must not select everything.
fn not_blank(text: &str) -> Result<String> {
    ensure!(!text.trim().is_empty(), "it is blank");
    Ok(text.to_owned())
}

#[derive(Args)]
struct Chosen {
    #[command(flatten)]
    which: Which,
    /// Every dead letter on the server
    #[arg(long, required_unless_present_any = ["room", "subscription", "search"], conflicts_with = "Which")]
    all: bool,
}

impl Which {
    fn fields(&self, more: &str, value: impl Into<Value>) -> Value {
        let Self { room, subscription, search, sequence } = self;
        json!({ "room": room, "subscription": subscription, "search": search, "sequence": sequence, more: value.into() })
    }
}

impl DeadLetters {
    pub async fn run(self) -> Result<()> {
        let (remote, admin) = (&self.remote, self.remote.open()?);
        match self.command.unwrap_or(Command::List(Which::default())) {
            Command::List(which) => {
                let letters =
                    admin.list(&with_query("dead-letters", &which.fields("limit", 1000))?, "dead_letters").await?;
                remote.print_list(&letters, ["SUBSCRIPTION", "RECIPIENT", "SEQUENCE", "STATE", "SINCE", "REASON"], row)
            }
            Command::Replay(Chosen { which, all }) => {
                let answer: Value = admin.post("/api/v1/dead-letters/replay", &which.fields("all", all)).await?;
                ensure!(answer["replayed"] != 0, "no dead letter that can be replayed matches");
                remote.print(&answer, &format!("Replaying {} dead letter(s).", answer["replayed"]))
            }
            Command::Discard { chosen: Chosen { which, all }, consent } => {
                let found: Value = admin.get(&with_query("dead-letters", &which.fields("limit", 1))?).await?;
                ensure!(found["total"] != 0, "no dead letter matches");
                consent.ask(&format!(
                    "Discard {} dead letter(s), which their subscribers will then not get?",
                    found["total"]
                ))?;
                let mut body = which.fields("all", all);
                body["as_of"] = found["as_of"].clone();
                let answer: Value = admin.post("/api/v1/dead-letters/discard", &body).await?;
                remote.print(&answer, &format!("Discarded {} dead letter(s).", answer["discarded"]))
            }
        }
    }
}

fn row(it: &Value) -> [String; 6] {
    let range = if it["first"] == it["last"] { text(&it["first"]) } else { format!("{}-{}", it["first"], it["last"]) };
    let [id, state, since, reason] = texts(it, ["subscription", "state", "at", "reason"]);
    [id, recipient(&it["client"], &it["target"]), range, state, since, reason]
}
