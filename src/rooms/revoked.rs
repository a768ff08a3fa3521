//! What a revocation takes from a subscription is set aside, so that a mistake can be undone.

use std::collections::HashSet;

use uuid::Uuid;

use super::progress;
use crate::{
    model::{
        Actor, Change, Channel, CursorId, CursorRow, Event, Failure, GrantSource, Place, Record, Refusal, Sequence,
        StartAt, State, Target, recipient,
    },
    store::{Db, Impact, Listed, Result, RevokedBacklog, Tx},
};

/// A filter is applied to this many messages of a backlog; the rest all count.
const SCAN_MAX: u64 = 1000;
/// Each look for alarms applies this many filters at most.
const SCANS_MAX: usize = 256;
/// More rise as these are dealt with.
const ALARMS_MAX: usize = 100;

/// What a subscription would get back.
pub struct Withheld {
    pub messages: u64,
    pub dead_letters: u64,
    /// These cannot be sent any more.
    pub expired: u64,
    /// Whether its owner is out, and an operator can let it in.
    pub needs_approval: bool,
}

impl Withheld {
    pub fn of(db: &mut Db<'_>, channel: &Channel, cursor: &CursorRow) -> Result<Option<Self>> {
        let backlog = db.revoked_backlog(cursor.id)?;
        backlog.map(|backlog| Self::count(db, channel, cursor, &backlog, SCAN_MAX)).transpose()
    }

    fn count(
        db: &mut Db<'_>,
        channel: &Channel,
        cursor: &CursorRow,
        backlog: &RevokedBacklog,
        scan_max: u64,
    ) -> Result<Self> {
        let after = backlog.position.max(channel.expired_through);
        let mut messages = backlog.resumed.unwrap_or(channel.head).since(after);
        let filter = &cursor.options.event_types;
        if !filter.0.is_empty() {
            let scanned = db.list_messages(channel.id, after, after + messages.min(scan_max))?;
            messages -= scanned.iter().filter(|message| !filter.passes(message.event_type.as_deref())).count() as u64;
        }
        let dead_letters = match cursor.target {
            Target::Bridge(_) => db.count_dead_letters(cursor.id)?,
            _ => db.count_revoked_dead_letters(cursor.id)?,
        };
        let may_ask = channel.rules.requests && !matches!(cursor.target, Target::Bridge(_));
        let needs_approval = may_ask && db.readable_after(channel, &cursor.owner)?.is_none();
        Ok(Self { messages, dead_letters, expired: backlog.expired, needs_approval })
    }

    fn is_empty(&self) -> bool {
        self.messages + self.dead_letters + self.expired == 0
    }

    fn alarm(&self, channel: &Channel, cursor: &CursorRow) -> String {
        let who = recipient(&cursor.owner, cursor.target.as_str());
        let id = cursor.public_id;
        let mut backlog =
            format!("{} message(s) and {} dead letter(s) are set aside", self.messages, self.dead_letters);
        if self.expired > 0 {
            backlog += &format!(", and {} more have expired", self.expired);
        }
        let undo = match cursor.target {
            Target::Bridge(_) => "put the bridge back under the same name".into(),
            _ if cursor.state.is_admitted() => format!("run `messageroom subscriptions reinstate {id}`"),
            _ => format!("let {} in again and run `messageroom subscriptions reinstate {id}`", cursor.owner),
        };
        format!(
            "the configuration revoked the backlog of {who} in {}: {backlog}. If that was a mistake, {undo}. If not, run \
             `messageroom subscriptions dismiss {id}`",
            channel.name
        )
    }
}

pub(super) fn alarms(db: &mut Db<'_>) -> Result<Vec<(Uuid, String)>> {
    let mut alarms = Vec::new();
    let mut scans = 0;
    for (id, backlog) in db.alarming_backlogs()? {
        let Some(loaded) = db.load_cursor(id)? else { continue };
        scans += usize::from(!loaded.cursor.options.event_types.0.is_empty());
        let scan_max = if scans <= SCANS_MAX { SCAN_MAX } else { 0 };
        let withheld = Withheld::count(db, &loaded.channel, &loaded.cursor, &backlog, scan_max)?;
        if !withheld.is_empty() {
            alarms.push((loaded.cursor.public_id, withheld.alarm(&loaded.channel, &loaded.cursor)));
        }
        if alarms.len() == ALARMS_MAX {
            break;
        }
    }
    Ok(alarms)
}

