//! The server itself: alarms, seals, certificates, nodes and tokens.

use std::sync::Arc;

use askama::Template;

use super::{
    Act, Page, Visit,
    show::{Count, Moment, advice},
};
use crate::{
    admin::{
        Admin, Shared,
        wire::{CertificateStatus, MadeToken, NewToken, NodeStatus, SealStatus, TokenSummary},
    },
    telemetry::alarms::Alarm,
};

/// Every failing subscription may have an alarm.
const ALARMS_SHOWN: usize = 100;

#[derive(Template)]
#[template(path = "system.html")]
struct System<'a> {
    visit: &'a Visit,
    alarms: Vec<Alarm>,
    alarms_omitted: u64,
    seals: SealStatus,
    free_space: Option<u64>,
    certificates: Arc<Vec<CertificateStatus>>,
    nodes: Vec<NodeStatus>,
    /// For an admin.
    tokens: Option<Vec<TokenSummary>>,
    made: Option<MadeToken>,
}

async fn show(admin: &Admin, visit: &Visit, made: Option<MadeToken>) -> Page {
    let tokens = match visit.holder.as_operator() {
        Ok(operator) => Some(admin.tokens.list(&operator).await?),
        Err(_) => None,
    };
    let mut alarms = admin.alarms.list();
    super::page(&System {
        visit,
        alarms_omitted: alarms.split_off(alarms.len().min(ALARMS_SHOWN)).len() as u64,
        alarms,
        seals: admin.seal_status().await?,
        free_space: admin.store.state_dir().free_space().ok(),
        certificates: admin.certificates.load_full(),
        nodes: admin.installation.nodes().await?,
        tokens,
        made,
    })
}

pub async fn page(admin: Shared, visit: Visit) -> Page {
    show(&admin, &visit, None).await
}

pub async fn release(admin: Shared, act: Act) -> Page {
    let consequence = match admin.recovery.release_warning().await? {
        Some(warning) => format!("Take care: {warning}. Put those right first."),
        None => "What was erased, withdrawn or revoked after the backup stays so.".into(),
    };
    act.confirm("Release all deliveries?", &consequence, "Release")?;
    let released = admin.release(&act.operator, true).await;
    Ok(act.finish(released.map(|rooms| format!("Deliveries go on in {}.", (rooms as u64).of("room")))))
}

/// Answers with a page and not a redirect, so that the token is kept nowhere.
pub async fn create_token(admin: Shared, act: Act) -> Page {
    let new: NewToken = act.fields.parse()?;
    match admin.tokens.create(&act.operator, new).await {
        Ok(made) => show(&admin, &act.visit, Some(made)).await,
        Err(error) => Ok(act.finish(Err(error))),
    }
}

pub async fn revoke_token(admin: Shared, act: Act) -> Page {
    let name = act.fields.get("name");
    act.confirm(&format!("Revoke the token {name}?"), "It stops working at once, and its sessions end.", "Revoke")?;
    Ok(act.finish(admin.tokens.revoke(&act.operator, name.into()).await.map(|()| format!("Revoked the token {name}."))))
}
