//! The first token, which is kept in the state folder and works whatever state the database is in.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use ring::rand::{self, SystemRandom};
use tempfile::NamedTempFile;

use crate::{model::Refusal, protocol::Digest};

/// Also its name in the log.
pub const FILE: &str = "admin.token";
const CHARS_MIN: usize = 32;

/// Kept as a hash, so that the time a comparison takes says nothing about the token.
pub struct Token(Digest);

impl Token {
    pub fn read(state_dir: &Path) -> Result<String> {
        let path = state_dir.join(FILE);
        let token = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(
            token.trim().len() >= CHARS_MIN,
            "{} is too short; delete it and restart to get a new one",
            path.display()
        );
        Ok(token.trim().to_owned())
    }

    pub fn read_or_create(state_dir: &Path) -> Result<Self> {
        let path = state_dir.join(FILE);
        if !path.exists() {
            let secret = new_secret()?;
            // A temporary file has mode 0600, and appears whole or not at all.
            let write = || -> io::Result<()> {
                let mut file = NamedTempFile::new_in(state_dir)?;
                writeln!(file, "{secret}")?;
                file.persist(&path)?.sync_all()
            };
            write().with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(Self(Digest::of(Self::read(state_dir)?.as_bytes())))
    }

    pub fn is(&self, hash: Digest) -> bool {
        hash == self.0
    }
}

/// 256 random bits. Nobody can search that many, so a plain hash is enough to store one by.
pub fn new_secret() -> Result<String, Refusal> {
    let random = rand::generate::<[u8; 32]>(&SystemRandom::new());
    Ok(hex::encode(random.map_err(|_| Refusal::Unavailable("the system gives no random numbers"))?.expose()))
}
