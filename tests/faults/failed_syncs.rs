//! After a sync has failed, Linux still shows the pages but never writes them, and the next sync succeeds.
//!
//! Random rounds seldom line up all that it takes to lose a message that way.

use std::fs;

use fastrand::Rng;
use rusqlite::Connection;
use serde_json::json;

use crate::{
    machine::{Knob, Machine},
    support::{BENEFITS, ROOM, Subscription, World, entries, eventually},
};

async fn scene() -> (World, Machine, Subscription) {
    let mut world = World::new();
    world.use_sqlite();
    let (member, machine) = (world.direct_member(BENEFITS), Machine::under(&mut world, 1).await);
    world.start().await;
    let subscription = member.open(json!({ "name": "n" })).await;
    (world, machine, subscription)
}

/// Publishes a last message and cuts the power. Every message must then still be there.
async fn expect_no_loss(mut world: World, machine: Machine, subscription: Subscription) {
    let last = world.publish("last").await["sequence"].as_u64().unwrap();
    world.server.kill().await;
    machine.cut_power(0, &mut Rng::with_seed(1));
    world.server.start().await;
    assert_eq!(entries(&subscription.get("/messages?limit=1000").await), Vec::from_iter(1..=last));
}

#[tokio::test]
async fn nothing_is_built_on_a_commit_whose_sync_failed() {
    let (mut world, machine, subscription) = scene().await;
    world.publish("first").await;
    machine.set(Knob::SyncErrors, 100);
    let answer = world.publish_request(ROOM).body("never on disk").try_send().await;
    assert!(!answer.is_ok_and(|answer| answer.status == 200));
    crate::rounds::kill(&mut world.server).await;
    machine.set(Knob::SyncErrors, 0);
    world.server.start().await;
    expect_no_loss(world, machine, subscription).await;
}

#[tokio::test]
async fn a_checkpoint_whose_sync_failed_is_done_again_from_its_start() {
    let (mut world, machine, subscription) = scene().await;
    let database = world.database_path();
    let holds = |extension: &str, body: &str| {
        String::from_utf8_lossy(&fs::read(database.with_extension(extension)).unwrap()).contains(body)
    };
    // A reader makes a checkpoint stop halfway, and SQLite syncs only the one that gets to the end.
    world.publish("copied early ".repeat(2000)).await;
    let reader = Connection::open(&database).unwrap();
    reader.execute_batch("BEGIN; SELECT COUNT(*) FROM channels").unwrap();
    world.publish("beyond the reader").await;
    // By another process, since closing the file here would drop the reader's locks.
    let mut search = std::process::Command::new("grep");
    search.args(["-q", "copied early"]).arg(&database);
    eventually("the first is copied", async || search.status().unwrap().success()).await;

    machine.set(Knob::SparesWal, 1);
    machine.set(Knob::SyncErrors, 100);
    drop(reader);
    world.publish_request(ROOM).body("wakes the checkpointer").try_send().await.ok();
    eventually("the sync fails", async || machine.get(Knob::Hits) > 0).await;
    machine.set(Knob::SyncErrors, 0);
    eventually("a checkpoint succeeds", async || {
        if !world.server.is_running() {
            world.server.start().await;
        }
        world.publish_request(ROOM).body("copied late").try_send().await.ok();
        holds("db.disk", "copied late")
    })
    .await;
    expect_no_loss(world, machine, subscription).await;
}
