//! From room to room.

use serde_json::{Value, json};

use crate::support::{
    bridge::{COPY, Watcher, room},
    postgres::Postgres,
    *,
};

async fn bridged(rest: &str, prepare: impl FnOnce(&mut World)) -> (World, Watcher) {
    let (world, member) = World::direct(|world| {
        world.add_room(COPY, "public");
        world.add_bridge("copy", room(ROOM), room(COPY), rest);
        prepare(world);
    })
    .await;
    (world, member.watch(COPY).await)
}

#[tokio::test]
async fn a_message_crosses_with_all_that_the_next_room_passes_on() {
    let (world, mut copy) = bridged("", |world| {
        world.set_room(ROOM, "forward-headers", vec!["x-case", "x-internal"]);
        world.set_room(COPY, "forward-headers", vec!["x-case"]);
    })
    .await;
    let request = world.publish_request(ROOM).header("Content-Type", "text/xml").header("X-Road-Room-Key", "606");
    let request = request.header("X-Road-Room-Event-Type", "born").header("X-Case", "7").header("X-Internal", "no");
    request.body("<birth/>\r\n").send().await.expect(200);

    let message = &copy.wait_for(1).await[0];
    let fields = ["body", "content_type", "event_type", "key", "publisher"].map(|field| text(&message[field]));
    assert_eq!(fields, ["<birth/>\r\n", "text/xml", "born", "606", ROOM]);
    assert_eq!(message["headers"], json!({ "x-case": "7", "x-road-room-via": ROOM }));
    world.until_bridges_idle().await;
    world.admin("POST", "/api/v1/seal").send().await.expect(200);
    world.server.run(&["log", "verify"]).await.expect_success();
}

#[tokio::test]
async fn only_the_chosen_event_types_cross_from_the_chosen_start() {
    let (mut world, member) = World::direct(|world| {
        world.add_room(COPY, "public");
        world.set_room(COPY, "history", true);
    })
    .await;
    for event_type in ["born", "moved"] {
        world.publish_event(event_type).await;
    }
    world.add_bridge("old", toml::toml! { room = ROOM  start = "earliest"  event-types = ["moved"] }, room(COPY), "");
    world.add_bridge("new", toml::toml! { room = ROOM  event-types = ["born", "died"] }, room(COPY), "");
    world.reload().await;
    world.until_bridges_idle().await;
    world.publish_event("died").await;
    assert_eq!(member.watch(COPY).await.bodies(2).await, ["moved", "died"]);
}

#[tokio::test]
async fn a_ring_of_bridges_leaves_each_message_once_in_each_room() {
    const THIRD: &str = "DEV/GOV/1001/third";
    let (world, _) = bridged("", |world| {
        world.add_room(THIRD, "public");
        world.add_bridge("on", room(COPY), room(THIRD), "");
        world.add_bridge("back", room(THIRD), room(ROOM), "");
    })
    .await;
    for id in [ROOM, COPY, THIRD, THIRD] {
        world.publish_to(id, id).await;
    }
    world.until_bridges_idle().await;
    assert_eq!([ROOM, COPY, THIRD].map(|id| world.head(id)), [4; 3]);
    assert_eq!(world.rows("exceptions"), 0);
}

