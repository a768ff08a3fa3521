//! Writing keys and configurations: never over another file, and never readable by too many.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown},
    path::Path,
};

use anyhow::{Context, Result};

/// Who may read a file, whatever the umask.
#[derive(Clone, Copy)]
pub enum Readers {
    Owner,
    Group(u32),
    Everyone,
}

/// The file has its readers before it has its content, and a failure leaves none behind.
pub fn write_new(path: &Path, content: impl AsRef<[u8]>, readers: Readers) -> Result<()> {
    let (mode, group) = match readers {
        Readers::Owner => (0o600, None),
        Readers::Group(group) => (0o640, Some(group)),
        Readers::Everyone => (0o644, None),
    };
    let fill = |mut file: File| -> io::Result<()> {
        if group.is_some() {
            fchown(&file, None, group)?;
        }
        file.set_permissions(Permissions::from_mode(mode))?;
        file.write_all(content.as_ref())?;
        file.sync_all()
    };
    let file = File::options().write(true).create_new(true).mode(0o600).open(path);
    file.and_then(|file| fill(file).inspect_err(|_| drop(fs::remove_file(path))))
        .with_context(|| format!("cannot write {}", path.display()))
}
