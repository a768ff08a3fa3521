//! Who received what about a person. The index of keys gives the messages, and each one's records give the rest, so
//! a look-up costs the same however long the log is, and a delivery pays nothing for it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::RangeInclusive,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Evidence,
    recipients::{Reached, Recipients},
};
use crate::{
    model::{
        Channel, ChannelId, ChannelKind, Event, Heading, MessageId, Record, Refusal, Timestamp,
        disclosure::{Disclosure, DisclosureState, RETENTION_DEFAULT},
        grants::Basis,
        history::MessageHistory,
        transfers::Transfer,
    },
    protocol::xroad::ClientId,
    store::{Administrator, Db, Placed, Result, Scope, Tx, TypedKey},
};

const ROWS_MAX: usize = 100_000;
/// So that no snapshot stays open long.
const MESSAGES_PER_READ: usize = 32;

/// By [`Disclosure::party`].
pub type Told = BTreeMap<String, DisclosureState>;

pub enum Asker {
    Operator(Administrator),
    /// The caller has checked that it may ask.
    Client(ClientId),
}

#[derive(Clone, Default)]
pub struct Inquiry {
    /// A message with any of them counts, once.
    pub keys: Vec<String>,
    /// Only what left under this id: from the room, its snapshots and its bridges, or as its calls.
    pub room: Option<ClientId>,
    pub since: Option<Timestamp>,
    /// Up to, but without, this time.
    pub until: Option<Timestamp>,
}

impl Inquiry {
    pub fn has_empty_period(&self) -> bool {
        self.since.zip(self.until).is_some_and(|(since, until)| until <= since)
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Disclosures {
    /// Oldest first.
    pub disclosures: Vec<Disclosure>,
    /// Earlier ones may have passed their room's `disclosure-retention`.
    pub kept_since: Timestamp,
    /// Why some may be missing. Normally empty.
    pub incomplete: Vec<String>,
}

impl Evidence {
    /// Nothing is told before the look-up is in the log.
    pub async fn disclosures(&self, asker: Asker, inquiry: Inquiry) -> Result<Disclosures> {
        if inquiry.keys.is_empty() || inquiry.keys.iter().any(|key| key.trim().is_empty()) {
            return Err(Refusal::Invalid("the key is empty; give the one that the messages have".into()).into());
        }
        if inquiry.has_empty_period() {
            let remedy = "the period is empty; it ends before `until`, so for one whole day give the next day there";
            return Err(Refusal::Invalid(remedy.into()).into());
        }
        self.await_catch_up().await;
        let search = self.search(inquiry.clone()).await?;
        let kept_since = search.kept_since();
        // First, so that what is read meanwhile is not missed in silence.
        let incomplete = self.gaps_since(inquiry.since.unwrap_or_default().max(*kept_since.start())).await?;
        let keys = inquiry.keys.clone();
        let find = self.store.read_aside(move |db| {
            let mut messages = HashSet::new();
            for key in keys {
                messages.extend(db.messages_ever_with_key(&TypedKey(key))?);
            }
            Ok(Vec::from_iter(messages))
        });
        let disclosures = self.complete(search, &find.await?).await?;
        self.log_look_up(asker, inquiry.room, disclosures.len()).await?;
        Ok(Disclosures { disclosures, kept_since: *kept_since.end(), incomplete })
    }

    pub async fn disclosures_kept_since(&self, room: &ClientId) -> Result<Timestamp> {
        Ok(*self.search(Inquiry { room: Some(room.clone()), ..Inquiry::default() }).await?.kept_since().end())
    }

    /// The caller logs that.
    pub(super) async fn disclosures_of(&self, messages: &[Placed]) -> Result<Vec<Disclosure>> {
        self.complete(self.search(Inquiry::default()).await?, messages).await
    }

    async fn search(&self, inquiry: Inquiry) -> Result<Search> {
        let now = *self.store.time_bounds().start();
        let mut periods = self.store.read_aside(move |db| db.disclosure_periods(now)).await?;
        if let Some(room) = &inquiry.room {
            periods.retain(|(channel, _)| channel.name == *room);
            if periods.is_empty() {
                return Err(Refusal::NoRoom(room.clone()).into());
            }
        }
        let channels = periods.into_iter().map(|period| (period.0.id, period)).collect();
        Ok(Search { inquiry, now, channels, ..Search::default() })
    }

    async fn complete(&self, mut search: Search, messages: &[Placed]) -> Result<Vec<Disclosure>> {
        for messages in messages.chunks(MESSAGES_PER_READ).map(<[_]>::to_vec) {
            search = self.extend(search, messages).await?;
            if search.found.len() > ROWS_MAX {
                let advice = format!("there are over {ROWS_MAX} disclosures; ask for one room, or a shorter period");
                return Err(Refusal::Conflict(advice).into());
            }
        }
        Ok(search.finish())
    }

    /// Who was sent each of these messages. It tells nothing of whom they are about.
    pub async fn recipients_of(&self, mut messages: Vec<Placed>) -> Result<HashMap<MessageId, Told>> {
        let with_former_places = self.store.read_aside(move |db| {
            for id in Vec::from_iter(messages.iter().map(|message| message.id)) {
                messages.extend(db.former_places(id)?);
            }
            Ok(messages)
        });
        let messages = with_former_places.await?;
        let mut search = self.search(Inquiry::default()).await?;
        let mut told = HashMap::<_, Told>::new();
        for messages in messages.chunks(MESSAGES_PER_READ).map(<[_]>::to_vec) {
            search = self.extend(search, messages).await?;
            for found in search.found.drain(..) {
                let state = told.entry(found.message_id).or_default().entry(found.party()).or_insert(found.state);
                *state = found.state.min(*state);
            }
        }
        Ok(told)
    }

    async fn extend(&self, mut search: Search, messages: Vec<Placed>) -> Result<Search> {
        let read = self.store.read_aside(move |db| {
            messages.into_iter().try_for_each(|message| search.add(db, message))?;
            Ok(search)
        });
        read.await
    }

    async fn log_look_up(&self, asker: Asker, room: Option<ClientId>, found: usize) -> Result<()> {
        let event = Event::Admin { act: "disclosures".into(), about: Some(format!("{found} found")) };
        let client = if let Asker::Client(client) = &asker { Some(client.clone()) } else { None };
        let log = move |tx: &mut Tx<'_>| {
            let kind = ChannelKind::Room;
            let channel = room.as_ref().map(|room| tx.find_channel(room, &kind)).transpose()?.flatten();
            let channel = channel.map(|channel| channel.id);
            let record =
                Record { channel, room: room.clone(), client: client.clone(), ..Record::of_server(event.clone()) };
            tx.log(&record).map(drop)
        };
        match asker {
            Asker::Operator(operator) => self.store.write_as(&operator, log).await,
            Asker::Client(_) => self.store.write_within(Scope::Own, log).await,
        }
    }
}

#[derive(Default)]
struct Search {
    inquiry: Inquiry,
    now: Timestamp,
    /// Those that the inquiry covers, each with the time from which its disclosures are kept.
    channels: HashMap<ChannelId, (Channel, Timestamp)>,
    recipients: Recipients,
    /// For what a bridge has reshaped: the view in which it read the source. Its later records do not repeat that.
    staged: HashMap<MessageId, Basis>,
    found: Vec<Disclosure>,
}

impl Search {
    /// From the earliest start among its channels to the latest.
    fn kept_since(&self) -> RangeInclusive<Timestamp> {
        let starts = || self.channels.values().map(|(_, start)| *start);
        let usual = self.now.minus(RETENTION_DEFAULT);
        starts().min().unwrap_or(usual)..=starts().max().unwrap_or(usual)
    }

