//! Subscriptions as the operator sees them, and what the operator may do to one.

use uuid::Uuid;

use crate::{
    admin::wire::{Condition, SubscriptionPage, SubscriptionQuery, SubscriptionStatus, Whose},
    model::{Actor, Change, Channel, CursorRow, Failure, Page, PageQuery, Record, Refusal, Sequence, StartAt, State},
    protocol::xroad::ClientId,
    rooms::{
        overview::{Gauged, Survey},
        progress,
        revoked::{self, Withheld},
        seek::shortfall,
        view::lag,
    },
    store::{Db, Impact, Operator, Result, Store, Tx},
};

impl Condition {
    pub(super) fn of(channel: &Channel, cursor: &CursorRow, lag: u64) -> Self {
        match cursor.state {
            State::Active if channel.held => Self::Held,
            State::Active if cursor.health.outage.is_some() => Self::Failing,
            State::Active if lag > 0 => Self::Behind,
            State::Active => Self::Current,
            State::Paused => Self::Paused,
            State::Suspended => Self::Suspended,
            State::Pending => Self::Pending,
            State::Rejected => Self::Rejected,
            State::Revoked => Self::Revoked,
        }
    }

    pub(super) fn is_troubled(channel: &Channel, gauged: &Gauged) -> bool {
        Self::of(channel, &gauged.cursor, gauged.lag) <= Self::Suspended || gauged.dead_letters > 0
    }
}

impl SubscriptionStatus {
    pub(super) fn of(db: &mut Db<'_>, channel: &Channel, Gauged { cursor, lag, dead_letters }: Gauged) -> Result<Self> {
        let next = if lag > 0 { progress::next_due(db, &cursor)? } else { None };
        let outage = cursor.health.outage;
        Ok(Self {
            id: cursor.public_id,
            whose: Whose::of(channel, &cursor),
            revoked_backlog: Withheld::of(db, channel, &cursor)?.map(Into::into),
            notice: None,
            condition: Condition::of(channel, &cursor, lag),
            state: cursor.state,
            created: cursor.created,
            options: cursor.options,
            position: cursor.place.position,
            head: channel.head,
            lag,
            next_message: next
                .map(|sequence| db.heading_at(channel.id, sequence))
                .transpose()?
                .flatten()
                .map(Into::into),
            dead_letters,
            attempts: outage.map_or(0, |outage| outage.attempts),
            failing_since: outage.map(|outage| outage.since),
            next_attempt: outage.filter(|_| cursor.state == State::Active).map(|it| it.at.plus(it.wait)),
            explanation: cursor.health.last_error.as_ref().and_then(Failure::explain).map(Into::into),
            last_error: cursor.health.last_error.as_ref().map(Failure::to_string),
            can_seek: require_rewindable(channel).is_ok(),
        })
    }

    fn load(db: &mut Db<'_>, id: Uuid) -> Result<Self> {
        let (channel, cursor) = find(db, id)?;
        let lag = if cursor.state.is_admitted() { lag(db, &channel, &cursor)? } else { 0 };
        let dead_letters = db.count_dead_letters(cursor.id)?;
        Self::of(db, &channel, Gauged { cursor, lag, dead_letters })
    }
}

#[derive(Clone, Copy)]
pub enum Action {
    Pause,
    /// Also ends a back-off.
    Resume,
    Seek(StartAt),
    /// With the message that is expected to be next.
    Skip(Option<Sequence>),
    /// Gives back what a revocation has set aside.
    Reinstate,
    /// Gives that up.
    Dismiss,
}

/// Shows and steers subscriptions, queues and bridges.
#[derive(Clone)]
pub struct Subscriptions {
    store: Store,
}

impl Subscriptions {
    pub fn new(store: Store) -> Self {
        Self { store }
    }

    /// The most urgent first.
    pub async fn list(&self, query: SubscriptionQuery, page: PageQuery<String>) -> Result<SubscriptionPage> {
        let limit = page.limit()?;
        let after = page.after.unwrap_or_default();
        let read = self.store.read_aside(move |db| {
            let channels = match &query.room {
                Some(room) => vec![db.room(room)?],
                None => db.all_channels()?,
            };
            let survey = Survey::new(db)?;
            let mut found = Vec::new();
            for channel in &channels {
                let label = format!("{} {}", channel.name, channel.kind);
                for gauged in survey.gauge(db, channel)? {
                    let cursor = &gauged.cursor;
                    let condition = Condition::of(channel, cursor, gauged.lag);
                    let is_troubled = Condition::is_troubled(channel, &gauged);
                    if query.search.as_ref().is_none_or(|search| search.finds_cursor(cursor))
                        && query.kind.as_ref().is_none_or(|kind| kind == Whose::kind_of(channel, cursor))
                        && query.condition.is_none_or(|wanted| wanted == condition)
                        && (is_troubled || !query.troubled)
                    {
                        // Those that merely keep up or lag share a rank, or they would change pages as messages flow.
                        let rank = condition.min(Condition::Behind) as u8;
                        let troubled_first = u8::from(!is_troubled);
                        let key = format!("{rank}{troubled_first} {label} {} {}", cursor.owner, cursor.target.as_str());
                        found.push((key, channel, gauged));
                    }
                }
            }
            let total = found.len() as u64;
            found.retain(|(key, ..)| *key > after);
            found.sort_unstable_by(|(one, ..), (other, ..)| one.cmp(other));
            let Page { items, next } = Page::new(found, limit, |(key, ..)| key.clone());
            let items = items.into_iter().map(|(_, channel, gauged)| SubscriptionStatus::of(db, channel, gauged));
            Ok(SubscriptionPage { subscriptions: items.collect::<Result<_>>()?, next, total })
        });
        read.await
    }

