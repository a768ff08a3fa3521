//! Who gets a connection. Strangers can crowd out only each other, and one peer only itself.

use std::collections::{BTreeMap, HashMap};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::protocol::certificate::Fingerprint;

const STRANGERS_MAX: usize = 512;
const SEATS_PER_PEER: usize = 512;
const SEATS_MAX: usize = 4096;

#[derive(Default)]
pub struct Seating(Mutex<State>);

#[derive(Default)]
struct State {
    arrivals: u64,
    strangers: BTreeMap<u64, CancellationToken>,
    /// Without TLS, everyone is the one peer `None`.
    seats: HashMap<Option<Fingerprint>, usize>,
    seated: usize,
}

/// A connection that has proved nothing yet, or is on its way out.
pub struct Stranger<'a> {
    seating: &'a Seating,
    number: u64,
    evicted: CancellationToken,
}

pub struct Seat<'a> {
    seating: &'a Seating,
    peer: Option<Fingerprint>,
}

impl Seating {
    /// Always succeeds, by evicting the oldest: a stalled handshake is old, and an honest one is not.
    pub fn arrive(&self, stop: &CancellationToken) -> Stranger<'_> {
        let mut state = self.0.lock();
        if state.strangers.len() >= STRANGERS_MAX
            && let Some((_, oldest)) = state.strangers.pop_first()
        {
            oldest.cancel();
        }
        state.arrivals += 1;
        let stranger = Stranger { seating: self, number: state.arrivals, evicted: stop.child_token() };
        state.strangers.insert(stranger.number, stranger.evicted.clone());
        stranger
    }

    pub fn seat(&self, peer: Option<Fingerprint>) -> Option<Seat<'_>> {
        let mut state = self.0.lock();
        if state.seated >= SEATS_MAX || state.seats.get(&peer) >= Some(&SEATS_PER_PEER) {
            return None;
        }
        state.seated += 1;
        *state.seats.entry(peer).or_default() += 1;
        Some(Seat { seating: self, peer })
    }
}

impl Stranger<'_> {
    pub async fn unless_evicted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.evicted.run_until_cancelled(work).await
    }
}

impl Drop for Stranger<'_> {
    fn drop(&mut self) {
        self.seating.0.lock().strangers.remove(&self.number);
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut state = self.seating.0.lock();
        state.seated -= 1;
        if let Some(seats @ 2..) = state.seats.remove(&self.peer) {
            state.seats.insert(self.peer, seats - 1);
        }
    }
}
