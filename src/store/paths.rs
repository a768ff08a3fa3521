//! The files that make up a SQLite database.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

pub(super) const DATABASE: &str = "messageroom.db";
/// What SQLite adds to a database's name, for the files that it keeps beside it.
pub(super) const COMPANIONS: [&str; 3] = ["-wal", "-shm", "-journal"];

pub(super) fn files_of(database: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let database = database.as_os_str().to_owned();
    std::iter::once("").chain(COMPANIONS).map(move |suffix| {
        let mut name = database.clone();
        name.push(suffix);
        name.into()
    })
}

pub(super) fn remove_database(database: &Path) -> io::Result<()> {
    files_of(database).try_for_each(|file| remove_if_present(&file))
}

pub(super) fn remove_if_present(file: &Path) -> io::Result<()> {
    match fs::remove_file(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

pub(super) fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
