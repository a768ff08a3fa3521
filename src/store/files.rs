//! The state folder, and the database as a file: locking, opening, copying and replacing it.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;

use super::{
    Db, Shared, Tx,
    migrate::{MIGRATIONS, migrate, version},
    sqlite::Sqlite,
};

const DATABASE: &str = "messageroom.db";

/// A state folder that no other process is using.
pub struct StateDir {
    path: PathBuf,
    folder: File,
}

impl StateDir {
    pub fn lock(path: &Path) -> Result<Self> {
        let folder = DirBuilder::new().recursive(true).mode(0o700).create(path).and_then(|()| File::open(path));
        let folder = folder.with_context(|| format!("cannot use {} as state-dir", path.display()))?;
        match folder.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), folder }),
            Err(TryLockError::WouldBlock) => {
                bail!("{} is in use: another messageroom is already running on it; stop that one first", path.display())
            }
            Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn free_space(&self) -> io::Result<u64> {
        let disk = rustix::fs::fstatvfs(&self.folder)?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    pub(super) fn database(&self) -> PathBuf {
        self.path.join(DATABASE)
    }

    pub(super) fn open(&self) -> Result<Sqlite> {
        let path = self.database();
        let open = || {
            // Made here, because SQLite would let everyone read it.
            File::options().append(true).create(true).mode(0o600).open(&path)?;
            self.folder.sync_all()?;
            version(&Sqlite::reader(&path)?, MIGRATIONS)?;
            let database = Sqlite::writer(&path)?;
            migrate(&database, &path, MIGRATIONS)?;
            anyhow::Ok(database)
        };
        open().with_context(|| format!("cannot open {}", path.display()))
    }

    /// Puts a copy of `backup`, as `prepare` leaves it, in the database's place. The old database
    /// holds log records that the backup lacks, so it is kept: the result is where.
    pub fn restore(
        &self,
        backup: &Path,
        prepare: impl FnOnce(&mut Tx<'_>) -> super::Result<()>,
    ) -> Result<Option<PathBuf>> {
        let scratch = tempfile::tempdir_in(&self.path)?;
        let copy = scratch.path().join(DATABASE);
        let source = Sqlite::reader(backup)?;
        ensure!(version(&source, MIGRATIONS)? > 0, "it is empty");
        snapshot(&source, &copy)?.persist(&copy)?;

        let (mut database, shared) = (Sqlite::writer(&copy)?, Shared::default());
        let verdict: String = database.0.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
        ensure!(verdict == "ok", "it is damaged: {verdict}");
        migrate(&database, &copy, MIGRATIONS)?;
        database.begin_write()?;
        prepare(&mut Tx::new(&mut database, &shared)?)?;
        database.commit()?;
        database.0.close().map_err(|(_, error)| error)?;

        // Root may restore, but the service must be able to open the result.
        let owner = self.folder.metadata()?;
        fchown(File::open(&copy)?, Some(owner.uid()), None)?;
        let kept = self.set_aside()?;
        fs::rename(&copy, self.database())?;
        self.folder.sync_all()?;
        Ok(kept)
    }

    fn set_aside(&self) -> Result<Option<PathBuf>> {
        let kept = format!("{DATABASE}.replaced-{}", chrono::Utc::now().format("%Y%m%dT%H%M%S%.3fZ"));
        for suffix in ["", "-wal", "-shm"] {
            match fs::rename(self.path.join(format!("{DATABASE}{suffix}")), self.path.join(format!("{kept}{suffix}"))) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
                _ => {}
            }
        }
        Ok(Some(self.path.join(kept)).filter(|kept| kept.exists()))
    }
}

/// The database, read from outside the server, whether or not that is running.
pub struct Reader(Sqlite);

impl Reader {
    pub fn open(state_dir: &Path) -> Result<Self> {
        Self::open_file(&state_dir.join(DATABASE))
    }

    pub fn open_file(path: &Path) -> Result<Self> {
        let open = || {
            // SQLite's own error does not tell a missing file from a forbidden one.
            fs::metadata(path).context("it must exist, and this must run as root or the service's user")?;
            let database = Sqlite::reader(path)?;
            version(&database, MIGRATIONS)?;
            anyhow::Ok(Self(database))
        };
        open().with_context(|| format!("cannot open {}", path.display()))
    }

    pub fn read<T>(&mut self, operation: impl FnOnce(&mut Db<'_>) -> super::Result<T>) -> super::Result<T> {
        self.0.begin_read()?;
        let result = operation(&mut Db::new(&mut self.0));
        self.0.roll_back();
        result
    }

    /// Writes a consistent copy. It appears whole or not at all, and never over another file.
    pub fn back_up(&self, to: &Path) -> Result<()> {
        ensure!(!to.exists(), "it exists already; choose another name");
        snapshot(&self.0, to)?.persist_noclobber(to)?;
        Ok(File::open(folder_of(to))?.sync_all()?)
    }
}

/// A synced copy of `database` that only its owner can read, ready to be renamed to `to`.
pub(super) fn snapshot(database: &Sqlite, to: &Path) -> Result<NamedTempFile> {
    let copy = NamedTempFile::new_in(folder_of(to))?;
    database.0.execute("VACUUM INTO ?1", [copy.path().to_str().context("the path is not UTF-8")?])?;
    copy.as_file().sync_all()?;
    Ok(copy)
}

fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
