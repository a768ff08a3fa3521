//! The SQLite back end.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use rusqlite::{CachedStatement, Connection, ErrorCode, OpenFlags, types::ValueRef};

use super::{
    Error, Result,
    backend::{Backend, Hint, Scope},
    sql::{Parameters, Row, Sql, Value},
};

use crate::model::Timestamp;

/// How long to wait for another process's lock before failing the transaction.
const LOCK_WAIT: Duration = Duration::from_secs(5);

const WRITER_SETTINGS: &str = "
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA wal_autocheckpoint = 4000;     -- 16 MB
    PRAGMA journal_size_limit = 33554432; -- a larger WAL is cut back to this
    PRAGMA secure_delete = ON;            -- an expired body must not linger in a free page
    PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -8000;
";

pub struct Sqlite(pub Connection);

impl Sqlite {
    pub fn plain(path: &Path) -> Result<Self> {
        Self::open(path, OpenFlags::SQLITE_OPEN_READ_WRITE)
    }

    pub fn writer(path: &Path) -> Result<Self> {
        let database = Self::plain(path)?;
        database.batch(WRITER_SETTINGS)?;
        Ok(database)
    }

    pub fn reader(path: &Path) -> Result<Self> {
        Self::open(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
    }

    fn open(path: &Path, flags: OpenFlags) -> Result<Self> {
        let connection = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        connection.busy_timeout(LOCK_WAIT)?;
        connection.set_prepared_statement_cache_capacity(128);
        Ok(Self(connection))
    }

    pub fn batch(&self, sql: &str) -> Result<()> {
        Ok(self.0.execute_batch(sql)?)
    }

    fn bound(&self, sql: &str, parameters: Parameters<'_>) -> Result<CachedStatement<'_>> {
        // SQLite takes `$1` for a name, and would number it by where it first appears.
        let mut statement = self.0.prepare_cached(&sql.replace('$', "?"))?;
        for (index, parameter) in parameters.iter().enumerate() {
            let value = match parameter.to_value() {
                Value::Null => ValueRef::Null,
                Value::Integer(number) => ValueRef::Integer(number),
                Value::Text(text) => ValueRef::Text(text.as_bytes()),
                Value::Blob(bytes) => ValueRef::Blob(bytes),
            };
            statement.raw_bind_parameter(index + 1, value)?;
        }
        Ok(statement)
    }
}

impl Sql for Sqlite {
    fn execute(&mut self, sql: &str, parameters: Parameters<'_>) -> Result<u64> {
        Ok(self.bound(sql, parameters)?.raw_execute()? as u64)
    }

    fn query(
        &mut self,
        sql: &str,
        parameters: Parameters<'_>,
        each: &mut dyn FnMut(Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut statement = self.bound(sql, parameters)?;
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            let values = (0..row.as_ref().column_count()).map(|index| {
                Ok(match row.get_ref(index)? {
                    ValueRef::Null | ValueRef::Real(_) => Value::Null,
                    ValueRef::Integer(number) => Value::Integer(number),
                    // Damaged text is left for whoever takes the value to refuse.
                    ValueRef::Text(text) => str::from_utf8(text).map_or(Value::Blob(text), Value::Text),
                    ValueRef::Blob(bytes) => Value::Blob(bytes),
                })
            });
            each(Row(values.collect::<Result<Vec<_>>>()?.iter()))?;
        }
        Ok(())
    }
}

impl Backend for Sqlite {
    fn begin_read(&mut self) -> Result<()> {
        self.execute("BEGIN", &[]).map(drop)
    }

    fn begin_write(&mut self, _: Scope) -> Result<Timestamp> {
        self.execute("BEGIN IMMEDIATE", &[]).map(|_| Timestamp::now())
    }

    fn commit(&mut self, _: Option<&Hint>) -> Result<()> {
        self.execute("COMMIT", &[]).map(drop)
    }

    fn roll_back(&mut self) {
        if !self.0.is_autocommit()
            && let Err(error) = self.execute("ROLLBACK", &[])
        {
            tracing::error!("cannot roll back: {error}");
        }
    }

    fn tidy(&mut self) {
        // It waits for readers, but gives up at once if another checkpoint is under way.
        let start = Instant::now();
        while self
            .0
            .query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))
            .is_ok_and(|is_busy: bool| is_busy)
        {
            if start.elapsed() > LOCK_WAIT {
                return tracing::warn!(
                    "a long reader keeps the WAL from being emptied; what it holds is overwritten later"
                );
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn shrink(&mut self) -> Result<bool> {
        self.query("PRAGMA incremental_vacuum(2000)", &[], &mut |_| Ok(()))?;
        Ok(self.0.query_row("PRAGMA freelist_count", [], |row| row.get::<_, i64>(0))? > 0)
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::Full,
            _ => Self::Failed(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_linked_sqlite_does_not_lose_wal_commits() {
        assert!(rusqlite::version_number() >= 3_051_003, "SQLite {}", rusqlite::version());
    }
}
