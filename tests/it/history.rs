//! The log and a message's status tell what really happened.

mod repeats;
mod states;

use std::fs;

use serde_json::{Value, json};

use crate::{evidence::Scene, support::*};

const TYPES: [&str; 9] = ["t", "x", "x", "x", "t", "x", "x", "x", "t"];

fn named(records: &[Value]) -> Vec<u64> {
    let spans = records.iter().flat_map(|record| record["sequences"].as_array().unwrap());
    spans.flat_map(|span| span["first"].as_u64().unwrap()..=span["last"].as_u64().unwrap()).collect()
}

async fn download(world: &World, file: &str) -> String {
    world.admin("GET", &format!("/api/v1/{file}")).send().await.expect(200).text()
}

#[tokio::test]
async fn the_log_names_only_the_messages_that_were_sent() {
    let (world, member) = World::direct(World::open_streams).await;
    let options = |name| json!({ "name": name, "event_types": ["t"] });
    let pulled = member.open(options("pulled")).await;
    let streamed = member.open(options("stream")).await;
    let pushed = member.open(json!({ "batch": 10, "event_types": ["t"] })).await;
    pushed.patch(json!({ "state": "paused" })).await.expect(200);
    for event_type in TYPES {
        world.publish_event(event_type).await;
    }
    pushed.patch(json!({ "state": "active" })).await.expect(200);
    pushed.until("position", 9).await;
    pulled.ack(&pulled.pull().await).await;
    let mut stream = member.stream().await;
    stream.request(10).await;
    let (_, batch) = stream.take(3).await;
    stream.ack(&batch, 9).await;
    streamed.until("position", 9).await;

    assert_eq!(named(&world.server.log(&["--kind", "ack"]).await), [1, 5, 9, 1, 5, 9]);
    let listed = world.server.run(&["log", "list", "--kind", "outcome"]).await.expect_success().stdout;
    for shown in [listed, download(&world, "log.csv").await, download(&world, "log.csv?personal=true").await] {
        assert!(shown.contains("#1, #5, #9") && !shown.contains("#1-9"), "{shown}");
    }
}

#[tokio::test]
async fn a_revocation_does_not_read_as_an_approval() {
    let (mut world, _) = World::direct(|world| {
        world.set_room(ROOM, "access", "private");
        world.set_room(ROOM, "subscribers", vec![BENEFITS]);
    })
    .await;
    world.set_room(ROOM, "subscribers", vec![TAX]);
    world.reload().await;
    let listed = world.server.run(&["log", "list", "--kind", "grant", "--client", BENEFITS]).await.expect_success();
    let csv = download(&world, &format!("log.csv?kind=grant&client={BENEFITS}")).await;
    for shown in [listed.stdout, csv] {
        assert_eq!([shown.matches("listed").count(), shown.matches("revoked").count()], [1, 1], "{shown}");
    }
    world.server.run(&["log", "list", "--kind", "grants"]).await.expect_failure("the kinds of record are");
}

#[tokio::test]
async fn archived_records_are_read_or_said_to_be_missing() {
    let mut scene = Scene::new(|_| {}).await;
    let id = scene.message.clone();
    let status_path = format!("/r1/{ROOM}/room/messages/{id}");
    let before = scene.world.server.log(&["--message", &id]).await;
    let all = scene.world.server.log(&[]).await;
    let archives = scene.archive().await;
    let world = &scene.world;
    let status =
        async || world.publisher(ROOM).get(&status_path).header("X-Road-Client", ROOM).send().await.expect(200).json();
    world.publish("after").await;

    assert_eq!(world.server.log(&["--message", &id]).await, before);
    let now = world.server.log(&[]).await;
    assert_eq!(now[..all.len()], all);
    assert_eq!(world.server.log(&["--kind", "publish"]).await.len(), 4);
    assert_eq!(status().await["totals"]["delivered"], 3);
    assert_eq!(crate::admin::get(world, &format!("messages/{id}")).await["totals"]["delivered"], 3);
    scene.members[0].call("GET", &format!("room/messages/{id}/evidence")).send().await.expect(200);
    assert!(crate::admin::get(world, "log").await["archived_until"].is_string());
    assert!(download(world, "log.csv").await.contains("are archived and not in this file"));

    archives.iter().for_each(|file| fs::remove_file(file).unwrap());
    let warning = world.server.run(&["log", "list"]).await.expect_success().stderr;
    assert!(warning.contains(&format!("the records from {}", text(&all[0]["at"]))), "{warning}");
    let newest = text(&now.last().unwrap()["at"]);
    assert_eq!(
        world.server.run(&["log", "list", "--since", newest, "--kind", "ack"]).await.expect_success().stderr,
        ""
    );
    assert_eq!(status().await["incomplete"], true);
    let out = world.folder().join("evidence.zip");
    world
        .server
        .run(&["log", "export", "--message", &id, "--out", out.to_str().unwrap()])
        .await
        .expect_failure("put it back");
}

#[tokio::test]
async fn a_damaged_event_type_does_not_make_a_filter_drop_the_message() {
    let (mut world, member) = World::direct(|_| {}).await;
    let wanted = member.open(json!({ "name": "born", "event_types": ["born"] })).await;
    let other = member.open(json!({ "name": "torn", "event_types": ["torn"] })).await;
    world.publish_event("born").await;
    world.server.stop().await;
    world.sql("UPDATE messages SET event_type = 'torn'");
    world.start().await;
    assert!(entries(&other.pull().await).is_empty());
    assert_eq!(entries(&wanted.pull().await), [1]);
}
