//! A refusal comes before anything is written. Otherwise the transaction would be rolled back, and the work of
//! everyone who shares it done again.

use serde_json::{Value, json};
use toml::toml;

use crate::support::{
    bridge::{COPY, room},
    stream::Stream,
    *,
};

/// Once for each world, since a scrape may be answered with the one before it.
async fn rollbacks(world: &World) -> u64 {
    let sheet = world.server.admin.get("/metrics").send().await.expect(200).text();
    sheet.lines().find_map(|line| line.strip_prefix("messageroom_rollbacks_total ")).unwrap().parse().unwrap()
}

async fn with_quota(bytes: i64) -> World {
    World::direct(|world| world.set_room(ROOM, "quota", bytes)).await.0
}

async fn publish_bulk(world: &World, messages: Value) -> Answer {
    world.bulk_request(ROOM).json(&json!({ "messages": messages })).send().await
}

#[tokio::test]
async fn a_publish_to_a_full_room() {
    let world = with_quota(3).await;
    world.publish("12").await;
    world.publish_request(ROOM).body("34").send().await.expect_error(429, "Client.QuotaExceeded");
    assert_eq!(rollbacks(&world).await, 0);
}

#[tokio::test]
async fn a_batch_whose_last_entry_does_not_fit() {
    let world = with_quota(3).await;
    let keyed = |key| json!({ "json": 12, "idempotency_key": key });
    for batch in [json!([{ "json": 12 }, { "json": 34 }]), json!([keyed("a"), keyed("b")])] {
        publish_bulk(&world, batch).await.expect_error(429, "Client.QuotaExceeded");
    }
    // A repeat takes no space.
    for _ in 0..2 {
        publish_bulk(&world, json!([keyed("a"), keyed("a")])).await.expect(200);
    }
    assert_eq!(rollbacks(&world).await, 0);
}

#[tokio::test]
async fn a_batch_whose_last_entry_reuses_a_key() {
    let (world, _) = World::direct(|_| {}).await;
    let keyed = |key, value| json!({ "json": value, "idempotency_key": key });
    publish_bulk(&world, json!([keyed("stored", 1)])).await.expect(200);
    for key in ["stored", "new"] {
        let reused = publish_bulk(&world, json!([keyed("new", 1), keyed(key, 2)])).await;
        assert!(reused.expect_error(409, "Client.IdempotencyKeyReused").text().contains("messages[1]"));
    }
    assert_eq!(rollbacks(&world).await, 0);
}

#[tokio::test]
async fn entries_for_a_snapshot_of_a_full_room() {
    let world = with_quota(3).await;
    let snapshot = owner::call(&world, "POST", "snapshots").json(&json!({ "as_of": 0 })).send().await.json();
    let add = owner::call(&world, "POST", &format!("snapshots/{}/messages", text(&snapshot["id"])));
    add.json(&json!({ "messages": [{ "json": 1234 }] })).send().await.expect_error(429, "Client.QuotaExceeded");
    assert_eq!(rollbacks(&world).await, 0);
}

#[tokio::test]
async fn a_call_or_a_fan_out_to_a_full_queue() {
    let mut world = World::new();
    let [empty, full] = [BENEFITS, TAX].map(|id| world.direct_member(id));
    world.set_client(ROOM, "may-call", vec![&*empty.service, &*full.service]);
    world.set_client(ROOM, "queue-quota", 3);
    world.start().await;
    let post = |path: &str| world.publisher(ROOM).post(path).header("X-Road-Client", ROOM).body("12");
    let call = post(&format!("/r1/{}", full.service)).header("Prefer", "respond-async");
    call.clone().send().await.expect(202);
    call.send().await.expect_error(429, "Client.QuotaExceeded");
    let fan_out = post("/fan-out").header("X-Road-Room-To", format!("{} {}", empty.service, full.service));
    fan_out.send().await.expect_error(429, "Client.QuotaExceeded");
    assert_eq!(rollbacks(&world).await, 0);
}

#[tokio::test]
async fn a_bridge_into_a_room_that_a_snapshot_fills() {
    let (world, _) = World::direct(|world| {
        world.add_room(COPY, "public");
        world.set_room(ROOM, "quota", 3);
        world.add_bridge("copy", room(COPY), room(ROOM), "");
    })
    .await;
    owner::commit_snapshot(&world, 0, &[123]).await;
    world.publish_to(COPY, "4").await;
    world.until_trouble("copy", "quota").await;
    assert_eq!(rollbacks(&world).await, 0);
}

#[tokio::test]
async fn a_subscription_with_a_start_that_cannot_be_had() {
    let (world, member) = World::direct(|world| world.set_room(ROOM, "history", true)).await;
    for (from, status) in [(json!(7), 400), (json!("2999-01-01T00:00:00Z"), 400), (json!("snapshot"), 409)] {
        member.try_subscribe(json!({ "name": "n", "from": from })).await.expect(status);
    }
    assert_eq!(rollbacks(&world).await, 0);
}

#[tokio::test]
async fn a_seek_beyond_the_end_during_a_first_load() {
    let (world, member) = World::direct(|world| world.set_room(ROOM, "history", true)).await;
    owner::commit_snapshot(&world, 0, &[1]).await;
    let subscription = member.open(json!({ "name": "n", "from": "snapshot" })).await;
    let refused = subscription.post("/seek", json!({ "from": 7 })).await.expect(400);
    assert!(refused.text().contains("1 at most"), "{refused:?}");
    assert_eq!(rollbacks(&world).await, 0);
}

#[tokio::test]
async fn a_first_list_with_too_many_keys() {
    let (world, member) = World::direct(|world| {
        world.set_room(ROOM, "access", "private");
        world.set_room(
            ROOM,
            "grant",
            vec![toml! { name = "one"  to = BENEFITS  keys = "followed"  max-keys = 1  purpose = "A test" }],
        );
    })
    .await;
    let follow = member.call("POST", "room/followed-keys").json(&json!({ "add": ["anna", "boris"] }));
    follow.send().await.expect_error(409, "Client.TooManyKeys");
    assert_eq!(rollbacks(&world).await, 0);
}

#[tokio::test]
async fn a_stream_whose_second_ticket_is_unusable() {
    let (world, member) = World::direct(World::open_streams).await;
    let offer = member.ticket(false).await;
    let ticket = text(&offer["ticket"]);
    for second in ["unknown", ticket] {
        let both = json!({ "url": offer["url"], "ticket": format!("{ticket},{second}") });
        assert_eq!(Stream::open(&both, &member.identity).await.err(), Some(403));
    }
    Stream::open(&offer, &member.identity).await.unwrap();
    assert_eq!(rollbacks(&world).await, 0);
}

#[tokio::test]
async fn withdrawing_an_expired_message_that_came_from_a_broker() {
    let (world, _) = World::direct(|world| world.set_room(ROOM, "retention", "1s")).await;
    let receipt = world.publish("1").await;
    eventually("it expires", async || world.rows("expired_messages") == 1).await;
    // As an inward bridge notes where it read a message. Any 16 bytes will do.
    world.sql("INSERT INTO origins SELECT message, 'route', message, message FROM expired_messages");
    owner::call(&world, "DELETE", &format!("messages/{}", text(&receipt["id"]))).send().await.expect(404);
    assert_eq!(rollbacks(&world).await, 0);
}
