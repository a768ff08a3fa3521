//! The database as commands use it, from outside any server: reading, backing up, restoring and moving it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::{
    Db, Location, Restored, StateDir,
    backend::{Backend, Scope},
    copy::{Progress, copy, count},
    high_water::HighWater,
    migrate::{MIGRATIONS, migrate_in_place, tables_of, version},
    paths::DATABASE,
    postgres::{self, Settings},
    restores::EARLIER_STATE,
    sqlite::Sqlite,
    tx::write_alone,
    unfinished::{self, Unfinished, snapshot},
};
use crate::model::NodeId;

/// It works whether or not a server is running.
pub struct Reader(Box<dyn Backend>);

impl Reader {
    pub fn open(location: &Location) -> Result<Self> {
        match &location.postgres {
            Some(settings) => Ok(Self(Box::new(postgres::open_for_tool(settings, false)?))),
            None => Self::open_file(&location.state_dir.join(DATABASE)),
        }
    }

    /// A file of an older release is left as it is, and read through an upgraded copy.
    pub fn open_file(path: &Path) -> Result<Self> {
        let mut database = read_file(path)?;
        if version(&database, MIGRATIONS)? < MIGRATIONS.len() {
            database = database.temporary_copy()?;
            migrate_in_place(&mut database, MIGRATIONS)?;
        }
        Ok(Self(Box::new(database)))
    }

    pub fn read<T>(&mut self, operation: impl FnOnce(&mut Db<'_>) -> super::Result<T>) -> super::Result<T> {
        let result = self.0.begin_read().and_then(|()| operation(&mut Db::new(&mut *self.0)));
        self.0.roll_back();
        result
    }
}

fn read_file(path: &Path) -> Result<Sqlite> {
    let open = || {
        // SQLite's own error does not tell a missing file from a forbidden one.
        fs::metadata(path).context("it must exist, and this must run as root or the service's user")?;
        let database = Sqlite::reader(path)?;
        ensure!(version(&database, MIGRATIONS)? > 0, "it is empty");
        Ok(database)
    };
    open().with_context(|| format!("cannot open {}", path.display()))
}

/// Writes a consistent copy as one SQLite file, from either kind of database. It appears whole or
/// not at all, and never over another file.
pub fn back_up(location: &Location, to: &Path) -> Result<()> {
    ensure!(!to.exists(), "it exists already; choose another name");
    // The server does this too, but may not be allowed into the folder of the backups.
    unfinished::sweep(&location.state_dir).ok();
    let file = match &location.postgres {
        None => snapshot(&read_file(&location.state_dir.join(DATABASE))?, to, &location.state_dir)?,
        Some(settings) => {
            let mut from = postgres::open_for_tool(settings, false)?;
            let file = Unfinished::beside(to, &location.state_dir)?;
            // With no WAL, so that the one file is all of it.
            let mut copied = Sqlite::plain(file.path())?;
            migrate_in_place(&mut copied, MIGRATIONS)?;
            let tables = tables_of(&mut copied)?;
            from.begin_read()?;
            write_alone(&mut copied, |tx| copy(&mut from, tx.sql, &tables, &|_, _| ()))?;
            file
        }
    };
    let mut copy = Sqlite::plain(file.path())?;
    if version(&copy, MIGRATIONS)? == MIGRATIONS.len() {
        write_alone(&mut copy, |tx| tx.mark_as_backup())?;
    }
    drop(copy);
    Ok(file.finish_new(to)?)
}

/// Puts a backup in the database's place. The old database holds log records that the backup lacks,
/// so it is kept in the state folder: the result is where.
pub fn restore(location: &Location, backup: &Path, restored: Restored) -> Result<Option<PathBuf>> {
    let state_dir = StateDir::lock(&location.state_dir)?;
    unfinished::sweep(state_dir.path())?;
    let scratch = snapshot(&read_file(backup)?, &state_dir.database(), state_dir.path())?;
    let mut database = Sqlite::writer(scratch.path())?;
    let verdict: String = database.0.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    ensure!(verdict == "ok", "it is damaged: {verdict}");
    migrate_in_place(&mut database, MIGRATIONS)?;
    // The replaced database may be lost, which is often the reason for a restore.
    let marks = HighWater::read(state_dir.path())?;
    let read = |db: &mut Db<'_>| Ok((db.secrets()?, db.is_backup()? || db.has_gone_back(&marks)?));
    if let Ok((secrets, has_gone_back)) = Reader::open(location).and_then(|mut replaced| Ok(replaced.read(read)?)) {
        write_alone(&mut database, |tx| tx.adopt_secrets(&secrets))?;
        // It then cannot tell all that happened after the backup, and `release` must ask.
        if has_gone_back {
            write_alone(&mut database, |tx| tx.begin_restore(restored, EARLIER_STATE, None))?;
        }
    }
    let kept = state_dir.name_for_replaced();
    write_alone(&mut database, |tx| tx.begin_restore(restored, &backup.display().to_string(), Some(&kept)))?;

    let Some(settings) = &location.postgres else {
        database.0.close().map_err(|(_, error)| error)?;
        state_dir.replace_database(scratch, &kept)?;
        HighWater::remove(state_dir.path())?;
        return Ok(Some(kept).filter(|kept| kept.exists()));
    };
    let mut to = postgres::open_for_tool(settings, true)?;
    write_alone(&mut to, |tx| tx.end_future_leases())?;
    let tables = tables_of(&mut database)?;
    let now = to.begin_write(Scope::Any)?;
    let running = Db::new(&mut to).live_nodes(NodeId::default(), now)?;
    let names: Vec<_> = running.iter().map(|node| node.offer.name.as_str()).collect();
    ensure!(
        names.is_empty(),
        "stop every node first; these hold a lease, for six seconds after a crash: {}",
        names.join(", ")
    );
    back_up(location, &kept)?;
    state_dir.give_to_owner(&kept)?;
    let names: Vec<_> = tables.iter().map(|table| table.name.as_str()).collect();
    super::sql::Sql::execute(&mut to, &format!("TRUNCATE {}", names.join(", ")), &[])?;
    fill(&mut database, &mut to, &|_, _| ())?;
    HighWater::remove(state_dir.path())?;
    Ok(Some(kept))
}

/// Copies a stopped SQLite installation into an empty PostgreSQL database, all or nothing, and
/// returns the number of rows. The SQLite file is left as it is.
pub fn move_to_postgres(state_dir: &Path, settings: &Settings, progress: Progress<'_>) -> Result<u64> {
    read_file(&state_dir.join(DATABASE))?;
    let state_dir = StateDir::lock(state_dir)?;
    let mut from = state_dir.open()?;
    let mut to = postgres::open_for_tool(settings, true)?;
    to.begin_write(Scope::Any)?;
    ensure!(count(&mut to, &tables_of(&mut from)?)? == 0, "{settings} is in use already; give a new, empty one");
    fill(&mut from, &mut to, progress)
}

/// Ends the transaction that `to` is in.
fn fill(from: &mut Sqlite, to: &mut dyn Backend, progress: Progress<'_>) -> Result<u64> {
    let tables = tables_of(from)?;
    let rows = copy(from, to, &tables, progress)?;
    postgres::advance_ids(to, &tables)?;
    to.commit(None)?;
    Ok(rows)
}
