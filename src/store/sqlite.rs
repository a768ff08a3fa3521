//! The SQLite back end.

use std::{path::Path, time::Duration};

use rusqlite::{CachedStatement, Connection, ErrorCode, OpenFlags, types::ValueRef};

use super::{
    Error, Result,
    sql::{Parameters, Row, Sql, Value},
};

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
    pub fn writer(path: &Path) -> Result<Self> {
        let database = Self::open(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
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

    pub fn begin_write(&mut self) -> Result<()> {
        self.execute("BEGIN IMMEDIATE", &[]).map(drop)
    }

    pub fn begin_read(&mut self) -> Result<()> {
        self.execute("BEGIN", &[]).map(drop)
    }

    pub fn commit(&mut self) -> Result<()> {
        self.execute("COMMIT", &[]).map(drop)
    }

    /// Ends the transaction, unless an error has already done so.
    pub fn roll_back(&mut self) {
        if !self.0.is_autocommit()
            && let Err(error) = self.execute("ROLLBACK", &[])
        {
            tracing::error!("cannot roll back: {error}");
        }
    }

    /// Moves everything into the main file, and gives the WAL's space back.
    pub fn empty_wal(&self) {
        if let Err(error) = self.batch("PRAGMA wal_checkpoint(TRUNCATE)") {
            tracing::debug!("cannot empty the WAL: {error}");
        }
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

impl super::Tx<'_> {
    /// Gives free pages back to the file system, a bounded number at a time. Returns whether any are left.
    pub fn shrink(&mut self) -> Result<bool> {
        self.all("PRAGMA incremental_vacuum(2000)", &[], |_| Ok(()))?;
        Ok(self.value::<u64>("PRAGMA freelist_count", &[])?.is_some_and(|pages| pages > 0))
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
