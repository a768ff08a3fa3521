//! Time that a wrong system clock cannot hurry.
//!
//! Retention goes by *running time*, which follows the monotonic clock and stands still while no server runs.
//! The time of day is doubted whenever it parts from that.

use std::{
    ops::RangeInclusive,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{Db, Operator, Result, Scope, Store, Tx, sql::Row};
use crate::model::{Event, Record, Timestamp};

const AGREEMENT: Duration = Duration::from_secs(1);
/// A smaller jump is doubted too, but is not worth an alarm.
const NOTABLE: Duration = Duration::from_mins(1);
/// A longer gap between two runs may be a wrong clock.
const USUAL_STOP: Duration = Duration::from_hours(1);
/// A jump that has stood this long was a correction, or a long stop.
const DOUBT: Duration = Duration::from_hours(24);
pub const SAVE_TIME_EVERY: Duration = Duration::from_secs(10);
/// The last run may have gone on this long after it saved the time.
const UNSAVED_MAX: Duration = Duration::from_secs(15);

/// One moment, by each of the clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    /// It began as a time of day, but only differences mean anything.
    pub running: Timestamp,
    /// What the time of day would be without the jump, if there was one.
    trusted: Timestamp,
    system: Timestamp,
}

impl Reading {
    fn agreeing(running: Timestamp, system: Timestamp) -> Self {
        Self { running, trusted: system, system }
    }

    /// The earliest and the latest that the time of day may really be.
    pub fn bounds(&self) -> RangeInclusive<Timestamp> {
        self.trusted.min(self.system)..=self.trusted.max(self.system)
    }

    fn jump(&self) -> Duration {
        distance(self.trusted, self.system)
    }
}

fn distance(one: Timestamp, other: Timestamp) -> Duration {
    one.since(other).max(other.since(one))
}

/// Why the time of day is doubted.
pub enum WrongClock {
    Jumped { shown: Timestamp, expected: Timestamp },
    DiffersFromDatabase { ours: Timestamp, theirs: Timestamp },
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
    fn starting_at(last: Reading, started: Instant) -> Self {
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

    fn believe(&self) {
        let mut state = self.0.lock();
        state.last.trusted = state.last.system;
        state.doubted_since = None;
    }
}

impl Db<'_> {
    /// How the last run left the clocks, beside the time of day now.
    fn saved_time(&mut self, system: Timestamp) -> Result<Reading> {
        let read = |row: &mut Row<'_>| Ok(Reading { running: row.take()?, trusted: row.take()?, system });
        if let Some(saved) = self.one("SELECT running, trusted FROM clock WHERE id = 1", &[], read)? {
            return Ok(saved);
        }
        // A release that had no running time last ran when it last logged.
        let logged = self.value("SELECT at FROM records ORDER BY node DESC, n DESC LIMIT 1", &[])?;
        let last_run = logged.or(self.newest_seal()?.map(|seal| seal.at)).unwrap_or(system);
        Ok(Reading { running: last_run, trusted: last_run, system })
    }
}

impl Tx<'_> {
    /// For a server that is starting.
    pub(super) fn resume_clock(&mut self) -> Result<Clock> {
        let now = self.now();
        let mut reading = self.saved_time(now)?;
        if now >= reading.trusted && reading.jump() < USUAL_STOP {
            reading = Reading::agreeing(reading.running.plus(reading.jump().min(UNSAVED_MAX)), now);
        }
        self.save_time(reading)?;
        Ok(Clock::starting_at(reading, Instant::now()))
    }

    /// An old copy of the database is expected to be behind the times.
    pub(super) fn skip_to_now(&mut self) -> Result<()> {
        let now = self.now();
        let saved = self.saved_time(now)?;
        self.save_time(Reading::agreeing(saved.running, now))
    }

    fn save_time(&mut self, reading: Reading) -> Result<()> {
        let sql = "INSERT INTO clock (id, running, trusted) VALUES (1, $1, $2)
                   ON CONFLICT (id) DO UPDATE SET running = excluded.running, trusted = excluded.trusted";
        self.execute(sql, &[&reading.running, &reading.trusted]).map(drop)
    }
}

impl Store {
    pub fn clock(&self) -> &Clock {
        &self.shared.clock
    }

    pub fn wrong_clock(&self) -> Option<WrongClock> {
        let last = self.shared.clock.0.lock().last;
        if last.jump() >= NOTABLE {
            return Some(WrongClock::Jumped { shown: last.system, expected: last.trusted });
        }
        let here = self.shared.clock.now();
        let differs = self.is_shared() && here.jump() >= NOTABLE;
        differs.then_some(WrongClock::DiffersFromDatabase { ours: here.system, theirs: here.trusted })
    }

    /// Saves the time for the next start, and takes up a confirmation that another node was given.
    pub async fn save_time(&self) -> Result<()> {
        let save = self.write_within(Scope::Append, |tx| {
            let time = tx.time;
            let is_believed = tx.saved_time(time.system)?.jump() < NOTABLE;
            tx.save_time(if is_believed { Reading::agreeing(time.running, time.system) } else { time })?;
            Ok(is_believed)
        });
        if save.await? {
            self.shared.clock.believe();
        }
        Ok(())
    }

    /// The operator's word that the time of day is right. Returns that time.
    pub async fn confirm_clock(&self, operator: &Operator) -> Result<Timestamp> {
        let confirm = self.write_as(operator, |tx| {
            let time = tx.time;
            tx.save_time(Reading::agreeing(time.running, time.system))?;
            tx.log(&Record::of_server(Event::Admin { act: "confirm_clock".into(), about: None }))?;
            Ok(time.system)
        });
        confirm.await.inspect(|_| self.shared.clock.believe())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_is_doubted_for_a_day_and_never_moves_the_running_time() {
        let (start, hour) = (Instant::now(), Duration::from_hours(1));
        let at = |hours| Timestamp(0).plus(hour * hours);
        let clock = Clock::starting_at(Reading::agreeing(at(0), at(10)), start);
        assert_eq!(clock.read(at(11), start + hour).bounds(), at(11)..=at(11));
        assert_eq!(clock.read(at(15), start + hour * 2).bounds(), at(12)..=at(15));
        assert_eq!(clock.read(at(9), start + hour * 3).bounds(), at(9)..=at(13));
        assert_eq!(clock.read(at(100), start + hour * 27), Reading::agreeing(at(27), at(100)));
    }
}
