//! The handles that operations run on.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use super::{
    Result, Shared,
    sql::{FromValue, Parameters, Row, Sql},
};
use crate::model::{ChannelId, CursorId, Message, Timestamp};

/// A snapshot to read from.
pub struct Db<'a> {
    sql: &'a mut dyn Sql,
}

impl<'a> Db<'a> {
    pub(super) fn new(sql: &'a mut dyn Sql) -> Self {
        Self { sql }
    }

    pub(super) fn all<T>(
        &mut self,
        sql: &str,
        parameters: Parameters<'_>,
        mut read: impl FnMut(&mut Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        self.sql.query(sql, parameters, &mut |mut row| read(&mut row).map(|item| found.push(item)))?;
        Ok(found)
    }

    pub(super) fn one<T>(
        &mut self,
        sql: &str,
        parameters: Parameters<'_>,
        read: impl FnMut(&mut Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.all(sql, parameters, read)?.pop())
    }

    /// The one column of the one row; `None` for no row and for null.
    pub(super) fn value<T: for<'v> FromValue<'v>>(
        &mut self,
        sql: &str,
        parameters: Parameters<'_>,
    ) -> Result<Option<T>> {
        Ok(self.one(sql, parameters, |row| row.take::<Option<T>>())?.flatten())
    }
}

/// What others must hear of, once it has committed.
pub(super) enum Notice {
    Appended { channel: ChannelId, edition: u64, message: Arc<Message> },
    Cursor(CursorId),
    Withdrawn,
}

/// Where this node's log stream stands.
#[derive(Clone, Copy)]
pub(super) struct Stream {
    pub node: i64,
    pub last: u64,
}

/// A transaction to write in. Whatever is logged in it commits with what it describes.
pub struct Tx<'a> {
    db: Db<'a>,
    pub(super) shared: &'a Shared,
    pub(super) stream: Stream,
    pub(super) notices: Vec<Notice>,
    /// Statements that may have changed something.
    pub(super) writes: u64,
    now: Timestamp,
}

impl<'a> Tx<'a> {
    pub(super) fn new(sql: &'a mut dyn Sql, shared: &'a Shared) -> Result<Self> {
        let mut db = Db::new(sql);
        let stream = db.stream()?;
        Ok(Self { db, shared, stream, notices: Vec::new(), writes: 0, now: Timestamp::now() })
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub(super) fn execute(&mut self, sql: &str, parameters: Parameters<'_>) -> Result<u64> {
        self.writes += 1;
        self.db.sql.execute(sql, parameters)
    }

    /// Runs an `INSERT … RETURNING id`.
    pub(super) fn insert(&mut self, sql: &str, parameters: Parameters<'_>) -> Result<i64> {
        self.writes += 1;
        self.value(sql, parameters)?.ok_or_else(|| super::Error::Failed("an insert returned no id".into()))
    }
}

impl<'a> Deref for Tx<'a> {
    type Target = Db<'a>;

    fn deref(&self) -> &Db<'a> {
        &self.db
    }
}

impl DerefMut for Tx<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.db
    }
}
