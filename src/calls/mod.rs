//! Calls from a local client to a service: those that it waits for, those that are queued, and their replies.

mod proxy;
mod queues;
mod replies;

pub use proxy::Proxy;
pub use queues::{Queues, Sender, apply_queue_rules};
pub use replies::{CallState, CallStatus, Replies};

use crate::{
    model::{
        Draft, Envelope, Refusal,
        cloud_event::{self, Format},
    },
    store::{Rules, check_related_keys},
};

/// A call that is a CloudEvent gets the keys by which erasure finds it. The provider gets the call as it was sent.
pub struct CallRules;

impl Rules for CallRules {
    fn reads_body(&self, envelope: &Envelope) -> bool {
        Format::of(envelope).is_some()
    }

    fn check(&self, mut call: Draft) -> Result<Draft, Refusal> {
        call.envelope.relate(cloud_event::keys_of(&call.envelope, &call.body));
        check_related_keys(&call.envelope)?;
        Ok(call)
    }
}
