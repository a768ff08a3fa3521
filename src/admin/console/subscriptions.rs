//! The list of subscriptions, and one subscription's page.

use askama::Template;
use axum::extract::Path;
use serde::Deserialize;

use super::{
    Act, Page, Visit, id_in, page,
    show::{Badge, Count, Moment},
};
use crate::{
    admin::{
        Shared,
        operator::{Action, When},
        wire::{Condition, DeadLetterPage, Selection, SubscriptionPage, SubscriptionStatus},
    },
    model::{DeadState, Mode, PageQuery, Refusal, Sequence, StartAt, State},
    protocol::xroad::ClientId,
};

const LETTERS_SHOWN: usize = 10;

#[derive(Template)]
#[template(path = "subscriptions.html")]
struct List {
    visit: Visit,
    rooms: Vec<ClientId>,
    found: SubscriptionPage,
}

pub async fn list(admin: Shared, visit: Visit) -> Page {
    let found = admin.subscriptions.list(visit.query.parse()?, visit.page()?).await?;
    page(&List { visit, rooms: admin.room_ids(), found })
}

#[derive(Template)]
#[template(path = "subscription.html")]
struct One {
    visit: Visit,
    it: SubscriptionStatus,
    letters: DeadLetterPage,
}

impl One {
    fn mode(&self) -> &'static str {
        match self.it.options.mode {
            Mode::Push => "Push",
            Mode::Notify => "Notices, then pull",
            Mode::Pull => "Pull",
        }
    }
}

pub async fn one(admin: Shared, visit: Visit, Path(id): Path<String>) -> Page {
    let it = admin.subscriptions.status(id_in(&id)?).await?;
    let own = Selection { subscription: Some(it.id), ..Selection::default() };
    let letters = admin.dead_letters.list(own, PageQuery::new(None, LETTERS_SHOWN)).await?;
    page(&One { visit, it, letters })
}

pub async fn act(admin: Shared, Path(id): Path<String>, act: Act) -> Page {
    #[derive(Deserialize)]
    struct Skip {
        sequence: Sequence,
    }
    let id = id_in(&id)?;
    let (action, done) = match act.fields.get("action") {
        "pause" => (Action::Pause, "Paused. Messages are kept for it until it is resumed."),
        "resume" => (Action::Resume, "Delivery is being tried now."),
        "skip" => {
            let Skip { sequence } = act.fields.parse()?;
            (Action::Skip(Some(sequence)), "Skipped. The message is now a dead letter, and can be replayed.")
        }
        "seek" => {
            let text = act.fields.get("from");
            let whose = admin.subscriptions.status(id).await?.whose;
            let from = start_at(text)?;
            let consequence = "Waiting messages before that point will never be sent to it. Those from that point on are \
                               sent again, even if it has them.";
            act.confirm(&format!("Move {whose} to “{text}”?"), consequence, "Move it")?;
            return Ok(act.finish(admin.act(&act.operator, id, Action::Seek(from)).await.map(landing)));
        }
        "reinstate" => (Action::Reinstate, "Reinstated. It has its backlog and dead letters back."),
        "dismiss" => {
            let whose = admin.subscriptions.status(id).await?.whose;
            let consequence = "It can then no longer be reinstated, and the alarm about it ends.";
            act.confirm(&format!("Give up the revoked backlog of {whose}?"), consequence, "Give it up")?;
            (Action::Dismiss, "The revoked backlog is given up.")
        }
        _ => {
            let choices = "`action` must be pause, resume, skip, seek, reinstate or dismiss";
            return Err(Refusal::Invalid(choices.into()).into());
        }
    };
    Ok(act.finish(admin.act(&act.operator, id, action).await.map(|_| done.into())))
}

fn landing(it: SubscriptionStatus) -> String {
    match it.notice {
        Some(notice) => format!("It could not go that far back: {notice}."),
        None => format!("Moved. A new run starts at message {}.", it.position + 1),
    }
}

fn start_at(text: &str) -> Result<StartAt, Refusal> {
    let start =
        text.parse::<StartAt>().or_else(|remedy| text.parse().map(|When(at)| StartAt::Time(at)).map_err(|_| remedy));
    start.map_err(|remedy| Refusal::Invalid(format!("cannot move to {text:?}; {remedy}")))
}
