//! `migrate`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};

use super::{ConfigFile, connection::read, terminal::say};
use crate::{
    protocol::certificate::Certificate,
    server::config::Locations,
    store::{offline, postgres::Settings},
};

#[derive(Args)]
#[command(after_long_help = "Stop the server first. The copy is checked row by row, and commits whole or not at all.

Example:
  messageroom migrate --to postgres://messageroom@db.example/messageroom \\
    --password-file database.password --ca database-ca.crt")]
pub struct Migrate {
    /// An empty PostgreSQL database
    #[arg(long, value_name = "URL")]
    to: String,
    /// A file whose first line is the password
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// The certificate of the database's CA; with it, TLS is required
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    #[command(flatten)]
    config: ConfigFile,
}

impl Migrate {
    pub fn run(self) -> Result<()> {
        let authorities = self.ca.map(|file| read(&file, Certificate::all_in)).transpose()?.unwrap_or_default();
        let to = Settings::new(&self.to, self.password_file, &authorities).context("--to")?;
        let state_dir = Locations::load(&self.config.path)?.store.state_dir;
        let bar = ProgressBar::no_length()
            .with_style(ProgressStyle::with_template("copying and checking {wide_bar} {percent}% {eta}")?);
        let moved = offline::move_to_postgres(&state_dir, &to, &|done, all| {
            if done % 256 == 1 {
                bar.set_length(all);
                bar.set_position(done);
            }
        });
        bar.finish_and_clear();
        say!("Copied and checked {} rows in {to}.", moved.context("nothing was moved")?)?;
        say!(
            "Now set `database` in {} and start the server. The SQLite files in {} are no longer pruned: \
             delete them once you are content.",
            self.config.path.display(),
            state_dir.display()
        )
    }
}
