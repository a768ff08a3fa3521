//! `[delivery]`.

use std::time::Duration;

use super::reader::Section;
use crate::{
    delivery::{Policy, Settings},
    model::Interval,
    net::outbound::Routes,
};

pub fn read(section: Option<&Section<'_>>, routes: Routes) -> Settings {
    let allowed = || Interval(Duration::from_millis(1))..=Interval(Duration::from_hours(24));
    let duration = |key| section?.within(key, allowed()).map(|Interval(duration)| duration);
    let first = duration("first-retry");
    let max = duration("max-retry");
    if let Some((section, (first, max))) = section.zip(first.zip(max))
        && first > max
    {
        section.fault("first-retry", "is longer than max-retry; shorten it");
    }
    let first_retry = first.unwrap_or(Duration::from_secs(1).min(max.unwrap_or(Duration::MAX)));
    Settings {
        signers: Default::default(),
        senders: Default::default(),
        routes,
        // Above the 30 s to connect and the 60 s of silence that gateways allow by default.
        timeout: duration("timeout").unwrap_or(Duration::from_secs(100)),
        policy: Policy {
            first_retry,
            max_retry: max.unwrap_or(Duration::from_mins(5).max(first_retry)),
            give_up_after: section.and_then(|section| section.optional("give-up-after")).map(|Interval(after)| after),
        },
        alarm_after: duration("alarm-after").unwrap_or(Duration::from_mins(5)),
    }
}
