//! What is sent again after a restore has the id that it had before.

use serde_json::{Value, json};

use crate::support::{
    bridge::{COPY, room},
    *,
};

async fn publish(world: &World, key: &str, body: &str) -> Value {
    world.publish_request(ROOM).header("Idempotency-Key", key).body(body).send().await.expect(200).json()["id"].take()
}

async fn back_up(world: &World) -> String {
    let backup = world.folder().join("backup.db").display().to_string();
    world.server.run(&["backup", &backup]).await.expect_success();
    backup
}

async fn restore(world: &mut World, backup: &str) {
    world.server.stop().await;
    world.server.run(&["restore", backup]).await.expect_success();
    world.start().await;
    world.admin("POST", "/api/v1/release").send().await.expect(200);
}

#[tokio::test]
async fn a_repeated_publish_and_its_copy_keep_their_ids() {
    let (mut world, member) = World::direct(|world| {
        world.add_room(COPY, "public");
        world.add_bridge("copy", room(ROOM), room(COPY), "");
    })
    .await;
    let mut copies = member.watch(COPY).await;
    let backup = back_up(&world).await;
    let before = [publish(&world, "50612250001", "a birth").await, publish(&world, "2", "first wording").await];
    copies.wait_for(2).await;

    restore(&mut world, &backup).await;
    let after = [publish(&world, "50612250001", "a birth").await, publish(&world, "2", "second wording").await];
    assert!(after[0] == before[0] && after[1] != before[1], "{before:?} {after:?}");
    let copies = copies.wait_for(4).await;
    assert!(copies[2]["id"] == copies[0]["id"] && copies[3]["id"] != copies[1]["id"], "{copies:?}");

    let (elsewhere, _) = World::direct(|_| {}).await;
    assert_ne!(
        publish(&elsewhere, "50612250001", "a birth").await,
        before[0],
        "an id can be guessed without the secret"
    );
}

#[tokio::test]
async fn a_key_used_again_after_retention_gives_a_new_id() {
    let (world, _) = World::direct(|world| world.set_room(ROOM, "retention", "100ms")).await;
    let first = publish(&world, "daily", "no change").await;
    eventually("it has expired", async || world.rows("messages") == 0).await;
    assert_ne!(publish(&world, "daily", "no change").await, first);
}

#[tokio::test]
async fn evidence_is_exported_from_the_replaced_database() {
    let (mut world, member) = World::direct(|_| {}).await;
    let subscription = member.open(json!({})).await;
    let backup = back_up(&world).await;
    let id = publish(&world, "1", "a birth").await;
    subscription.until("position", 1).await;
    restore(&mut world, &backup).await;

    let mut files = world.state_dir().read_dir().unwrap().map(|file| file.unwrap().path().display().to_string());
    let replaced = files.find(|file| file.contains(".replaced-") && !file.ends_with("-wal") && !file.ends_with("-shm"));
    let zip = world.folder().join("evidence.zip");
    let export =
        ["log", "export", "--message", text(&id), "--database", &replaced.unwrap(), "--out", zip.to_str().unwrap()];
    world.server.run(&export).await.expect_success();
    assert!(crate::evidence::unzip(&zip).contains(&("body".into(), b"a birth".to_vec())));
}
