//! Making, reading, changing and ending subscriptions.

mod changes;
mod named;
pub mod progress;
pub mod seek;
pub mod view;

use std::sync::Arc;

pub use changes::Changes;
use seek::{Started, position_before, shortfall};
use uuid::Uuid;
use view::SubscriptionView;

use super::{Room, Rooms, revoked};
use crate::{
    model::{
        Actor, Change, Channel, CursorRow, GrantSource, Options, Page, PageQuery, Record, Refusal, Sequence, StartAt,
        State, Target,
    },
    protocol::xroad::ClientId,
    store::{Db, Impact, Result, Store, Tx},
};

const NAME_BYTES_MAX: usize = 64;
const EXISTS: &str = "the subscription exists already, so it keeps its place; to go on from `from`, seek";

/// A subscription as a caller names it. Every operation looks it up by owner as well as by id.
#[derive(Clone)]
pub struct Subscription {
    pub room: Arc<Room>,
    pub owner: ClientId,
    pub id: Uuid,
}

impl Subscription {
    fn find(&self, db: &mut Db<'_>) -> Result<(Channel, CursorRow)> {
        let channel = db.room(&self.room.id)?;
        let cursor = db.own_cursor(channel.id, &self.owner, self.id)?;
        Ok((channel, cursor))
    }

    fn find_admitted(&self, db: &mut Db<'_>) -> Result<(Channel, CursorRow)> {
        let (channel, cursor) = self.find(db)?;
        if cursor.state.is_admitted() { Ok((channel, cursor)) } else { Err(Refusal::NotAdmitted(cursor.owner).into()) }
    }
}

/// What a member may do with its own subscriptions.
#[derive(Clone)]
pub struct Subscriptions {
    store: Store,
    rooms: Rooms,
}

impl Subscriptions {
    pub fn new(store: Store, rooms: Rooms) -> Self {
        Self { store, rooms }
    }

    /// A repeat returns the same subscription with its backlog, and resumes it after a 410.
    pub async fn subscribe(
        &self,
        room: &Arc<Room>,
        owner: &ClientId,
        target: Target,
        from: StartAt,
        changes: Changes,
    ) -> Result<Started> {
        check_target(owner, &target)?;
        let room = room.clone();
        let owner = owner.clone();
        let bounds = self.rooms.settings().retry_bounds;
        let subscribe = self.store.write(move |tx| {
            let channel = tx.room(&room.id)?;
            let readable_after = tx.readable_after(&channel, &owner)?;
            if readable_after.is_none() && !channel.rules.public && !channel.rules.requests {
                return Err(Refusal::NotAdmitted(owner.clone()).into());
            }
            let existing = tx.cursor_for(channel.id, &owner, &target)?;
            if let Some(mut cursor) =
                existing.clone().filter(|cursor| cursor.state.is_admitted() || cursor.state == State::Pending)
            {
                if changes.applied_to(&cursor.options, &target, &room, bounds)? != cursor.options {
                    return Err(Refusal::OtherOptions(cursor.public_id).into());
                }
                if cursor.state == State::Suspended {
                    cursor.state = State::Active;
                    save(tx, &channel, &cursor, Change::Update, Impact::Revision)?;
                }
                let notice = (from != StartAt::Now).then(|| EXISTS.into());
                return Ok(Started { view: SubscriptionView::of(tx, &channel, cursor)?, notice });
            }

            let options = changes.applied_to(&Options::default(), &target, &room, bounds)?;
            let is_admitted = readable_after.is_some() || channel.rules.public;
            // Refusing a sequence as too high would tell a stranger how far the room has come.
            let from = if let (false, StartAt::Sequence(first)) = (is_admitted, from) {
                StartAt::Sequence(first.min(channel.head + 1))
            } else {
                from
            };
            let position = position_before(tx, &channel, from)?;
            if existing.is_none() && tx.count_cursors_of(channel.id, &owner.member())? >= room.max_subscriptions {
                return Err(Refusal::TooManySubscriptions(room.max_subscriptions).into());
            }
            if readable_after.is_none() && channel.rules.public {
                tx.grant(&channel, &owner, GrantSource::Public, channel.head)?;
            }
            let mut cursor = existing.map_or_else(|| tx.new_cursor(channel.id, &owner, &target), Ok)?;
            cursor.options = options;
            cursor.state = if is_admitted { State::Active } else { State::Pending };
            cursor.readable_after = tx.readable_after(&channel, &owner)?.unwrap_or(Sequence::ZERO);
            cursor.start_run(position);
            save(tx, &channel, &cursor, Change::Subscribe, Impact::Fence)?;
            let mut notice = None;
            if is_admitted {
                revoked::resume(tx, &channel, &cursor)?;
                notice = shortfall(tx, &channel, cursor.readable_after, from)?;
            }
            Ok(Started { view: SubscriptionView::of(tx, &channel, cursor)?, notice })
        });
        subscribe.await
    }

