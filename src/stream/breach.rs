//! Breaches of the stream protocol.

use crate::{model::Sequence, protocol::xroad::ClientId};

pub const ROOMS_MAX: usize = 16;

/// What the peer did wrong. It ends the stream.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Breach {
    #[error("a frame is not understood: {0}")]
    Json(String),
    #[error("a batch, and nothing else, is a binary frame: a line of JSON with 1 to 1000 `sequences`, then the body")]
    Form,
    #[error("a frame is over the size limit")]
    TooLarge,
    #[error("a frame follows `done`")]
    AfterDone,
    #[error("a stream carries {ROOMS_MAX} rooms at most")]
    TooManyRooms,
    #[error("nothing was requested of {0}")]
    NotRequested(ClientId),
    #[error("a batch has more messages than were requested")]
    OverCredit,
    #[error("message {0} is not one of that run that is waiting to be acknowledged")]
    NotSent(Sequence),
}