    fn add(&mut self, db: &mut Db<'_>, message: Placed) -> Result<()> {
        let Some((channel, kept_since)) = self.channels.get(&message.channel) else { return Ok(()) };
        let Inquiry { since, until, .. } = self.inquiry;
        let Placed { id, sequence, event_type, .. } = message;
        let extract = db.extract(channel.id, &(sequence..=sequence))?;
        // Transfers do not depend on the rest.
        let mut history = MessageHistory::new(Heading {
            channel: channel.id,
            id,
            sequence,
            event_type,
            published: Timestamp::default(),
            publisher: channel.name.clone(),
            size: 0,
            withdrawn: false,
            is_expired: true,
        });
        for entry in extract.without_transfers_before(*kept_since)?.entries() {
            history.enter(&entry);
        }
        for transfer in history.transfers() {
            match self.recipients.of(db, channel, id, transfer)? {
                Reached::Own(copies) => self.staged.extend(copies.into_iter().map(|id| (id, transfer.basis.clone()))),
                Reached::Recipient(recipient) => {
                    let found = disclosure(channel, history.message(), recipient, transfer);
                    if since.is_none_or(|since| since <= found.at) && until.is_none_or(|until| found.at < until) {
                        self.found.push(found);
                    }
                }
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Vec<Disclosure> {
        for found in self.found.iter_mut().filter(|found| matches!(found.channel, ChannelKind::Bridge(_))) {
            if let Some(Basis { view, purpose, .. }) = self.staged.get(&found.message_id).cloned() {
                found.view = view.unwrap_or(std::mem::take(&mut found.view));
                found.purpose = found.purpose.take().or(purpose);
            }
        }
        self.found.sort_by(|one, other| {
            let key = |it: &Disclosure| (it.at, it.sequence, it.message_id.0);
            key(one)
                .cmp(&key(other))
                .then_with(|| (&one.recipient, &one.target).cmp(&(&other.recipient, &other.target)))
        });
        self.found
    }
}

fn disclosure(channel: &Channel, message: &Heading, recipient: ClientId, transfer: &Transfer) -> Disclosure {
    let Basis { grant, purpose, legal_basis, hidden, view, .. } = transfer.basis.clone();
    Disclosure {
        message_id: message.id,
        room: channel.name.clone(),
        channel: channel.kind.clone(),
        sequence: message.sequence,
        event_type: message.event_type.clone(),
        recipient,
        target: transfer.target.as_str().to_owned(),
        at: transfer.accepted.map_or(transfer.first_sent, |accepted| accepted.sent),
        state: if transfer.accepted.is_some() { DisclosureState::Received } else { DisclosureState::MayHaveReceived },
        view: view.unwrap_or_else(|| "full".into()),
        grant,
        purpose,
        legal_basis,
        hidden,
    }
}
