//! `backup` and `restore`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;

use super::{ConfigFile, terminal::say};
use crate::{rooms::mark_restored, server::config::Locations, store::offline};

#[derive(Args)]
#[command(after_long_help = "A backup holds message bodies, unencrypted. It does not hold the configuration, keys, \
certificates, archives or admin.token.")]
pub struct Backup {
    /// The file to make; it must not exist
    file: PathBuf,
    #[command(flatten)]
    config: ConfigFile,
}

impl Backup {
    pub fn run(self) -> Result<()> {
        let location = Locations::load(&self.config.path)?.store;
        offline::back_up(&location, &self.file)
            .with_context(|| format!("cannot back up to {}", self.file.display()))?;
        say!("Backed up to {}. Keep the configuration and its keys too: they are not in it.", self.file.display())
    }
}

#[derive(Args)]
#[command(
    after_long_help = "Stop the server first, and in a cluster every node. The database that is replaced is kept in the state folder."
)]
pub struct Restore {
    /// A file made by `messageroom backup`
    file: PathBuf,
    #[command(flatten)]
    config: ConfigFile,
}

impl Restore {
    pub fn run(self) -> Result<()> {
        let location = Locations::load(&self.config.path)?.store;
        let name = self.file.display();
        let kept = offline::restore(&location, &self.file, mark_restored);
        let kept = kept.with_context(|| format!("cannot restore {name}"))?;
        say!("Restored {name}.")?;
        if let Some(kept) = kept {
            say!("The database that it replaced is now {}.", kept.display())?;
            say!("Keep that until the release: erasures, withdrawals and revocations are carried over from it.")?;
        }
        say!("Deliveries are held. Start the server, then run `messageroom release`.")
    }
}
