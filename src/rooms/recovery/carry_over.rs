//! Taking away again, after a restore, what was taken away after the backup. No access is ever given back here.

use std::{collections::HashMap, sync::Arc};

use super::{Recovery, choices::choose_again, doubts::Doubts, grants::narrow_grants};
use crate::{
    model::{Actor, Change, Channel, CursorRow, Event, Record, Sequence, State, Target},
    rooms::{access::enforce, grants::follow_up, revoked},
    store::{Access, Impact, LaterAccess, Replaced, Restore, Result, Tx},
};

/// One transaction takes no more than this, so that publishers are not delayed.
const MESSAGES_MAX: usize = 200;

impl Recovery {
    /// It is safe to repeat.
    pub async fn carry_over(&self) -> Result<Doubts> {
        let mut doubts = Doubts::default();
        for restore in self.store.read(|db| db.unreleased_restores()).await? {
            let replaced = Arc::new(self.store.read_replaced(&restore).await?);
            self.remove_messages_again(&replaced).await?;
            if restore.brought_back.is_some() {
                doubts.gap = doubts.gap.or(replaced.gap.clone());
                self.change_keys_again(&replaced).await?;
                let (restore, replaced) = (restore.clone(), replaced.clone());
                self.store.write(move |tx| end_access_again(tx, &restore, &replaced)).await?;
            }
            self.owe_recalls_again(&replaced).await?;
            doubts.maybe_resent.extend(self.maybe_resent(&restore, &replaced).await?);
        }
        Ok(doubts)
    }

    async fn owe_recalls_again(&self, replaced: &Replaced) -> Result<()> {
        for file in replaced.files.iter().filter(|file| file.goes_on) {
            let later = file.open().await?;
            let mut owed = later.read(|db| db.owed_recalls(None)).await?;
            while let Some(last) = owed.last().map(|recalls| recalls.message.id) {
                self.store.write(move |tx| owed.iter().try_for_each(|recalls| tx.owe_again(recalls))).await?;
                owed = later.read(move |db| db.owed_recalls(Some(last))).await?;
            }
        }
        Ok(())
    }

    async fn remove_messages_again(&self, replaced: &Replaced) -> Result<()> {
        for origins in replaced.removed_origins.chunks(MESSAGES_MAX) {
            let origins = origins.to_vec();
            self.store.write(move |tx| origins.iter().try_for_each(|origin| tx.add_removed_origin(origin))).await?;
        }
        for &id in &replaced.erased {
            let Some(rest) = replaced.rests.get(&id) else { continue };
            let rest = rest.clone().read().await?;
            self.store.write(move |tx| tx.erase_part_again(id, rest.clone())).await?;
        }
        for ids in replaced.erased.chunks(MESSAGES_MAX) {
            let ids = ids.to_vec();
            self.store.write(move |tx| tx.erase_again(&ids)).await?;
        }
        let withdrawn: Vec<_> =
            replaced.withdrawn.iter().copied().filter(|id| !replaced.rests.contains_key(id)).collect();
        for ids in withdrawn.chunks(MESSAGES_MAX) {
            let ids = ids.to_vec();
            self.store.write(move |tx| tx.withdraw_again(&ids)).await?;
        }
        Ok(())
    }
}

fn end_access_again(tx: &mut Tx<'_>, restore: &Restore, replaced: &Replaced) -> Result<()> {
    let Some(brought_back) = &restore.brought_back else { return Ok(()) };
    for (key_id, from) in &replaced.revoked_keys {
        tx.revoke_key(key_id, *from)?;
    }
    for later in &replaced.access {
        for room in tx.channels()? {
            let Some(grants) = later.grants.get(&room.id) else { continue };
            let before = tx.room_grants(&room)?;
            narrow_grants(tx, &room, brought_back, grants)?;
            end_subscriptions(tx, &room, brought_back, later)?;
            follow_up(tx, &before, &room, true, Actor::Operator)?;
        }
        revoke_tokens(tx, brought_back, later)?;
    }
    choose_again(tx, brought_back, &replaced.access)?;
    if replaced.gap.is_none() { tx.note_carried_over(restore) } else { Ok(()) }
}

fn end_subscriptions(tx: &mut Tx<'_>, room: &Channel, brought_back: &Access, later: &LaterAccess) -> Result<()> {
    let in_room = || later.cursors.iter().filter(|cursor| cursor.channel == room.id);
    let by_id: HashMap<_, _> = in_room().map(|it| (it.public_id, it.state)).collect();
    // One that left and came back has another id, and must not be left without a subscription.
    let by_target: HashMap<_, _> = in_room().map(|it| ((&it.owner, it.target.as_str()), it.state)).collect();
    let grants = tx.room_grants(room)?;
    for cursor in tx.cursors_in(room.id)? {
        if matches!(cursor.target, Target::Bridge(_)) {
            continue;
        }
        let state = by_id.get(&cursor.public_id).or(by_target.get(&(&cursor.owner, cursor.target.as_str()))).copied();
        match state {
            _ if !brought_back.has_subscription(cursor.public_id) => {
                enforce(tx, &grants, cursor, true, Actor::Operator)?
            }
            None => unsubscribe(tx, room, &cursor)?,
            Some(State::Revoked) if cursor.state.is_admitted() && tx.readable_after(room, &cursor.owner)?.is_some() => {
                revoke(tx, room, cursor)?;
            }
            Some(state) => enforce(tx, &grants, cursor, state != State::Rejected, Actor::Operator)?,
        }
    }
    Ok(())
}

fn unsubscribe(tx: &mut Tx<'_>, room: &Channel, cursor: &CursorRow) -> Result<()> {
    tx.delete_cursor(cursor.id)?;
    tx.log(&Record::of_change(room, cursor, Change::Unsubscribe, Actor::Operator)).map(drop)
}

/// For one that was let in again, but had not subscribed again.
fn revoke(tx: &mut Tx<'_>, room: &Channel, mut cursor: CursorRow) -> Result<()> {
    revoked::set_aside(tx, &cursor, Sequence::MAX, Actor::Operator)?;
    cursor.state = State::Revoked;
    tx.save_cursor(&cursor, Impact::Fence)?;
    tx.log(&Record::of_change(room, &cursor, Change::Revoke, Actor::Operator)).map(drop)
}

fn revoke_tokens(tx: &mut Tx<'_>, brought_back: &Access, later: &LaterAccess) -> Result<()> {
    for (name, hash) in tx.token_hashes()? {
        if brought_back.has_token(&hash) && !later.token_hashes.contains(&hash) {
            tx.delete_token(&name)?;
            tx.log(&Record::of_server(Event::Admin { act: "revoke_token".into(), about: Some(name) }))?;
        }
    }
    Ok(())
}
