//! A protocol that this build lacks. The configuration refuses it before it gets this far.

use futures_util::{FutureExt, future::BoxFuture};

use super::Link;
use crate::{
    bridges::endpoint::{Destination, Marks, Outage, Reader, Source},
    delivery::{Blame, Prepared, Report},
    model::batch::Batch,
};

pub struct Absent(pub(super) Link);

impl Absent {
    fn outage(&self) -> Outage {
        Outage(format!("this build cannot reach {}", self.0.broker))
    }
}

impl Source for Absent {
    fn place(&self) -> &str {
        &self.0.place
    }

    fn open<'a>(&'a self, _: &'a Marks) -> BoxFuture<'a, Result<Box<dyn Reader>, Outage>> {
        async { Err(self.outage()) }.boxed()
    }
}

impl Destination for Absent {
    fn place(&self) -> &str {
        &self.0.place
    }

    fn ready(&self) -> BoxFuture<'_, Result<(), Outage>> {
        async { Err(self.outage()) }.boxed()
    }

    fn send<'a>(&'a self, _: &'a Batch, _: Prepared) -> BoxFuture<'a, Report> {
        async { Report::outage(Blame::Unknown, self.outage()) }.boxed()
    }
}
