//! Named tokens.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    model::{Timestamp, schema::describe_words},
    store::{NamedToken, Role},
};

describe_words!(Role: Admin, Viewer);

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Token")]
pub struct TokenSummary {
    pub name: String,
    pub role: Role,
    pub created: Timestamp,
    pub created_by: String,
}

impl From<NamedToken> for TokenSummary {
    fn from(NamedToken { holder, created, created_by }: NamedToken) -> Self {
        Self { name: holder.name.to_string(), role: holder.role, created, created_by }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "TokenList")]
pub struct TokenList<T = TokenSummary> {
    pub tokens: Vec<T>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    #[schemars(extend("pattern" = "^[A-Za-z0-9][A-Za-z0-9._@-]{0,63}$"))]
    pub name: String,
    pub role: Role,
}

/// The only time that the token itself is told.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct MadeToken {
    #[serde(flatten)]
    pub about: TokenSummary,
    pub token: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RevokedToken {
    pub name: String,
    pub revoked: bool,
}
