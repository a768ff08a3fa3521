//! HTTP message signatures, by RFC 9421.

mod base;
mod fields;
mod public_key;

pub use base::Start;
pub use fields::{Invalid, Received, TAG, Unsigned, is_trace_header};
pub use public_key::{Algorithm, PublicKey};
