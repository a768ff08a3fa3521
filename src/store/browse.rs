//! Messages as an operator looks through them: what is known of each without its content.

use serde::Serialize;

use super::{Db, Result, sql::Row};
use crate::{
    model::{ChannelId, MessageId, Sequence, Timestamp},
    xroad::ClientId,
};

const SELECT: &str = "SELECT channel, id, sequence, published, publisher, event_type, size, body FROM messages";

/// It holds no personal data.
#[derive(Clone, Serialize)]
pub struct Heading {
    #[serde(skip)]
    pub channel: ChannelId,
    pub id: MessageId,
    pub sequence: Sequence,
    pub published: Timestamp,
    pub publisher: ClientId,
    pub event_type: Option<String>,
    pub size: u64,
    pub withdrawn: bool,
}

fn heading(row: &mut Row<'_>) -> Result<Heading> {
    Ok(Heading {
        channel: row.take()?,
        id: row.take()?,
        sequence: row.take()?,
        published: row.take()?,
        publisher: row.take()?,
        event_type: row.take()?,
        size: row.take()?,
        withdrawn: row.take::<Option<i64>>()?.is_none(),
    })
}

impl Db<'_> {
    pub fn heading(&mut self, id: MessageId) -> Result<Option<Heading>> {
        self.one(&format!("{SELECT} WHERE id = $1"), &[&id], heading)
    }

    pub fn heading_at(&mut self, channel: ChannelId, sequence: Sequence) -> Result<Option<Heading>> {
        self.one(&format!("{SELECT} WHERE channel = $1 AND sequence = $2"), &[&channel, &sequence], heading)
    }

    /// Newest first.
    pub fn headings_before(&mut self, channel: ChannelId, sequence: Sequence, limit: usize) -> Result<Vec<Heading>> {
        let sql = format!("{SELECT} WHERE channel = $1 AND sequence < $2 ORDER BY sequence DESC LIMIT $3");
        self.all(&sql, &[&channel, &sequence, &limit], heading)
    }
}
