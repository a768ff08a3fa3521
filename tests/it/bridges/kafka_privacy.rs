//! What was erased stays out when a topic is read again, and what a room cannot take is kept within bounds.

use serde_json::json;

use crate::support::{
    bridge::{COPY, Watcher, room},
    brokers::Kafka,
    *,
};

const SPLIT: &str = "split.by = 'json-array'";

struct Scene {
    kafka: &'static Kafka,
    topic: String,
    world: World,
    watcher: Watcher,
    backup: String,
}

impl Scene {
    async fn new(transform: &str) -> Self {
        let kafka = Kafka::shared().await;
        let topic = kafka.topic().await;
        let (world, member) =
            World::direct(|world| world.add_bridge("in", kafka.end(&topic), room(ROOM), transform)).await;
        let watcher = member.watch(ROOM).await;
        let backup = world.folder().join("backup.db").display().to_string();
        world.server.run(&["backup", &backup]).await.expect_success();
        Self { kafka, topic, world, watcher, backup }
    }

    /// Each line is a key, `|` and a value.
    async fn produce(&self, options: &[&str], lines: &str) {
        self.kafka.produce(&self.topic, &[&["-p", "0", "-K", "|"], options].concat(), lines).await;
    }

    async fn erase(&self, whom: &[&str]) {
        self.world.server.run(&[&["erase", "--yes"], whom].concat()).await.expect_success();
    }

    fn connect(&mut self, transform: &str) {
        self.world.entries("bridge").clear();
        self.world.add_bridge("in", self.kafka.end(&self.topic), room(ROOM), transform);
    }

