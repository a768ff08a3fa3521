//! HTTP message signatures (RFC 9421) and content digests (RFC 9530).

mod base;
mod digest;
mod key;
mod signature;

pub use base::Start;
pub use digest::Digest;
pub use key::{Algorithm, PublicKey, Signer, SigningFailed};
pub use signature::{Invalid, Received, TAG};
