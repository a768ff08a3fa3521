//! Sending a file of JSON Lines in batches, to a room or into a snapshot.

mod file;
mod labels;
mod pointer;
mod progress;
pub(super) mod publish;

use std::{path::Path, time::Duration};

use anyhow::{Context, Error, Result};
use bytes::Bytes;
use file::{Line, LineFile};
use http::{HeaderMap, HeaderValue, Method, header::CONTENT_TYPE};
pub use labels::Pointers;
use labels::{Entry, Labeller};
use progress::Progress;
use tokio::time::sleep;

use super::Common;
use crate::{
    client::{Client, Unsuccessful},
    model::printable,
    net::outbound::{Answer, Unreachable},
    protocol::Digest,
};

/// A batch is one commit, which others wait for.
const BATCH_LINES_MAX: usize = 1000;
/// Well within what Security Servers carry.
const BATCH_BYTES_MAX: usize = 4 << 20;
const RETRY_SECONDS: [u64; 5] = [1, 2, 4, 8, 16];

/// A file whose every line has been read once, and found fit to send.
pub struct Load {
    file: LineFile,
    labeller: Labeller,
    /// Its lines that are not blank.
    pub entries: u64,
    first_line: Option<Digest>,
    last_line_number: u64,
}

pub struct Destination<'a> {
    pub client: &'a Client,
    pub path: &'a str,
    pub headers: HeaderMap,
    /// An entry's idempotency key is this and its place among the entries.
    pub key_prefix: &'a str,
}

/// The server refused a batch for this line.
#[derive(Debug, thiserror::Error)]
#[error("line {0}")]
pub struct AtLine(pub u64);

#[derive(Default)]
struct Batch {
    entries: Vec<u8>,
    lines: Vec<u64>,
    /// For each line, where its entry ends.
    ends: Vec<usize>,
    offset: u64,
}

impl Load {
    /// So that a damaged file or a wrong pointer shows before anything is sent.
    pub fn check(path: &Path, pointers: Pointers, common: Common) -> Result<Self> {
        let labeller = Labeller::new(pointers, common)?;
        let file = LineFile::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let mut load = Self { file, labeller, entries: 0, first_line: None, last_line_number: 0 };
        load.read_through().with_context(|| format!("nothing was sent from {}", path.display()))?;
        Ok(load)
    }

    fn read_through(&mut self) -> Result<()> {
        let mut progress = Progress::new("Checking", self.file.bytes)?;
        let mut lines = self.file.lines()?;
        while let Some(line) = lines.read()? {
            entry_of(&mut self.labeller, &line)?;
            self.first_line.get_or_insert_with(|| Digest::of(line.json.get().as_bytes()));
            self.entries += 1;
            self.last_line_number = line.number;
            if self.entries.is_multiple_of(BATCH_LINES_MAX as u64) {
                progress.reach(line.number, line.offset);
            }
        }
        if self.entries == 0 { Ok(()) } else { self.labeller.check_matched() }
    }

    pub fn is_from_a_pipe(&self) -> bool {
        self.file.is_pipe
    }

    /// Sends the lines from number `first` on, in order. `stored` gets the numbers of each batch's lines, and its answer.
    pub async fn send(
        &mut self,
        to: &Destination<'_>,
        first: u64,
        mut stored: impl FnMut(&[u64], &Answer) -> Result<()>,
    ) -> Result<()> {
        let mut progress = Progress::new("Sending", self.file.bytes)?;
        // Only a failure of the first call is final, since that shows a wrong flag and not an outage.
        let mut retries: &[u64] = &[];
        let mut flush = async |batch: Batch| {
            let Some(last) = batch.lines.last() else { return Ok(()) };
            let answer = to.post(&batch, retries, &progress).await;
            // The user is told to go on after that line, and a batch is stored whole or not at all.
            if let Some(before) = answer.as_ref().err().and_then(reused_line).and_then(|line| batch.before(line)) {
                stored(&before.lines, &to.post(&before, retries, &progress).await?)?;
            }
            stored(&batch.lines, &answer?)?;
            retries = &RETRY_SECONDS;
            progress.reach(*last, batch.offset);
            anyhow::Ok(())
        };
        let mut lines = self.file.lines()?;
        let mut batch = Batch::default();
        let mut place = 0_u64;
        while let Some(line) = lines.read()? {
            place += 1;
            if line.number < first {
                continue;
            }
            let mut entry = entry_of(&mut self.labeller, &line)?;
            entry.idempotency_key = format!("{}{place}", to.key_prefix);
            let entry = serde_json::to_vec(&entry)?;
            if batch.lines.len() == BATCH_LINES_MAX || batch.entries.len() + entry.len() > BATCH_BYTES_MAX {
                flush(std::mem::take(&mut batch)).await?;
            }
            batch.add(&line, &entry);
        }
        flush(batch).await
    }
}

/// The line whose place the room knows already, with another message or a removed one.
fn reused_line(error: &Error) -> Option<u64> {
    let code = error.downcast_ref::<Unsuccessful>()?.code.as_deref()?;
    error.downcast_ref().filter(|_| code == "Client.IdempotencyKeyReused").map(|AtLine(line)| *line)
}

fn entry_of<'a>(labeller: &mut Labeller, line: &Line<'a>) -> Result<Entry<'a>> {
    labeller.entry(line.json).context(AtLine(line.number))
}

impl Batch {
    fn add(&mut self, line: &Line<'_>, entry: &[u8]) {
        if !self.lines.is_empty() {
            self.entries.push(b',');
        }
        self.entries.extend_from_slice(entry);
        self.lines.push(line.number);
        self.ends.push(self.entries.len());
        self.offset = line.offset;
    }

    /// `None` if `line` is its first.
    fn before(&self, line: u64) -> Option<Self> {
        let count = self.lines.partition_point(|number| *number < line);
        let ends = self.ends[..count].to_vec();
        let entries = self.entries[..*ends.last()?].to_vec();
        Some(Self { entries, lines: self.lines[..count].to_vec(), ends, offset: self.offset })
    }

    /// Names the line in place of the entry.
    fn explain(&self, mut error: Error) -> Error {
        let index = error.downcast_mut::<Unsuccessful>().and_then(Unsuccessful::take_entry);
        match index.and_then(|index| self.lines.get(index)) {
            Some(number) => error.context(AtLine(*number)),
            None => error,
        }
    }
}

impl Destination<'_> {
    /// The idempotency keys make it safe to try again after a lost answer.
    async fn post(&self, batch: &Batch, retries: &[u64], progress: &Progress) -> Result<Answer> {
        let body = Bytes::from([&br#"{"messages":["#[..], &batch.entries, b"]}"].concat());
        let mut headers = self.headers.clone();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let mut retries = retries.iter();
        loop {
            let error = match self.client.send(Method::POST, self.path, headers.clone(), body.clone()).await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            let Some(seconds) = retries.next().filter(|_| will_pass(&error)) else { return Err(batch.explain(error)) };
            progress.warn(&format!("{}; trying again in {seconds} s", printable(&format!("{error:#}"))));
            sleep(Duration::from_secs(*seconds)).await;
        }
    }
}

fn will_pass(error: &Error) -> bool {
    let says_later = |answer: &Unsuccessful| {
        answer.status.is_server_error()
            || matches!(answer.code.as_deref(), Some("Client.TooManyCalls" | "Client.ShareExceeded"))
    };
    error.is::<Unreachable>() || error.downcast_ref().is_some_and(says_later)
}
