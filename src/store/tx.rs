//! The handles that operations run on.

use std::{
    ops::{Deref, DerefMut},
    time::Instant,
};

use super::{
    Result,
    backend::{Backend, Hint, Scope},
    clock::{Clock, Reading},
    notice::Notice,
    sql::{FromValue, Parameters, Row},
    unwritten::Unwritten,
};
use crate::model::{Channel, NodeId, Timestamp};

/// A snapshot to read from.
pub struct Db<'a> {
    pub(super) sql: &'a mut dyn Backend,
    /// The installation's, once it has been read.
    pub(super) secret: Option<ring::hmac::Key>,
}

impl<'a> Db<'a> {
    pub(super) fn new(sql: &'a mut dyn Backend) -> Self {
        Self { sql, secret: None }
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

/// A transaction to write in. Whatever is logged in it commits with what it describes.
pub struct Tx<'a> {
    db: Db<'a>,
    pub(super) node: NodeId,
    pub(super) log: Unwritten,
    pub(super) notices: Vec<Notice>,
    /// Statements that may have changed something.
    pub(super) writes: u64,
    /// The room that was last published to, as it was after this many writes.
    pub(super) last_room: Option<(Channel, u64)>,
    now: Timestamp,
    pub(super) time: Reading,
}

impl<'a> Tx<'a> {
    /// If it is not committed, the caller rolls the back end back.
    pub(super) fn begin(sql: &'a mut dyn Backend, scope: Scope, node: NodeId, clock: &Clock) -> Result<Self> {
        let now = sql.begin_write(scope)?;
        let time = clock.read(now, Instant::now());
        Ok(Self {
            db: Db::new(sql),
            node,
            log: Unwritten::default(),
            notices: Vec::new(),
            writes: 0,
            last_room: None,
            now,
            time,
        })
    }

    pub(super) fn commit(mut self) -> Result<Vec<Notice>> {
        self.write_log()?;
        self.db.sql.commit(Hint::of(self.node, &self.notices).as_ref())?;
        self.log.note_commit();
        Ok(self.notices)
    }

    /// Gives some free space back to the file system, and returns whether there is more.
    pub fn shrink(&mut self) -> Result<bool> {
        self.db.sql.shrink()
    }

    /// By the database's clock, which all nodes share.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// What retention goes by. No step of the clock moves it, nor does the time for which no server ran.
    pub fn running_time(&self) -> Timestamp {
        self.time.running
    }

    pub(super) fn execute(&mut self, sql: &str, parameters: Parameters<'_>) -> Result<u64> {
        self.writes += 1;
        self.db.sql.execute(sql, parameters)
    }
}

/// One transaction, by a writer that has no log stream until it starts one.
pub(super) fn write_alone<T>(
    database: &mut dyn Backend,
    operation: impl FnOnce(&mut Tx<'_>) -> Result<T>,
) -> Result<T> {
    let result = Tx::begin(database, Scope::Any, NodeId::default(), &Clock::default()).and_then(|mut tx| {
        let value = operation(&mut tx)?;
        tx.commit().map(|_| value)
    });
    database.roll_back();
    result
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
