//! SOAP 1.1 with X-Road's headers.

mod answer;
mod error;
mod request;
mod text;
mod xml;

pub use answer::soap_fault;
pub use error::InvalidSoap;
pub use request::{SoapField, SoapRequest, unencoded};
pub use text::envelope_text;
