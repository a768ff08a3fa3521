//! What is particular to RabbitMQ: streams, quorum queues, short addresses and AMQP 0-9-1 publishers.

use amqprs::{
    BasicProperties, FieldTable,
    channel::BasicPublishArguments,
    connection::{Connection, OpenConnectionArguments},
};
use serde_json::{Value, json};

use crate::support::{
    bridge::{Watcher, room},
    brokers::Rabbit,
    *,
};

fn messages(bodies: &[&str]) -> Vec<Value> {
    bodies.iter().map(|body| json!({ "body": body })).collect()
}

async fn inward(address: &str, rest: &str, prepare: impl FnOnce(&mut World)) -> (World, Watcher) {
    let rabbit = Rabbit::shared().await;
    let (world, member) = World::direct(|world| {
        world.set_room(ROOM, "history", true);
        world.add_bridge("in", rabbit.end(address), room(ROOM), rest);
        prepare(world);
    })
    .await;
    (world, member.watch(ROOM).await)
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_stream_is_read_once_from_its_start_and_again_when_it_is_made_anew() {
    let rabbit = Rabbit::shared().await;
    let stream = rabbit.declare(json!({ "x-queue-type": "stream", "x-stream-max-segment-size-bytes": 10 })).await;
    // Each gets a segment, and each segment begins with an offset that holds no message.
    for body in ["before", "the bridge"] {
        rabbit.send(&stream, &messages(&[body])).await;
    }
    let (mut world, mut watcher) = inward(&stream, "", |_| {}).await;
    watcher.wait_for(2).await;
    world.server.kill().await;
    rabbit.send(&stream, &messages(&["meanwhile"])).await;
    world.start().await;
    let mut expected = vec!["before", "the bridge", "meanwhile"];
    assert_eq!(watcher.bodies(3).await, expected);
    assert_eq!(world.bridge_dead_letters("in"), [""; 0]);

    for (round, bodies) in [&["a", "longer", "new", "one"][..], &["a shorter"]].into_iter().enumerate() {
        world.server.kill().await;
        rabbit.make_anew(&stream, json!({ "x-queue-type": "stream" })).await;
        rabbit.send(&stream, &messages(bodies)).await;
        world.start().await;
        expected.extend(bodies);
        assert_eq!(watcher.bodies(expected.len()).await, expected);
        assert!(world.until_dead_letters("in", round + 1).await[round].contains("made anew"));
    }
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn what_a_stream_removed_before_it_was_read_is_reported() {
    let rabbit = Rabbit::shared().await;
    let limits =
        json!({ "x-queue-type": "stream", "x-max-length-bytes": 1000, "x-stream-max-segment-size-bytes": 1000 });
    let stream = rabbit.declare(limits).await;
    rabbit.send(&stream, &messages(&["read"])).await;
    let (mut world, mut watcher) = inward(&stream, "", |_| {}).await;
    watcher.wait_for(1).await;
    world.server.kill().await;
    for _ in 0..5 {
        rabbit.send(&stream, &messages(&[&"x".repeat(2000)])).await;
    }
    rabbit.send(&stream, &messages(&["last"])).await;
    world.start().await;
    eventually("the rest comes", async || watcher.read().await.last().unwrap()["body"] == "last").await;
    let letters = world.bridge_dead_letters("in");
    assert!(matches!(&letters[..], [it] if it.starts_with("expired: RabbitMQ removed offsets 1 to ")), "{letters:?}");
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn restarts_beside_a_full_room_use_up_no_deliveries() {
    // First the room stays full, and then it takes one more message each time.
    restart_with_space_for(&[1, 1, 1, 1, 1, 1, 2, 3, 4, 5, 6]).await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn what_a_quorum_queue_takes_back_twice_keeps_its_place() {
    restart_with_space_for(&[8, 9, 10]).await;
}

/// Kills the server each time that the room is full with so many messages. All must still arrive, in order.
async fn restart_with_space_for(counts: &[u64]) {
    let rabbit = Rabbit::shared().await;
    let arguments = json!({ "x-queue-type": "quorum", "x-delivery-limit": 3, "x-single-active-consumer": true });
    let queue = rabbit.declare(arguments).await;
    let bodies: Vec<_> = (10..30).map(|number| number.to_string()).collect();
    rabbit.send(&queue, &bodies.iter().map(|body| json!({ "id": body, "body": body })).collect::<Vec<_>>()).await;
    let make_space = |world: &mut World, count: u64| world.set_room(ROOM, "quota", 2 * count as i64 + 1);
    let (mut world, mut watcher) = inward(&queue, "", |world| make_space(world, counts[0])).await;
    for (index, &count) in counts.iter().enumerate() {
        if index > 0 {
            world.server.kill().await;
            make_space(&mut world, count);
            world.sql("UPDATE cursors SET health_json = NULL WHERE target = 'bridge:in'");
            world.start().await;
        }
        eventually("the room fills", async || world.head(ROOM) == count).await;
        world.until_trouble("in", "quota").await;
    }
    make_space(&mut world, 1000);
    world.reload().await;
    assert_eq!(watcher.bodies(bodies.len()).await, bodies);
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn repeats_that_fill_the_window_do_not_keep_an_aggregate_waiting() {
    let rabbit = Rabbit::shared().await;
    let queue = rabbit.queue();
    let sent = [1, 2, 3, 1, 1, 1, 4, 5].map(|number| json!({ "id": number.to_string(), "body": number.to_string() }));
    rabbit.send(&queue, &sent).await;
    let (_world, mut watcher) = inward(&queue, "aggregate = { count = 2, wait = '1h' }", |_| {}).await;
    assert_eq!(watcher.bodies(3).await, ["[1,2]", "[3]", "[4,5]"]);
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_message_that_was_often_given_back_does_not_wait_for_its_aggregate() {
    let rabbit = Rabbit::shared().await;
    let queue = rabbit.declare(json!({ "x-queue-type": "quorum" })).await;
    rabbit.send(&queue, &messages(&["1"])).await;
    rabbit.lose_connections(&queue, 5).await;
    let (_world, mut watcher) = inward(&queue, "aggregate.wait = '1h'", |_| {}).await;
    assert_eq!(watcher.bodies(1).await, ["[1]"]);
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn no_address_makes_a_queue_that_would_not_last() {
    let (rabbit, mut world) = (Rabbit::shared().await, World::new());
    let queue = rabbit.queue();
    world.add_bridge("misspelt", room(ROOM), rabbit.end("brths"), "");
    world.add_bridge("short", room(ROOM), rabbit.end(queue.trim_start_matches("/queues/")), "");
    world.add_bridge("exchange", rabbit.end("/exchange/amq.topic/births"), room(ROOM), "");
    world.start().await;
    world.publish("kept").await;
    world.until_trouble("misspelt", "NotFound").await;
    world.until_trouble("exchange", "bind a queue").await;
    eventually("the queue has it", async || column(&rabbit.drain(&queue).await, "body") == json!(["kept"])).await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn the_headers_of_an_amqp_0_9_1_publisher_count() {
    let rabbit = Rabbit::shared().await;
    let queue = rabbit.queue();
    let (_world, mut watcher) =
        inward(&queue, "", |world| world.set_room(ROOM, "forward-headers", vec!["x-case"])).await;
    let mut headers = FieldTable::new();
    for (name, value) in [("x-road-room-key", "606"), ("x-road-room-event-type", "born"), ("x-case", "7")] {
        headers.insert(name.try_into().unwrap(), value.into());
    }
    let host = rabbit.address().ip().to_string();
    let login = OpenConnectionArguments::new(&host, rabbit.address().port(), "guest", "guest");
    let connection = Connection::open(&login).await.unwrap();
    let channel = connection.open_channel(None).await.unwrap();
    let to = BasicPublishArguments::new("", queue.trim_start_matches("/queues/"));
    channel
        .basic_publish(BasicProperties::default().with_headers(headers).finish(), b"birth".into(), to)
        .await
        .unwrap();

    let birth = &watcher.wait_for(1).await[0];
    assert_eq!([&birth["key"], &birth["event_type"], &birth["headers"]["x-case"]], ["606", "born", "7"]);
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_queue_that_is_full_now_and_then_gets_every_message_in_order() {
    let (rabbit, mut world) = (Rabbit::shared().await, World::new());
    let queue = rabbit.declare(json!({ "x-max-length-bytes": 10_000, "x-overflow": "reject-publish" })).await;
    world.start().await;
    // The third is rejected, though the fourth would fit.
    let long = ["2", "3"].map(|digit| digit.repeat(6000));
    let bodies = ["1", &long[0], &long[1], "4", "5"];
    for body in bodies {
        world.publish(body).await;
    }
    world.add_bridge("out", toml::toml! { room = ROOM  start = "earliest" }, rabbit.end(&queue), "");
    world.reload().await;
    world.until_trouble("out", "may be full").await;
    let mut messages = Vec::new();
    eventually("the rest follows", async || {
        messages.extend(rabbit.drain(&queue).await);
        messages.len() >= bodies.len()
    })
    .await;
    assert_eq!(column(&messages, "body"), json!(bodies));
    assert_eq!(world.bridge_dead_letters("out"), [""; 0]);
}
