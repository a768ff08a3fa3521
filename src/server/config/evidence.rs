//! `[log]` and `[timestamping]`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use super::{Locations, Source, reader::Section};
use crate::{
    log::{Settings, Timestamping},
    model::Interval,
    net::{
        outbound::{Endpoint, Url},
        tls::Trust,
    },
    protocol::certificate::Certificate,
};

/// With no keys, so that the log can be checked when, say, a certificate has expired.
pub fn load_for_reading(path: &Path) -> anyhow::Result<(Locations, Settings)> {
    Source::read_part(path, |root| {
        let locations = Locations::read(root);
        let settings = read(root, &locations.store.state_dir);
        (locations, settings)
    })
}

pub fn read(root: &Section<'_>, state_dir: &Path) -> Settings {
    let log = root.section("log");
    let intervals = Interval(Duration::from_millis(10))..=Interval(Duration::from_hours(24));
    let archive_dir = log.as_ref().and_then(|log| log.optional::<PathBuf>("archive-dir"));
    Settings {
        seal_interval: log
            .as_ref()
            .and_then(|log| log.within("seal-interval", intervals))
            .map_or(Duration::from_mins(1), |interval| interval.0),
        keyrings: Vec::new(),
        retention: log.as_ref().and_then(|log| log.optional("retention")).map(|Interval(retention)| retention),
        archive_dir: archive_dir.map_or(state_dir.join("archive"), |folder| root.resolve(&folder)),
        timestamping: root.section("timestamping").map_or_else(
            || {
                root.warn("timestamping", "is not set, so the log's times rest on our word alone; add [timestamping]");
                Timestamping::default()
            },
            |section| timestamping(&section),
        ),
    }
}

fn timestamping(section: &Section<'_>) -> Timestamping {
    let certificates = |key, paths: Option<Vec<PathBuf>>| -> Vec<_> {
        paths.into_iter().flatten().filter_map(|path| section.file(key, &path, Certificate::all_in)).flatten().collect()
    };
    for (key, remedy) in
        [("urls", "give the authority's address"), ("certificates", "list the authority's certificate, or its CA's")]
    {
        if section.lists_nothing(key) {
            section.fault(key, format!("is missing; {remedy}"));
        }
    }
    let trusted = certificates("certificates", section.optional("certificates"));
    let servers = certificates("tls-certificates", section.optional("tls-certificates"));
    let urls: Vec<Url> = section.optional("urls").unwrap_or_default();
    // A token is signed and holds only a hash, so plain http is as good.
    if urls.iter().any(Url::is_tls) && section.lists_nothing("tls-certificates") {
        section.fault("tls-certificates", "is missing; an https authority needs the CA of its web server");
    }
    let endpoint = |url| section.check("urls", Endpoint::new(url, None, Trust::hosts_of(&servers)));
    Timestamping {
        authorities: urls.into_iter().filter_map(endpoint).collect(),
        trusted,
        refuse_after: section.optional("refuse-after").map(|Interval(limit)| limit),
    }
}
