//! A message's history, as a running server reads it.

use tokio::task::spawn_blocking;

use super::{
    Evidence, WholeLog,
    catalogue::{Catalogue, Gap},
    search::sort_as_written,
};
use crate::{
    model::{
        CursorRow, Heading, codec,
        grants::Denial,
        history::{MessageHistory, Progress},
    },
    store::{Db, Error, LogFilter, LogKey, Result, offline::Reader},
};

/// Whose turn at the database a read takes.
#[derive(Clone, Copy)]
pub enum Lane {
    Shared,
    Aside,
}

/// How each of a channel's subscriptions stands towards one of its messages.
pub fn progress_towards(db: &mut Db<'_>, message: &Heading) -> Result<Vec<Progress>> {
    let mut letters = db.letters_at(message.channel, message.sequence)?;
    let cursors = db.cursors_in(message.channel)?;
    let channel = db.channel(message.channel)?;
    let grants = db.room_grants(&channel)?;
    let stored = if message.is_expired { Vec::new() } else { db.facts(&channel, &[message.sequence])? };
    let mut unlogged = db.unlogged_losses_in(message.channel)?;
    let progress = |cursor: CursorRow| {
        let rights = grants.rights(&cursor);
        let denial = match db.check(&channel, &rights, stored.clone())?.pop() {
            Some(checked) => checked.verdict.err().filter(|denial| *denial != Denial::Damaged),
            None => rights.denial_of_type(message.event_type.as_deref()),
        };
        let unlogged = unlogged.remove(&cursor.id).unwrap_or_default();
        Ok(Progress { letter: letters.remove(&cursor.id), cursor, denial, unlogged })
    };
    cursors.into_iter().map(progress).collect()
}

impl Evidence {
    /// With the archived periods that it lacks.
    pub async fn history(&self, message: &Heading, lane: Lane) -> Result<(MessageHistory, Vec<Gap>)> {
        let (mut history, gaps) = self.logged_history(message, lane).await?;
        self.await_undone(lane).await?;
        let message = message.clone();
        for undone in self.read_in(lane, move |db| db.undone_histories(&message)).await? {
            history.add_undone(undone);
        }
        Ok((history, gaps))
    }

    /// Just after a restore, what was sent since the backup is still being read.
    pub async fn await_undone(&self, lane: Lane) -> Result<()> {
        if !self.read_in(lane, |db| db.unextracted_restores()).await?.is_empty() {
            self.await_catch_up().await;
        }
        Ok(())
    }

    async fn read_in<T: Send + 'static>(
        &self,
        lane: Lane,
        read: impl FnOnce(&mut Db<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        match lane {
            Lane::Shared => self.store.read(read).await,
            Lane::Aside => self.store.read_aside(read).await,
        }
    }

    async fn logged_history(&self, message: &Heading, lane: Lane) -> Result<(MessageHistory, Vec<Gap>)> {
        let mut history = MessageHistory::new(message.clone());
        let mut after = LogKey::START;
        loop {
            (history, after) = match self.read_in(lane, move |db| read_page(db, history, after)).await? {
                Some((history, Some(next))) => (history, next),
                Some((history, None)) => return Ok((history, Vec::new())),
                None => return self.history_with_archives(message.clone()).await,
            };
        }
    }

    async fn history_with_archives(&self, message: Heading) -> Result<(MessageHistory, Vec<Gap>)> {
        let turn = self.reading_turn().await?;
        let location = self.location.clone();
        let settings = self.settings.load_full();
        let read = spawn_blocking(move || {
            let _turn = turn;
            WholeLog { reader: &mut Reader::open(&location)?, folder: Some(&settings.archive_dir) }.history(&message)
        });
        read.await.map_err(anyhow::Error::from).flatten().map_err(|error| Error::Failed(format!("{error:#}")))
    }
}

/// `None` if some of the message's records are archived.
fn read_page(
    db: &mut Db<'_>,
    mut history: MessageHistory,
    after: LogKey,
) -> Result<Option<(MessageHistory, Option<LogKey>)>> {
    let message = history.message();
    if !Catalogue::of_messages(db, [message])?.is_empty() {
        return Ok(None);
    }
    let (mut records, next) = db.search_log(LogFilter::about(message.channel, message.sequence), after)?;
    sort_as_written(&mut records);
    for record in records {
        history.enter(&codec::decode(&record.bytes)?);
    }
    Ok(Some((history, next)))
}
