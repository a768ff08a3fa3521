//! What is known of a message without its content. It holds no personal data.

use serde::Serialize;

use super::{ChannelId, Event, MessageId, Record, Sequence, Timestamp};
use crate::protocol::xroad::ClientId;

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
    /// Retention has removed it, or it was a call that was only passed on.
    #[serde(skip)]
    pub is_expired: bool,
}

impl Heading {
    /// For a message that only the log knows. `None` if `record` is not a publish.
    pub fn of_publish(channel: ChannelId, record: &Record) -> Option<Self> {
        let Event::Publish { size, published, event_type } = &record.event else { return None };
        Some(Self {
            channel,
            id: record.message_id?,
            sequence: record.sequences.first()?.first,
            published: *published,
            publisher: record.client.clone()?,
            event_type: event_type.clone(),
            size: *size as u64,
            withdrawn: false,
            is_expired: true,
        })
    }
}
