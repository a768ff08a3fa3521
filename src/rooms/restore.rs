//! What a restore does to the rooms, and undoing its hold.

use super::Rooms;
use crate::{
    model::{Actor, Change, Event, Record},
    store::{Impact, Operator, Result, Tx},
};

/// Logs the break at the start of a new stream, and holds every room: the backup may bring back
/// subscribers that were revoked and bodies that were withdrawn. Sequences after the backup's last
/// will be given out again, so every cursor starts a new run, or subscribers would drop those as duplicates.
pub fn mark_restored(tx: &mut Tx<'_>, backup: &str) -> Result<()> {
    let previous_node = tx.last_stream()?;
    tx.start_stream()?;
    tx.log(&Record::of_server(Event::Restore { backup: backup.to_owned(), previous_node }))?;
    for channel in tx.all_channels()? {
        tx.set_held(channel.id, true)?;
        for mut cursor in tx.cursors_in(channel.id)? {
            cursor.start_run(cursor.place.position);
            tx.save_cursor(&cursor, Impact::Fence)?;
            tx.log(&Record::of_change(&channel, &cursor, Change::Update, Actor::Operator))?;
        }
    }
    Ok(())
}

impl Rooms {
    /// Returns how many rooms were held.
    pub async fn release(&self, operator: &Operator) -> Result<usize> {
        let release = self.store.write_as(operator, |tx| {
            let held: Vec<_> = tx.all_channels()?.into_iter().filter(|channel| channel.held).collect();
            for channel in &held {
                tx.set_held(channel.id, false)?;
                tx.log(&Record::of_channel(channel, Event::Release { by: Actor::Operator }))?;
            }
            Ok(held.iter().filter(|channel| channel.kind.is_room()).count())
        });
        release.await
    }
}
