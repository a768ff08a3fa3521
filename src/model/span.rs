//! Runs of consecutive messages, by which a record names exactly those that it is about.

use std::{fmt, ops::RangeInclusive};

use serde::{Deserialize, Serialize};

use super::Sequence;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub first: Sequence,
    pub last: Sequence,
    /// In an attempt: the message that was due before `first`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<Sequence>,
}

impl Span {
    /// `None` if that is empty.
    pub fn new(first: Sequence, last: Sequence) -> Option<Self> {
        (first <= last).then_some(Self { first, last, previous: None })
    }

    pub fn within(self, bounds: RangeInclusive<Sequence>) -> Option<Self> {
        Self::new(self.first.max(*bounds.start()), self.last.min(*bounds.end()))
    }

    /// The same messages in as few spans as can be, in order.
    pub fn union(spans: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut spans: Vec<_> = spans.into_iter().map(|span| Self { previous: None, ..span }).collect();
        spans.sort_unstable_by_key(|span| span.first);
        spans.dedup_by(|next, kept| {
            let touches = next.first <= kept.last + 1;
            if touches {
                kept.last = kept.last.max(next.last);
            }
            touches
        });
        spans
    }

    pub fn covering(sequences: impl IntoIterator<Item = Sequence>) -> Vec<Self> {
        Self::union(sequences.into_iter().filter_map(|sequence| Self::new(sequence, sequence)))
    }
}

/// `#7` or `#7-9`
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.first == self.last { write!(f, "#{}", self.first) } else { write!(f, "#{}-{}", self.first, self.last) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_that_touch_or_overlap_are_joined_and_no_others() {
        let spans = [(9, 9), (1, 4), (2, 3), (5, 5), (7, 7)]
            .map(|(first, last)| Span::new(Sequence(first), Sequence(last)).unwrap());
        assert_eq!(Span::union(spans).iter().map(Span::to_string).collect::<Vec<_>>(), ["#1-5", "#7", "#9"]);
    }
}
