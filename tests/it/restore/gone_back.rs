//! A database that goes back in time without `restore` is noticed, and treated as restored.

use std::{fs, process::Command};

use serde_json::json;

use crate::support::{postgres::Postgres, server::Output, *};

/// The member has left since, and the database that is put back does not know.
async fn leave_and_publish(world: &World, member: &Member) {
    member.unsubscribe().await;
    world.publish("lost").await;
}

async fn assert_held(world: &World, member: &Member) {
    world.publish("not for those who left").await;
    assert_eq!(world.alarms().await, ["restore"]);
    assert_eq!(world.server.log(&["--kind", "restore"]).await.len(), 1);
    assert_eq!(member.inbox.count(), 0);
}

#[tokio::test]
async fn an_older_sqlite_file_that_is_put_back_counts_as_a_restore_once() {
    let (mut world, member) = World::direct(World::use_sqlite).await;
    member.subscribe().await;
    world.server.stop().await;
    let older = fs::read(world.database_path()).unwrap();
    world.start().await;
    leave_and_publish(&world, &member).await;
    world.server.stop().await;

    fs::write(world.database_path(), older).unwrap();
    world.start().await;
    world.restart().await;
    assert_held(&world, &member).await;
}

#[tokio::test]
async fn a_database_that_has_vanished_and_a_backup_put_in_place_by_hand_count_as_restores() {
    for has_backup in [false, true] {
        let (mut world, member) = World::direct(World::use_sqlite).await;
        member.subscribe().await;
        let backup = world.folder().join("backup.db");
        world.server.run(&["backup", backup.to_str().unwrap()]).await.expect_success();
        world.server.stop().await;
        fs::remove_file(world.database_path()).unwrap();
        if has_backup {
            fs::remove_file(world.state_dir().join("high-water")).unwrap();
            fs::copy(backup, world.database_path()).unwrap();
        }
        world.start().await;
        assert_held(&world, &member).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_copy_of_postgres_that_is_put_back_stops_every_node_and_counts_as_one_restore() {
    let postgres = Postgres::start();
    let (mut world, member) = World::direct(|world| {
        world.use_postgres(&postgres);
        world.set("database-lossless-failover", true);
    })
    .await;
    let mut other = world.node("other");
    other.server.start().await;
    member.subscribe().await;
    postgres.take_base_backup();
    leave_and_publish(&world, &member).await;
    other.publish_request(&world).send().await.expect(200);

    postgres.put_base_backup_back();
    assert!(!world.server.wait_for_exit().await.success());
    assert!(!other.server.wait_for_exit().await.success());
    world.start().await;
    other.server.start().await;
    assert_held(&world, &member).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_dump_that_is_loaded_into_the_same_postgres_counts_as_a_restore() {
    let postgres = Postgres::start();
    let (mut world, member) = World::direct(|world| world.use_postgres(&postgres)).await;
    let url = world.postgres_url().unwrap().to_owned();
    let dump = world.folder().join("dump");
    member.subscribe().await;
    Output::of(Command::new("pg_dump").args(["--format=custom", &url, "--file"]).arg(&dump)).await.expect_success();
    leave_and_publish(&world, &member).await;
    world.server.stop().await;

    Output::of(Command::new("pg_restore").args(["--clean", "--dbname", &url]).arg(&dump)).await.expect_success();
    world.start().await;
    assert_held(&world, &member).await;
}

#[tokio::test]
async fn commits_that_vanish_under_an_open_connection_stop_the_server() {
    let (mut world, member) = World::direct(|_| {}).await;
    member.open(json!({ "name": "n" })).await;
    world.publish("lost").await;
    world.sql("DELETE FROM records WHERE last > 0");
    let answer = world.publish_request(ROOM).try_send().await;
    assert!(!answer.is_ok_and(|answer| answer.status == 200));
    assert!(!world.server.wait_for_exit().await.success());
    world.start().await;
    assert_held(&world, &member).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn with_lossless_failover_no_publish_is_acknowledged_before_the_standby_has_it() {
    let postgres = Postgres::start();
    let (world, _) = World::direct(|world| {
        world.use_postgres(&postgres);
        world.set("database-lossless-failover", true);
    })
    .await;
    let stored = world.publish_request(ROOM).header("Idempotency-Key", "stored");
    stored.clone().send().await.expect(200);
    postgres.configure("synchronous_commit = local\nsynchronous_standby_names = 'absent'");
    postgres.control(&["restart"]);

    // A repeat stores nothing, but cannot know that the first reached the standby.
    for publish in [world.publish_request(ROOM), stored.clone()] {
        let answer = tokio::spawn(publish.send());
        eventually("it is answered", async || {
            world.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
            answer.is_finished()
        })
        .await;
        answer.await.unwrap().expect(503);
    }
    postgres.configure("synchronous_standby_names = ''");
    postgres.control(&["reload"]);
    eventually("it resumes", async || stored.clone().send().await.status == 200).await;
}