    /// Gives the bodies that then come, up to one that has `last`.
    async fn restore(&mut self, transform: &str, last: &str) -> Vec<String> {
        self.world.server.stop().await;
        self.world.server.run(&["restore", &self.backup]).await.expect_success();
        self.connect(transform);
        self.world.start().await;
        self.world.server.run(&["release"]).await.expect_success();
        self.watcher.messages.clear();
        let has_last = |message: &serde_json::Value| text(&message["body"]).contains(last);
        eventually("the topic is read again", async || self.watcher.read().await.iter().any(has_last)).await;
        self.watcher.bodies(0).await
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn an_erased_member_stays_out_and_the_others_return_however_they_are_grouped() {
    let in_threes = "aggregate = { count = 3, wait = '1h' }";
    let mut scene = Scene::new(in_threes).await;
    scene.produce(&[], "anna|1\nboris|2\ncarl|3\ndora|4\nemil|5\nfrida|6").await;
    let second = scene.watcher.wait_for(2).await.remove(1);
    scene.erase(&["--key", "boris"]).await;
    scene.erase(&["--message", text(&second["id"])]).await;
    scene.produce(&[], "boris|7\ngustav|8\nhanna|9\nivan|10").await;

    assert_eq!(scene.restore("aggregate = { count = 2, wait = '1h' }", "10").await, ["[1,3]", "[7,8]", "[9,10]"]);
    scene.erase(&["--key", "carl"]).await;
    assert_eq!(scene.restore("", "10").await, ["1", "7", "8", "9", "10"]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_member_that_was_erased_only_beyond_a_second_bridge_stays_out_there() {
    let kafka = Kafka::shared().await;
    let topic = kafka.topic().await;
    let connect = |world: &mut World, count: u32| {
        world.entries("bridge").clear();
        world.add_bridge(
            "in",
            kafka.end(&topic),
            room(ROOM),
            &format!("aggregate = {{ count = {count}, wait = '1h' }}"),
        );
        world.add_bridge("copy", room(ROOM), room(COPY), "");
    };
    let (mut world, member) = World::direct(|world| {
        world.add_room(COPY, "public");
        connect(world, 4);
    })
    .await;
    let mut originals = member.watch(ROOM).await;
    let mut copies = member.watch(COPY).await;
    let backup = world.folder().join("backup.db").display().to_string();
    world.server.run(&["backup", &backup]).await.expect_success();
    kafka.produce(&topic, &["-p", "0", "-K", "|"], "anna|1\nboris|2\ncarl|3\ndora|4").await;
    copies.wait_for(1).await;
    world.server.run(&["erase", "--yes", "--key", "boris", "--room", COPY]).await.expect_success();

    world.server.stop().await;
    world.server.run(&["restore", &backup]).await.expect_success();
    connect(&mut world, 2);
    world.start().await;
    world.server.run(&["release"]).await.expect_success();
    copies.messages.clear();
    assert_eq!(copies.bodies(2).await, ["[1]", "[3,4]"]);
    assert_eq!(originals.bodies(2).await, ["[1,2]", "[3,4]"]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn an_aggregate_from_before_a_restore_takes_its_members_from_the_room_and_from_those_that_wait() {
    let mut scene = Scene::new("aggregate = { count = 4, wait = '1h' }").await;
    scene.produce(&[], "anna|1\nboris|2\ncarl|3\ndora|4").await;
    let old = scene.watcher.wait_for(1).await.remove(0);
    assert_eq!(scene.restore("aggregate = { count = 3, wait = '1h' }", "3").await, ["[1,2,3]"]);

    scene.erase(&["--message", text(&old["id"])]).await;
    assert_eq!(scene.world.rows("messages WHERE body IS NOT NULL"), 0);
    scene.produce(&[], "emil|5\nfrida|6\ngustav|7").await;
    let next = scene.watcher.bodies(2).await.remove(1);
    assert!(next.starts_with("[5,6"), "{next}");
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn the_other_people_of_a_batch_of_events_return_after_a_restore() {
    let mut scene = Scene::new("").await;
    let batch = json!([event_about("anna"), event_about("boris")]);
    scene.produce(&["-H", "content-type=application/cloudevents-batch+json"], &batch.to_string()).await;
    scene.produce(&[], "last").await;
    scene.watcher.wait_for(2).await;
    scene.erase(&["--key", "anna"]).await;
    assert_eq!(scene.restore("", "last").await, [json!([event_about("boris")]).to_string(), "last".into()]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn an_erased_record_stays_out_once_records_are_split_or_joined() {
    let mut scene = Scene::new("").await;
    scene.produce(&[], "anna|[1,2]\nboris|[3,4]").await;
    scene.watcher.wait_for(2).await;
    scene.erase(&["--key", "anna"]).await;
    assert_eq!(scene.restore(SPLIT, "4").await, ["3", "4"]);
    scene.produce(&[], "carl|5").await;
    assert_eq!(scene.restore("aggregate = { count = 2, wait = '1h' }", "4").await, ["[[3,4],5]"]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn an_erased_part_stays_out_once_records_are_no_longer_split() {
    let mut scene = Scene::new(SPLIT).await;
    let batch = json!([event_about("anna"), event_about("boris")]);
    scene.produce(&["-H", "content-type=application/cloudevents-batch+json"], &batch.to_string()).await;
    scene.produce(&[], "[\"kept\",\"wrong\"]\n[\"last\"]").await;
    let wrong = scene.watcher.wait_for(5).await.remove(3);
    scene.erase(&["--key", "boris"]).await;
    scene.erase(&["--message", text(&wrong["id"])]).await;

    assert_eq!(
        scene.restore("", "last").await,
        [json!([event_about("anna")]), json!(["last"])].map(|it| it.to_string())
    );
    assert!(scene.world.until_dead_letters("in", 1).await[0].contains("a part of it was erased or withdrawn"));
    assert_eq!(scene.world.rows("messages WHERE size > 0"), 2, "the dead letter keeps no copy");
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_part_of_a_replayed_dead_letter_is_erased_alone() {
    let mut scene = Scene::new("split = { by = 'json-array', pointer = '/misspelt' }").await;
    scene.produce(&[], "[1,2,3]").await;
    scene.world.until_dead_letters("in", 1).await;
    scene.connect(SPLIT);
    scene.world.replay_bridge("in").await;
    let second = scene.watcher.wait_for(3).await.remove(1);
    scene.erase(&["--message", text(&second["id"])]).await;
    assert_eq!(scene.world.rows("messages WHERE size > 0"), 2);
    assert_eq!(scene.restore(SPLIT, "3").await, ["1", "3"]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_record_with_oversized_headers_is_a_dead_letter_of_bounded_size_that_can_be_replayed() {
    let mut scene = Scene::new("").await;
    let long = "x".repeat(100_000);
    for name in ["ce_note", "x-road-room-event-type", "content-type"] {
        scene.produce(&["-H", &format!("{name}={long}"), "-H", "ce_id=7"], &format!("anna|{name}")).await;
    }
    scene.produce(&[], &format!("{long}|key\nanna|fits")).await;
    assert_eq!(scene.watcher.bodies(1).await, ["fits"]);
    for letter in scene.world.until_dead_letters("in", 4).await {
        assert!(letter.starts_with("dead: the room refused it") && letter.contains("were not kept"), "{letter}");
    }
    assert_eq!(scene.world.rows("records WHERE length(bytes) > 20000 OR length(erasable) > 20000"), 0);

    scene.world.replay_bridge("in").await;
    let messages = scene.watcher.wait_for(5).await;
    assert_eq!(column(&messages[1..], "body"), json!(["ce_note", "x-road-room-event-type", "content-type", "key"]));
    assert_eq!([&messages[1]["key"], &messages[1]["headers"]["ce-id"]], ["anna", "7"]);
}
