//! Taking messages back on a publisher's behalf, and telling who has them already.

use std::{collections::HashSet, sync::Arc};

use super::within;
use crate::{
    admin::wire::{WITHDRAWALS_MAX, Withdrawal, WithdrawalResult, Withdrawn, WithdrawnMessage},
    log::{Evidence, Lane, Told},
    model::{Heading, MessageId, Refusal, Sequence},
    store::{Administrator, Db, FoundBy, Placed, Reach, Result, Store},
};

/// So that publishers are not held up.
const MESSAGES_PER_COMMIT: usize = 20;

#[derive(Clone)]
pub struct Withdrawals {
    store: Store,
    evidence: Arc<Evidence>,
}

/// A message as it was just before its withdrawal.
struct Found {
    message: WithdrawnMessage,
    /// It, and all that was made of it.
    reached: Vec<Placed>,
}

impl Withdrawals {
    pub fn new(store: Store, evidence: Arc<Evidence>) -> Self {
        Self { store, evidence }
    }

    /// Nothing is withdrawn if any of the messages is unknown. It is safe to repeat.
    pub async fn withdraw(&self, by: &Administrator, wanted: Withdrawal) -> Result<Withdrawn> {
        let dry_run = wanted.dry_run;
        self.evidence.await_undone(Lane::Aside).await?;
        let reach = by.reach().clone();
        let ids = self.store.read_aside(move |db| choose(db, &reach, wanted)).await?;
        let mut found = Vec::new();
        while found.len() < ids.len() {
            let ids: Vec<_> = ids[found.len()..].iter().copied().take(MESSAGES_PER_COMMIT).collect();
            let sight = by.sight();
            found.extend(if dry_run {
                let look = move |db: &mut Db<'_>| -> Result<Vec<_>> {
                    ids.iter().map(|id| look_at(db, &sight, *id, WithdrawalResult::WouldWithdraw)).collect()
                };
                self.store.read_aside(look).await?
            } else {
                let withdraw = self.store.write_as(by, move |tx| {
                    let mut found = Vec::new();
                    for id in &ids {
                        let mut before = look_at(tx, &sight, *id, WithdrawalResult::Withdrawn)?;
                        tx.withdraw(*id, None)?;
                        // One that has expired is withdrawn if there is someone to recall it from.
                        if before.message.result == WithdrawalResult::Expired
                            && within::message(tx, &sight, *id)?.withdrawn
                        {
                            before.message.result = WithdrawalResult::Withdrawn;
                        }
                        found.push(before);
                        // A message may have thousands of recipients to recall it from.
                        if tx.is_long() {
                            break;
                        }
                    }
                    Ok(found)
                });
                withdraw.await?
            });
        }

        // Afterwards, so that an attempt which came just before the withdrawal is among them.
        let reached: HashSet<_> = found.iter().flat_map(|found| found.reached.iter().cloned()).collect();
        let told = self.evidence.recipients_of(Vec::from_iter(reached)).await?;
        let with_recipients = |Found { mut message, reached }| {
            for (recipient, state) in reached.iter().filter_map(|it: &Placed| told.get(&it.id)).flatten() {
                let known = message.recipients.entry(recipient.clone()).or_insert(*state);
                *known = *state.min(known);
            }
            message
        };
        Ok(Withdrawn { messages: found.into_iter().map(with_recipients).collect() })
    }
}

fn choose(
    db: &mut Db<'_>,
    reach: &Reach,
    Withdrawal { mut messages, room, first, last, .. }: Withdrawal,
) -> Result<Vec<MessageId>> {
    let invalid = |text: String| Err(Refusal::Invalid(text).into());
    let too_many = || invalid(format!("one call withdraws at most {WITHDRAWALS_MAX} messages"));
    match (messages.len(), room, first, last) {
        (0, Some(room), Some(first), Some(last)) => {
            let channel = within::room(db, reach, &room)?;
            if first == Sequence::ZERO || last < first {
                invalid(format!("{first} to {last} is no range; sequences count from 1, and the lower comes first"))
            } else if last > channel.head {
                invalid(format!("the range goes beyond the last message of {room}, which is {}", channel.head))
            } else if last.since(first) >= WITHDRAWALS_MAX as u64 {
                too_many()
            } else {
                db.ids_between(&channel, first, last)
            }
        }
        (1..=WITHDRAWALS_MAX, None, None, None) => {
            let mut seen = HashSet::new();
            messages.retain(|id| seen.insert(*id));
            for id in &messages {
                let message = within::withdrawable(db, reach, *id)?;
                if !db.channel(message.channel)?.kind.is_room() {
                    return invalid(format!("{id} is not a room's message, so it can only be erased"));
                }
                db.check_is_separable(*id)?;
            }
            Ok(messages)
        }
        (1.., None, None, None) => too_many(),
        _ => invalid("give either `messages`, or `room` with `first` and `last`".into()),
    }
}

/// `if_kept` is the result for a message that still has its body. Copies in rooms out of `sight` are withdrawn too, as
/// they are when a room's owner withdraws, but nothing is told of them.
fn look_at(db: &mut Db<'_>, sight: &Reach, id: MessageId, if_kept: WithdrawalResult) -> Result<Found> {
    let message = within::withdrawable(db, sight, id)?;
    let Heading { channel, sequence, event_type, withdrawn, is_expired, .. } = message.clone();
    let mut reached = Vec::new();
    for copy in db.reach(&[id], &FoundBy::Id)? {
        if sight.has(&db.channel(copy.message.channel)?.name) {
            reached.push(copy.message);
        }
    }
    // If a restore took it away, its sequence is another message's.
    let place = db.find_message(id)?.map(|_| (channel, sequence));
    let is_copy = |it: &&Heading| Some((it.channel, it.sequence)) != place && !it.withdrawn && !it.is_expired;
    let live_copies = reached.iter().filter(is_copy).count();
    let mut copies = live_copies;
    let room = db.channel(channel)?.name;
    let mut reached: Vec<_> = reached.into_iter().chain([message]).map(Placed::from).collect();
    for copy in HashSet::<_>::from_iter([db.undone_copies(&[id])?, db.undone_holders(id)?].concat()) {
        if sight.has(&db.channel(copy.channel)?.name) {
            copies += usize::from(db.undone_message(copy.id)?.is_some());
            reached.push(copy);
        }
    }
    // An aggregate that has lost a member goes on under another id.
    let has_rest = withdrawn && db.has_rest(id)?;
    // One that a restore took away may have been recalled for the sake of one member, while the others came again.
    let is_regrouped = live_copies > 0;
    let result = match (withdrawn, is_expired) {
        (true, _) if has_rest || is_regrouped || db.is_erased_but_not_withdrawn(id)? => if_kept,
        (true, _) => WithdrawalResult::AlreadyWithdrawn,
        (false, true) => WithdrawalResult::Expired,
        (false, false) => if_kept,
    };
    Ok(Found {
        message: WithdrawnMessage { id, room, sequence, event_type, result, copies, recipients: Told::new() },
        reached,
    })
}