#[tokio::test]
async fn a_split_makes_parts_and_a_dead_letter_of_what_it_cannot_split() {
    let (world, mut copy) =
        bridged("split = { by = 'json-array', pointer = '/items' }\nevent-type = 'item'", |_| {}).await;
    world.publish_request(ROOM).header("ce-id", "9").body(r#"{"items":[{"a": 1.10}, "b"]}"#).send().await.expect(200);
    for body in ["a secret", r#"{"items":[]}"#, "\u{feff}{\"items\":[3]}\r\n"] {
        world.publish(body).await;
    }
    assert_eq!(copy.bodies(3).await, [r#"{"a": 1.10}"#, r#""b""#, "3"]);
    let second = &copy.messages[1];
    assert_eq!((text(&second["content_type"]), text(&second["event_type"])), ("application/json", "item"));
    assert_eq!(second["headers"], json!({ "ce-id": "9-2", "x-road-room-part": "2/2", "x-road-room-via": ROOM }));
    assert_eq!(world.until_dead_letters("copy", 1).await, ["dead: the body is not JSON, from line 1, column 1"]);
}

#[tokio::test]
async fn an_aggregate_waits_for_its_count_through_a_crash_and_then_for_its_time() {
    let (mut world, mut copy) = bridged("aggregate = { count = 3, wait = '1h', format = 'json-lines' }", |_| {}).await;
    world.publish_numbers(1..=5).await;
    assert_eq!(copy.bodies(1).await, ["1\n2\n3\n"]);
    world.restart().await;
    world.publish_numbers(6..=7).await;
    assert_eq!(copy.bodies(2).await[1..], ["4\n5\n6\n"]);

    world.entries("bridge")[0]["aggregate"]["wait"] = "10ms".into();
    world.reload().await;
    assert_eq!(copy.bodies(3).await[2..], ["7\n"]);
    assert_eq!(copy.messages[2]["content_type"], "application/jsonl");
}

#[tokio::test]
async fn a_message_that_the_filter_drops_does_not_close_an_aggregate() {
    let only_births = |world: &mut World| {
        world.entries("bridge")[0]["from"] = toml::toml! { room = ROOM  event-types = ["born"] }.into()
    };
    let (world, mut copy) = bridged("aggregate = { count = 3, wait = '1h' }", only_births).await;
    for (number, event_type) in ["born", "died"].repeat(3).into_iter().enumerate() {
        let request = world.publish_request(ROOM).header("X-Road-Room-Event-Type", event_type);
        request.body(number.to_string()).send().await.expect(200);
    }
    assert_eq!(copy.bodies(1).await, ["[0,2,4]"]);
}

#[tokio::test]
async fn what_the_room_refuses_is_a_dead_letter_that_can_be_replayed() {
    let (mut world, mut copy) = bridged("", |world| world.set_room(COPY, "max-message-size", 4)).await;
    // More in a row than would stop a subscriber's deliveries.
    for body in ["too large"; 12].into_iter().chain(["fits"]) {
        world.publish(body).await;
    }
    assert_eq!(copy.bodies(1).await, ["fits"]);
    assert!(world.until_dead_letters("copy", 12).await[0].contains("over the limit of 4 B"));

    world.set_room(COPY, "max-message-size", 100);
    world.replay_bridge("copy").await;
    world.until_dead_letters("copy", 0).await;
    assert_eq!(copy.bodies(13).await[1..], ["too large"; 12]);
}

#[tokio::test]
async fn a_full_room_is_waited_for() {
    let (mut world, mut copy) = bridged("", |world| world.set_room(COPY, "quota", 3)).await;
    world.publish_numbers(1..=5).await;
    world.until_trouble("copy", "quota").await;
    assert_eq!(copy.bodies(3).await, ["1", "2", "3"]);
    world.set_room(COPY, "quota", 100);
    world.reload().await;
    assert_eq!(copy.bodies(5).await, ["1", "2", "3", "4", "5"]);
    world.until_sound("copy").await;
    assert_eq!(world.rows("exceptions"), 0);
}

#[tokio::test]
async fn a_bridge_that_is_put_back_goes_on_where_it_stopped() {
    let (mut world, mut copy) = bridged("", |_| {}).await;
    world.publish("before").await;
    copy.wait_for(1).await;
    let bridge = world.entries("bridge").remove(0);
    world.reload().await;
    world.publish("meanwhile").await;
    assert_eq!((world.status().await["rooms"][0]["backlog"].as_u64(), world.head(COPY)), (Some(0), 1));
    world.entries("bridge").push(bridge);
    world.reload().await;
    assert_eq!(copy.bodies(2).await, ["before", "meanwhile"]);
}

/// As after a crash between the append and the cursor's step.
#[tokio::test]
async fn a_batch_that_is_offered_again_is_not_stored_again() {
    let (mut world, mut copy) = bridged("split = { by = 'lines' }", |_| {}).await;
    world.publish("a\r\nb").await;
    copy.wait_for(2).await;
    world.server.kill().await;
    world.sql("UPDATE cursors SET position = 0, previous = 0 WHERE target = 'bridge:copy'");
    world.start().await;
    world.publish("c\n").await;
    world.until_bridges_idle().await;
    assert_eq!(copy.bodies(3).await, ["a", "b", "c"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn another_node_takes_over_with_no_gap_or_repeat() {
    let postgres = Postgres::start();
    let (mut world, mut copy) =
        bridged("aggregate = { count = 2, wait = '1h' }", |world| world.use_postgres(&postgres)).await;
    world.publish_numbers(1..=3).await;
    copy.wait_for(1).await;
    let mut heir = world.node("heir");
    heir.server.start().await;
    world.server.kill().await;
    heir.publish_request(&world).body("4").send().await.expect(200);
    world.until_bridges_idle().await;
    world.start().await;
    assert_eq!(column(&copy.wait_for(2).await, "body"), Value::from(["[1,2]", "[3,4]"]));
}
