//! Searching the message log.

use askama::Template;

use super::{Act, Page, Visit, page, show::Moment};
use crate::{
    admin::{Shared, operator::LogPage},
    model::Event,
    protocol::xroad::ClientId,
};

#[derive(Template)]
#[template(path = "log.html")]
struct Log {
    visit: Visit,
    rooms: Vec<ClientId>,
    found: LogPage,
}

pub async fn search(admin: Shared, visit: Visit) -> Page {
    let found = admin.log.search(visit.query.parse()?, visit.page()?).await?;
    page(&Log { visit, rooms: admin.room_ids(), found })
}

pub async fn file(admin: Shared, visit: Visit) -> Page {
    Ok(admin.log_file(visit.query.parse()?, None).await?)
}

pub async fn personal_file(admin: Shared, act: Act) -> Page {
    Ok(admin.log_file(act.visit.query.parse()?, Some(act.operator.clone())).await?)
}
