//! `subscriptions`: seeing the state of each, and steering one.

use anyhow::Result;
use clap::{Args, Subcommand};
use uuid::Uuid;

use super::{Call, Consent, Received, Remote, api::Empty, explain, fact, or_dash};
use crate::{
    admin::wire::{Condition, Seek, Skip, SubscriptionQuery, SubscriptionStatus, word},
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

pub fn row(it: &SubscriptionStatus) -> [String; 7] {
    [
        it.id.to_string(),
        it.whose.room.to_string(),
        it.whose.to_string(),
        it.condition.to_string(),
        it.lag.to_string(),
        it.dead_letters.to_string(),
        or_dash(it.last_error.as_ref()),
    ]
}

impl One {
    fn itself(&self) -> Call {
        Call::to(format!("subscriptions/{}", self.id))
    }

    fn action(&self, name: &str) -> Call {
        Call::to(format!("subscriptions/{}/{name}", self.id))
    }
}

impl Subscriptions {
    pub async fn run(self) -> Result<()> {
        let remote = &self.remote;
        let admin = remote.open()?;
        let answer = match self.command.unwrap_or(Command::List(List::default())) {
            Command::List(List { room, search, state, troubled }) => {
                let query =
                    SubscriptionQuery { room, kind: None, search: search.map(Into::into), condition: state, troubled };
                let found = admin.list(Call::to("subscriptions").with(&query)?, "subscriptions").await?;
                return remote.print_list(&found, HEADING, row);
            }
            Command::Show(one) => admin.get(&one.itself()).await?,
            Command::Pause(one) => admin.post(&one.action("pause"), &Empty {}).await?,
            Command::Resume(one) => admin.post(&one.action("resume"), &Empty {}).await?,
            Command::Approve(one) => admin.post(&one.action("approve"), &Empty {}).await?,
            Command::Reject(one) => admin.post(&one.action("reject"), &Empty {}).await?,
            Command::Reinstate(one) => admin.post(&one.action("reinstate"), &Empty {}).await?,
            Command::Skip { one, sequence } => admin.post(&one.action("skip"), &Skip { sequence }).await?,
            Command::Seek { one, from, consent } => {
                let SubscriptionStatus { whose, lag, .. } = admin.get(&one.itself()).await?;
                consent.ask(&format!(
                    "Move {whose} to {from}? Of its {lag} waiting message(s), any before that are never sent."
                ))?;
                admin.post(&one.action("seek"), &Seek { from: start_at(&from) }).await?
            }
            Command::Revoke { one, consent } => {
                let SubscriptionStatus { whose, .. } = admin.get(&one.itself()).await?;
                consent.ask(&format!("Revoke {}, and send it none of its backlog?", whose.client))?;
                admin.post(&one.action("revoke"), &Empty {}).await?
            }
            Command::Dismiss { one, consent } => {
                let it: SubscriptionStatus = admin.get(&one.itself()).await?;
                if let Some(backlog) = set_aside(&it) {
                    consent.ask(&format!("Give up {backlog} of {} for good?", it.whose))?;
                }
                admin.post(&one.action("dismiss"), &Empty {}).await?
            }
        };
        show(remote, &answer)
    }
}

fn set_aside(it: &SubscriptionStatus) -> Option<String> {
    let backlog = it.revoked_backlog.as_ref()?;
    Some(format!("{} message(s) and {} dead letter(s)", backlog.messages, backlog.dead_letters))
}

fn show(remote: &Remote, it: &Received<SubscriptionStatus>) -> Result<()> {
    remote.print(it, &format!("{} is {}.", it.whose, it.condition))?;
    if remote.json {
        return Ok(());
    }
    if let Some(notice) = &it.notice {
        say!("It could not go that far back: {}.", printable(notice))?;
    }
    fact("Id", Some(it.id))?;
    fact("Room", Some(&it.whose.room))?;
    fact("Mode", Some(word(it.options.mode)))?;
    fact("Position", Some(it.position))?;
    fact("Waiting", Some(it.lag))?;
    fact("Next message", it.next_message.as_ref().map(|message| message.id))?;
    fact("Dead letters", Some(it.dead_letters))?;
    fact("Set aside", set_aside(it))?;
    fact("Failing since", it.failing_since)?;
    fact("Next attempt", it.next_attempt)?;
    explain(it.last_error.as_deref(), it.explanation.as_ref())
}
