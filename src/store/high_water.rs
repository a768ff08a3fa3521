//! Noticing that the database has gone back in time, by a mark that is kept outside it.
//!
//! Whatever matters is logged in the commit that does it. So the mark is the number of the last log record
//! that this node has seen committed, in its own stream and in those of its peers.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::Context;

use super::{Db, Result, Tx, paths::remove_if_present, records::LAST_RECORD, unwritten::StreamEnd};
use crate::model::NodeId;

const FILE: &str = "high-water";
/// Two padded numbers, a space and a line feed.
const LINE_BYTES: u64 = 42;

/// A stream has reached this record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub node: NodeId,
    pub n: u64,
}

impl Mark {
    fn line(&self) -> String {
        format!("{:020} {:020}\n", self.node.0, self.n)
    }

    fn parse(line: &str) -> Option<Self> {
        let (node, n) = line.split_once(' ')?;
        Some(Self { node: NodeId(node.parse().ok()?), n: n.parse().ok()? })
    }
}

/// The file: a line for this node, then one for each peer. It is written after each commit and is not synced,
/// so a power loss can leave it behind the database but never ahead.
pub struct HighWater {
    file: File,
    path: PathBuf,
}

impl HighWater {
    pub fn open(state_dir: &Path) -> anyhow::Result<Self> {
        let path = state_dir.join(FILE);
        let opened = File::options().write(true).create(true).truncate(false).mode(0o600).open(&path);
        let file = opened.with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self { file, path })
    }

    /// The marks that the last run left.
    pub fn read(state_dir: &Path) -> anyhow::Result<Vec<Mark>> {
        let path = state_dir.join(FILE);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        Ok(String::from_utf8_lossy(&bytes).lines().filter_map(Mark::parse).collect())
    }

    /// For a restore, which goes back on purpose.
    pub fn remove(state_dir: &Path) -> io::Result<()> {
        remove_if_present(&state_dir.join(FILE))
    }

    pub fn set_own(&self, mark: Mark) {
        self.warn_of(self.file.write_all_at(mark.line().as_bytes(), 0));
    }

    pub fn set_peers(&self, marks: &[Mark]) {
        let lines: String = marks.iter().map(Mark::line).collect();
        let written = self.file.write_all_at(lines.as_bytes(), LINE_BYTES);
        self.warn_of(written.and_then(|()| self.file.set_len(LINE_BYTES + lines.len() as u64)));
    }

    /// The commit is valid either way.
    fn warn_of(&self, written: io::Result<()>) {
        if let Err(error) = written {
            tracing::warn!("cannot write {}: {error}", self.path.display());
        }
    }
}

impl Db<'_> {
    /// `None` if there is no such stream.
    pub(super) fn mark_of(&mut self, node: NodeId) -> Result<Option<Mark>> {
        let last = self.value(&format!("SELECT {LAST_RECORD} FROM nodes WHERE id = $1"), &[&node])?;
        Ok(last.map(|n| Mark { node, n }))
    }

    pub(super) fn has_reached(&mut self, marks: &[Mark]) -> Result<bool> {
        for mark in marks {
            if self.mark_of(mark.node)?.is_none_or(|found| found.n < mark.n) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Those of the nodes that have not handed their leases back.
    pub(super) fn marks_of_peers(&mut self, me: NodeId) -> Result<Vec<Mark>> {
        let sql = format!("SELECT id, {LAST_RECORD} FROM nodes WHERE id <> $1 AND alive_until > 0 ORDER BY id");
        self.all(&sql, &[&me], |row| Ok(Mark { node: row.take()?, n: row.take()? }))
    }

    /// For a start: whether commits are missing, and no restore since the last run accounts for that.
    pub(super) fn has_gone_back(&mut self, marks: &[Mark]) -> Result<bool> {
        let Some(own) = marks.first() else { return Ok(false) };
        let restored = self.value::<NodeId>("SELECT MAX(node) FROM restores WHERE node > $1", &[&own.node])?;
        Ok(restored.is_none() && !self.has_reached(marks)?)
    }
}

impl Tx<'_> {
    /// For a running node: whether the database is still the one that it has been writing. This is also the
    /// look-up that the first record of the transaction needs, so it costs no more.
    pub(super) fn continues(&mut self, mark: Mark) -> Result<bool> {
        let sql = format!(
            "SELECT base, {LAST_RECORD} FROM nodes WHERE id = $1 AND NOT EXISTS (SELECT 1 FROM restores WHERE node > $1)"
        );
        self.log.end = self.one(&sql, &[&mark.node], StreamEnd::read)?;
        Ok(self.log.end.is_some_and(|end| end.last >= mark.n))
    }
}
