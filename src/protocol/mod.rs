//! What goes over the wire, and checking it. Nothing here needs the rest of the program.

pub mod batch;
pub mod certificate;
mod digest;
mod ids;
pub mod merkle;
pub mod signature;
mod time;
pub mod verify;
pub mod xroad;

pub use digest::Digest;
pub use ids::{MessageId, Run, Sequence};
pub use time::Timestamp;
