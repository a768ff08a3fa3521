//! The members' signing keys: in files or in hardware tokens, with their rotation.

mod keyring;
mod pkcs11;
mod signer;

pub use keyring::Keyring;
pub use pkcs11::{TokenAccess, TokenKey, retry_refused_pins};
pub use signer::{Signer, SigningFailed};
