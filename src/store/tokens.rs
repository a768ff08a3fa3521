//! The `tokens` table, and who is behind an operator's act.

use std::{ops::Deref, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Db, Result, Store, Tx, sql::Row};
use crate::{
    model::{Event, Record, Refusal, Timestamp},
    protocol::Digest,
};

const SELECT: &str = "SELECT name, role, created, created_by FROM tokens";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    /// May change things, and read personal data
    Admin,
    /// May only look, and never at personal data
    Viewer,
}

/// Whoever has shown a valid token.
#[derive(Clone, Debug)]
pub struct Holder {
    pub name: Arc<str>,
    pub role: Role,
}

/// The holder of an admin's token. Whatever changes something, or shows personal data, asks for one.
#[derive(Clone, Debug)]
pub struct Operator(Holder);

impl Holder {
    pub fn as_operator(&self) -> Result<Operator, Refusal> {
        match self.role {
            Role::Admin => Ok(Operator(self.clone())),
            Role::Viewer => Err(Refusal::Forbidden("a viewer may only look; this needs a token with the role admin")),
        }
    }
}

impl Deref for Operator {
    type Target = Holder;

    fn deref(&self) -> &Holder {
        &self.0
    }
}

pub struct NamedToken {
    pub holder: Holder,
    pub created: Timestamp,
    pub created_by: String,
}

fn token(row: &mut Row<'_>) -> Result<NamedToken> {
    let name: String = row.take()?;
    let role: String = row.take()?;
    let holder = Holder { name: name.into(), role: serde_json::from_value(role.into())? };
    Ok(NamedToken { holder, created: row.take()?, created_by: row.take()? })
}

impl Store {
    /// [`Store::write`], with the token's name on every record that `operation` logs.
    pub async fn write_as<T, F>(&self, holder: &Holder, operation: F) -> Result<T>
    where
        T: Send + 'static,
        F: Fn(&mut Tx<'_>) -> Result<T> + Send + 'static,
    {
        let name = holder.name.clone();
        let write = self.write(move |tx| {
            tx.log.token = Some(name.clone());
            let result = operation(tx);
            tx.log.token = None;
            result
        });
        write.await
    }

    /// Logs an act that leaves no other record.
    pub async fn log_act(&self, holder: &Holder, act: &'static str, about: Option<String>) -> Result<()> {
        let record = Record::of_server(Event::Admin { act: act.into(), about });
        self.write_as(holder, move |tx| tx.log(&record).map(drop)).await
    }
}

impl Db<'_> {
    pub fn token(&mut self, hash: Digest) -> Result<Option<NamedToken>> {
        self.one(&format!("{SELECT} WHERE hash = $1"), &[&hash.as_bytes()], token)
    }

    pub fn tokens(&mut self) -> Result<Vec<NamedToken>> {
        self.all(&format!("{SELECT} ORDER BY name"), &[], token)
    }
}

impl Tx<'_> {
    /// Returns false if the name is taken.
    pub fn add_token(&mut self, token: &NamedToken, hash: Digest) -> Result<bool> {
        let NamedToken { holder: Holder { name, role }, created, created_by } = token;
        let added = self.execute(
            "INSERT INTO tokens (name, hash, role, created, created_by) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
            &[&&**name, &hash.as_bytes(), &role.to_string(), created, created_by],
        );
        Ok(added? > 0)
    }

    /// Returns whether there was one.
    pub fn delete_token(&mut self, name: &str) -> Result<bool> {
        Ok(self.execute("DELETE FROM tokens WHERE name = $1", &[&name])? > 0)
    }
}
