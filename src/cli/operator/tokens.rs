//! `tokens`: making and revoking the admin listener's tokens.

use anyhow::Result;
use bytes::Bytes;
use clap::{Args, Subcommand};
use http::{HeaderMap, Method};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{Remote, items, text, texts};
use crate::{client, store::Role};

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
        let (remote, admin) = (&self.remote, self.remote.open()?);
        match self.command.unwrap_or(Command::List) {
            Command::List => {
                let answer: Value = admin.get("/api/v1/tokens").await?;
                let row = |token: &Value| texts(token, ["name", "role", "created", "created_by"]);
                remote.print_list(items(&answer["tokens"]), ["NAME", "ROLE", "CREATED", "BY"], row)
            }
            Command::Create { name, role } => {
                let made: Value = admin.post("/api/v1/tokens", &json!({ "name": name, "role": role })).await?;
                remote.print(&made, &text(&made["token"]))
            }
            Command::Revoke { name } => {
                let path = format!("/api/v1/tokens/{}", utf8_percent_encode(&name, NON_ALPHANUMERIC));
                let answer = admin.send(Method::DELETE, &path, HeaderMap::new(), Bytes::new()).await?;
                remote.print(&client::json(&answer)?, &format!("Revoked the token {name}."))
            }
        }
    }
}
