//! Which seeds a random test runs.

use std::ops::RangeInclusive;

/// Those in `MESSAGEROOM_SEEDS`, like `7` or `1-200`, or else the usual ones.
pub fn seeds(usual: &str) -> RangeInclusive<u64> {
    let seeds = std::env::var("MESSAGEROOM_SEEDS").unwrap_or(usual.into());
    let (first, last) = seeds.split_once('-').unwrap_or((&seeds, &seeds));
    first.parse().unwrap()..=last.parse().unwrap()
}
