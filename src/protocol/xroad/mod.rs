//! X-Road's own vocabulary: identifiers, header names, faults and SOAP.

mod explanation;
mod fault;
pub mod header;
mod id;
mod soap;
mod soap_answer;
mod soap_text;

pub use explanation::{Explanation, Party};
pub use fault::{Fault, FaultCause, FaultClass};
pub use id::{ClientId, InvalidId, ServiceId};
pub use soap::{InvalidSoap, SoapField, SoapRequest, unencoded};
pub use soap_answer::soap_fault;
pub use soap_text::envelope_text;

/// The largest body that gateways carry by default.
pub const CARRIED_BYTES_MAX: usize = 10 << 20;
/// What is left of that for content, beside its headers and framing.
pub const CONTENT_BYTES_MAX: usize = CARRIED_BYTES_MAX - (64 << 10);