    pub async fn unsubscribe(&self, room: &Room, owner: &ClientId, target: Target) -> Result<Uuid> {
        check_target(owner, &target)?;
        let name = room.id.clone();
        let owner = owner.clone();
        let unsubscribe = self.store.write(move |tx| {
            let channel = tx.room(&name)?;
            let cursor = tx.cursor_for(channel.id, &owner, &target)?.ok_or(Refusal::NoSubscription)?;
            delete(tx, &channel, &cursor)
        });
        unsubscribe.await
    }

    pub async fn delete(&self, subscription: Subscription) -> Result<Uuid> {
        self.store
            .write(move |tx| subscription.find(tx).and_then(|(channel, cursor)| delete(tx, &channel, &cursor)))
            .await
    }

    pub async fn cursor(&self, subscription: Subscription) -> Result<CursorRow> {
        self.store.read(move |db| Ok(subscription.find(db)?.1)).await
    }

    pub async fn view(&self, subscription: Subscription) -> Result<SubscriptionView> {
        self.store
            .read(move |db| {
                subscription.find(db).and_then(|(channel, cursor)| SubscriptionView::of(db, &channel, cursor))
            })
            .await
    }

    pub async fn list(&self, room: &Room, owner: &ClientId, page: PageQuery<String>) -> Result<Page<SubscriptionView>> {
        let name = room.id.clone();
        let owner = owner.clone();
        let limit = page.limit()?;
        let views = self.store.read(move |db| {
            let channel = db.room(&name)?;
            let cursors = db.cursors_of(channel.id, &owner, &page.after.unwrap_or_default(), limit + 1)?;
            cursors.into_iter().map(|cursor| SubscriptionView::of(db, &channel, cursor)).collect()
        });
        Ok(Page::new(views.await?, limit, SubscriptionView::key))
    }

    /// Setting `active` also ends a back-off, so that a subscriber that is fixed need not wait.
    pub async fn update(
        &self,
        subscription: Subscription,
        target: Option<Target>,
        active: Option<bool>,
        changes: Changes,
    ) -> Result<SubscriptionView> {
        let bounds = self.rooms.settings().retry_bounds;
        let update = self.store.write(move |tx| {
            let (channel, old) = subscription.find_admitted(tx)?;
            let mut cursor = CursorRow { target: target.clone().unwrap_or(old.target.clone()), ..old.clone() };
            check_target(&cursor.owner, &cursor.target)?;
            if tx.cursor_for(channel.id, &cursor.owner, &cursor.target)?.is_some_and(|other| other.id != cursor.id) {
                return Err(
                    Refusal::Conflict("another subscription has that service or name; delete it first".into()).into()
                );
            }
            cursor.options = changes.applied_to(&old.options, &cursor.target, &subscription.room, bounds)?;
            if cursor.options.event_types != old.options.event_types {
                cursor.start_run(cursor.place.position);
            }
            let is_redirected =
                cursor.run != old.run || cursor.target != old.target || cursor.options.mode != old.options.mode;
            if is_redirected || active == Some(true) {
                cursor.health.outage = None;
            }
            cursor.state = active.map_or(old.state, |active| if active { State::Active } else { State::Paused });
            save(tx, &channel, &cursor, Change::Update, if is_redirected { Impact::Fence } else { Impact::Revision })?;
            SubscriptionView::of(tx, &channel, cursor)
        });
        update.await
    }
}

fn check_target(owner: &ClientId, target: &Target) -> Result<(), Refusal> {
    let is_name = |name: &str| {
        (1..=NAME_BYTES_MAX).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    match target {
        Target::Service(service) if service.owner() != *owner => Err(Refusal::NotOwner(service.clone())),
        Target::Name(name) if !is_name(name) => Err(Refusal::Invalid(format!(
            "`name` must be 1 to {NAME_BYTES_MAX} letters, digits, dots, dashes or underscores"
        ))),
        _ => Ok(()),
    }
}

fn save(tx: &mut Tx<'_>, channel: &Channel, cursor: &CursorRow, change: Change, impact: Impact) -> Result<()> {
    tx.save_cursor(cursor, impact)?;
    tx.log(&Record::of_change(channel, cursor, change, Actor::Owner)).map(drop)
}

fn delete(tx: &mut Tx<'_>, channel: &Channel, cursor: &CursorRow) -> Result<Uuid> {
    tx.delete_cursor(cursor.id)?;
    let forgone = if cursor.state.is_admitted() { channel.head } else { Sequence::ZERO };
    tx.log(
        &Record::of_change(channel, cursor, Change::Unsubscribe, Actor::Owner)
            .about(cursor.place.position + 1, forgone),
    )?;
    Ok(cursor.public_id)
}
