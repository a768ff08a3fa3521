//! Making, checking and revoking named tokens.

use std::time::Duration;

use http::StatusCode;
use tokio::{sync::Semaphore, time::timeout};

use super::{
    token::{self, Token, new_secret},
    wire::{MadeToken, NewToken, TokenSummary},
};
use crate::{
    model::{Event, Record, Refusal},
    net::inbound::Problem,
    protocol::Digest,
    store::{self, Holder, NamedToken, Operator, Role, Store},
};

/// Lets secret scanners, and people, tell what it is.
const PREFIX: &str = "mrt_";
const NAME_BYTES_MAX: usize = 64;
const TOKENS_MAX: usize = 500;
const LOOKUP_WAIT: Duration = Duration::from_secs(10);

pub struct Tokens {
    first: Token,
    store: Store,
    /// Anyone can make us look a token up, so all of them together get one of the store's readers.
    lookups: Semaphore,
}

pub fn unauthorized(message: &str) -> Problem {
    Problem::new(StatusCode::UNAUTHORIZED, "Client.InvalidToken", message)
}

impl Tokens {
    pub fn new(first: Token, store: Store) -> Self {
        Self { first, store, lookups: Semaphore::new(1) }
    }

    /// Asks the database each time, so that a revocation takes effect at once on every node.
    pub async fn holder_of(&self, hash: Digest) -> Result<Holder, Problem> {
        if self.first.is(hash) {
            return Ok(Holder { name: token::FILE.into(), role: Role::Admin });
        }
        let busy = |_| Refusal::Unavailable("too many tokens are being checked");
        let _turn = timeout(LOOKUP_WAIT, self.lookups.acquire()).await.map_err(busy)?;
        match self.store.read(move |db| Ok((db.token(hash)?, db.is_held()?))).await? {
            (Some(known), false) => Ok(known.holder),
            // A backup brings back the tokens that were revoked since.
            (Some(_), true) => {
                Err(unauthorized("after a restore, only admin.token works until deliveries are released"))
            }
            (None, _) => Err(unauthorized("this token is not known here, or has been revoked")),
        }
    }

    pub async fn list(&self, _: &Operator) -> store::Result<Vec<TokenSummary>> {
        let tokens = self.store.read_aside(|db| db.tokens()).await?;
        Ok(tokens.into_iter().map(Into::into).collect())
    }

    pub async fn create(&self, operator: &Operator, NewToken { name, role }: NewToken) -> store::Result<MadeToken> {
        check_name(&name)?;
        let token = format!("{PREFIX}{}", new_secret()?);
        let hash = Digest::of(token.as_bytes());
        let created_by = operator.name.to_string();
        let create = self.store.write_as(operator, move |tx| {
            if tx.tokens()?.len() >= TOKENS_MAX {
                return Err(Refusal::Conflict(format!("there are {TOKENS_MAX} tokens already; revoke some")).into());
            }
            let holder = Holder { name: name.as_str().into(), role };
            let about = NamedToken { holder, created: tx.now(), created_by: created_by.clone() };
            if !tx.add_token(&about, hash)? {
                return Err(Refusal::Conflict(format!(
                    "a token is named {name} already; revoke it, or choose another name"
                ))
                .into());
            }
            tx.log(&Record::of_server(Event::Admin {
                act: "create_token".into(),
                about: Some(format!("{name} ({role})")),
            }))?;
            Ok(about)
        });
        Ok(MadeToken { about: create.await?.into(), token })
    }

    pub async fn revoke(&self, operator: &Operator, name: String) -> store::Result<()> {
        if name == token::FILE {
            return Err(Refusal::Conflict("to replace the first token, delete its file and restart".into()).into());
        }
        let revoke = self.store.write_as(operator, move |tx| {
            if !tx.delete_token(&name)? {
                return Err(Refusal::Unknown(format!("no token is named {name:?}")).into());
            }
            tx.log(&Record::of_server(Event::Admin { act: "revoke_token".into(), about: Some(name.clone()) })).map(drop)
        });
        revoke.await
    }
}

/// Plain ASCII, so that no name in the log can pass for another.
fn check_name(name: &str) -> Result<(), Refusal> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-@".contains(&byte));
    if !is_plain || name.len() > NAME_BYTES_MAX || !name.starts_with(|first: char| first.is_ascii_alphanumeric()) {
        return Err(Refusal::Invalid(format!(
            "`name` must start with a letter or digit, and be up to {NAME_BYTES_MAX} of those or of . _ - @"
        )));
    }
    if name.eq_ignore_ascii_case(token::FILE) {
        return Err(Refusal::Conflict("that is the first token's name; choose another".into()));
    }
    Ok(())
}