    pub async fn status(&self, id: Uuid) -> Result<SubscriptionStatus> {
        self.store.read_aside(move |db| SubscriptionStatus::load(db, id)).await
    }

    /// Returns the subscription as it is afterwards.
    pub async fn act(&self, operator: &Operator, id: Uuid, action: Action) -> Result<SubscriptionStatus> {
        match action {
            Action::Pause => {
                self.alter_as(operator, id, |tx, on, cursor| set_state(tx, on, cursor, State::Paused)).await
            }
            Action::Resume => {
                self.alter_as(operator, id, |tx, on, cursor| set_state(tx, on, cursor, State::Active)).await
            }
            Action::Seek(to) => {
                let seek = self.store.write_as(operator, move |tx| {
                    let (channel, mut cursor) = find_admitted(tx, id)?;
                    require_rewindable(&channel)?;
                    progress::seek(tx, &channel, &mut cursor, to, Actor::Operator)?;
                    let notice = shortfall(tx, &channel, cursor.readable_after, to)?;
                    Ok(SubscriptionStatus { notice, ..SubscriptionStatus::load(tx, id)? })
                });
                seek.await
            }
            Action::Reinstate => self.alter_revoked(operator, id, revoked::reinstate).await,
            Action::Dismiss => {
                self.alter_revoked(operator, id, |tx, on, cursor| revoked::dismiss(tx, on, cursor)).await
            }
            Action::Skip(next) => {
                self.alter_as(operator, id, move |tx, on, cursor| progress::skip(tx, on, cursor, next, Actor::Operator))
                    .await
            }
        }
    }

    /// The room and the client that a decision about this subscription applies to.
    pub async fn room_and_owner(&self, id: Uuid) -> Result<(ClientId, ClientId)> {
        let (channel, cursor) = self.store.read_aside(move |db| find(db, id)).await?;
        require_room(&channel)?;
        Ok((channel.name, cursor.owner))
    }

    async fn alter_as<F>(&self, operator: &Operator, id: Uuid, change: F) -> Result<SubscriptionStatus>
    where
        F: Fn(&mut Tx<'_>, &Channel, &mut CursorRow) -> Result<()> + Send + 'static,
    {
        let alter = self.store.write_as(operator, move |tx| {
            let (channel, mut cursor) = find_admitted(tx, id)?;
            change(tx, &channel, &mut cursor)?;
            SubscriptionStatus::load(tx, id)
        });
        alter.await
    }

    async fn alter_revoked<F>(&self, operator: &Operator, id: Uuid, change: F) -> Result<SubscriptionStatus>
    where
        F: Fn(&mut Tx<'_>, &Channel, &mut CursorRow) -> Result<()> + Send + 'static,
    {
        let alter = self.store.write_as(operator, move |tx| {
            let (channel, mut cursor) = find(tx, id)?;
            change(tx, &channel, &mut cursor)?;
            SubscriptionStatus::load(tx, id)
        });
        alter.await
    }
}

fn find_admitted(db: &mut Db<'_>, id: Uuid) -> Result<(Channel, CursorRow)> {
    let (channel, cursor) = find(db, id)?;
    if !cursor.state.is_admitted() {
        return Err(Refusal::Conflict(format!("the subscription is {}, so nothing is due to it", cursor.state)).into());
    }
    Ok((channel, cursor))
}

fn set_state(tx: &mut Tx<'_>, channel: &Channel, cursor: &mut CursorRow, state: State) -> Result<()> {
    cursor.state = state;
    if state == State::Active {
        cursor.health.outage = None;
    }
    tx.save_cursor(cursor, Impact::Revision)?;
    tx.log(&Record::of_change(channel, cursor, Change::Update, Actor::Operator)).map(drop)
}

fn require_room(channel: &Channel) -> Result<(), Refusal> {
    let refusal =
        || Refusal::Conflict(format!("only a room takes requests, not a channel of the kind {}", channel.kind.word()));
    channel.kind.is_room().then_some(()).ok_or_else(refusal)
}

/// A queued call that was answered must not be made again, and a hidden channel is not its bridge's source.
fn require_rewindable(channel: &Channel) -> Result<(), Refusal> {
    let refusal =
        || Refusal::Conflict("only what reads a room can seek; skip a message, or replay dead letters".into());
    channel.kind.is_room().then_some(()).ok_or_else(refusal)
}

pub(super) fn find(db: &mut Db<'_>, id: Uuid) -> Result<(Channel, CursorRow)> {
    let unknown = || Refusal::Unknown(format!("there is no subscription {id}; it may have been ended"));
    let cursor = db.cursor_by_public_id(id)?.ok_or_else(unknown)?;
    Ok((db.channel(cursor.channel)?, cursor))
}
