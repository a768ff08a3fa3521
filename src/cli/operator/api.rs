//! Calling the admin API with the types that the server uses.

use std::ops::Deref;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{HeaderMap, Method};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, Error},
};
use serde_json::Value;

use crate::client::{self, Client};

/// The most that the server puts on one page.
pub const PAGE_MAX: usize = 1000;

/// An answer or one of its items, with the JSON that it was read from. `--json` prints that, so it shows even the
/// fields that only a newer server has.
pub struct Received<T> {
    typed: T,
    pub json: Value,
}

impl<T: DeserializeOwned> Received<T> {
    pub fn read(json: Value) -> Result<Self> {
        Ok(Self { typed: T::deserialize(&json).context("the answer is not the JSON expected")?, json })
    }
}

impl<T: Serialize> Received<T> {
    /// For what a command has put together itself.
    pub fn of(typed: T) -> Result<Self> {
        Ok(Self { json: serde_json::to_value(&typed)?, typed })
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Received<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Value::deserialize(deserializer)?;
        Ok(Self { typed: T::deserialize(&json).map_err(D::Error::custom)?, json })
    }
}

impl<T> Deref for Received<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.typed
    }
}

/// A body with no fields.
#[derive(Serialize)]
pub struct Empty {}

/// A path under `/api/v1`, and its query.
pub struct Call {
    path: String,
    query: Vec<String>,
}

impl Call {
    pub fn to(path: impl Into<String>) -> Self {
        Self { path: path.into(), query: Vec::new() }
    }

    /// Adds those of the fields that are set.
    pub fn with(mut self, fields: &impl Serialize) -> Result<Self> {
        self.query.push(serde_urlencoded::to_string(fields)?);
        Ok(self)
    }

    pub fn limit(mut self, limit: usize) -> Self {
        self.query.push(format!("limit={limit}"));
        self
    }

    /// With a query, it ends in `&`, ready for one more field.
    fn target(&self) -> String {
        let fields: Vec<_> = self.query.iter().map(String::as_str).filter(|fields| !fields.is_empty()).collect();
        if fields.is_empty() {
            format!("/api/v1/{}", self.path)
        } else {
            format!("/api/v1/{}?{}&", self.path, fields.join("&"))
        }
    }
}

pub struct AdminApi(pub Client);

impl AdminApi {
    pub async fn get<T: DeserializeOwned>(&self, call: &Call) -> Result<T> {
        self.0.get(&call.target()).await
    }

    pub async fn post<T: DeserializeOwned>(&self, call: &Call, body: &impl Serialize) -> Result<T> {
        self.0.post(&call.target(), &serde_json::to_value(body)?).await
    }

    pub async fn delete<T: DeserializeOwned>(&self, call: &Call) -> Result<T> {
        client::json(&self.0.send(Method::DELETE, &call.target(), HeaderMap::new(), Bytes::new()).await?)
    }

    pub async fn download(&self, call: &Call) -> Result<Bytes> {
        Ok(self.0.send(Method::GET, &call.target(), HeaderMap::new(), Bytes::new()).await?.body)
    }

    /// The items of the list `name`, from all of its pages.
    pub async fn list<T: DeserializeOwned>(&self, call: Call, name: &str) -> Result<Vec<Received<T>>> {
        let items = self.0.list(&call.limit(PAGE_MAX).target(), name).await?;
        items.into_iter().map(Received::read).collect()
    }
}
