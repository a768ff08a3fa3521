//! The files that a configuration was made from: whether they change, and when they expire.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use chrono::{DateTime, TimeDelta, Utc};

use crate::{admin::CertificateStatus, protocol::certificate::Certificate};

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
    /// Of each file, the one that expires first.
    certificates: BTreeMap<PathBuf, CertificateStatus>,
}

impl Watched {
    /// To be called before the file is read, so that no change can fall in between.
    pub(super) fn add_file(&mut self, path: &Path) {
        self.stamps.entry(path.to_owned()).or_insert_with(|| stamp(path));
    }

    pub(super) fn add_certificate(&mut self, path: PathBuf, certificate: &Certificate, ours: bool) {
        let expires = certificate.not_after().into();
        if self.certificates.get(&path).is_none_or(|known| expires < known.expires) {
            let subject = certificate.subject().to_owned();
            let fingerprint = certificate.fingerprint().to_string();
            let status = CertificateStatus { file: path.display().to_string(), subject, fingerprint, ours, expires };
            self.certificates.insert(path, status);
        }
    }

    /// The first to expire comes first.
    pub fn certificates(&self) -> Vec<CertificateStatus> {
        let mut all: Vec<_> = self.certificates.values().cloned().collect();
        all.sort_by_key(|certificate| certificate.expires);
        all
    }

    /// Whether any file has changed since it was read, or since this was last asked.
    pub fn have_changed(&mut self) -> bool {
        let changes = self.stamps.iter_mut().map(|(path, known)| std::mem::replace(known, stamp(path)) != *known);
        changes.filter(|has_changed| *has_changed).count() > 0
    }

    /// The certificate files to warn of, each with the warning.
    pub fn expiring(&self, now: DateTime<Utc>) -> BTreeMap<PathBuf, String> {
        self.certificates
            .iter()
            .filter_map(|(path, known)| Some((path.clone(), expiry_warning(known.expires.into(), now)?)))
            .collect()
    }
}

pub fn expiry_warning(not_after: DateTime<Utc>, now: DateTime<Utc>) -> Option<String> {
    let verb = if not_after < now { "expired" } else { "expires" };
    (not_after - now < EXPIRY_WARNING)
        .then(|| format!("the certificate {verb} on {not_after}; replace it with a new one"))
}
