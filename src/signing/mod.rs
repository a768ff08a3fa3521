//! HTTP message signatures (RFC 9421) and content digests (RFC 9530).

mod base;
mod digest;
mod key;
mod keyring;
mod pkcs11;
mod signature;

pub use base::Start;
pub use digest::Digest;
pub use key::{Algorithm, PublicKey, Signer, SigningFailed};
pub use keyring::Keyring;
pub use pkcs11::{TokenAccess, TokenKey, retry_refused_pins};
pub use signature::{Invalid, Received, TAG, is_trace_header};
