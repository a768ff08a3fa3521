//! Free space, and a reserve of it with which the operator can still act when the disk is full.
//!
//! | With less free than | What stops |
//! |---|---|
//! | `min-free-space` and a quarter | Guests' messages |
//! | `min-free-space` | All new messages and calls |
//! | The reserve's size | Deliveries, and whatever else a member would add to the log |
//!
//! The reserve is a file of unused blocks. A start, a reload and each act of an operator give back what they need.

use std::{fs::File, io, os::unix::fs::OpenOptionsExt, sync::atomic::Ordering::Relaxed};

use rustix::fs::{FallocateFlags, fallocate};

use super::{Error, Result, StateDir, Store};

const FILE: &str = "reserve";
const RESERVE_BYTES_MAX: u64 = 64 << 20;
/// A full WAL, and 16 MiB for an archive.
const WORKING_BYTES: u64 = 40 << 20;

impl StateDir {
    /// Gives back at most half of what is left, so that there is some for the next time.
    pub fn draw_on_reserve(&self) {
        let draw = || {
            let lacking = WORKING_BYTES.saturating_sub(self.free_space()?);
            if lacking > 0 {
                let file = File::options().write(true).open(self.path().join(FILE))?;
                let size = file.metadata()?.len();
                file.set_len(size - lacking.min(size / 2))?;
            }
            io::Result::Ok(())
        };
        if let Err(error) = draw() {
            tracing::debug!("cannot draw on the reserve of disk space: {error}");
        }
    }

    fn fill_reserve(&self, size: u64) -> io::Result<()> {
        let path = self.path().join(FILE);
        let held = path.metadata().map_or(0, |file| file.len());
        // What is left must not look like a full disk.
        if held == size || (held < size && self.free_space()? < 3 * size) {
            return Ok(());
        }
        let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
        if held > size { file.set_len(size) } else { Ok(fallocate(&file, FallocateFlags::empty(), 0, size)?) }
    }
}

impl Store {
    pub fn set_min_free_space(&self, bytes: u64) {
        self.shared.min_free_space.store(bytes, Relaxed);
    }

    /// We share a disk with the gateway, so publishing stops before it is full. Deliveries go on.
    pub fn check_space(&self, size: u64) -> Result<()> {
        self.check_space_above(self.shared.min_free_space.load(Relaxed), size)
    }

    /// Guests stop sooner, so that they cannot take the last of it from the rooms' own publishers.
    pub fn check_space_for_guest(&self, size: u64) -> Result<()> {
        let floor = self.shared.min_free_space.load(Relaxed);
        self.check_space_above(floor.saturating_add(floor / 4), size)
    }

    fn check_space_above(&self, floor: u64, size: u64) -> Result<()> {
        let free = self.state_dir().free_space().map_err(|error| Error::Failed(error.to_string()))?;
        // A body is written twice: to the WAL, then to the database.
        if free > floor.saturating_add(2 * size) { Ok(()) } else { Err(Error::Full) }
    }

    /// Fills the reserve if there is room, and holds members' work while there is none. Gives whether it does.
    pub fn keep_reserve(&self) -> bool {
        // PostgreSQL's disk is not ours to see.
        let size = if self.is_shared() { 0 } else { self.shared.min_free_space.load(Relaxed) / 8 };
        let size = size.min(RESERVE_BYTES_MAX);
        if let Err(error) = self.state_dir().fill_reserve(size) {
            tracing::debug!("cannot fill the reserve of disk space: {error}");
        }
        let is_full = self.state_dir().free_space().is_ok_and(|free| free < size);
        self.accounts().set_disk_full(is_full);
        is_full
    }
}
