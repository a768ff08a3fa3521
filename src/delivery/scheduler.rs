//! A [`Schedule`] at work: waiting for a slot, keeping to a rate, and being cut short.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::schedule::{Priority, Schedule, Ticket};
use crate::protocol::xroad::ClientId;

const TICK: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Scheduler(Mutex<State>);

#[derive(Default)]
struct State {
    schedule: Schedule,
    tickets: Ticket,
    /// Rung once to grant a slot, and again to cut the call short.
    bells: HashMap<Ticket, Arc<Notify>>,
    is_watched: bool,
}

impl State {
    fn ring(&self, ticket: Ticket) {
        self.bells.get(&ticket).inspect(|bell| bell.notify_one());
    }

    fn grant(&mut self) {
        while let Some(ticket) = self.schedule.grant(now()) {
            self.ring(ticket);
        }
    }
}

/// Permission to make one call.
pub struct Slot {
    scheduler: Arc<Scheduler>,
    ticket: Ticket,
    member: ClientId,
    bell: Arc<Notify>,
}

impl Scheduler {
    pub async fn acquire(
        self: Arc<Self>,
        slots: usize,
        rate: Option<f64>,
        member: ClientId,
        priority: Priority,
    ) -> Slot {
        let slot = self.enqueue(slots, gap_at(rate), member, priority);
        slot.bell.notified().await;
        slot
    }

    fn enqueue(self: &Arc<Self>, slots: usize, gap: Duration, member: ClientId, priority: Priority) -> Slot {
        let state = &mut *self.0.lock();
        state.tickets += 1;
        let slot = Slot { scheduler: self.clone(), ticket: state.tickets, member, bell: Arc::default() };
        state.bells.insert(slot.ticket, slot.bell.clone());
        state.schedule.slots = slots;
        state.schedule.gap = gap;
        state.schedule.enqueue(slot.ticket, &slot.member, priority, now());
        state.grant();
        if state.schedule.has_waiters() && !std::mem::replace(&mut state.is_watched, true) {
            tokio::spawn(self.clone().watch());
        }
        slot
    }

    /// Runs only while someone is waiting.
    async fn watch(self: Arc<Self>) {
        loop {
            let next_grant = self.0.lock().schedule.paused_until(now());
            sleep(next_grant.map_or(TICK, |next| next.saturating_duration_since(now()).min(TICK))).await;
            let state = &mut *self.0.lock();
            state.grant();
            state.schedule.cuts(now()).into_iter().for_each(|ticket| state.ring(ticket));
            state.is_watched = state.schedule.has_waiters();
            if !state.is_watched {
                return;
            }
        }
    }
}

impl Slot {
    /// `None` if the call was cut short to let another member through.
    pub async fn run<T>(&self, call: impl Future<Output = T>) -> Option<T> {
        self.scheduler.0.lock().schedule.begin(self.ticket, now());
        tokio::select! {
            biased;
            ended = call => Some(ended),
            () = self.bell.notified() => None,
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut state = self.scheduler.0.lock();
        state.bells.remove(&self.ticket);
        state.schedule.release(self.ticket, &self.member, now());
        state.grant();
    }
}

/// The least time between two calls, at so many a second.
pub fn gap_at(rate: Option<f64>) -> Duration {
    rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(1.0 / rate))
}

fn now() -> std::time::Instant {
    Instant::now().into_std()
}
