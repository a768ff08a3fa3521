//! The SQLite back end.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use rusqlite::{
    CachedStatement, Connection, ErrorCode, OpenFlags, Statement,
    backup::{Backup, StepResult},
    config::DbConfig,
    types::ValueRef,
};

use super::{
    Error, Result, Vault,
    backend::{Backend, Hint, Scope},
    sql::{Parameters, Row, Sql, Value, insert_statement},
    vacuum::FileUse,
};

use crate::model::Timestamp;

/// How long to wait for another process's lock before failing the transaction.
const LOCK_WAIT: Duration = Duration::from_secs(5);
/// The writer itself checkpoints a WAL of this many pages: 24 MiB.
const WAL_PAGES_MAX: i64 = 6000;
/// `EX_IOERR` of sysexits.h.
const SYNC_FAILED: i32 = 74;

const WRITER_SETTINGS: &str = "
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA wal_autocheckpoint = 0;        -- SQLite's own would hide a failed sync
    PRAGMA journal_size_limit = 33554432; -- a larger WAL is cut back to this
    PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -8000;
";

pub struct Sqlite(pub Connection, pub Vault);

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

    /// SQLite keeps it in a file with no name, which is gone with the process.
    pub fn temporary_copy(&self) -> Result<Self> {
        let mut copy = Self::open(Path::new(""), OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE)?;
        match Backup::new(&self.0, &mut copy.0)?.step(-1)? {
            StepResult::Done => {}
            _ => return Err(Error::Failed("it is locked".into())),
        }
        Ok(copy)
    }

    fn open(path: &Path, flags: OpenFlags) -> Result<Self> {
        let connection = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        connection.busy_timeout(LOCK_WAIT)?;
        // A removed body must not linger in a page. A reader needs this too, since a snapshot is written through it.
        connection.pragma_update(None, "secure_delete", true)?;
        connection.set_prepared_statement_cache_capacity(128);
        // Without this, SQLite plans some statements again whenever their parameters change.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        Ok(Self(connection, Vault::default()))
    }

    pub fn batch(&self, sql: &str) -> Result<()> {
        Ok(self.0.execute_batch(sql)?)
    }

    /// Returns whether others kept it from finishing, and how many pages the WAL has.
    pub fn checkpoint(&self, mode: &str) -> Result<(bool, i64)> {
        let mut statement = self.0.prepare_cached(&format!("PRAGMA wal_checkpoint({mode})"))?;
        Ok(statement.query_row([], |row| Ok((row.get(0)?, row.get(1)?))).inspect_err(stop_if_sync_failed)?)
    }

    fn free_pages(&self) -> Result<i64> {
        Ok(self.0.pragma_query_value(None, "freelist_count", |row| row.get(0))?)
    }

    fn bound(&self, sql: &str, parameters: Parameters<'_>) -> Result<CachedStatement<'_>> {
        // SQLite takes `$1` for a name, and would number it by where it first appears.
        let mut statement = self.0.prepare_cached(&sql.replace('$', "?"))?;
        bind(&mut statement, parameters).map(|()| statement)
    }
}

fn bind(statement: &mut Statement<'_>, parameters: Parameters<'_>) -> Result<()> {
    for (index, parameter) in parameters.iter().enumerate() {
        let value = match parameter.to_value() {
            Value::Null => ValueRef::Null,
            Value::Integer(number) => ValueRef::Integer(number),
            Value::Text(text) => ValueRef::Text(text.as_bytes()),
            Value::Blob(bytes) => ValueRef::Blob(bytes),
        };
        statement.raw_bind_parameter(index + 1, value)?;
    }
    Ok(())
}

impl Sql for Sqlite {
    /// `RETURNING` would make a temporary table each time.
    fn insert(&mut self, sql: &str, parameters: Parameters<'_>) -> Result<i64> {
        self.execute(sql, parameters).map(|_| self.0.last_insert_rowid())
    }

