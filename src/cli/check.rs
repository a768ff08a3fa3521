//! `check`: the configuration, the keys and brokers that it names, and what applying it would take away.

use std::io;

use anyhow::{Result, ensure};
use chrono::Utc;
use futures_util::future::join_all;
use tokio::task::spawn_blocking;

use super::{ConfigFile, terminal::say};
use crate::{
    bridges::{Bridge, Remote, Route},
    keys::SigningFailed,
    model::{Filter, Target, printable},
    rooms::Preview,
    server::config::Config,
    store::offline::Reader,
};

pub async fn run(file: &ConfigFile) -> Result<()> {
    let config = Config::load(&file.path)?;
    config.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));

    let now = Utc::now();
    let mut faults = Vec::new();
    for (member, keyring) in &config.rooms.keyrings {
        let warn =
            |error: SigningFailed| eprintln!("warning: the signer of {member}: {}", printable(&error.to_string()));
        let current = keyring.signer_at(now).map_err(warn).ok();
        for signer in current.iter().chain(keyring.upcoming(now)) {
            match signer.probe().await {
                Ok(()) => {}
                // The unit checks before each reload, which an outage must not prevent.
                Err(error) if error.is_outage() => warn(error),
                Err(error) => faults.push(format!("the signer of {member}: {error}")),
            }
        }
    }
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    for (bridge, probed) in config.bridges.iter().zip(join_all(config.bridges.iter().map(probe)).await) {
        // A broker's outage must not prevent a start or a reload either.
        if let Err(error) = probed {
            eprintln!("warning: bridge {}: {}", bridge.name, printable(&error));
        }
        say!("bridge {}: {}", bridge.name, printable(&bridge.route.to_string()))?;
    }
    // Only warnings: the unit checks before each reload, and a revocation must not wait.
    match losses(&config).await {
        Ok(losses) => losses.iter().for_each(|loss| eprintln!("warning: {}", printable(loss))),
        Err(error) => eprintln!("warning: cannot tell who would lose access: {}", printable(&format!("{error:#}"))),
    }
    say!(
        "{} is valid: {} room(s), {} client(s)",
        file.path.display(),
        config.rooms.rooms.len(),
        config.api.clients.len()
    )
}

async fn losses(config: &Config) -> Result<Vec<String>> {
    let cursor = |bridge: &Bridge| match &bridge.route {
        Route::Local { from, .. } | Route::Out { from, .. } => {
            (from.room.clone(), Target::bridge(&bridge.name), from.event_types.clone())
        }
        Route::In { to, .. } => (to.clone(), Target::bridge(&bridge.name), Filter::default()),
    };
    let preview = Preview {
        settings: config.rooms.clone(),
        bridges: config.bridges.iter().map(cursor).collect(),
        only_callers: config.gateway.is_none().then(|| config.api.clients.keys().cloned().collect()),
    };
    let location = config.locations.store.clone();
    let is_missing = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
    let read = move || match Reader::open(&location) {
        Ok(mut database) => Ok(database.read(|db| preview.losses(db))?),
        // The server has never run.
        Err(error) if error.downcast_ref().is_some_and(is_missing) => Ok(Vec::new()),
        Err(error) => Err(error),
    };
    spawn_blocking(read).await?
}

async fn probe(bridge: &Bridge) -> Result<(), String> {
    match &bridge.route {
        Route::In { from: Remote::Broker(broker), to } => broker.probe(bridge, to, true).await,
        Route::Out { from, to: Remote::Broker(broker) } => broker.probe(bridge, &from.room, false).await,
        _ => Ok(()),
    }
}
