//! How far a subscriber has come in each run, to tell duplicates and gaps.

use std::{
    collections::VecDeque,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::protocol::verify::Message;

/// Each replayed dead letter is a run, so the least recently used are forgotten.
const RUNS_MAX: usize = 4096;

#[derive(Debug, PartialEq, Eq)]
pub enum Arrival {
    InOrder,
    Duplicate,
    /// In the middle of a run, with no state to tell whether the rest came before.
    Midway,
    /// Something was due after this sequence, and has not come.
    AfterGap {
        last_seen: u64,
    },
}

/// First arrivals come in order, so one number a run is enough.
#[derive(Default)]
pub struct Seen {
    /// The most recent first.
    runs: VecDeque<(String, u64)>,
    file: Option<PathBuf>,
}

impl Seen {
    pub fn kept_in(file: &Path) -> Result<Self> {
        let runs = match fs::read(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(VecDeque::new()),
            read => read.and_then(|json| Ok(serde_json::from_slice(&json)?)),
        };
        let runs = runs.with_context(|| format!("cannot read the state in {}", file.display()))?;
        let seen = Self { runs, file: Some(std::path::absolute(file)?) };
        seen.save().map(|()| seen)
    }

    pub fn classify(&self, message: &Message) -> Arrival {
        let last_seen = self.runs.iter().find(|(run, _)| *run == message.run).map_or(0, |(_, sequence)| *sequence);
        if message.sequence <= last_seen {
            Arrival::Duplicate
        } else if message.previous <= last_seen {
            Arrival::InOrder
        } else if last_seen == 0 && self.file.is_none() {
            Arrival::Midway
        } else {
            Arrival::AfterGap { last_seen }
        }
    }

    pub fn remember(&mut self, message: &Message) {
        self.runs.retain(|(run, _)| *run != message.run);
        self.runs.push_front((message.run.clone(), message.sequence));
        self.runs.truncate(RUNS_MAX);
    }

    pub fn save(&self) -> Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        let write = || -> io::Result<()> {
            let mut new = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(file))?;
            new.write_all(&serde_json::to_vec(&self.runs)?)?;
            new.as_file().sync_all()?;
            Ok(new.persist(file).map(drop)?)
        };
        write().with_context(|| format!("cannot write the state to {}", file.display()))
    }
}
