//! `/metrics`, and the alert rules over it.

use std::{fs, process::Command};

use serde_json::json;

use crate::{
    admin::bury,
    support::{server::Output, tool::source, *},
};

async fn scrape(world: &World) -> String {
    world.server.admin.get("/metrics").send().await.expect(200).text()
}

/// The sum of the series whose line has all of `parts`, of which the first is the name.
fn value(sheet: &str, parts: &[&str]) -> f64 {
    let lines =
        sheet.lines().filter(|line| line.split(['{', ' ']).next() == Some(&format!("messageroom_{}", parts[0])));
    let lines: Vec<_> = lines.filter(|line| parts.iter().all(|part| line.contains(part))).collect();
    assert!(!lines.is_empty(), "no {parts:?} in\n{sheet}");
    lines.iter().map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// Two dead letters, three deliveries, and a puller that has taken one of the five.
async fn busy_world() -> World {
    let (world, member) = World::direct(|_| {}).await;
    let puller = member.open(json!({ "name": "n" })).await;
    let (subscription, _) = bury(&world, &member, 2).await;
    world.publish_numbers(3..=5).await;
    subscription.until("position", 5).await;
    puller.ack(&puller.get("/messages?limit=1").await).await;
    world.admin("POST", "/api/v1/seal").send().await.expect(200);
    world
}

#[tokio::test]
async fn the_metrics_tell_what_happened() {
    let sheet = scrape(&busy_world().await).await;
    for (parts, expected) in [
        (&["publishes_total", ROOM][..], 5.0),
        (&["deliveries_total", "\"delivered\""], 3.0),
        (&["deliveries_total", "\"dead\""], 2.0),
        (&["deliveries_total", "\"pulled\""], 1.0),
        (&["deliveries_total", "\"failed\""], 0.0),
        (&["delivery_latency_seconds_count"], 3.0),
        (&["backlog_messages"], 4.0),
        (&["dead_letters"], 2.0),
        (&["subscriptions", "healthy"], 2.0),
        (&["unsealed_age_seconds"], 0.0),
        (&["database_up"], 1.0),
    ] {
        assert_eq!(value(&sheet, parts), expected, "{parts:?}");
    }
    assert!(value(&sheet, &["backlog_age_seconds"]) > value(&sheet, &["seal_age_seconds"]));
    assert!(value(&sheet, &["commit_duration_seconds_count"]) >= 5.0);
    assert!(
        value(&sheet, &["certificate_expiry_timestamp_seconds", "tls.crt"]) > chrono::Utc::now().timestamp() as f64
    );
    assert!(!sheet.contains(BENEFITS) && !sheet.contains("planted"));
}

#[tokio::test]
async fn no_caller_can_add_a_series() {
    let (world, member) = World::direct(|_| {}).await;
    let before = scrape(&world).await.lines().count();
    for number in 0..20 {
        member.open(json!({ "name": format!("n{number}") })).await;
        world.publish_event(&format!("type {number}")).await;
    }
    eventually("the scrape is fresh", async || value(&scrape(&world).await, &["publishes_total"]) == 20.0).await;
    assert_eq!(scrape(&world).await.lines().filter(|line| !line.contains("_seal_age")).count(), before);
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn promtool_accepts_the_metrics_and_the_rules_which_name_only_what_is_there() {
    let mut world = busy_world().await;
    world.set("no-such-setting", 1);
    assert!(!world.try_reload().await);
    world.wait_for_alarms(&["configuration"]).await;
    let (sheet, rules) = (scrape(&world).await, source("packaging/alerts.yml"));
    assert_eq!(value(&sheet, &["alarms", "configuration"]), 1.0);

    let file = world.folder().join("metrics");
    fs::write(&file, &sheet).unwrap();
    Output::of(Command::new("sh").args(["-c", r#"promtool check metrics <"$0""#]).arg(file)).await.expect_success();
    Output::of(Command::new("promtool").args(["check", "rules", "--lint-fatal"]).arg(&rules)).await.expect_success();
    Output::of(Command::new("promtool").args(["test", "rules"]).arg(source("tests/it/alerts_test.yml")))
        .await
        .expect_success();

    let (rules, page) = (fs::read_to_string(rules).unwrap(), fs::read_to_string(source("docs/operations.md")).unwrap());
    for word in rules.split(|c: char| !c.is_alphanumeric() && c != '_') {
        word.strip_prefix("messageroom_").map(|name| value(&sheet, &[name]));
        assert!(!word.starts_with("Messageroom") || page.contains(word), "docs/operations.md lacks {word}");
    }
}
