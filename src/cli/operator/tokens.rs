//! `tokens`: making and revoking the admin listener's tokens.

use anyhow::Result;
use clap::{Args, Subcommand};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Call, Received, Remote};
use crate::{
    admin::wire::{MadeToken, NewToken, RevokedToken, TokenList, TokenSummary},
    store::Role,
};

#[derive(Args)]
#[command(after_help = "Examples:
  (umask 077; messageroom tokens create helpdesk --role viewer > helpdesk.token)
  messageroom status --token-file helpdesk.token
  messageroom tokens revoke helpdesk")]
pub struct Tokens {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum Command {
    /// Show the named tokens (the default)
    List,
    /// Make a token and print it; it cannot be shown again
    Create {
        /// The name under which its acts are logged
        name: String,
        /// What it may do
        #[arg(long)]
        role: Role,
    },
    /// End a token and its sessions at once
    Revoke {
        /// Its name
        name: String,
    },
}

impl Tokens {
    pub async fn run(self) -> Result<()> {
        let remote = &self.remote;
        let admin = remote.open()?;
        match self.command.unwrap_or(Command::List) {
            Command::List => {
                let TokenList { tokens } = admin.get(&Call::to("tokens")).await?;
                remote.print_list(&tokens, ["NAME", "ROLE", "CREATED", "BY"], row)
            }
            Command::Create { name, role } => {
                let made: Received<MadeToken> = admin.post(&Call::to("tokens"), &NewToken { name, role }).await?;
                remote.print(&made, &made.token)
            }
            Command::Revoke { name } => {
                let call = Call::to(format!("tokens/{}", utf8_percent_encode(&name, NON_ALPHANUMERIC)));
                let answer: Received<RevokedToken> = admin.delete(&call).await?;
                remote.print(&answer, &format!("Revoked the token {name}."))
            }
        }
    }
}

fn row(token: &TokenSummary) -> [String; 4] {
    [token.name.clone(), token.role.to_string(), token.created.to_string(), token.created_by.clone()]
}
