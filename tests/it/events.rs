//! Event types, schemas, filters and CloudEvents.

use serde_json::json;

use crate::support::*;

const STRUCTURED: &str = "application/cloudevents+json; charset=utf-8";

fn declare(world: &mut World) {
    let schema =
        json!({ "required": ["child"], "properties": { "child": { "type": "string", "pattern": "^[0-9]{11}$" } } });
    std::fs::write(world.folder().join("born.json"), format!("\u{feff}{schema}")).unwrap();
    let types =
        vec![toml::toml! { name = "born" description = "A birth" schema = "born.json" }, toml::toml! { name = "died" }];
    world.set_room(ROOM, "event-types", types);
}

#[tokio::test]
async fn a_filter_passes_its_types_and_previous_shows_that_nothing_is_missing() {
    let (world, member) = World::via_gateway(|_| {}).await;
    let subscription = member.open(json!({ "event_types": ["born"] })).await;
    subscription.patch(json!({ "state": "paused" })).await.expect(200);
    for event_type in ["died", "born", "died", "died", "born"] {
        world.publish_event(event_type).await;
    }
    world.publish("of no type").await;
    assert_eq!(subscription.patch(json!({ "state": "active" })).await.json()["lag"], 2);
    subscription.until("position", 6).await;

    subscription.patch(json!({ "event_types": ["died"] })).await.expect(200);
    world.publish_event("born").await;
    world.publish_event("died").await;
    let all = member.inbox.wait_for(3).await;
    assert_eq!(all.iter().map(|it| (it.sequence(), it.previous())).collect::<Vec<_>>(), [(2, 0), (5, 2), (8, 0)]);
    assert_ne!(all[1].run(), all[2].run());
}

#[tokio::test]
async fn cloudevents_pass_unchanged_in_both_modes_and_their_type_counts() {
    let (world, member) = World::via_gateway(declare).await;
    member.open(json!({ "event_types": ["born"] })).await;
    let structured = |event: &str| world.publish_request(ROOM).header("Content-Type", STRUCTURED).body(event).send();
    let event = r#"{ "specversion":"1.0", "type":"born", "id":"1", "source":"/r", "data":{"child":"50612250001"} }"#;
    structured(r#"{"type":"died"}"#).await.expect(200);
    structured(event).await.expect(200);
    let binary = world.publish_request(ROOM).header("ce-specversion", "1.0").header("ce-type", "born");
    binary.body(r#"{"child":"50612250002"}"#).send().await.expect(200);
    for bad in [r#"{"type":"born","data":{}}"#, r#"{"id":"1"}"#, r#"{"type":"a\r\nb"}"#] {
        structured(bad).await.expect_error(400, "Client.InvalidEvent");
    }

    let all = member.inbox.wait_for(2).await;
    assert_eq!((&*all[0].text(), all[0].header("content-type"), all[0].sequence()), (event, Some(STRUCTURED), 2));
    assert_eq!((all[1].header("ce-specversion"), all[1].header("x-road-room-event-type")), (Some("1.0"), Some("born")));
}

#[tokio::test]
async fn a_room_that_declares_types_holds_publishers_and_filters_to_them() {
    let (world, member) = World::via_gateway(declare).await;
    let born = || world.publish_request(ROOM).header("X-Road-Room-Event-Type", "born");
    for (request, says) in [
        (world.publish_request(ROOM), "one of: born, died"),
        (world.publish_request(ROOM).header("ce-type", "moved"), "one of: born, died"),
        (born().body("<xml/>"), "not JSON"),
        (born().header("Content-Encoding", "gzip"), "without Content-Encoding"),
        (born().body(r#"{"child":"s3cret"}"#), "/child"),
    ] {
        let answer = request.send().await.expect_error(400, "Client.InvalidEvent").text();
        assert!(answer.contains(says) && !answer.contains("s3cret"), "{answer}");
    }
    assert!(member.try_subscribe(json!({ "event_types": ["moved"] })).await.expect(400).text().contains("born, died"));
    let declared = &member.call("GET", "room").send().await.json()["event_types"][0];
    assert_eq!((&declared["description"], &declared["schema"]["required"]), (&json!("A birth"), &json!(["child"])));
}

#[tokio::test]
async fn a_schema_is_never_fetched() {
    let mut world = World::new();
    declare(&mut world);
    let trap = Subscriber::plain(&world.loopback);
    std::fs::write(world.folder().join("born.json"), json!({ "$ref": trap.url() }).to_string()).unwrap();
    world.write_config();
    world.server.run(&["check"]).await.expect_failure("not a self-contained JSON Schema");
    assert_eq!(trap.connections(), 0);
}
