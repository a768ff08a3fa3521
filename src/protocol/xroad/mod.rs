//! X-Road's own vocabulary: identifiers, header names, faults and SOAP.

#[cfg(feature = "server")]
mod explanation;
#[cfg(feature = "server")]
mod fault;
pub mod header;
mod id;
#[cfg(feature = "server")]
mod soap;

#[cfg(feature = "server")]
pub use explanation::{Explanation, Party};
#[cfg(feature = "server")]
pub use fault::{Fault, FaultCause, FaultClass};
pub use id::{ClientId, InvalidId, ServiceId};
#[cfg(feature = "server")]
pub use soap::{InvalidSoap, SoapField, SoapRequest, envelope_text, soap_fault, unencoded};

/// The largest body that gateways carry by default.
pub const CARRIED_BYTES_MAX: usize = 10 << 20;
/// What is left of that for content, beside its headers and framing.
pub const CONTENT_BYTES_MAX: usize = CARRIED_BYTES_MAX - (64 << 10);
