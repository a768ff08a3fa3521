//! How far a partition has been read, and some of the records on the way there.
//!
//! An offset alone proves nothing: a log that was cut, by an unclean election say, gives its offsets out again.
//! The Rust client does not show leader epochs, so we remember records, and look whether they are still there.

use std::{fmt, ops::Range};

use crate::bridges::broker::wire::Seen;

/// So many of the newest records are all remembered. Older ones are thinned out.
const DENSE: usize = 8;
const REMEMBERED_MAX: usize = 32;
/// More than one, since compaction may have removed some.
const RECHECKED: usize = 4;

#[derive(Default)]
pub struct Trail {
    /// The offset of the first record that is not yet read.
    pub next: i64,
    /// Oldest first.
    records: Vec<Seen>,
}

impl Trail {
    pub fn at(next: i64) -> Self {
        Self { next, records: Vec::new() }
    }

    pub fn parse(mark: &str) -> Option<Self> {
        let mut words = mark.split(' ');
        Some(Self { next: words.next()?.parse().ok()?, records: words.map(Seen::parse).collect::<Option<_>>()? })
    }

    pub fn newest(&self) -> Option<Seen> {
        self.records.last().copied()
    }

    /// Where to begin reading, so that the newest records are seen again.
    pub fn recheck_from(&self) -> i64 {
        let first = self.records.get(self.records.len().saturating_sub(RECHECKED));
        first.map_or(self.next - 1, |record| record.offset)
    }

    /// Whether a record before `next` is not what was there when we passed.
    pub fn contradicts(&self, found: Seen) -> bool {
        let is_after_all = self.newest().is_some_and(|newest| found.offset > newest.offset);
        is_after_all || self.records.iter().any(|record| record.offset == found.offset && *record != found)
    }

    /// Each gap between older records is about as wide as it is far back, so a cut repeats about as much as it took.
    pub fn add(&mut self, record: Seen) {
        self.next = self.next.max(record.offset + 1);
        self.records.push(record);
        let older = &self.records[..self.records.len().saturating_sub(DENSE - 1)];
        let is_close = |three: &[Seen]| three[2].offset - three[0].offset <= record.offset - three[2].offset;
        if let Some(index) = older.windows(3).position(is_close) {
            self.records.remove(index + 1);
        }
        if self.records.len() > REMEMBERED_MAX {
            self.records.remove(0);
        }
    }

    pub fn keep(&mut self, offsets: Range<i64>) {
        self.records.retain(|record| offsets.contains(&record.offset));
    }
}

impl fmt::Display for Trail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.next)?;
        self.records.iter().try_for_each(|record| write!(f, " {record}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_repeats_a_bounded_multiple_of_what_it_took() {
        let mut trail = Trail::default();
        (0..100_000).for_each(|offset| trail.add(Seen::unknown(offset)));
        for taken in [1, 7, 20, 1000, 30_000] {
            let mut cut = Trail::parse(&trail.to_string()).unwrap();
            let end = trail.next - taken;
            cut.keep(0..end);
            let repeated = end - 1 - cut.newest().unwrap().offset;
            assert!(repeated <= if taken < DENSE as i64 { 0 } else { 2 * taken }, "{taken} repeats {repeated}");
        }
    }
}