    /// One by one: there is no round trip to save, and a statement of several rows copies each page for its undoing.
    fn insert_rows(&mut self, into: &str, width: usize, values: Parameters<'_>) -> Result<()> {
        if values.is_empty() {
            return Ok(());
        }
        let mut statement = self.bound(&insert_statement(into, width, 1), &[])?;
        for row in values.chunks(width) {
            bind(&mut statement, row)?;
            statement.raw_execute()?;
        }
        Ok(())
    }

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
    fn vault(&mut self) -> &mut Vault {
        &mut self.1
    }

    fn begin_read(&mut self) -> Result<()> {
        self.execute("BEGIN", &[]).map(drop)
    }

    fn begin_write(&mut self, _: Scope) -> Result<Timestamp> {
        self.execute("BEGIN IMMEDIATE", &[]).map(|_| Timestamp::now())
    }

    fn commit(&mut self, _: Option<&Hint>) -> Result<()> {
        self.bound("COMMIT", &[])?.raw_execute().inspect_err(stop_if_sync_failed)?;
        if self.checkpoint("NOOP").is_ok_and(|(_, pages)| pages >= WAL_PAGES_MAX) {
            // The commit is valid, and the next one tries again.
            self.checkpoint("PASSIVE").ok();
        }
        Ok(())
    }

    fn roll_back(&mut self) {
        if !self.0.is_autocommit()
            && let Err(error) = self.execute("ROLLBACK", &[])
        {
            tracing::error!("cannot roll back: {error}");
        }
    }

    fn tidy(&mut self, patience: Duration) -> bool {
        let start = Instant::now();
        self.0.busy_timeout(patience).ok();
        // It waits for readers, but gives up at once if another checkpoint is under way.
        let is_empty = loop {
            match self.checkpoint("TRUNCATE") {
                Ok((true, _)) if start.elapsed() < patience => std::thread::sleep(Duration::from_millis(2)),
                checkpoint => break checkpoint.is_ok_and(|(is_busy, _)| !is_busy),
            }
        };
        self.0.busy_timeout(LOCK_WAIT).ok();
        is_empty
    }

    fn file_use(&mut self) -> Result<FileUse> {
        let number = |name| self.0.pragma_query_value(None, name, |row| row.get(0)).map(i64::unsigned_abs);
        let free = if number("auto_vacuum")? == 0 { 0 } else { number("freelist_count")? };
        let page_size = number("page_size")?;
        Ok(FileUse { size: number("page_count")? * page_size, free: free * page_size })
    }

    fn shrink(&mut self) -> Result<bool> {
        let before = self.free_pages()?;
        self.query("PRAGMA incremental_vacuum(128)", &[], &mut |_| Ok(()))?;
        // A database without `auto_vacuum` gives back none.
        Ok((1..before).contains(&self.free_pages()?))
    }
}

fn stop_if_sync_failed(error: &rusqlite::Error) {
    if error.sqlite_error().is_some_and(|error| error.extended_code.get() == rusqlite::ffi::SQLITE_IOERR_FSYNC) {
        stop_for_failed_sync();
    }
}

/// Linux then counts the pages as written, so a second try would succeed and lose them. Only a start
/// writes them again.
pub fn stop_for_failed_sync() -> ! {
    // Not through `tracing`, whose queue would not be emptied.
    eprintln!("error: the disk failed to sync the database; check the disk, then start the server again");
    std::process::exit(SYNC_FAILED)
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
    use super::*;

    #[test]
    fn shrinking_comes_to_an_end_with_or_without_auto_vacuum() {
        for (mode, rounds) in [("INCREMENTAL", 2), ("NONE", 0)] {
            let mut database = Sqlite(Connection::open_in_memory().unwrap(), Vault::default());
            let waste = "CREATE TABLE t (a); INSERT INTO t VALUES (randomblob(300 * 4096)); DELETE FROM t";
            database.batch(&format!("PRAGMA auto_vacuum = {mode}; {waste}")).unwrap();
            assert_eq!((0..10).take_while(|_| database.shrink().unwrap()).count(), rounds, "{mode}");
        }
    }

    #[test]
    fn the_linked_sqlite_does_not_lose_wal_commits() {
        assert!(rusqlite::version_number() >= 3_051_003, "SQLite {}", rusqlite::version());
    }
}
