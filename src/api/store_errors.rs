//! What a caller is told when the store fails, on any listener.

use crate::{model::Refusal, net::inbound::Problem, store::Error};

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(refusal) => refusal.into(),
            Error::Full => Refusal::DiskFull.into(),
            Error::Failed(_) => {
                let problem = Self::from(Refusal::Unavailable("the server cannot use its database"));
                tracing::error!("{error} ({})", problem.detail);
                problem
            }
        }
    }
}
