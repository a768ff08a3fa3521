//! `check`: the configuration, and the keys and brokers that it names.

use anyhow::{Result, ensure};
use chrono::Utc;
use futures_util::future::join_all;

use super::{ConfigFile, terminal::say};
use crate::{
    bridge::{Bridge, Remote, Route},
    config::Config,
    model::printable,
    signing::SigningFailed,
};

pub async fn run(file: &ConfigFile) -> Result<()> {
    let config = Config::load(&file.path)?;
    config.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));

    let (now, mut faults) = (Utc::now(), Vec::new());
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
    say!(
        "{} is valid: {} room(s), {} client(s)",
        file.path.display(),
        config.rooms.rooms.len(),
        config.api.clients.len()
    )
}

async fn probe(bridge: &Bridge) -> Result<(), String> {
    match &bridge.route {
        Route::In { from: Remote::Broker(broker), to } => broker.probe(bridge, to, true).await,
        Route::Out { from, to: Remote::Broker(broker) } => broker.probe(bridge, &from.room, false).await,
        _ => Ok(()),
    }
}
