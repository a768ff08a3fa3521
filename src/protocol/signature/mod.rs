//! HTTP message signatures, by RFC 9421.

mod base;
mod error;
mod fields;
mod public_key;

pub use base::Start;
#[cfg(test)]
pub use error::Invalid;
pub use fields::{Received, TAG, Unsigned, is_trace_header};
pub use public_key::{Algorithm, PublicKey};
