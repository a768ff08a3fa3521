//! X-Road's own vocabulary: identifiers, header names and faults.

mod fault;
pub mod header;
mod id;

pub use fault::{Fault, FaultClass};
pub use id::{ClientId, InvalidId, ServiceId};
