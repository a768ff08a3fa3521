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

    /// An address that cannot be reached is passed over at once, since nothing was sent to it. After
    /// any other result that `is_its_fault`, the call may have arrived, so only the next one goes elsewhere.
    pub async fn call(
        &self,
        call: Call<'_>,
        is_its_fault: impl Fn(&Result<Answer, Unreachable>) -> bool,
    ) -> Result<Answer, Unreachable> {
        let mut result = Err(Unreachable::Connect("it has no address".into()));
        let addresses = self.endpoints.iter().enumerate().cycle().skip(self.current.load(Relaxed));
        for (index, endpoint) in addresses.take(self.endpoints.len()) {
            result = endpoint.call(call.clone()).await;
            let next = (index + 1) % self.endpoints.len();
            if next != index
                && is_its_fault(&result)
                && self.current.compare_exchange(index, next, Relaxed, Relaxed).is_ok()
            {
                tracing::warn!(
                    "the gateway at {} failed; going on with {}",
                    endpoint.url(),
                    self.endpoints[next].url()
                );
            }
            if !matches!(result, Err(Unreachable::Connect(_))) {
                break;
            }
        }
        result
    }
}
