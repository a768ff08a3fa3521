//! Appending to a channel. Whatever can refuse a message is looked at before anything is written, since a refusal
//! after a write makes the whole transaction run again.

use std::collections::HashMap;

use super::{Admitted, Db, Error, Packed, Result, Route, Tx, incoming::Incoming};
use crate::{
    model::{Channel, ChannelKind, Draft, MessageId, Receipt, Refusal, SourcePosition},
    protocol::xroad::ClientId,
};

/// Says in a refusal that the message at this index is its cause.
type NameEntry<'a> = &'a dyn Fn(usize, Refusal) -> Refusal;

/// What an inward bridge made a message of.
#[derive(Clone, Default)]
pub struct Provenance {
    /// Where its sources were read. `None` if they cannot be read again.
    pub origins: Option<Vec<String>>,
    pub part: usize,
}

/// What is to become of a draft.
enum Plan {
    Store(MessageId),
    RepeatOfStored(Receipt),
    /// Of the draft at this index.
    RepeatOfEarlier(usize),
}

impl Db<'_> {
    /// Refuses `drafts` unless they all fit.
    pub(super) fn check_quota<'d>(
        &mut self,
        channel: &Channel,
        drafts: impl IntoIterator<Item = Incoming<'d>>,
    ) -> Result<()> {
        let size = drafts.into_iter().map(|draft| draft.size() as u64).reduce(u64::saturating_add);
        if let Some((quota, size)) = channel.rules.quota.zip(size)
            && channel.bytes + self.bytes_sharing_quota(channel)? + size > quota
        {
            return Err(Refusal::OverQuota(quota).into());
        }
        Ok(())
    }

    /// The last quarter of a room's quota is kept for its own publisher.
    fn check_guest_quota(&mut self, channel: &Channel, drafts: &[Incoming<'_>]) -> Result<()> {
        let is_from_guest =
            |draft: &Incoming<'_>| channel.kind == ChannelKind::Room && draft.envelope.publisher != channel.name;
        let Some(quota) = channel.rules.quota.filter(|_| drafts.iter().any(is_from_guest)) else { return Ok(()) };
        let for_guests = quota - quota / 4;
        let size: u64 = drafts.iter().map(|draft| draft.size() as u64).sum();
        if channel.bytes + self.bytes_sharing_quota(channel)? + size > for_guests {
            return Err(Refusal::OverGuestQuota(for_guests).into());
        }
        Ok(())
    }
}

