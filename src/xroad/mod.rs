//! X-Road's own vocabulary: identifiers, header names, faults and SOAP.

mod explanation;
mod fault;
pub mod header;
mod id;
mod soap;
mod soap_answer;
mod soap_text;

pub use explanation::{Explanation, Party};
pub use fault::{Fault, FaultClass};
pub use id::{ClientId, InvalidId, ServiceId};
pub use soap::{InvalidSoap, SoapField, SoapRequest, unencoded};
pub use soap_answer::soap_fault;
pub use soap_text::envelope_text;
