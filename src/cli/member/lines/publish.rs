//! `publish --lines`, which can be run again without duplicates.
//!
//! A line's idempotency key is the name of its load and its place in the file, and not its text. So equal lines are
//! all published, and the server refuses a line that differs from the one it has for that place.

use anyhow::{Context, Error, Result, anyhow, ensure};
use http::{HeaderMap, HeaderValue};
use serde::{Deserialize, Serialize};

use super::{Destination, Load, reused_line};
use crate::{
    client::{self, Client},
    net::outbound::Answer,
    protocol::{Digest, xroad::header},
};

const AS_NEW_FILE: &str = "If this is a new file, add --idempotency-key with a name of its own, such as its date";

#[derive(Default, Serialize)]
pub struct Summary {
    published: u64,
    /// By an earlier run, or by a call of this one whose answer was lost.
    already_published: u64,
    first_sequence: Option<u64>,
    last_sequence: Option<u64>,
    #[serde(skip)]
    last_line: Option<u64>,
}

impl Load {
    /// `name` tells this load from others. Without one, the file's name and its first line do.
    pub async fn publish(
        mut self,
        client: &Client,
        path: &str,
        headers: HeaderMap,
        name: Option<&HeaderValue>,
        first: u64,
    ) -> Result<Summary> {
        let last = self.last_line_number;
        ensure!(first <= last + 1, "--from-line is beyond the last line, which is {last}");
        let identity = match (name, &self.first_line) {
            (Some(name), _) => Digest::of_parts(&[b"named ", name.as_bytes()]),
            (None, Some(line)) => Digest::of_parts(&[b"file ", line.as_bytes(), self.file.name.as_bytes()]),
            (None, None) => return Ok(Summary::default()),
        };
        let key_prefix = format!("{}:", hex::encode(&identity.as_bytes()[..12]));
        let mut summary = Summary::default();
        let to = Destination { client, path, headers, key_prefix: &key_prefix };
        let sent = self.send(&to, first, |lines, answer| summary.add(lines, answer)).await;
        if summary.already_published > 0 {
            let count = summary.already_published;
            eprintln!("note: {count} line(s) had been published before, and were not published again. {AS_NEW_FILE}.");
        }
        sent.map_err(|error| summary.explain(&error))?;
        Ok(summary)
    }
}

impl Summary {
    fn add(&mut self, lines: &[u64], answer: &Answer) -> Result<()> {
        #[derive(Deserialize)]
        struct Receipts {
            messages: Vec<Receipt>,
        }
        #[derive(Deserialize)]
        struct Receipt {
            sequence: u64,
        }
        let Receipts { messages } = client::json(answer)?;
        let repeats = answer.headers.get(header::REPEATS).and_then(|count| count.to_str().ok()?.parse::<u64>().ok());
        let repeats = repeats.context("the answer does not say how many lines were repeats")?;
        self.already_published += repeats;
        self.published += (lines.len() as u64).saturating_sub(repeats);
        self.first_sequence = self.first_sequence.or(messages.first().map(|receipt| receipt.sequence));
        self.last_sequence = messages.last().map(|receipt| receipt.sequence);
        self.last_line = lines.last().copied();
        Ok(())
    }

    /// Says where the load stands, and how to go on.
    fn explain(&self, error: &Error) -> Error {
        if let Some(line) = reused_line(error) {
            return anyhow!(
                "line {line} is not what an earlier run published in its place, or that message has been withdrawn \
                 or erased; nothing from there on was published\nIf it is the same file, go on with --from-line {}. If \
                 you have edited line {line}, publish that by itself.\n{AS_NEW_FILE}.",
                line + 1
            );
        }
        let done = self.last_line.map(|line| format!("The file is published up to line {line}. ")).unwrap_or_default();
        anyhow!("{error:#}\n{done}Once that is fixed, run the same command again: it publishes no line twice.")
    }
}
