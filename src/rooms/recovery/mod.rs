//! What a restore does to the rooms, and undoing its hold.

mod carry_over;
mod choices;
mod doubts;
mod grants;
mod key_lists;

use crate::{
    model::{Actor, Change, Event, Record, Refusal},
    store::{Impact, Result, ServerAdministrator, Store, Tx},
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

/// Makes the rooms safe to deliver from again, after a restore.
#[derive(Clone)]
pub struct Recovery {
    store: Store,
}

impl Recovery {
    pub fn new(store: Store) -> Self {
        Self { store }
    }

    /// Carries over what it can, and tells what a release may still bring back.
    pub async fn release_warning(&self) -> Result<Option<String>> {
        Ok(self.carry_over().await?.warning())
    }

    /// Returns how many rooms were held. `is_confirmed` accepts [`Recovery::release_warning`].
    pub async fn release(&self, operator: &ServerAdministrator, is_confirmed: bool) -> Result<usize> {
        if let Some(warning) = self.release_warning().await?.filter(|_| !is_confirmed) {
            return Err(Refusal::Conflict(format!("{warning}; put those right, then send `confirmed`")).into());
        }
        let release = self.store.write_as(operator, |tx| {
            tx.release_restores()?;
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
