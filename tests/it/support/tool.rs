//! Other people's programs, such as Python and Java, which may run for long or until they are dropped.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::NamedTempFile;

use super::wait::within;

/// A file of this repository.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Killed when dropped.
pub struct Tool {
    child: Child,
    // Files, because a pipe that nobody reads would fill up.
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Tool {
    pub fn spawn(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(Stdio::null()).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        // Everything that a test calls is on loopback.
        let child = command.env("no_proxy", "*").env("PYTHONDONTWRITEBYTECODE", "1").spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}; tests/full installs it"));
        Self { child, stdout, stderr }
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Expects success, and gives what it printed.
    pub async fn finish(mut self, limit: Duration) -> String {
        within(limit, "the program ends", async {
            let mut ticks = tokio::time::interval(Duration::from_millis(25));
            while !self.has_ended() {
                ticks.tick().await;
            }
        })
        .await;
        let status = self.child.wait().unwrap();
        assert!(status.success(), "the program failed: {status}");
        self.stdout()
    }
}

impl Drop for Tool {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let stderr = fs::read(&self.stderr).unwrap_or_default();
            eprintln!("--- the program printed ---\n{}\n{}", self.stdout(), String::from_utf8_lossy(&stderr));
        }
    }
}
