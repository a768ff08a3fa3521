//! Moving sealed records to files.

use std::fs;

use serde_json::json;

use super::Scene;
use crate::support::*;

#[tokio::test]
async fn archives_verify_alone_and_with_the_log_and_still_give_evidence() {
    let mut scene = Scene::new(|_| {}).await;
    let archives = scene.archive().await;
    scene.world.publish("after").await;
    scene.seal().await;
    scene.verify_log().await.expect_success();
    assert!(scene.verify(&archives[0], &[]).await.expect_success().stdout.contains("records verify"));
    assert_eq!(
        scene.verify(&scene.export(&[]).await, &[]).await.expect_success().stdout.matches("accepted it").count(),
        3
    );

    archives.iter().for_each(|file| fs::remove_file(file).unwrap());
    scene.verify_log().await.expect_failure("--allow-absent-archives");
    scene.world.server.run(&["log", "verify", "--allow-absent-archives"]).await.expect_success();
}

#[tokio::test]
async fn with_archiving_on_the_log_levels_off_too() {
    let (world, member) = World::direct(|world| {
        world.set("log.seal-interval", "20ms");
        world.set("log.retention", "100ms");
    })
    .await;
    let subscription = member.open(json!({})).await;
    for _ in 0..3 {
        world.publish_numbers(1..=30).await;
        subscription.until("lag", 0).await;
        eventually("the tables are small again", async || world.rows("records") + world.rows("seals") < 12).await;
    }
    world.server.run(&["log", "verify"]).await.expect_success();
}

#[tokio::test]
async fn archiving_never_writes_over_a_file_from_before_a_restore() {
    let mut scene = Scene::new(|_| {}).await;
    let backup = scene.world.folder().join("backup.db").display().to_string();
    scene.seal().await;
    scene.world.server.run(&["backup", &backup]).await.expect_success();
    scene.world.reload().await; // Logs a record that the restore will lose.
    let archives = scene.archive().await;
    let before: Vec<_> = archives.iter().map(|file| fs::read(file).unwrap()).collect();
    scene.world.server.stop().await;
    scene.world.server.run(&["restore", &backup]).await.expect_success();

    scene.world.set("log.retention", "1ms");
    scene.world.start().await;
    eventually("archiving fails", async || scene.world.alarms().await.contains(&"archive".to_owned())).await;
    assert_eq!(archives.iter().map(|file| fs::read(file).unwrap()).collect::<Vec<_>>(), before);
    scene.verify_log().await.expect_success();
}
