//! Who asks to be let into a private room, and who has been.

use askama::Template;

use super::{Act, Page, Visit, page, show::Moment};
use crate::{
    admin::{
        Shared,
        wire::{Applicant, Decided},
    },
    model::{self, PageQuery},
    protocol::xroad::ClientId,
    rooms::Decision,
};

#[derive(Template)]
#[template(path = "approvals.html")]
struct List {
    visit: Visit,
    rooms: Vec<RoomAccess>,
}

struct RoomAccess {
    id: ClientId,
    waiting: model::Page<Applicant>,
    approved: model::Page<Applicant>,
}

pub async fn list(admin: Shared, visit: Visit) -> Page {
    let settings = admin.rooms.settings();
    let only = visit.query.get("room");
    let mut rooms = Vec::new();
    for room in settings.rooms.values().filter(|it| it.rules.requests && (only.is_empty() || it.id.as_str() == only)) {
        // Those who wait are not paged: each decision brings up the next.
        let waiting = admin.access.requests(room, PageQuery::default()).await?;
        rooms.push(RoomAccess {
            id: room.id.clone(),
            waiting,
            approved: admin.access.approvals(room, visit.page()?).await?,
        });
    }
    rooms.sort_by_key(|room| room.waiting.items.is_empty());
    page(&List { visit, rooms })
}

pub async fn decide(admin: Shared, act: Act) -> Page {
    let Decided { room, client, decision } = act.fields.parse()?;
    let done = match decision {
        Decision::Approve => "Approved",
        Decision::Reject => "Rejected",
        Decision::Revoke => {
            let consequence = "Its deliveries stop at once, and its backlog and dead letters are set aside.";
            act.confirm(&format!("Revoke {client} in {room}?"), consequence, "Revoke")?;
            "Revoked"
        }
    };
    let decided = admin.access.decide(&act.operator, &*admin.rooms.room(&room)?, client.clone(), decision).await;
    Ok(act.finish(decided.map(|()| format!("{done} {client} in {room}."))))
}
