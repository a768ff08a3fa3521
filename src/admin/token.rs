//! The admin API's bearer token, kept in the state folder.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use http::{HeaderMap, header::AUTHORIZATION};
use ring::rand::{self, SystemRandom};
use tempfile::NamedTempFile;

use crate::signing::Digest;

const FILE: &str = "admin.token";
const CHARS_MIN: usize = 32;

/// Held as a hash, so that the time a comparison takes says nothing about the token.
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
            let random = rand::generate::<[u8; 32]>(&SystemRandom::new()).map_err(|_| anyhow!("no random numbers"))?;
            // A temporary file has mode 0600, and appears whole or not at all.
            let write = || -> io::Result<()> {
                let mut file = NamedTempFile::new_in(state_dir)?;
                writeln!(file, "{}", hex::encode(random.expose()))?;
                file.persist(&path)?.sync_all()
            };
            write().with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(Self(Digest::of(Self::read(state_dir)?.as_bytes())))
    }

    pub fn is_in(&self, headers: &HeaderMap) -> bool {
        let credentials = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        credentials.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer") && Digest::of(token.trim().as_bytes()) == self.0
        })
    }
}
