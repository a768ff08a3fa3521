//! Sign, log, send, log: the one order in which anything is sent to a [`Sink`].

use super::{
    Context,
    outcome::Report,
    signing::{AttemptSigner, Form, Prepared, UNSIGNED, about_batch},
    sink::Sink,
};
use crate::{
    model::{Addressee, Channel, Erasable, Event, Failure, Record, Target, Verdict, batch::Batch, call::Reply},
    protocol::Digest,
    store::{self, Logged, Scope, Unlogged},
};

/// Where an attempt's two records go: into a cursor's steps, or into commits of their own.
pub trait Journal {
    type Ended;
    type Error;

    fn channel(&self) -> &Channel;

    fn addressee(&self) -> Addressee<'_>;

    /// Nothing could be signed, so nothing was logged or sent.
    fn unsigned(self) -> Result<Self::Ended, Self::Error>;

    async fn log_attempt(&mut self, signed: Unlogged<Prepared>) -> Result<Logged<Prepared>, Self::Error>;

    async fn log_outcome(self, attempt: u64, report: Report) -> Self::Ended;
}

pub async fn attempt<J: Journal>(
    signer: &AttemptSigner,
    mut journal: J,
    form: Form<'_>,
    sink: &dyn Sink,
) -> Result<J::Ended, J::Error> {
    let recipient = sink.recipient().map(Target::Service);
    let addressee = journal.addressee();
    let to = Addressee { target: recipient.as_ref().unwrap_or(addressee.target), ..addressee };
    let nothing = Batch::empty(to.run);

    let Ok(signed) = signer.sign(journal.channel(), to, form).await else { return journal.unsigned() };
    let logged = journal.log_attempt(signed).await?;
    let number = logged.attempt();
    let report = sink.send(form.batch().unwrap_or(&nothing), logged).await;
    Ok(journal.log_outcome(number, report).await)
}

/// An attempt that moves no cursor and is never retried: a test, or a proxied call.
pub struct SingleAttempt<'a> {
    pub context: &'a Context,
    pub channel: &'a Channel,
    pub to: Addressee<'a>,
    pub form: Form<'a>,
    /// Gives the verdict, and may take out of the report what must not be logged.
    pub judge: fn(&mut Report) -> Verdict,
}

pub struct Ended {
    pub report: Report,
    /// Whether the outcome is in the log.
    pub logged: store::Result<()>,
}

impl SingleAttempt<'_> {
    /// An error means that nothing was sent.
    pub async fn send(self, sink: &dyn Sink) -> store::Result<Ended> {
        let Self { context, form, .. } = self;
        attempt(&context.signer, self, form, sink).await
    }
}

impl Journal for SingleAttempt<'_> {
    type Ended = Ended;
    type Error = store::Error;

    fn channel(&self) -> &Channel {
        self.channel
    }

    fn addressee(&self) -> Addressee<'_> {
        self.to
    }

    fn unsigned(self) -> store::Result<Ended> {
        Err(UNSIGNED.into())
    }

    async fn log_attempt(&mut self, signed: Unlogged<Prepared>) -> store::Result<Logged<Prepared>> {
        self.context.store.log_attempt(signed).await
    }

    async fn log_outcome(self, attempt: u64, mut report: Report) -> Ended {
        let verdict = (self.judge)(&mut report);
        let record = outcome_record(self.channel, self.to, self.form.batch(), attempt, verdict, &report);
        let logged = self.context.store.write_within(Scope::Own, move |tx| tx.log(&record).map(drop)).await;
        Ended { report, logged }
    }
}

/// The record of how the attempt with this number ended.
pub fn outcome_record(
    channel: &Channel,
    to: Addressee<'_>,
    batch: Option<&Batch>,
    attempt: u64,
    result: Verdict,
    report: &Report,
) -> Record {
    let event = Event::Outcome {
        attempt,
        result,
        status: report.status,
        error: report.failure.as_ref().map(Failure::to_string),
        failure: report.failure.as_ref().and_then(Failure::code),
        request_id: report.request_id.clone(),
        request_hash: report.request_hash.clone(),
    };
    let mut record = about_batch(Record::addressed(channel, to, event), batch);
    record.sequences.iter_mut().for_each(|span| span.previous = None);
    let answer = report
        .answer
        .as_ref()
        .map(|Reply { body, .. }| Erasable::Answer { digest: Digest::of(body), size: body.len() });
    let reply = report.reply.clone().map(|reply| Erasable::Reply { reply });
    Record { erasable: reply.or(answer), ..record }
}