impl Tx<'_> {
    fn plan_all(&mut self, channel: &Channel, drafts: &[Incoming<'_>], name_entry: NameEntry<'_>) -> Result<Vec<Plan>> {
        let mut first_with_key = HashMap::new();
        let mut plans = Vec::with_capacity(drafts.len());
        for (index, draft @ Incoming { envelope, idempotency_key, .. }) in drafts.iter().copied().enumerate() {
            let first = match idempotency_key {
                Some(key) => *first_with_key.entry((&envelope.publisher, key)).or_insert(index),
                None => index,
            };
            let plan = if first == index {
                match self.plan(channel, draft) {
                    // After a restore, the others must be sent again without any of these.
                    Err(Error::Refused(Refusal::Erased(_))) => {
                        Err(Refusal::Erased(self.erased_after(channel, drafts, index)?).into())
                    }
                    plan => plan,
                }
            } else if envelope.repeats(drafts[first].envelope) {
                Ok(Plan::RepeatOfEarlier(first))
            } else {
                Err(Refusal::KeyReused.into())
            };
            plans.push(plan.map_err(|error| match error {
                Error::Refused(refusal) => name_entry(index, refusal).into(),
                error => error,
            })?);
        }
        Ok(plans)
    }

    fn erased_after(&mut self, channel: &Channel, drafts: &[Incoming<'_>], first: usize) -> Result<Vec<usize>> {
        let mut erased = Vec::new();
        for (index, draft) in drafts.iter().enumerate().skip(first + 1) {
            match self.plan(channel, *draft) {
                Err(Error::Refused(Refusal::Erased(_))) => erased.push(index),
                Ok(_) | Err(Error::Refused(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(erased)
    }

    fn plan(&mut self, channel: &Channel, draft: Incoming<'_>) -> Result<Plan> {
        Ok(match self.earlier_receipt(channel.id, draft)? {
            Some(receipt) => Plan::RepeatOfStored(receipt),
            None => Plan::Store(self.id_for(channel, draft)?),
        })
    }

    /// Stores all of `messages`, or nothing. `channel` is as this transaction read it.
    pub fn append(&mut self, mut channel: Channel, messages: &[Admitted]) -> Result<Vec<Receipt>> {
        let drafts: Vec<_> = messages.iter().map(Incoming::from).collect();
        let receipts = self.append_drafts(&mut channel, &drafts, &|_, refusal| refusal)?;
        self.save_head(&channel).map(|()| receipts)
    }

    /// As [`Tx::append`], for a bulk publish, whose caller must be told which message was refused.
    pub fn append_entries(
        &mut self,
        mut channel: Channel,
        messages: &[Packed],
        name_entry: NameEntry<'_>,
    ) -> Result<Vec<Receipt>> {
        let drafts: Vec<_> = messages.iter().map(Incoming::from).collect();
        let receipts = self.append_drafts(&mut channel, &drafts, name_entry)?;
        self.save_head(&channel).map(|()| receipts)
    }

    /// It takes a draft, since a reply needs no admission.
    pub(super) fn append_reply(&mut self, mut channel: Channel, reply: &Draft) -> Result<Receipt> {
        let receipts = self.append_drafts(&mut channel, &[reply.into()], &|_, refusal| refusal)?;
        self.save_head(&channel).map(|()| receipts[0])
    }

    /// [`Tx::append`] for one message. Publishes that commit together read and write their room's row once, so the
    /// operation must not read that row afterwards.
    pub fn publish(&mut self, room: &ClientId, message: &Admitted) -> Result<Receipt> {
        let known = self.last_room.take_if(|channel| channel.name == *room);
        let is_out_of_date = known.is_some();
        self.save_last_room()?;
        let mut channel = known.map_or_else(|| self.room(room), Ok)?;
        let head = channel.head;
        let receipts = self.append_drafts(&mut channel, &[message.into()], &|_, refusal| refusal);
        self.last_room = (is_out_of_date || channel.head > head).then_some(channel);
        Ok(receipts?[0])
    }

    /// The write belongs to earlier operations, so it does not count against one that then refuses.
    pub(super) fn save_last_room(&mut self) -> Result<()> {
        let Some(room) = self.last_room.take() else { return Ok(()) };
        self.save_head(&room)?;
        self.writes -= 1;
        Ok(())
    }

    /// The caller saves the head.
    fn append_drafts(
        &mut self,
        channel: &mut Channel,
        drafts: &[Incoming<'_>],
        name_entry: NameEntry<'_>,
    ) -> Result<Vec<Receipt>> {
        let plans = self.plan_all(channel, drafts, name_entry)?;
        let new = drafts.iter().zip(&plans).filter(|(_, plan)| matches!(plan, Plan::Store(_)));
        let new: Vec<_> = new.map(|(draft, _)| *draft).collect();
        self.check_guest_quota(channel, &new)?;
        self.check_quota(channel, new)?;

        let mut receipts = Vec::with_capacity(drafts.len());
        for (&draft, plan) in drafts.iter().zip(plans) {
            receipts.push(match plan {
                Plan::Store(id) => {
                    let body = self.insert_body(draft)?;
                    self.insert_message(channel, id, draft, body)?
                }
                Plan::RepeatOfStored(receipt) => receipt,
                Plan::RepeatOfEarlier(index) => receipts[index],
            });
        }
        Ok(receipts)
    }

    /// As [`Tx::append`], for an inward bridge. Each draft comes with where it was read.
    /// One that has been erased is left out, and has no receipt.
    pub fn append_arrivals(
        &mut self,
        mut channel: Channel,
        drafts: &[Admitted],
        provenances: &[Provenance],
        route: &Route,
        source: Option<&SourcePosition>,
    ) -> Result<Vec<Option<Receipt>>> {
        self.check_quota(&channel, drafts.iter().map(Incoming::from))?;
        let mut receipts = Vec::new();
        for (draft, Provenance { origins, part }) in drafts.iter().zip(provenances) {
            let id = match origins {
                None => Some(MessageId::random()),
                Some(_) if self.is_part_kept_out(route, draft)? => None,
                Some(origins) => self.id_for_derived(&channel, origins, *part, &draft.envelope)?,
            };
            let Some(id) = id else {
                receipts.push(None);
                continue;
            };
            let body = self.insert_body(draft.into())?;
            receipts.push(Some(self.insert_message(&mut channel, id, draft.into(), body)?));
            self.note_originals(route, id, &draft.envelope)?;
        }
        self.save_head(&channel)?;
        source.map_or(Ok(()), |source| self.save_source(channel.id, source))?;
        Ok(receipts)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use bytes::Bytes;

    use super::*;
    use crate::{
        model::{ChannelRules, Envelope, Sequence},
        store::{Scope, threads::write_job},
    };

    #[test]
    fn publishes_that_commit_together_leave_each_room_with_its_head() {
        let (_folder, store) = crate::store::temporary();
        let rooms = ["A/B/C/one", "A/B/C/two"].map(|name| name.parse::<ClientId>().unwrap());
        let submit = |job| store.threads.writes.try_send(job).ok().unwrap();
        let names = rooms.clone();
        let (release, released) = std::sync::mpsc::channel::<()>();
        // It holds the writer until the rest is waiting.
        let (job, _) = write_job(Scope::Any, move |tx| {
            released.recv().ok();
            let rules = ChannelRules::closed(Duration::MAX, Some(3));
            names.iter().try_for_each(|name| tx.put_room(name, &rules).map(drop))
        });
        submit(job);
        let publish = |room: usize, body: &'static str| {
            let room = rooms[room].clone();
            let message = Admitted::unchecked(Draft {
                envelope: Envelope::new(room.clone()),
                body: body.into(),
                idempotency_key: None,
            });
            let (job, answer) = write_job(Scope::Publish, move |tx| Ok(tx.publish(&room, &message)?.sequence.0));
            submit(job);
            answer
        };
        let heads = |db: &mut Db<'_>| Ok(db.channels()?.iter().map(|room| room.head.0).collect::<Vec<_>>());
        let before =
            [publish(0, "a"), publish(1, "too long"), publish(1, "a"), publish(1, "b"), publish(1, "too long")];
        let (job, between) = write_job(Scope::Any, move |tx| heads(tx));
        submit(job);
        let last = publish(0, "b");
        drop(release);

        let sequences = before.map(|answer| answer.blocking_recv().unwrap().ok());
        assert_eq!(sequences, [Some(1), None, Some(1), Some(2), None]);
        assert_eq!(between.blocking_recv().unwrap().unwrap(), [1, 2]);
        assert_eq!(last.blocking_recv().unwrap().unwrap(), 2);
        let (job, after) = write_job(Scope::Any, move |tx| heads(tx));
        submit(job);
        assert_eq!(after.blocking_recv().unwrap().unwrap(), [2, 2]);
        assert_eq!(store.metrics().rollbacks.get(), 0);
    }

    #[tokio::test]
    async fn drafts_and_their_source_position_commit_together_or_not_at_all() {
        let (_folder, store) = crate::store::temporary();
        let append = |bodies: &'static [&'static str], position: &'static str| {
            store.write(move |tx| {
                let rules =
                    ChannelRules { public: true, history: true, ..ChannelRules::closed(Duration::MAX, Some(5)) };
                let room = tx.put_room(&"A/B/C/D".parse().unwrap(), &rules)?;
                let draft = |body: &&'static str| Draft {
                    envelope: serde_json::from_str(r#"{"publisher":"A/B/C","headers":{}}"#).unwrap(),
                    body: Bytes::from(*body),
                    idempotency_key: None,
                };
                let source = SourcePosition { source: "topic".into(), position: position.into() };
                let messages: Vec<_> = bodies.iter().map(draft).map(Admitted::unchecked).collect();
                let route = Route::inward(&room.name);
                tx.append_arrivals(room, &messages, &vec![Provenance::default(); messages.len()], &route, Some(&source))
            })
        };
        assert_eq!(append(&["a", "b"], "2").await.unwrap()[1].unwrap().sequence, Sequence(2));
        append(&["c", "over the quota"], "4").await.unwrap_err();
        let position = store.read(|db| db.value::<String>("SELECT position FROM sources", &[])).await;
        assert_eq!(position.unwrap().as_deref(), Some("2"));
        assert_eq!(append(&["d"], "5").await.unwrap()[0].unwrap().sequence, Sequence(3));
    }
}
