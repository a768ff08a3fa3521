//! Why a signature is refused.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("it has no signature labelled {0:?}")]
    Unsigned(String),
    #[error("its signature fields are malformed")]
    Malformed,
    #[error("the signed component {0:?} is missing or unreadable")]
    Missing(String),
    #[error("its signature does not match")]
    Mismatch,
}
