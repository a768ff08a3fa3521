//! A clock that is wrong at the start destroys nothing, and stalls nothing once it is corrected.

use std::fs;

use serde_json::json;

use crate::support::{postgres::Postgres, *};

const BRIEF: &str = "DEV/GOV/1001/brief";

/// The words that run a program with its clock off by `offset`, such as `+200d`.
fn faked(offset: &str) -> Vec<String> {
    let folders = fs::read_dir("/usr/lib").unwrap().map(|folder| folder.unwrap().path());
    let mut libraries = folders.map(|folder| folder.join("faketime/libfaketimeMT.so.1"));
    let library = libraries.find(|library| library.exists()).expect("libfaketime is not installed");
    let preload = format!("LD_PRELOAD={}", library.display());
    vec!["env".into(), preload, format!("FAKETIME={offset}"), "FAKETIME_DONT_FAKE_MONOTONIC=1".into()]
}

async fn restart_with_clock(world: &mut World, offset: &str) {
    world.server.wrap(&faked(offset).iter().map(String::as_str).collect::<Vec<_>>());
    world.restart().await;
}

fn add_brief_room(world: &mut World) {
    world.add_room(BRIEF, "public");
    world.set_room(BRIEF, "retention", "100ms");
}

/// Shows that retention works. Once this has gone, the pruner has had its chance at the others too.
async fn see_a_brief_message_expire(world: &World) {
    let brief = world.publish_to(BRIEF, "brief").await;
    let path = format!("/r1/{BRIEF}/room/messages/{}", text(&brief["id"]));
    let status = world.publisher(BRIEF).get(&path).header("X-Road-Client", BRIEF);
    eventually("it expires", async || status.clone().send().await.status == 404).await;
}

async fn has_clock_alarm(world: &World) -> bool {
    world.alarms().await.iter().any(|alarm| alarm == "clock")
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_start_with_the_clock_ahead_or_behind_purges_nothing() {
    let (mut world, member) = World::direct(add_brief_room).await;
    let subscription = member.open(json!({ "name": "n" })).await;
    world.publish("before").await;
    for (offset, is_wrong) in [("+200d", true), ("+201d", true), ("+0", false), ("-200d", true), ("+0", false)] {
        restart_with_clock(&mut world, offset).await;
        world.publish(offset).await;
        see_a_brief_message_expire(&world).await;
        assert_eq!(subscription.dead_letters().await.len(), 0, "at {offset}");
        assert_eq!(has_clock_alarm(&world).await, is_wrong, "at {offset}");
    }
    assert_eq!(entries(&subscription.pull().await), [1, 2, 3, 4, 5, 6]);
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn after_a_long_stop_the_operator_confirms_the_clock_and_old_messages_still_expire() {
    let (mut world, _) = World::direct(World::use_sqlite).await;
    world.publish("before").await;
    restart_with_clock(&mut world, "+200d").await;
    assert!(has_clock_alarm(&world).await);
    world.server.run(&["confirm-clock"]).await.expect_success();
    assert!(!has_clock_alarm(&world).await);
    world.restart().await;
    assert!(!has_clock_alarm(&world).await);

    assert_eq!(world.rows("messages"), 1);
    world.set_room(ROOM, "retention", "1s");
    world.reload().await;
    eventually("it expires", async || world.rows("messages") == 0).await;
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_wrong_clock_makes_no_subscriber_be_given_up() {
    let (mut world, member) = World::direct(|world| world.set("delivery.give-up-after", "7d")).await;
    member.inbox.answer(Reply::status(503));
    let subscription = member.open(json!({})).await;
    world.publish("a").await;
    subscription.until_failed(1).await;
    for offset in ["+200d", "-20d", "+0"] {
        restart_with_clock(&mut world, offset).await;
        member.inbox.wait_for(member.inbox.count() + 2).await;
    }
    member.inbox.answer(Reply::ok());
    assert_eq!(member.inbox.wait_for_accepted(1).await[0].body, "a");
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_queued_call_is_neither_failed_nor_sent_late_while_the_clock_is_in_doubt() {
    let (mut world, provider) = World::direct(|world| {
        world.set_client(ROOM, "may-call", vec![format!("{BENEFITS}/inbox")]);
        add_brief_room(world);
    })
    .await;
    let queue = world.publisher(ROOM).post(&format!("/r1/{}", provider.service));
    let queue = queue.header("X-Road-Client", ROOM).header("Prefer", "respond-async");
    provider.inbox.go_offline().await;
    queue.clone().body("no deadline").send().await.expect(202);
    queue.clone().header("X-Road-Room-Deadline", "1d").body("a deadline").send().await.expect(202);
    world.server.kill().await;
    provider.inbox.come_online().await;

    restart_with_clock(&mut world, "+200d").await;
    provider.inbox.wait_for(1).await;
    see_a_brief_message_expire(&world).await;
    assert!(provider.inbox.received().iter().all(|call| call.body == "no deadline"));
    restart_with_clock(&mut world, "+0").await;
    provider.inbox.wait_until(|calls| calls.iter().any(|call| call.body == "a deadline")).await;

    provider.inbox.go_offline().await;
    restart_with_clock(&mut world, "-29d").await;
    queue.header("X-Road-Room-Deadline", "1d").body("queued in the past").send().await.expect(202);
    restart_with_clock(&mut world, "+0").await;
    provider.inbox.come_online().await;
    provider.inbox.wait_until(|calls| calls.iter().any(|call| call.body == "queued in the past")).await;
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_seal_from_the_future_does_not_stop_archiving() {
    let (mut world, _) = World::direct(|world| world.set("log.seal-interval", "20ms")).await;
    restart_with_clock(&mut world, "+200d").await;
    world.publish("a").await;
    world.server.run(&["log", "seal"]).await.expect_success();
    world.set("log.retention", "100ms");
    restart_with_clock(&mut world, "+0").await;
    eventually("it is archived", async || world.rows("records WHERE last > 0") == 0).await;
    world.server.run(&["log", "verify"]).await.expect_success();
}

#[tokio::test]
#[ignore = "needs PostgreSQL and libfaketime"]
async fn a_database_server_with_its_clock_ahead_purges_nothing_and_leaves_no_lease_behind() {
    let postgres = Postgres::start();
    let (mut world, member) = World::direct(|world| {
        world.use_postgres(&postgres);
        add_brief_room(world);
    })
    .await;
    member.inbox.answer(Reply::status(503));
    member.subscribe().await;
    world.publish("a").await;
    world.server.stop().await;

    postgres.control_under(&faked("+200d"), &["restart"]);
    world.start().await;
    see_a_brief_message_expire(&world).await;
    member.inbox.wait_for(member.inbox.count() + 2).await;
    assert!(has_clock_alarm(&world).await);
    world.server.kill().await;

    postgres.control(&["restart"]);
    member.inbox.answer(Reply::ok());
    world.start().await;
    assert_eq!(member.inbox.wait_for_accepted(1).await[0].body, "a");
    assert!(!has_clock_alarm(&world).await);
}
