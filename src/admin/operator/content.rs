//! A message's personal data. Each look at it is in the log before anything is shown.

use serde_json::Value;
use uuid::Uuid;

use super::{LogEntry, LogQuery, MessageLog, messages::locate};
use crate::{
    admin::wire::Content,
    model::{Envelope, Event, Heading, MessageId, Record, Refusal},
    store::{Operator, Result, Store},
};

const REPLIES_MAX: usize = 20;

/// Shows messages' personal data to operators.
pub struct Contents {
    store: Store,
    log: MessageLog,
}

impl Contents {
    pub fn new(store: Store) -> Self {
        Self { log: MessageLog::new(store.clone()), store }
    }

    /// With the replies of one subscription, or of all.
    pub async fn read(&self, operator: &Operator, id: MessageId, subscription: Option<Uuid>) -> Result<Content> {
        let message = self.log_reading(operator, id, "read_content").await?;
        let read = self.store.read_aside(move |db| {
            let mut content = Content { body: db.intact_body(message.channel, id)?, ..Content::default() };
            if db.heading(id)?.is_some() {
                let Envelope { key, content_type, headers, .. } = db.message(message.channel, id)?.envelope;
                content = Content { key, content_type, headers, ..content };
            }
            Ok(content)
        });
        let mut content = read.await?;
        let query = LogQuery {
            message: Some(id),
            subscription,
            kind: "outcome".parse().ok(),
            text: Some("\"error\"".into()),
            ..LogQuery::default()
        };
        for LogEntry { json: mut record, .. } in self.log.scan(query, None, REPLIES_MAX, true).await?.records {
            if let reply @ Value::String(_) = record["erasable"]["reply"].take() {
                record["reply"] = reply;
                content.replies.push(serde_json::from_value(record)?);
            }
        }
        Ok(content)
    }

    pub async fn body(&self, operator: &Operator, id: MessageId) -> Result<Vec<u8>> {
        let message = self.log_reading(operator, id, "read_body").await?;
        let gone = || Refusal::Unknown("the body is gone: the message was withdrawn or erased, or has expired".into());
        Ok(self.store.read_aside(move |db| db.intact_body(message.channel, id)).await?.ok_or_else(gone)?)
    }

    async fn log_reading(&self, operator: &Operator, id: MessageId, act: &'static str) -> Result<Heading> {
        let log = self.store.write_as(operator, move |tx| {
            let message = locate(tx, id)?;
            let event = Event::Admin { act: act.into(), about: None };
            let record = Record::of_message(&tx.channel(message.channel)?, &message, event);
            tx.log(&record)?;
            Ok(message)
        });
        log.await
    }
}
