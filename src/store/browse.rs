//! Messages as an operator looks through them: what is known of each without its content.

use super::{Db, Result, sql::Row};
use crate::model::{ChannelId, Heading, MessageId, Sequence};

const SELECT: &str = "SELECT channel, id, sequence, published, publisher, event_type, size,
                      CAST(CASE WHEN body IS NULL THEN 1 ELSE 0 END AS BIGINT) FROM messages";

fn heading(row: &mut Row<'_>) -> Result<Heading> {
    Ok(Heading {
        channel: row.take()?,
        id: row.take()?,
        sequence: row.take()?,
        published: row.take()?,
        publisher: row.take()?,
        event_type: row.take()?,
        size: row.take()?,
        withdrawn: row.take()?,
        is_expired: false,
    })
}

impl Db<'_> {
    pub fn heading(&mut self, id: MessageId) -> Result<Option<Heading>> {
        self.one(&format!("{SELECT} WHERE id = $1"), &[&id], heading)
    }

    pub(super) fn expired_heading(&mut self, id: MessageId) -> Result<Option<Heading>> {
        self.one(
            "SELECT channel, message, sequence, published, publisher, event_type, size, withdrawn
             FROM expired_messages WHERE message = $1",
            &[&id],
            |row| Ok(Heading { is_expired: true, ..heading(row)? }),
        )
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
