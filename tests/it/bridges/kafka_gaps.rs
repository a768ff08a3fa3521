//! Kafka logs that are not what they were, and partitions that cannot be read.

use serde_json::json;

use crate::support::{
    bridge::{Watcher, room},
    brokers::Kafka,
    *,
};

fn lines(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{prefix} {number}")).collect()
}

async fn inward(from: toml::Table) -> (World, Watcher) {
    let (world, member) = World::direct(|world| {
        world.set("delivery.alarm-after", "1ms");
        world.set_room(ROOM, "history", true);
        world.add_bridge("in", from, room(ROOM), "");
    })
    .await;
    (world, member.watch(ROOM).await)
}

fn from_now(kafka: &Kafka, topic: &str) -> toml::Table {
    kafka.end(topic).into_iter().chain([("start".into(), "now".into())]).collect()
}

async fn until_started(world: &World) {
    eventually("the bridge has its place", async || world.rows("sources") == 1).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_log_that_was_cut_and_has_regrown_is_read_from_the_cut() {
    let mut kafka = Kafka::new().await;
    let topic = kafka.topic().await;
    let (kept, cut, regrown) = (lines("kept", 50), lines("cut", 5), lines("regrown", 10));
    kafka.produce(&topic, &["-p", "0"], kept.join("\n")).await;
    let segment = std::fs::File::options().write(true).open(kafka.first_segment(&topic)).unwrap();
    let size = segment.metadata().unwrap().len();
    kafka.produce(&topic, &["-p", "0"], cut.join("\n")).await;
    // One bridge is stopped meanwhile, and the other only frozen.
    let mut sites = [inward(kafka.end(&topic)).await, inward(kafka.end(&topic)).await];
    for (_, watcher) in &mut sites {
        watcher.wait_for(55).await;
    }
    sites[0].0.server.kill().await;
    sites[1].0.server.signal(Signal::STOP);

    // What an unclean election leaves: a leader that never had the last records.
    kafka.kill().await;
    segment.set_len(size).unwrap();
    kafka.start().await;
    kafka.produce(&topic, &["-p", "0"], regrown.join("\n")).await;
    sites[0].0.start().await;
    sites[1].0.server.signal(Signal::CONT);
    for (world, watcher) in &mut sites {
        assert_eq!(watcher.bodies(65).await, [&kept[..], &cut, &regrown].concat());
        let letters = world.bridge_dead_letters("in");
        assert!(matches!(&letters[..], [it] if it.contains("was cut") && it.contains("from offset 50")), "{letters:?}");
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_topic_that_is_made_anew_is_read_from_its_start_whatever_its_length() {
    let kafka = Kafka::shared().await;
    let topic = kafka.topic().await;
    kafka.produce(&topic, &["-p", "0"], lines("before the bridge", 3).join("\n")).await;
    let (mut world, mut watcher) = inward(from_now(kafka, &topic)).await;
    eventually("it has seen the last record", async || world.rows("sources WHERE position LIKE '%\"3 2:%'") == 1).await;
    let mut expected = Vec::new();
    for (round, records) in [lines("longer", 20), lines("shorter", 18)].into_iter().enumerate() {
        world.server.kill().await;
        kafka.admin(&topic, &["make-anew=3"]).await;
        kafka.produce(&topic, &["-p", "0"], records.join("\n")).await;
        world.start().await;
        expected.extend(records);
        assert_eq!(watcher.bodies(expected.len()).await, expected);
        assert!(world.until_dead_letters("in", round + 1).await[round].contains("made anew"));
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn records_that_expire_in_a_partition_that_was_empty_are_reported() {
    let kafka = Kafka::shared().await;
    let topic = kafka.topic().await;
    let (mut world, mut watcher) = inward(kafka.end(&topic)).await;
    kafka.produce(&topic, &["-p", "1"], "elsewhere").await;
    watcher.wait_for(1).await;
    world.server.kill().await;
    kafka.produce(&topic, &["-p", "0"], "gone\nkept").await;
    kafka.admin(&topic, &["delete-before=1"]).await;
    world.start().await;
    assert_eq!(watcher.bodies(2).await, ["elsewhere", "kept"]);
    let loss = format!("expired: Kafka removed offsets 0 to 0 of partition 0 of {topic} before they were read");
    assert_eq!(world.bridge_dead_letters("in"), [loss]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn another_cluster_is_read_from_its_start_even_by_a_bridge_that_started_now() {
    let (old, new) = tokio::join!(Kafka::shared(), Kafka::new());
    let topic = old.topic().await;
    let (mut world, mut watcher) = inward(from_now(old, &topic)).await;
    until_started(&world).await;
    world.server.kill().await;
    new.create(&topic).await;
    new.produce(&topic, &["-p", "2"], "meanwhile").await;
    world.entries("bridge")[0]["from"] = from_now(&new, &topic).into();
    world.start().await;
    assert_eq!(watcher.bodies(1).await, ["meanwhile"]);

    world.restart().await;
    new.produce(&topic, &["-p", "2"], "later").await;
    assert_eq!(watcher.bodies(2).await, ["meanwhile", "later"]);
    let letters = world.bridge_dead_letters("in");
    assert!(matches!(&letters[..], [it] if it.contains("another Kafka cluster")), "{letters:?}");
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_partition_without_a_leader_raises_the_alarm_while_the_others_flow() {
    let first = Kafka::new().await;
    let mut second = first.second_broker().await;
    first.admin("spread", &["create-on=1,2"]).await;
    let (world, mut watcher) = inward(first.end("spread")).await;
    first.produce("spread", &["-p", "1"], "before").await;
    watcher.wait_for(1).await;

    second.kill().await;
    world.until_trouble("in", "partition 1 of spread has no leader").await;
    world.wait_for_alarms(&["bridge in"]).await;
    first.produce("spread", &["-p", "0"], "during").await;
    watcher.wait_for(2).await;
    assert_eq!(world.alarms().await, ["bridge in"]);

    second.start().await;
    first.produce("spread", &["-p", "1"], "after").await;
    assert_eq!(watcher.bodies(3).await, ["before", "during", "after"]);
    world.wait_for_alarms(&[]).await;
    assert_eq!(world.bridge_dead_letters("in"), [""; 0]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn nothing_overtakes_records_that_kafka_takes_only_in_smaller_batches() {
    let (kafka, mut world) = (Kafka::shared().await, World::new());
    let topic = kafka.topic().await;
    kafka.admin(&topic, &["max-bytes=100000"]).await;
    world.start().await;
    // The client puts most in one record batch, which is too large, and the last few in another.
    for _ in 0..15 {
        world.publish(std::iter::repeat_with(fastrand::alphanumeric).take(20_000).collect::<String>()).await;
    }
    world.add_bridge("out", toml::toml! { room = ROOM  start = "earliest" }, kafka.end(&topic), "");
    world.reload().await;
    world.until_bridges_idle().await;
    let headers: Vec<_> = kafka.records(&topic).await.into_iter().map(|mut record| record["headers"].take()).collect();
    assert_eq!(
        column(&headers, "x-road-room-sequence"),
        json!((1..=15).map(|number| number.to_string()).collect::<Vec<_>>())
    );
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn records_that_are_read_again_after_a_restore_keep_their_ids() {
    let kafka = Kafka::shared().await;
    let topic = kafka.topic().await;
    let (mut world, mut watcher) = inward(kafka.end(&topic)).await;
    let backup = world.folder().join("backup.db").display().to_string();
    world.server.run(&["backup", &backup]).await.expect_success();
    kafka.produce(&topic, &["-p", "0"], "twin\ntwin").await;
    watcher.wait_for(2).await;

    world.server.stop().await;
    world.server.run(&["restore", &backup]).await.expect_success();
    world.start().await;
    world.admin("POST", "/api/v1/release").send().await.expect(200);
    let messages = watcher.wait_for(4).await;
    assert_ne!(messages[0]["id"], messages[1]["id"]);
    assert_eq!(column(&messages[2..], "id"), column(&messages[..2], "id"));
}
