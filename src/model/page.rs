//! Paging, which every list has.

use serde::{Deserialize, Serialize};

use super::Refusal;

const LIMIT_DEFAULT: usize = 100;
const LIMIT_MAX: usize = 1000;

/// `?after=&limit=`, where `after` is the `next` of the page before.
#[derive(Clone, Debug, Deserialize)]
pub struct PageQuery<K> {
    pub after: Option<K>,
    limit: Option<usize>,
}

impl<K> Default for PageQuery<K> {
    fn default() -> Self {
        Self { after: None, limit: None }
    }
}

impl<K> PageQuery<K> {
    pub fn new(after: Option<K>, limit: usize) -> Self {
        Self { after, limit: Some(limit) }
    }

    pub fn limit(&self) -> Result<usize, Refusal> {
        match self.limit.unwrap_or(LIMIT_DEFAULT) {
            limit @ 1..=LIMIT_MAX => Ok(limit),
            _ => Err(Refusal::Invalid(format!("`limit` must be from 1 to {LIMIT_MAX}"))),
        }
    }
}

#[derive(Debug)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

impl<T> Page<T> {
    /// `items` has more than `limit` of them exactly when another page follows.
    pub fn new(mut items: Vec<T>, limit: usize, key: impl Fn(&T) -> String) -> Self {
        let more = items.len() > limit;
        items.truncate(limit);
        Self { next: items.last().filter(|_| more).map(key), items }
    }

    /// `{name: […], "next": …}`
    pub fn named(self, name: &str) -> serde_json::Value
    where
        T: Serialize,
    {
        serde_json::json!({ name: self.items, "next": self.next })
    }
}
