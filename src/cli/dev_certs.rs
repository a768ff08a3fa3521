//! `dev-certs`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::Args;

use super::{
    new_files::{Readers, write_new},
    terminal::say,
};
use crate::net::tls::{Generated, Purpose};

const CONFIGURATION: &str = include_str!("../../certs-dev/messageroom.toml");
const DAYS: u16 = 825;

#[derive(Args)]
pub struct DevCerts {
    /// The folder to fill; files that exist are left alone
    #[arg(long, value_name = "FOLDER", default_value = "certs-dev")]
    dir: PathBuf,
}

impl DevCerts {
    pub fn run(self) -> Result<()> {
        fs::create_dir_all(&self.dir).with_context(|| format!("cannot make {}", self.dir.display()))?;
        for (name, purpose) in [
            ("tls", Purpose::GatewayTls),
            ("seal", Purpose::Signing),
            ("registry", Purpose::Tls),
            ("benefits", Purpose::Tls),
        ] {
            let key = self.dir.join(format!("{name}.key"));
            let exists = key.exists() || key.with_extension("crt").exists();
            if !exists {
                write_loopback_pair(&self.dir, name, purpose)?;
            }
            say!("{} {} and {name}.crt", if exists { "Kept" } else { "Made" }, key.display())?;
        }
        let configuration = self.dir.join("messageroom.toml");
        if !configuration.exists() {
            write_new(&configuration, CONFIGURATION, Readers::Everyone)?;
        }
        say!("Now run: messageroom serve --config {}", configuration.display())
    }
}

/// Writes `name.key` and `name.crt`, for use on this machine alone.
pub fn write_loopback_pair(folder: &Path, name: &str, purpose: Purpose) -> Result<Generated> {
    let hosts = if purpose == Purpose::Signing { Vec::new() } else { vec!["localhost".into(), "127.0.0.1".into()] };
    let pair = Generated::new(purpose, &format!("messageroom development: {name}"), &hosts, DAYS)?;
    write_new(&folder.join(format!("{name}.key")), &pair.key, Readers::Owner)?;
    write_new(&folder.join(format!("{name}.crt")), &pair.certificate, Readers::Everyone)?;
    Ok(pair)
}
