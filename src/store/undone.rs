//! What was sent between a backup and its restore, which does not unsend it. It is read in the replaced database, and
//! kept here as extracts.

use std::collections::HashSet;

use super::{Db, ExtractRow, Placed, Result, Tx, disclosures::keyed_messages};
use crate::model::{
    ChannelId, Entry, Heading, Hmac, Member, MessageId, NodeId, Refusal, Timestamp, extract::ExtractPage,
    history::MessageHistory,
};

const EXTRACTS_PER_READ: usize = 50;

/// How a message that a restore took away is found from an id. Stored rows depend on the numbers.
#[derive(Clone, Copy)]
enum Tie {
    Itself = 0,
    /// It was a copy or a part of that message alone.
    MadeOf = 1,
    /// That message was one of its members.
    Holds = 2,
}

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

    /// In the replaced database: the HMACs under which a message is to be kept among the former keys.
    pub fn ties_of(&mut self, id: MessageId) -> Result<Vec<Hmac>> {
        let mut ties = vec![(Tie::Itself, id)];
        let sources = self.sources_of(id)?;
        let tie = if sources.len() == 1 { Tie::MadeOf } else { Tie::Holds };
        ties.extend(sources.iter().map(|source| (tie, *source)));
        if !sources.is_empty()
            && let Some(message) = self.heading(id)?
        {
            let members = self.message(message.channel, id)?.envelope.members;
            ties.extend(Member::all(&members).iter().filter_map(|member| Some((Tie::Holds, member.source?))));
        }
        ties.into_iter().map(|(tie, id)| self.tie_hmac(tie, id)).collect()
    }

    fn tie_hmac(&mut self, tie: Tie, id: MessageId) -> Result<Hmac> {
        self.hmac("undone message", &[&[tie as u8], id.0.as_bytes()])
    }

    fn tied_to(&mut self, tie: Tie, id: MessageId) -> Result<Vec<Placed>> {
        let hmac = self.tie_hmac(tie, id)?;
        self.all(&keyed_messages("k.hmac = $1"), &[&hmac], Placed::read)
    }

    /// Where a message was before a restore took it away. If it has come again, that may be at another place.
    pub fn former_places(&mut self, message: MessageId) -> Result<Vec<Placed>> {
        self.tied_to(Tie::Itself, message)
    }

    /// A room's message that a restore took away, and that has not come again.
    pub fn undone_message(&mut self, id: MessageId) -> Result<Option<Heading>> {
        let Some(Placed { channel, sequence, .. }) = self.former_places(id)?.pop() else { return Ok(None) };
        if self.find_message(id)?.is_some() || !self.channel(channel)?.kind.is_room() {
            return Ok(None);
        }
        let extract = self.extract(channel, &(sequence..=sequence))?;
        let mut published = extract.publishes().filter_map(|record| Heading::of_publish(channel, &record));
        Ok(published.find(|message| message.id == id).map(|message| Heading { is_expired: false, ..message }))
    }

    /// Also one that a restore took away, since its recipients have it still.
    pub fn message_to_withdraw(&mut self, id: MessageId) -> Result<Option<Heading>> {
        let message = self.find_message(id)?.or(self.undone_message(id)?);
        if message.is_none() && !self.unextracted_restores()?.is_empty() {
            return Err(Refusal::Unavailable("the messages from before a restore are still being read").into());
        }
        Ok(message)
    }

    /// All that had some of `sources` in it before a restore.
    pub fn undone_copies(&mut self, sources: &[MessageId]) -> Result<Vec<Placed>> {
        let mut waiting = sources.to_vec();
        let mut seen = HashSet::new();
        let mut found = Vec::new();
        while let Some(id) = waiting.pop() {
            if seen.insert(id) {
                let whole = self.tied_to(Tie::MadeOf, id)?;
                waiting.extend(whole.iter().map(|copy| copy.id));
                found.extend(whole);
                // What was made of these may be other members alone.
                found.extend(self.tied_to(Tie::Holds, id)?);
            }
        }
        Ok(found)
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
