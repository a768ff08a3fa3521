//! A clock for retention, which a step of the system's clock cannot hurry.

use std::{
    ops::RangeInclusive,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::model::Timestamp;

const AGREEMENT: Duration = Duration::from_secs(1);
/// A step that has stood this long was a correction.
const DOUBT: Duration = Duration::from_hours(24);

/// The system's time when it last agreed with the monotonic clock.
pub struct Clock(Mutex<(Timestamp, Instant)>);

impl Default for Clock {
    fn default() -> Self {
        Self(Mutex::new((Timestamp::now(), Instant::now())))
    }
}

impl Clock {
    /// The earliest and the latest that it may really be.
    pub fn bounds(&self, system: Timestamp, now: Instant) -> RangeInclusive<Timestamp> {
        let mut anchor = self.0.lock();
        let elapsed = now.saturating_duration_since(anchor.1);
        let steady = anchor.0.plus(elapsed);
        let (earliest, latest) = (steady.min(system), steady.max(system));
        if latest.since(earliest) < AGREEMENT || elapsed > DOUBT {
            *anchor = (system, now);
            return system..=system;
        }
        earliest..=latest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_is_doubted_for_a_day_and_then_believed() {
        let (start, hour) = (Instant::now(), Duration::from_hours(1));
        let at = |hours| Timestamp(0).plus(hour * hours);
        let clock = Clock(Mutex::new((at(10), start)));
        assert_eq!(clock.bounds(at(11), start + hour), at(11)..=at(11));
        assert_eq!(clock.bounds(at(15), start + hour * 2), at(12)..=at(15));
        assert_eq!(clock.bounds(at(9), start + hour * 3), at(9)..=at(13));
        clock.bounds(at(100), start + hour * 26);
        assert_eq!(clock.bounds(at(101), start + hour * 27), at(101)..=at(101));
    }
}
