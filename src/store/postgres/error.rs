//! PostgreSQL's errors, as the store's.

use std::error::Error as _;

use tokio_postgres::error::SqlState;

use crate::store::Error;

/// Leaves out the server's detail, which quotes rows.
pub(super) fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        if error.code() == Some(&SqlState::DISK_FULL) { Self::Full } else { Self::Failed(describe(&error)) }
    }
}
