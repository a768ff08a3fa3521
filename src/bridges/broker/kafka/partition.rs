//! What one partition's records mean for our place in it. No I/O.

use std::ops::Range;

use super::trail::Trail;
use crate::bridges::{broker::wire::Seen, source::Content};

#[derive(Default)]
pub struct Partition {
    pub trail: Trail,
    /// The oldest offset in the broker's log, as far as we know.
    low: i64,
    /// The log was cut after it had been read up to here, and we are looking for the last record that it kept.
    cut: Option<i64>,
}

pub enum Finding {
    New,
    /// It was read before.
    Known,
    /// It is not to come in, but the trail has changed.
    Noted(Content),
    /// The log is not ours from this offset on.
    Differs(i64),
}

impl Partition {
    pub fn new(trail: Trail) -> Self {
        Self { trail, ..Self::default() }
    }

    fn is_cut(&self) -> bool {
        self.cut.is_some()
    }

    pub fn read_from(&self) -> i64 {
        self.sought().map_or_else(|| self.trail.recheck_from(), |sought| sought.offset).max(self.low)
    }

    /// After a cut, the record that is looked for next.
    pub fn sought(&self) -> Option<Seen> {
        self.trail.newest().filter(|_| self.is_cut())
    }

    /// `name` is what a dead letter calls the partition.
    pub fn meet(&mut self, record: Seen, name: impl FnOnce() -> String) -> Finding {
        match self.sought() {
            Some(sought) if sought == record => return Finding::Noted(self.resume(record.offset + 1, &name())),
            Some(sought) => return Finding::Differs(sought.offset),
            None => {}
        }
        if record.offset >= self.trail.next {
            self.trail.add(record);
            Finding::New
        } else if self.trail.newest().is_none() {
            // We began after this record. It still serves to recognise the log.
            self.trail.add(record);
            Finding::Noted(Content::Nothing)
        } else if self.trail.contradicts(record) {
            Finding::Differs(record.offset)
        } else {
            Finding::Known
        }
    }

    /// Takes in which offsets of the broker's log may be ours. Returns a loss, once its extent is known.
    pub fn fit(&mut self, offsets: Range<i64>, name: &str) -> Option<Content> {
        let Range { start: low, end } = offsets;
        let next = self.trail.next;
        self.low = low;
        self.trail.keep(offsets);
        if next > end {
            self.cut = Some(next);
        }
        if self.is_cut() {
            return self.trail.newest().is_none().then(|| self.resume(low, name));
        }
        (next < low).then(|| {
            self.trail.next = low;
            let reason = format!("Kafka removed offsets {next} to {} of {name} before they were read", low - 1);
            Content::Lost { reason, count: low.abs_diff(next) }
        })
    }

    fn resume(&mut self, next: i64, name: &str) -> Content {
        let reached = self.cut.take().unwrap_or(next);
        self.trail.next = next;
        let reason = format!(
            "{name} was cut or made anew after it had been read up to offset {reached}; \
             it is read again from offset {next}, so some records may come twice"
        );
        Content::Lost { reason, count: 1 }
    }
}
