//! What a queue adds to moving a cursor: a call may have a deadline, and each ends in a reply.

use std::time::Duration;

use super::{cursor::Cursor, outcome::Report};
use crate::{
    model::{ChannelKind, Failure, Message, Timestamp, Verdict, batch::Batch, call::Reply},
    store::Settled,
};

impl Cursor<'_> {
    fn call_in<'b>(&self, batch: &'b Batch) -> Option<&'b Message> {
        let is_queue = matches!(self.channel.kind, ChannelKind::Queue(_));
        batch.entries.first().filter(|_| is_queue).map(|entry| &*entry.message)
    }

    /// Until the deadline of the call in `batch`. Each has one shortly before retention would
    /// remove it, so that its sender is told. The operator's replay is bound only by the sender's own.
    pub fn time_left(&self, batch: &Batch) -> Option<Duration> {
        let call = self.call_in(batch)?;
        let last_call = (!batch.is_replay).then(|| call.published.plus(self.channel.rules.retention.mul_f64(0.9)));
        Some(call.envelope.deadline().into_iter().chain(last_call).min()?.since(Timestamp::now()))
    }

    /// Passes a call that is too late to send.
    pub fn expire(&mut self, batch: &Batch) {
        let Some(call) = self.call_in(batch) else { return };
        let record = self.record(Failure::DeadlinePassed.dead_letters(1)).about(call.sequence, call.sequence);
        self.settle(Settled::Outcome(Box::new(record)));
        self.pass(batch, Some(&Failure::DeadlinePassed));
        self.keep(call, &Reply::too_late());
    }

    /// Stores the reply in the same write that passes the call.
    pub fn keep_reply(&mut self, batch: &Batch, verdict: Verdict, report: &Report) {
        let Some(call) = self.call_in(batch).filter(|_| matches!(verdict, Verdict::Delivered | Verdict::Dead)) else {
            return;
        };
        let failure = || Reply::not_delivered(&report.told().unwrap_or_default());
        self.keep(call, &report.answer.clone().unwrap_or_else(failure));
    }

    fn keep(&mut self, call: &Message, reply: &Reply) {
        let (into, draft) =
            ((self.channel.name.clone(), reply.channel(call)), reply.to_draft(call, &self.row.owner).into());
        self.settle(Settled::Reply { call: (self.channel.id, call.sequence), into, draft });
    }
}
