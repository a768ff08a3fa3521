//! Dead letters across all subscriptions.

use askama::Template;

use super::{
    Act, Page, Visit, page,
    show::{Badge, Count, Moment},
};
use crate::{
    admin::{
        Shared,
        wire::{DeadLetterPage, Selection},
    },
    model::{DeadState, PageQuery},
    protocol::xroad::ClientId,
};

#[derive(Template)]
#[template(path = "dead_letters.html")]
struct List {
    visit: Visit,
    rooms: Vec<ClientId>,
    letters: DeadLetterPage,
}

pub async fn list(admin: Shared, visit: Visit) -> Page {
    let letters = admin.dead_letters.list(visit.query.parse()?, visit.page()?).await?;
    page(&List { visit, rooms: admin.room_ids(), letters })
}

pub async fn file(admin: Shared, visit: Visit) -> Page {
    Ok(admin.dead_letters_file(visit.query.parse()?).await?)
}

pub async fn replay(admin: Shared, act: Act) -> Page {
    let replayed = admin.dead_letters.replay(&act.operator, act.fields.parse()?).await;
    Ok(act.finish(replayed.map(|count| match count {
        0 => "Nothing was left to replay.".into(),
        _ => format!("Replaying {}.", count.of("dead letter")),
    })))
}

pub async fn discard(admin: Shared, act: Act) -> Page {
    let selection: Selection = act.fields.parse()?;
    let total = admin.dead_letters.list(selection.clone(), PageQuery::new(None, 1)).await?.total;
    let consequence = "The subscriber will not get what is discarded. The log keeps a record of it, with your name.";
    act.confirm(&format!("Discard {}?", total.of("dead letter")), consequence, "Discard")?;
    let discarded = admin.dead_letters.discard(&act.operator, selection).await;
    Ok(act.finish(discarded.map(|count| format!("Discarded {}.", count.of("dead letter")))))
}
