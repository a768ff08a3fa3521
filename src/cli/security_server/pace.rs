//! Spacing calls out.
//!
//! No minute may have more than its quota. A token bucket, such as governor's, lets a burst and its refill into one minute.

use std::{collections::VecDeque, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

const MINUTE: Duration = Duration::from_mins(1);

pub struct Pace {
    spacing: Duration,
    per_minute: usize,
    /// When the latest calls started, or will start.
    starts: Mutex<VecDeque<Instant>>,
}

impl Pace {
    pub fn new(per_second: f64, per_minute: usize) -> Self {
        Self { spacing: Duration::from_secs_f64(1.0 / per_second), per_minute, starts: Mutex::default() }
    }

    pub async fn wait(&self) {
        sleep_until(self.reserve(Instant::now())).await;
    }

    fn reserve(&self, now: Instant) -> Instant {
        let mut starts = self.starts.lock();
        let mut start = starts.back().map_or(now, |last| now.max(*last + self.spacing));
        if starts.len() >= self.per_minute
            && let Some(oldest) = starts.pop_front()
        {
            start = start.max(oldest + MINUTE);
        }
        starts.push_back(start);
        start
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_keep_to_both_limits() {
        let pace = Pace::new(2.0, 3);
        let now = Instant::now();
        let waits = [(); 7].map(|()| (pace.reserve(now) - now).as_millis());
        assert_eq!(waits, [0, 500, 1000, 60_000, 60_500, 61_000, 120_000]);
    }
}
