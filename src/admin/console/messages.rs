//! Finding a message, its timeline for each subscriber, and its content.

use askama::Template;
use axum::{
    extract::Path,
    response::{IntoResponse, Redirect},
};
use serde::Deserialize;
use uuid::Uuid;

use super::{
    Act, Page, Visit, id_in, page,
    show::{Badge, Count, Moment},
    visit::address,
};
use crate::{
    admin::{
        Admin, Fields, Shared,
        wire::{Condition, Content, MessagePage, MessageTrace},
    },
    model::{MessageId, PageQuery, Refusal, Sequence, excerpt, history::DeliveryState},
    protocol::xroad::ClientId,
};

const BODY_BYTES_SHOWN: usize = 32 << 10;

/// The box on every page. An id leads to its message or subscription, and any other word narrows that down.
pub async fn find(admin: Shared, visit: Visit) -> Page {
    let words = || visit.query.get("q").split_whitespace();
    let word = words().filter(|word| word.parse::<Uuid>().is_err()).collect::<Vec<_>>().join(" ");
    let search = Fields::default().with("search", &word);
    let to = match words().find_map(|word| word.parse::<Uuid>().ok()) {
        Some(id) if admin.subscriptions.status(id).await.is_ok() => format!("/subscriptions/{id}"),
        Some(id) => address(&format!("/messages/{id}"), &search),
        None if admin.room_ids().iter().any(|room| room.as_str() == word) => {
            address("/room", &Fields::default().with("id", word))
        }
        None => address("/subscriptions", &search),
    };
    Ok(Redirect::to(&to).into_response())
}

#[derive(Template)]
#[template(path = "messages.html")]
struct List {
    visit: Visit,
    rooms: Vec<ClientId>,
    room: Option<ClientId>,
    messages: MessagePage,
}

pub async fn list(admin: Shared, visit: Visit) -> Page {
    #[derive(Deserialize)]
    struct Query {
        room: Option<ClientId>,
        number: Option<Sequence>,
    }
    let Query { room, number } = visit.query.parse()?;
    let rooms = admin.room_ids();
    let room = room.or_else(|| rooms.first().cloned());
    let messages = match (room.clone(), number) {
        (None, _) => MessagePage { messages: Vec::new(), next: None },
        (Some(room), None) => admin.messages.list(room, visit.page()?).await?,
        (Some(room), Some(number)) => {
            let found = admin.messages.list(room.clone(), PageQuery::new(Some(number + 1), 1)).await?;
            let unknown = || Refusal::Unknown(format!("{room} keeps no message with the number {number}"));
            let message = found.messages.first().filter(|message| message.sequence == number).ok_or_else(unknown)?;
            return Ok(Redirect::to(&format!("/messages/{}", message.id)).into_response());
        }
    };
    page(&List { visit, rooms, room, messages })
}

#[derive(Template)]
#[template(path = "message.html")]
struct One<'a> {
    visit: &'a Visit,
    it: MessageTrace,
    content: Option<Content>,
}

impl One<'_> {
    /// The start of the body, if that is text.
    fn preview(&self) -> Option<String> {
        let body = self.content.as_ref()?.body.as_ref()?;
        str::from_utf8(body).ok().map(|_| excerpt(body, BODY_BYTES_SHOWN).replace('\t', "    "))
    }

    fn is_cut(&self) -> bool {
        self.it.message.size > BODY_BYTES_SHOWN as u64
    }
}

async fn show(admin: &Admin, visit: &Visit, id: Uuid, content: Option<Content>) -> Page {
    page(&One { visit, it: admin.messages.trace(MessageId(id), visit.query.parse()?, visit.page()?).await?, content })
}

pub async fn one(admin: Shared, visit: Visit, Path(id): Path<String>) -> Page {
    show(&admin, &visit, id_in(&id)?, None).await
}

pub async fn content(admin: Shared, Path(id): Path<String>, act: Act) -> Page {
    let id = id_in(&id)?;
    let subscription = act.visit.query.get("subscription").parse().ok();
    show(&admin, &act.visit, id, Some(admin.contents.read(&act.operator, MessageId(id), subscription).await?)).await
}

pub async fn body(admin: Shared, Path(id): Path<String>, act: Act) -> Page {
    Ok(admin.body_file(&act.operator, MessageId(id_in(&id)?)).await?)
}

pub async fn evidence(admin: Shared, Path(id): Path<String>, act: Act) -> Page {
    Ok(admin.evidence_file(&act.operator, MessageId(id_in(&id)?), act.fields.parse()?).await?)
}
