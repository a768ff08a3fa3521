//! What was sent between a backup and its restore, which does not unsend it. It is read in the replaced database, and
//! kept here as extracts.

use super::{Db, ExtractRow, Placed, Result, Tx, disclosures::keyed_messages};
use crate::model::{
    ChannelId, Entry, Heading, Hmac, MessageId, NodeId, Timestamp, extract::ExtractPage, history::MessageHistory,
};

const EXTRACTS_PER_READ: usize = 50;

/// A restore whose replaced database has not been read for this.
#[derive(Clone)]
pub struct Undone {
    /// The stream that the restore began. Its id is the time.
    pub node: NodeId,
    /// The file in the state folder.
    pub replaced: Option<String>,
}

impl Db<'_> {
    pub fn unextracted_restores(&mut self) -> Result<Vec<Undone>> {
        self.all("SELECT node, replaced FROM restores WHERE is_extracted IS NULL ORDER BY node", &[], |row| {
            Ok(Undone { node: row.take()?, replaced: row.take()? })
        })
    }

    /// The times of the restores that undid records which are known to be lost.
    pub fn lossy_restores(&mut self) -> Result<Vec<Timestamp>> {
        self.all("SELECT node FROM restores WHERE is_extracted = 0 ORDER BY node", &[], |row| row.take())
    }

    /// A message that a restore took away is kept among the former keys under this, since it may have no key.
    pub fn id_as_key(&mut self, message: MessageId) -> Result<Hmac> {
        self.hmac("undone message", &[message.0.as_bytes()])
    }

    /// Where a message was before a restore took it away. If it has come again, that may be at another place.
    pub fn former_places(&mut self, message: MessageId) -> Result<Vec<Placed>> {
        let hmac = self.id_as_key(message)?;
        self.all(&keyed_messages("k.hmac = $1"), &[&hmac], Placed::read)
    }

    /// For each place that the message has had, what the records say that are in no log since a restore.
    pub fn undone_histories(&mut self, message: &Heading) -> Result<Vec<MessageHistory>> {
        if self.value::<NodeId>("SELECT node FROM restores LIMIT 1", &[])?.is_none() {
            return Ok(Vec::new());
        }
        let streams = self.streams()?;
        let is_logged = |entry: &Entry| {
            streams.iter().any(|stream| stream.node == entry.node && entry.n <= stream.last.max(stream.sealed))
        };
        let mut sequences: Vec<_> = self.former_places(message.id)?.iter().map(|place| place.sequence).collect();
        sequences.extend((!sequences.contains(&message.sequence)).then_some(message.sequence));
        let mut histories = Vec::new();
        for sequence in sequences {
            let mut history = MessageHistory::new(Heading { sequence, withdrawn: false, ..message.clone() });
            for entry in self.extract(message.channel, &(sequence..=sequence))?.entries() {
                if !is_logged(&entry) {
                    history.enter(&entry);
                }
            }
            histories.push(history);
        }
        Ok(histories)
    }

    /// It tells one installation from another, and says nothing of the secret.
    pub fn installation(&mut self) -> Result<Hmac> {
        self.hmac("installation", &[])
    }

    /// Every key with its message, in 4096 parts.
    pub fn keyed_part(&mut self, part: u16) -> Result<Vec<(Placed, Hmac)>> {
        let first = (part << 4).to_be_bytes().to_vec();
        let last = [&((part << 4) | 0xf).to_be_bytes()[..], &[0xff; 32]].concat();
        let sql = keyed_messages("k.hmac BETWEEN $1 AND $2");
        self.all(&sql, &[&first, &last], |row| Ok((Placed::read(row)?, row.take()?)))
    }

    /// A channel's next stored extracts, for the channel `into` of another database. Empty at the end.
    pub fn extracts_after(
        &mut self,
        channel: ChannelId,
        after: &mut (u64, Vec<u8>),
        into: ChannelId,
    ) -> Result<Vec<ExtractRow>> {
        let (page, hash) = after.clone();
        self.all(
            "SELECT page, hash, since, until, bytes FROM log_extracts
             WHERE channel = $1 AND (page, hash) > ($2, $3) ORDER BY page, hash LIMIT $4",
            &[&channel, &page, &hash, &EXTRACTS_PER_READ],
            |row| {
                *after = (row.take()?, row.take()?);
                let ends: (Option<Timestamp>, Option<Timestamp>) = (row.take()?, row.take()?);
                let period = ends.0.zip(ends.1).map(|(since, until)| since..=until);
                Ok(ExtractRow { channel: into, page: ExtractPage(after.0), period, bytes: row.take()? })
            },
        )
    }
}

impl Tx<'_> {
    pub fn note_extracted(&mut self, restore: &Undone, is_whole: bool) -> Result<()> {
        self.execute("UPDATE restores SET is_extracted = $2 WHERE node = $1", &[&restore.node, &is_whole]).map(drop)
    }
}