/// Keeps the place of `cursor`, which is about to lose everything up to `last`, and its dead letters up to there.
pub(super) fn set_aside(tx: &mut Tx<'_>, cursor: &CursorRow, last: Sequence, by: Actor) -> Result<()> {
    let mut backlog = backlog_of(cursor, matches!(by, Actor::Configuration));
    match tx.revoked_backlog(cursor.id)? {
        Some(earlier) if earlier.raises_alarm => {
            backlog.readable_after = backlog.readable_after.min(earlier.readable_after);
            backlog.position = backlog.position.min(earlier.position);
            backlog.expired = earlier.expired;
        }
        // An operator meant that revocation, and undoing this one must not undo it too.
        Some(_) => tx.delete_revoked_backlog(cursor.id)?,
        None => {}
    }
    tx.put_revoked_backlog(cursor.id, &backlog)?;
    tx.set_dead_letters_aside(cursor.id, last)
}

fn backlog_of(cursor: &CursorRow, raises_alarm: bool) -> RevokedBacklog {
    let CursorRow { state, readable_after, place, .. } = *cursor;
    RevokedBacklog { raises_alarm, state, readable_after, position: place.position, resumed: None, expired: 0 }
}

/// `cursor` goes on from its present position, so its revoked backlog grows no more.
pub(super) fn resume(tx: &mut Tx<'_>, channel: &Channel, cursor: &CursorRow) -> Result<()> {
    let Some(mut backlog) = tx.revoked_backlog(cursor.id)? else { return Ok(()) };
    backlog.resumed = Some(cursor.place.position);
    if Withheld::count(tx, channel, cursor, &backlog, SCAN_MAX)?.is_empty() {
        return tx.delete_revoked_backlog(cursor.id);
    }
    tx.put_revoked_backlog(cursor.id, &backlog)
}

