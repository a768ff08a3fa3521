//! The files that a configuration was made from: whether they change, and when they expire.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use chrono::{DateTime, TimeDelta, Utc};

const EXPIRY_WARNING: TimeDelta = TimeDelta::days(30);

/// Follows symbolic links, so that swapping one counts as a change. The change time also moves with
/// permissions, so mending those is noticed too.
type Stamp = Option<(u64, u64, i64, i64)>;

fn stamp(path: &Path) -> Stamp {
    fs::metadata(path).ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

#[derive(Clone, Default)]
pub struct Watched {
    stamps: BTreeMap<PathBuf, Stamp>,
    expiries: BTreeMap<PathBuf, DateTime<Utc>>,
}

impl Watched {
    /// To be called before the file is read, so that no change can fall in between.
    pub(super) fn add_file(&mut self, path: &Path) {
        self.stamps.entry(path.to_owned()).or_insert_with(|| stamp(path));
    }

    pub(super) fn add_expiry(&mut self, path: PathBuf, not_after: DateTime<Utc>) {
        self.expiries.entry(path).and_modify(|first| *first = not_after.min(*first)).or_insert(not_after);
    }

    /// Whether any file has changed since it was read, or since this was last asked.
    pub fn have_changed(&mut self) -> bool {
        let changes = self.stamps.iter_mut().map(|(path, known)| std::mem::replace(known, stamp(path)) != *known);
        changes.filter(|has_changed| *has_changed).count() > 0
    }

    /// The certificate files to warn of, each with the warning.
    pub fn expiring(&self, now: DateTime<Utc>) -> BTreeMap<PathBuf, String> {
        self.expiries
            .iter()
            .filter_map(|(path, not_after)| Some((path.clone(), expiry_warning(*not_after, now)?)))
            .collect()
    }
}

pub fn expiry_warning(not_after: DateTime<Utc>, now: DateTime<Utc>) -> Option<String> {
    let verb = if not_after < now { "expired" } else { "expires" };
    (not_after - now < EXPIRY_WARNING)
        .then(|| format!("the certificate {verb} on {not_after}; replace it with a new one"))
}
