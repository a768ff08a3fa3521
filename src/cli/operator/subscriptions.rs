//! `subscriptions`: seeing how each stands, and steering one.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Consent, Remote, explain, recipient, text, texts, with_query};
use crate::{
    admin::operator::Condition,
    cli::{member::start_at, terminal::say},
    model::{Sequence, printable},
    protocol::xroad::ClientId,
};

#[derive(Args)]
#[command(after_help = "Examples:
  messageroom subscriptions list --troubled
  messageroom subscriptions list --search tax
  messageroom subscriptions show 5f0c1d9e-3b7a-4e62-9a41-0c8d2f6b7e15
  messageroom subscriptions seek 5f0c1d9e-3b7a-4e62-9a41-0c8d2f6b7e15 --from 2030-01-31T00:00:00Z")]
pub struct Subscriptions {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum Command {
    /// Show subscriptions, queues and bridges, the most urgent first (the default)
    List(List),
    /// Show one, with its last error in plain words
    Show(One),
    /// Stop sending; its messages wait
    Pause(One),
    /// Go on after a pause or a 410, or try again now
    Resume(One),
    /// Make a dead letter of its next message, so that the rest can go
    Skip {
        #[command(flatten)]
        one: One,
        /// Only if this is the next message
        #[arg(long, value_name = "N")]
        sequence: Option<Sequence>,
    },
    /// Go on from another message; those passed over are never sent
    Seek {
        #[command(flatten)]
        one: One,
        /// The next message: now, earliest, a sequence number or an RFC 3339 time in the past
        #[arg(long)]
        from: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Let its owner into the room
    Approve(One),
    /// Turn its owner's request down
    Reject(One),
    /// End its owner's approval, and set aside the backlog of all its subscriptions to the room
    Revoke {
        #[command(flatten)]
        one: One,
        #[command(flatten)]
        consent: Consent,
    },
    /// Give back the backlog and dead letters that a revocation set aside, once its owner is let in again
    Reinstate(One),
    /// Give up what a revocation set aside, and end its alarm
    Dismiss {
        #[command(flatten)]
        one: One,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args, Default)]
struct List {
    /// Only this room's
    #[arg(long, value_name = "ID", value_parser = ClientId::from_typed)]
    room: Option<ClientId>,
    /// Only those with this anywhere in the subscriber's id
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Only those in this state
    #[arg(long)]
    state: Option<Condition>,
    /// Only those that fail, are suspended or have dead letters
    #[arg(long)]
    troubled: bool,
}

#[derive(Args)]
struct One {
    /// The subscription's id
    id: Uuid,
}

pub const HEADING: [&str; 7] = ["ID", "ROOM", "RECIPIENT", "STATE", "LAG", "DEAD LETTERS", "LAST ERROR"];

pub fn row(it: &Value) -> [String; 7] {
    let [id, room, state, lag, dead, error] =
        texts(it, ["id", "room", "condition", "lag", "dead_letters", "last_error"]);
    [id, room, recipient(&it["client"], &it["target"]), state, lag, dead, error]
}

impl Subscriptions {
    pub async fn run(self) -> Result<()> {
        let (remote, admin) = (&self.remote, self.remote.open()?);
        let read = async |id: Uuid| admin.get::<Value>(&format!("/api/v1/subscriptions/{id}")).await;
        let (One { id }, action, body) = match self.command.unwrap_or(Command::List(List::default())) {
            Command::List(List { room, search, state, troubled }) => {
                let query =
                    json!({ "room": room, "search": search, "condition": state, "troubled": troubled, "limit": 1000 });
                return remote.print_list(
                    &admin.list(&with_query("subscriptions", &query)?, "subscriptions").await?,
                    HEADING,
                    row,
                );
            }
            Command::Show(One { id }) => return show(remote, &read(id).await?),
            Command::Pause(one) => (one, "pause", json!({})),
            Command::Resume(one) => (one, "resume", json!({})),
            Command::Approve(one) => (one, "approve", json!({})),
            Command::Reject(one) => (one, "reject", json!({})),
            Command::Skip { one, sequence } => (one, "skip", json!({ "sequence": sequence })),
            Command::Seek { one, from, consent } => {
                let it = read(one.id).await?;
                let (who, lag) = (recipient(&it["client"], &it["target"]), &it["lag"]);
                consent.ask(&format!(
                    "Move {who} to {from}? Of its {lag} waiting message(s), any before that are never sent."
                ))?;
                (one, "seek", json!({ "from": start_at(&from) }))
            }
            Command::Revoke { one, consent } => {
                consent.ask(&format!(
                    "Revoke {}, and send it none of its backlog?",
                    text(&read(one.id).await?["client"])
                ))?;
                (one, "revoke", json!({}))
            }
            Command::Reinstate(one) => (one, "reinstate", json!({})),
            Command::Dismiss { one, consent } => {
                let it = read(one.id).await?;
                if let Some(backlog) = set_aside(&it) {
                    consent
                        .ask(&format!("Give up {backlog} of {} for good?", recipient(&it["client"], &it["target"])))?;
                }
                (one, "dismiss", json!({}))
            }
        };
        show(remote, &admin.post(&format!("/api/v1/subscriptions/{id}/{action}"), &body).await?)
    }
}

fn set_aside(it: &Value) -> Option<String> {
    let backlog = Some(&it["revoked_backlog"]).filter(|backlog| !backlog.is_null())?;
    Some(format!("{} message(s) and {} dead letter(s)", backlog["messages"], backlog["dead_letters"]))
}

fn show(remote: &Remote, it: &Value) -> Result<()> {
    remote.print(it, &format!("{} is {}.", recipient(&it["client"], &it["target"]), text(&it["condition"])))?;
    if remote.json {
        return Ok(());
    }
    if let Some(notice) = it["notice"].as_str() {
        say!("It could not go that far back: {}.", printable(notice))?;
    }
    let set_aside = json!(set_aside(it));
    let facts = [
        ("Id", &it["id"]),
        ("Room", &it["room"]),
        ("Mode", &it["mode"]),
        ("Position", &it["position"]),
        ("Waiting", &it["lag"]),
        ("Next message", &it["next_message"]["id"]),
        ("Dead letters", &it["dead_letters"]),
        ("Set aside", &set_aside),
        ("Failing since", &it["failing_since"]),
        ("Next attempt", &it["next_attempt"]),
    ];
    for (name, value) in facts.into_iter().filter(|(_, value)| !value.is_null()) {
        say!("  {name:14}{}", printable(&text(value)))?;
    }
    explain(&it["last_error"], &it["explanation"])
}
