//! Time that a wrong system clock cannot hurry.
//!
//! Retention goes by *running time*, which follows the monotonic clock and stands still while no server runs.
//! The time of day is doubted whenever it parts from that.

use std::{
    ops::RangeInclusive,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::model::Timestamp;

const AGREEMENT: Duration = Duration::from_secs(1);
/// A jump that has lasted this long was a correction, or a long stop.
const DOUBT: Duration = Duration::from_hours(24);

/// One moment, by each of the clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    /// It began as a time of day, but only differences mean anything.
    pub running: Timestamp,
    /// What the time of day would be without the jump, if there was one.
    pub(super) trusted: Timestamp,
    pub(super) system: Timestamp,
}

impl Reading {
    pub(super) fn agreeing(running: Timestamp, system: Timestamp) -> Self {
        Self { running, trusted: system, system }
    }

    /// The earliest and the latest that the time of day may really be.
    pub fn bounds(&self) -> RangeInclusive<Timestamp> {
        self.trusted.min(self.system)..=self.trusted.max(self.system)
    }

    pub(super) fn jump(&self) -> Duration {
        distance(self.trusted, self.system)
    }
}

fn distance(one: Timestamp, other: Timestamp) -> Duration {
    one.since(other).max(other.since(one))
}

pub struct Clock(Mutex<State>);

struct State {
    /// The running time at `started`.
    running_from: Timestamp,
    started: Instant,
    last: Reading,
    doubted_since: Option<Instant>,
}

impl State {
    fn reading(&self, system: Timestamp, now: Instant) -> Reading {
        let running = self.running_from.plus(now.saturating_duration_since(self.started));
        Reading { running, trusted: self.last.trusted.plus(running.since(self.last.running)), system }
    }
}

/// For a command, which measures no ages.
impl Default for Clock {
    fn default() -> Self {
        let now = Timestamp::now();
        Self::starting_at(Reading::agreeing(now, now), Instant::now())
    }
}

impl Clock {
    pub(super) fn starting_at(last: Reading, started: Instant) -> Self {
        Self(Mutex::new(State { running_from: last.running, started, last, doubted_since: None }))
    }

    /// Takes in the database's time of day.
    pub(super) fn read(&self, system: Timestamp, now: Instant) -> Reading {
        let mut state = self.0.lock();
        let mut reading = state.reading(system, now);
        let doubted_for = now.saturating_duration_since(*state.doubted_since.get_or_insert(now));
        if reading.jump() < AGREEMENT || doubted_for > DOUBT {
            reading.trusted = system;
            state.doubted_since = None;
        }
        state.last = reading;
        reading
    }

    /// With this machine's time of day.
    pub fn now(&self) -> Reading {
        self.0.lock().reading(Timestamp::now(), Instant::now())
    }

    /// As of the last transaction.
    pub(super) fn last(&self) -> Reading {
        self.0.lock().last
    }

    pub(super) fn believe(&self) {
        let mut state = self.0.lock();
        state.last.trusted = state.last.system;
        state.doubted_since = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_is_doubted_for_a_day_and_never_moves_the_running_time() {
        let start = Instant::now();
        let hour = Duration::from_hours(1);
        let at = |hours| Timestamp(0).plus(hour * hours);
        let clock = Clock::starting_at(Reading::agreeing(at(0), at(10)), start);
        assert_eq!(clock.read(at(11), start + hour).bounds(), at(11)..=at(11));
        assert_eq!(clock.read(at(15), start + hour * 2).bounds(), at(12)..=at(15));
        assert_eq!(clock.read(at(9), start + hour * 3).bounds(), at(9)..=at(13));
        assert_eq!(clock.read(at(100), start + hour * 27), Reading::agreeing(at(27), at(100)));
    }
}
