//! Our Security Server, at one address or several.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::{Answer, Call, Endpoint, Unreachable};

#[derive(Clone)]
pub struct Gateway {
    /// At least one.
    pub endpoints: Vec<Endpoint>,
    pub max_in_flight: usize,
    /// Calls a second.
    pub max_rate: Option<f64>,
    /// The address in use. It stays until it fails.
    current: Arc<AtomicUsize>,
}

impl Gateway {
    pub fn new(endpoints: Vec<Endpoint>, max_in_flight: usize, max_rate: Option<f64>) -> Self {
        Self { endpoints, max_in_flight, max_rate, current: Arc::default() }
    }

    /// An address that cannot be reached is passed over at once, since nothing was sent to it.
    /// Also returns the last address that was tried.
    pub async fn call(&self, call: Call<'_>) -> (Option<&Endpoint>, Result<Answer, Unreachable>) {
        let mut last = (None, Err(Unreachable::cannot_connect("it has no address")));
        let addresses = self.endpoints.iter().cycle().skip(self.current.load(Relaxed));
        for endpoint in addresses.take(self.endpoints.len()) {
            last = (Some(endpoint), endpoint.call(call.clone()).await);
            if !matches!(last, (_, Err(Unreachable::Connect(_)))) {
                break;
            }
            self.fail_over(endpoint);
        }
        last
    }

    /// Later calls go to the next address. The one that failed may have arrived, so it is not repeated there.
    pub fn fail_over(&self, failed: &Endpoint) {
        let Some(index) = self.endpoints.iter().position(|endpoint| std::ptr::eq(endpoint, failed)) else { return };
        let next = (index + 1) % self.endpoints.len();
        if next != index && self.current.compare_exchange(index, next, Relaxed, Relaxed).is_ok() {
            tracing::warn!("the gateway at {} failed; going on with {}", failed.url(), self.endpoints[next].url());
        }
    }
}
