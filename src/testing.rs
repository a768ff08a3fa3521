//! Helpers for unit tests.

use std::path::{Path, PathBuf};

/// A file of the reference data (X-Road captures, RFC vectors), which is not part of the project.
pub fn shared(path: &str) -> PathBuf {
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("shared");
    let path = std::env::var_os("MESSAGEROOM_SHARED").map_or_else(beside, PathBuf::from).join(path);
    assert!(path.exists(), "{} is missing: set MESSAGEROOM_SHARED", path.display());
    path
}
