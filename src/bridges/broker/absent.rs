//! A protocol that this build lacks. The configuration refuses it before it gets this far.

use futures_util::{FutureExt, future::BoxFuture};

use super::Link;
use crate::{
    bridges::source::{Marks, Reader, Source},
    delivery::{Prepared, Report, Sink, Unavailable},
    model::batch::Batch,
    store::Logged,
};

pub struct Absent(pub(super) Link);

impl Absent {
    fn unavailable(&self) -> Unavailable {
        Unavailable(format!("this build cannot reach {}", self.0.broker))
    }
}

impl Source for Absent {
    fn place(&self) -> &str {
        &self.0.place
    }

    fn open<'a>(&'a self, _: &'a Marks) -> BoxFuture<'a, Result<Box<dyn Reader>, Unavailable>> {
        async { Err(self.unavailable()) }.boxed()
    }
}

impl Sink for Absent {
    fn ready(&self) -> BoxFuture<'_, Result<(), Unavailable>> {
        async { Err(self.unavailable()) }.boxed()
    }

    fn send<'a>(&'a self, _: &'a Batch, _: Logged<Prepared>) -> BoxFuture<'a, Report> {
        async { self.unavailable().into() }.boxed()
    }
}
