//! Publishing many messages in one call.

use serde_json::{Value, json};
use toml::toml;

use crate::{support::*, verified};

const HOSPITAL: &str = "DEV/GOV/4004/hospital";

async fn publish(world: &World, messages: Value) -> Answer {
    world.bulk_request(ROOM).json(&json!({ "messages": messages })).send().await
}

fn numbers(answer: Answer) -> Vec<u64> {
    entries(&answer.expect(200).json())
}

#[track_caller]
fn says(answer: &Answer, words: &str) {
    assert!(text(&answer.json()["message"]).contains(words), "{words:?} is not in {answer:?}");
}

#[tokio::test]
async fn entries_are_delivered_in_order_and_exactly_as_written_also_after_a_crash() {
    let (mut world, member) = World::direct(|_| {}).await;
    let pulled = member.open(json!({ "name": "all" })).await;
    let written = "{ \"b\": 1.10, \"a\":\"\\u00e4\",\n\"b\": 123456789012345678901234567890 }";
    let body = format!(
        "\u{feff}{{\"messages\": [
            {{\"json\": {written} , \"event_type\": \"born\", \"key\": \"Õie 1\"}},
            {{\"body\": \"AP8=\", \"content_type\": \"image/png\", \"json\": null, \"key\": null}},
            {{\"json\": null}}, {{\"body\": \"\"}}]}}"
    );
    let answer = world.bulk_request(ROOM).header("traceparent", "trace").body(body).send().await.expect(200).json();
    world.restart().await;

    let got = verified::pulled(&world, &pulled).await;
    let receipts: Vec<_> = got.iter().map(|it| json!({ "id": it.id, "sequence": it.sequence })).collect();
    assert_eq!(answer, json!({ "room": ROOM, "messages": receipts }));
    let bodies: Vec<_> = got.iter().map(|it| (&it.body[..], it.content_type.as_deref())).collect();
    let json = Some("application/json");
    assert_eq!(bodies, [(written.as_bytes(), json), (b"\0\xff", Some("image/png")), (b"null", json), (b"", None)]);
    assert_eq!((got[0].event_type.as_deref(), got[0].key.as_deref()), (Some("born"), Some("%C3%95ie 1")));
    assert!(got.iter().all(|it| it.headers["traceparent"] == "trace"));
    assert!(numbers(publish(&world, json!([])).await).is_empty());
}

#[tokio::test]
async fn one_bad_entry_is_named_and_nothing_is_stored() {
    let (world, _) = World::direct(|world| {
        std::fs::write(world.folder().join("born.json"), r#"{"type":"object"}"#).unwrap();
        world.set_room(ROOM, "event-types", vec![toml! { name = "born" schema = "born.json" }]);
        world.set_room(ROOM, "attributes", vec!["sex"]);
        world.set_room(ROOM, "restrictions", vec!["protected"]);
        world.set_room(ROOM, "max-message-size", "1KiB");
    })
    .await;
    let good = json!({ "json": {}, "event_type": "born", "key": "1" });
    let many: Vec<_> = (2..19).map(|key| key.to_string()).collect();
    for (field, value, status, words) in [
        ("json", json!("secret"), 400, "does not meet its schema"),
        ("json", json!({ "text": "x".repeat(1024) }), 413, "over the limit"),
        ("body", json!("e30="), 400, "both `json` and `body`"),
        ("event_type", json!("died"), 400, "use one of: born"),
        ("event_type", Value::Null, 400, "set `event_type` to"),
        ("key", json!(" "), 400, "requires a key; say whom the message is about in `key`"),
        ("key", json!(["secret"]), 400, "`key` must be a string"),
        ("key", json!("secret,2"), 400, "`key` takes one key"),
        ("key", json!("\"secret\""), 400, "`key` is in quotes"),
        ("key", json!("secret\n2"), 400, "control character"),
        ("related_keys", json!(many), 400, "over 16"),
        ("related_keys", json!([""]), 400, "not empty"),
        ("attributes", json!({ "sez": "f" }), 400, "`attributes` names an undeclared attribute"),
        ("attributes", json!("secret"), 400, "must be a JSON object"),
        ("restriction", json!("protectd"), 400, "`restriction` names an undeclared restriction"),
        ("restriction", json!(""), 400, "not empty"),
        ("restrictions", json!("protected"), 400, "unknown field `restrictions`"),
        ("idempotency_key", json!(""), 400, "1 to 255"),
        ("content_type", json!("text/plain\r\nX: y"), 400, "content-type"),
    ] {
        let mut bad = good.clone();
        bad[field] = value;
        let answer = publish(&world, json!([good, good, bad, good])).await.expect(status);
        says(&answer, "messages[2]: ");
        says(&answer, words);
        assert!(answer.json()["entry"] == 2 && !answer.text().contains("secret"), "{answer:?}");
    }
    for (body, words) in [
        (r#"{"messages":[{"json":{},"restriction":"protected","restriction":null}]}"#, "`restriction` twice"),
        (r#"{"messages":[{"body":"not base64"}]}"#, "must be in base64"),
        (r#"{"messages":[{}]}"#, "neither `json` nor `body`"),
        (r#"{"messages":[{"json":{"a":}}]}"#, "not JSON in UTF-8; see line 1, column 27"),
        (r#"{"messages":[]} {"messages":[]}"#, "not JSON"),
        (r#"{"messages":[],"restriction":"protected"}"#, "unknown field `restriction`"),
        ("[]", "must be a JSON object"),
        ("{}", "no `messages`"),
    ] {
        says(&world.bulk_request(ROOM).body(body).send().await.expect(400), words);
    }
    for (name, value) in [("X-Road-Room-Restriction", "protected"), ("ce-subject", "1"), ("Content-Encoding", "gzip")] {
        let request = world.bulk_request(ROOM).header(name, value).json(&json!({ "messages": [good] }));
        request.send().await.expect_error(400, "Client.InvalidHeader");
    }
    assert_eq!(numbers(publish(&world, json!([good])).await), [1]);
}

#[tokio::test]
async fn a_repeat_stores_nothing_and_a_reused_key_or_a_full_room_refuses_the_whole_batch() {
    let (world, _) = World::direct(|world| world.set_room(ROOM, "quota", "1KiB")).await;
    let entry = |key: &str, value: u32| json!({ "json": value, "idempotency_key": key });
    let single = world.publish_request(ROOM).header("Idempotency-Key", "a").json(&json!(1));
    single.send().await.expect(200);
    let batch = json!([entry("a", 1), entry("b", 2), entry("b", 2), entry("c", 3)]);
    let (first, second) = (publish(&world, batch.clone()).await, publish(&world, batch).await);
    assert_eq!([&first, &second].map(|it| it.header("x-road-room-repeats")), [Some("2"), Some("4")]);
    assert_eq!(first.json(), second.json());
    assert_eq!(numbers(first), [1, 2, 2, 3]);

    let reused = publish(&world, json!([{ "json": 0 }, { "json": 0 }, entry("d", 4), entry("b", 5)])).await;
    says(&reused.expect_error(409, "Client.IdempotencyKeyReused"), "messages[3]");
    let large = |key| json!({ "json": "x".repeat(600), "idempotency_key": key });
    publish(&world, json!([large("e"), large("f")])).await.expect_error(429, "Client.QuotaExceeded");

    let whole = |body| world.bulk_request(ROOM).header("Idempotency-Key", "whole").json(&json!({ "messages": body }));
    for _ in 0..2 {
        assert_eq!(numbers(whole(json!([{ "json": 7 }, { "json": 7 }])).send().await), [4, 5]);
    }
    whole(json!([{ "json": 7 }, { "json": 8 }])).send().await.expect(409);
    assert_eq!(world.head(ROOM), 5);
}

#[tokio::test]
async fn grants_and_restrictions_go_by_each_entrys_own_labels() {
    let (world, member) = World::direct(|world| {
        let grant = toml! { name = "town" to = BENEFITS purpose = "Benefits" where = { town = ["Pärnu"] } };
        world.make_register(vec![grant]);
        world.set_room(ROOM, "attributes", vec!["town"]);
    })
    .await;
    let pulled = member.open(json!({ "name": "all" })).await;
    world.restrict_key("Õie").await;
    let town = json!({ "town": "Pärnu" });
    let batch = json!([
        { "json": 1, "key": "1", "attributes": town },
        { "json": 2, "key": "2", "attributes": { "town": "Tartu" } },
        { "json": 3, "key": "3", "attributes": town, "restriction": "protected" },
        { "json": 4, "key": " Õie ", "attributes": town },
        { "json": 5, "key": "5", "attributes": town, "related_keys": ["6", "Õie"] },
        { "json": 6, "key": "6", "attributes": { "town": ["Tartu", "Pärnu"] }, "related_keys": ["7"] },
    ]);
    publish(&world, batch).await.expect(200);
    assert_eq!(entries(&pulled.pull().await), [1, 6]);
}

#[tokio::test]
async fn a_guest_publishes_cloud_events_of_its_own_types_each_as_a_message() {
    let guests = vec![toml! { id = HOSPITAL event-types = ["born", "died"] }];
    let (world, member) = World::via_gateway(|world| world.set_room(ROOM, "publishers", guests)).await;
    let (guest, pulled) = (world.gateway_member(HOSPITAL), member.open(json!({ "name": "all" })).await);
    let event = |kind: &str| format!(r#"{{"specversion":"1.0", "type":"{kind}", "subject":"of-{kind}", "data":1.0}}"#);
    let send = async |sender: &Member, kinds: [&str; 2]| {
        let request = sender.call("POST", "room/messages/batch").body(format!("[{}]", kinds.map(event).join(", ")));
        request.header("Content-Type", "application/cloudevents-batch+json; charset=utf-8").send().await
    };
    says(&send(&guest, ["born", "moved"]).await.expect_error(403, "Client.EventTypeNotAllowed"), "messages[1]");
    send(&member, ["born", "died"]).await.expect_error(403, "Client.Forbidden");
    let as_room = world.client(world.gateway().identity()).post("/publish/batch").header("X-Road-Client", ROOM);
    as_room.json(&json!({ "messages": [{ "json": 1 }] })).send().await.expect_error(403, "Client.Forbidden");
    assert_eq!(numbers(send(&guest, ["born", "died"]).await), [1, 2]);

    let died = verified::pulled(&world, &pulled).await.remove(1);
    assert_eq!((died.body, died.publisher), (event("died").into_bytes(), HOSPITAL.into()));
    let labels = [died.event_type, died.key, died.content_type].map(Option::unwrap);
    assert_eq!(labels, ["died", "of-died", "application/cloudevents+json"]);
}

#[tokio::test]
async fn ten_thousand_entries_are_taken_and_more_are_refused() {
    let (world, _) = World::direct(|_| {}).await;
    let batch = |count| Value::from(vec![json!({ "json": 0 }); count]);
    says(&publish(&world, batch(10_001)).await.expect(400), "over 10000");
    let oversized = world.bulk_request(ROOM).header("Content-Length", ((32 << 20) + 1).to_string());
    oversized.send().await.expect_error(413, "Client.BodyTooLarge");

    // An unoptimised build on PostgreSQL may take so long that the server asks for a repeat.
    let request = world.bulk_request(ROOM).header("Idempotency-Key", "all").json(&json!({ "messages": batch(10_000) }));
    let answer = within(2 * LONG_DEADLINE, "the batch is stored", async {
        loop {
            let answer = request.clone().send().await;
            if answer.status != 503 {
                break answer;
            }
            eventually_within(LONG_DEADLINE, "its commit ends", async || world.head(ROOM) == 10_000).await;
        }
    });
    assert_eq!(numbers(answer.await), Vec::from_iter(1..=10_000));
}
