//! Recalling what was sent between a backup and its restore. The restore may have taken away the message, what bridges
//! made of it, and the subscription that received it.

use super::{
    Db, Reached, Result, Tx,
    incoming::{Body, Incoming},
};
use crate::{
    model::{ChannelId, ChannelKind, CursorRow, Envelope, Heading, MessageId, Target, history::MessageHistory},
    protocol::xroad::ClientId,
};

const MESSAGES_PER_READ: usize = 20;
/// No grant can list this, so a stand-in is due to nobody. The terms of its message are not known any more.
const ONLY_FOR_RECALLS: &str = "(only for recalls)";

/// A message's recalls that had not been accepted, as the replaced database has them.
pub struct OwedRecalls {
    room: ClientId,
    pub message: Heading,
    subscribers: Vec<(ClientId, Target)>,
}

impl Db<'_> {
    /// In the order of the messages' ids. Empty at the end.
    pub fn owed_recalls(&mut self, after: Option<MessageId>) -> Result<Vec<OwedRecalls>> {
        const OWED: &str = "(SELECT r.message, c.owner, c.target FROM recalls r JOIN cursors c ON c.id = r.cursor
                             UNION SELECT message, owner, target FROM unclaimed_recalls) owed";
        let after = after.unwrap_or(MessageId(uuid::Uuid::nil()));
        let rows: Vec<(MessageId, (ClientId, Target))> = self.all(
            &format!(
                "SELECT message, owner, target FROM {OWED} WHERE message IN
                     (SELECT DISTINCT message FROM {OWED} WHERE message > $1 ORDER BY message LIMIT $2) ORDER BY message"
            ),
            &[&after, &MESSAGES_PER_READ],
            |row| Ok((row.take()?, (row.take()?, row.take()?))),
        )?;
        let mut owed = Vec::new();
        for rows in rows.chunk_by(|(one, _), (other, _)| one == other) {
            let Some(message) = self.find_message(rows[0].0)? else { continue };
            let subscribers = rows.iter().map(|(_, subscriber)| subscriber.clone()).collect();
            owed.push(OwedRecalls { room: self.channel(message.channel)?.name, message, subscribers });
        }
        Ok(owed)
    }
}

impl Tx<'_> {
    /// It is safe to repeat while deliveries are held.
    pub fn owe_again(&mut self, OwedRecalls { room, message, subscribers }: &OwedRecalls) -> Result<()> {
        let Some(room) = self.find_channel(room, &ChannelKind::Room)? else { return Ok(()) };
        if self.find_message(message.id)?.is_none() {
            self.append_stand_in(&Heading { channel: room.id, ..message.clone() })?;
            self.withdraw_alone(message.id)?;
        }
        subscribers.iter().try_for_each(|(owner, target)| self.owe(room.id, owner, target, message.id))
    }

    /// For a withdrawn message, once the replaced database has been read. Its withdrawal may have come sooner.
    pub fn recall_undone(&mut self, id: MessageId) -> Result<()> {
        let Some(message) = self.find_message(id)? else { return Ok(()) };
        let undone = self.undone_histories(&message)?;
        if undone.iter().any(|history| history.message().withdrawn) {
            return Ok(());
        }
        if undone.iter().flat_map(MessageHistory::sent).next().is_some() {
            self.recall(&Reached::alone(message, None))?;
        }
        self.withdraw_undone_copies(id, &[id])
    }

    /// What bridges had made of `sources`, or of the originals in `id`, and have not made again.
    pub(super) fn withdraw_undone_copies(&mut self, id: MessageId, sources: &[MessageId]) -> Result<()> {
        let mut copies = self.undone_copies(sources)?;
        // An aggregate is also recalled for the sake of one member, and its other members then stay.
        if self.has_undone_originals()? && self.is_kept_out(id)? {
            copies.extend(self.undone_holders(id)?);
        }
        for copy in copies {
            let Some(copy) = self.undone_message(copy.id)? else { continue };
            if self.undone_histories(&copy)?.iter().flat_map(MessageHistory::sent).next().is_some() {
                self.append_stand_in(&copy)?;
                self.withdraw_alone(copy.id)?;
            }
        }
        Ok(())
    }

    pub(super) fn stand_in_if_undone(&mut self, id: MessageId) -> Result<()> {
        self.undone_message(id)?.map_or(Ok(()), |message| self.append_stand_in(&message))
    }

    /// An empty message with its id, which must be removed at once. A recall needs a sequence, and the message's own
    /// may have gone to another.
    fn append_stand_in(&mut self, message: &Heading) -> Result<()> {
        let mut room = self.channel(message.channel)?;
        let mut envelope =
            Envelope { event_type: message.event_type.clone(), ..Envelope::new(message.publisher.clone()) };
        envelope.labels.restrictions.insert(ONLY_FOR_RECALLS.into());
        let empty =
            Incoming { envelope: &envelope, idempotency_key: None, body: Body::Packed { stored: &[], size: 0 } };
        let body = self.insert_body(empty)?;
        self.insert_message(&mut room, message.id, empty, body)?;
        self.save_head(&room)?;
        self.keep_out(&[message.id])
    }

    /// Returns whether any subscription that received it is gone.
    pub(super) fn recall_from_absent(&mut self, message: &Heading) -> Result<bool> {
        let mut is_any_absent = false;
        for sent in self.undone_histories(message)?.iter().flat_map(MessageHistory::sent) {
            if !matches!(sent.target, Target::Bridge(_)) && self.cursor_by_public_id(sent.subscription)?.is_none() {
                self.owe(message.channel, &sent.subscriber, &sent.target, message.id)?;
                is_any_absent = true;
            }
        }
        Ok(is_any_absent)
    }

    fn owe(&mut self, room: ChannelId, owner: &ClientId, target: &Target, message: MessageId) -> Result<()> {
        self.execute(
            "INSERT INTO unclaimed_recalls (channel, owner, target, message) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
            &[&room, owner, target, &message],
        )?;
        let Some(cursor) = self.cursor_for(room, owner, target)? else { return Ok(()) };
        self.claim_recalls(&cursor)?;
        self.revise_cursor(cursor.id)
    }

    /// The caller revises the cursor.
    pub(super) fn claim_recalls(&mut self, cursor: &CursorRow) -> Result<()> {
        const ITS_OWN: &str = "FROM unclaimed_recalls WHERE channel = $1 AND owner = $2 AND target = $3";
        if !cursor.options.recalls {
            return Ok(());
        }
        let CursorRow { channel, owner, target, .. } = cursor;
        for id in self.all(&format!("SELECT message {ITS_OWN}"), &[channel, owner, target], |row| row.take())? {
            let Some(message) = self.find_message(id)? else { continue };
            self.insert_recall(cursor.id, message.sequence, id)?;
        }
        self.execute(&format!("DELETE {ITS_OWN}"), &[channel, owner, target]).map(drop)
    }
}