/// Runs `configure`, and notes the bridges that it leaves out. A bridge keeps its own place and dead letters.
pub(super) fn noting_revoked_bridges<T>(
    tx: &mut Tx<'_>,
    configure: impl FnOnce(&mut Tx<'_>) -> Result<T>,
) -> Result<T> {
    let revoked = tx.bridge_cursors()?.into_iter().filter(|cursor| cursor.state == State::Revoked);
    let revoked_before: HashSet<CursorId> = revoked.map(|cursor| cursor.id).collect();
    let configured = configure(tx)?;
    for cursor in tx.bridge_cursors()? {
        match (revoked_before.contains(&cursor.id), cursor.state == State::Revoked) {
            (false, true) => tx.put_revoked_backlog(cursor.id, &backlog_of(&cursor, true))?,
            (true, false) => tx.delete_revoked_backlog(cursor.id)?,
            _ => {}
        }
    }
    Ok(configured)
}

/// Counts what retention is about to take from revoked backlogs, since filters cannot be applied afterwards.
pub(super) fn count_expired(tx: &mut Tx<'_>, channel: &Channel, expired: &[Listed]) -> Result<()> {
    let last = expired.last().map_or(Sequence::ZERO, |message| message.sequence);
    for (id, mut backlog) in tx.revoked_backlogs_before(channel, last)? {
        let Some(loaded) = tx.load_cursor(id)? else { continue };
        let withheld = backlog.position + 1..=backlog.resumed.unwrap_or(last);
        let is_lost = |message: &&Listed| {
            withheld.contains(&message.sequence)
                && !message.is_withdrawn
                && loaded.cursor.options.event_types.passes(message.event_type.as_deref())
        };
        backlog.expired += expired.iter().filter(is_lost).count() as u64;
        tx.put_revoked_backlog(id, &backlog)?;
    }
    Ok(())
}

/// Gives `cursor` its place, its dead letters and its right to read them back.
pub fn reinstate(tx: &mut Tx<'_>, channel: &Channel, cursor: &mut CursorRow) -> Result<()> {
    let backlog = kept_for(tx, cursor)?;
    if let Target::Bridge(_) = cursor.target {
        return Err(Refusal::Conflict("put the bridge back under the same name, and it goes on".into()).into());
    }
    cursor.readable_after = restore_access(tx, channel, cursor, backlog.readable_after)?;
    let is_untouched = cursor.state == State::Revoked && cursor.place.position == backlog.position;
    let has_gap = !cursor.state.is_admitted() || backlog.resumed.is_none_or(|resumed| resumed > backlog.position);
    if !cursor.state.is_admitted() {
        cursor.state = backlog.state;
        cursor.health.outage = None;
    }
    tx.restore_dead_letters(cursor.id)?;
    tx.expire_dead_letters(cursor.id, channel.expired_through)?;
    // What it has got since comes again after the gap, so that the newest word on a person is also the last.
    if has_gap && !is_untouched {
        let next = backlog.position.min(cursor.place.position) + 1;
        progress::seek(tx, channel, cursor, StartAt::Sequence(next), Actor::Operator)?;
    }
    let due_again = if has_gap { channel.head } else { Sequence::ZERO };
    let first = backlog.position + 1;
    tx.log(&Record::of_change(channel, cursor, Change::Reinstate, Actor::Operator).about(first, due_again))?;

    if backlog.expired > 0 {
        let last = backlog.resumed.unwrap_or(channel.expired_through).min(channel.expired_through);
        tx.add_expired_range(cursor, first, last, backlog.expired, &Failure::Expired)?;
        let event = Failure::Expired.dead_letters(backlog.expired);
        tx.log(&Record::of_cursor(channel, cursor, event).about(first, last))?;
    }
    if cursor.place.position < channel.expired_through {
        let previous = if backlog.expired > 0 { channel.expired_through } else { cursor.place.previous };
        cursor.place = Place { position: channel.expired_through, previous };
    }
    tx.delete_revoked_backlog(cursor.id)?;
    tx.save_cursor(cursor, if has_gap { Impact::Fence } else { Impact::Revision })
}

/// Lets the owner, and no other subsystem of its member, read after `readable_after` again.
/// Returns the sequence after which it may then read.
fn restore_access(
    tx: &mut Tx<'_>,
    channel: &Channel,
    cursor: &CursorRow,
    readable_after: Sequence,
) -> Result<Sequence> {
    let owner = &cursor.owner;
    let grants = tx.grants_covering(channel.id, owner)?;
    let is_listed = grants.iter().any(|grant| grant.source == GrantSource::Listed);
    let own = grants.iter().find(|grant| grant.grantee == *owner && grant.source != GrantSource::Listed);
    let source = match own {
        Some(grant) => grant.source,
        None if is_listed && owner.is_subsystem() => GrantSource::Listed,
        // A listed grant to a member's own id would cover its subsystems.
        None if is_listed || channel.rules.public => GrantSource::Public,
        None => {
            let approve = if channel.rules.requests { "approve it, or " } else { "" };
            let reason = format!(
                "{owner} has no access to {}; first {approve}list it in `subscribers` and reload",
                channel.name
            );
            return Err(Refusal::Conflict(reason).into());
        }
    };
    // With `history` it reads everything anyway, and should keep no more than others if that ends.
    let readable_after = if channel.rules.history { cursor.place.position.max(readable_after) } else { readable_after };
    tx.widen_grant(channel, owner, source, readable_after)?;
    Ok(tx.readable_after(channel, owner)?.unwrap_or(readable_after))
}

/// Accepts the revocation: nothing can be given back any more.
pub fn dismiss(tx: &mut Tx<'_>, channel: &Channel, cursor: &CursorRow) -> Result<()> {
    kept_for(tx, cursor)?;
    tx.delete_revoked_backlog(cursor.id)?;
    tx.log(&Record::of_cursor(channel, cursor, Event::Admin { act: "dismiss".into(), about: None })).map(drop)
}

fn kept_for(db: &mut Db<'_>, cursor: &CursorRow) -> Result<RevokedBacklog> {
    let none = || Refusal::Conflict(format!("the subscription is {}, and has no backlog set aside", cursor.state));
    Ok(db.revoked_backlog(cursor.id)?.ok_or_else(none)?)
}
