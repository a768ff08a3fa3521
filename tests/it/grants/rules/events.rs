//! Views of a CloudEvent, in each form that it can be published in.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::grant;
use crate::support::*;

const STRUCTURED: &str = "application/cloudevents+json";
const BATCH: &str = "application/cloudevents-batch+json";
const DATA: &str = r#"{"name":"Mari","secret":"x"}"#;

fn event_with(member: &str, value: Value) -> Value {
    let mut event = event_about("anna");
    event[member] = value;
    event
}

fn in_base64(data: &str) -> Value {
    event_with("data_base64", STANDARD.encode(data).into())
}

fn set_view(world: &mut World, fields: &[&str]) {
    grant(world, json!({ "view": "statistics" }));
    let views = toml::Value::try_from(json!([{ "name": "statistics", "fields": fields }])).unwrap();
    world.set_room(ROOM, "view", views);
}

/// Publishes each body with its media type. Gives the bodies that arrive in the view, and the dead letters' count.
async fn in_view(fields: &[&str], messages: &[(&str, Value)]) -> (Vec<String>, u64) {
    let (world, member) = World::direct(|world| set_view(world, fields)).await;
    member.subscribe().await;
    for (content_type, body) in messages {
        let mut request = world.publish_request(ROOM).header("Content-Type", *content_type);
        if *content_type == "application/json" {
            request = request.header("ce-specversion", "1.0").header("ce-type", "t").header("ce-subject", "anna");
        }
        request.body(body.to_string()).send().await.expect(200);
    }
    let has_ended = async || member.inbox.accepted().len() as u64 + world.rows("exceptions") == messages.len() as u64;
    eventually("each is delivered or dead", has_ended).await;
    let bodies = member.inbox.accepted().into_iter().map(|it| String::from_utf8(it.body.to_vec()).unwrap());
    (bodies.collect(), world.rows("exceptions"))
}

#[tokio::test]
async fn an_events_fields_are_found_in_base64_and_in_a_batch() {
    let plain = event_with("data", DATA.parse().unwrap());
    let messages =
        [(STRUCTURED, plain.clone()), (STRUCTURED, in_base64(DATA)), (BATCH, json!([plain, in_base64(DATA)]))];
    let cut = r#"{"data":{"name":"Mari"},"type":"t"}"#;
    let (bodies, dead) = in_view(&["/data/name", "/type"], &messages).await;
    assert_eq!((bodies, dead), (vec![cut.to_owned(), cut.to_owned(), format!("[{cut},{cut}]")], 0));

    let (bodies, _) = in_view(&["/1/data/name", "/0/type"], &messages[2..]).await;
    assert_eq!(bodies, [r#"[{"type":"t"},{"data":{"name":"Mari"}}]"#]);
}

#[tokio::test]
async fn an_event_in_a_form_that_the_view_does_not_fit_is_a_dead_letter() {
    let data: Value = DATA.parse().unwrap();
    let messages = [("application/json", data.clone()), (STRUCTURED, event_with("data", data))];
    assert_eq!(in_view(&["/data/name"], &messages).await, (vec![r#"{"data":{"name":"Mari"}}"#.to_owned()], 1));
    assert_eq!(in_view(&["/name"], &messages).await, (vec![r#"{"name":"Mari"}"#.to_owned()], 1));
    assert_eq!(in_view(&["/name", "/data/name"], &messages).await.1, 0);
    assert_eq!(in_view(&["/data/absent"], &messages).await, (vec!["{}".to_owned(); 2], 0));

    assert_eq!(in_view(&["/id", "/name"], &messages[1..]).await, (Vec::new(), 1));

    assert_eq!(in_view(&["/data/name"], &[(STRUCTURED, event_with("data", "<name/>".into()))]).await, (Vec::new(), 1));
    let xml = [(STRUCTURED, in_base64("<name/>"))];
    assert_eq!(in_view(&["/data/name", "/type"], &xml).await, (Vec::new(), 1));
    assert_eq!(in_view(&["/type"], &xml).await.0, [r#"{"type":"t"}"#]);
    assert_eq!(in_view(&["/data", "/data_base64"], &xml).await.0, [r#"{"data_base64":"PG5hbWUvPg=="}"#]);
}

#[tokio::test]
async fn a_field_is_not_left_out_in_silence_for_the_form_that_its_event_came_in() {
    let data: Value = DATA.parse().unwrap();
    let mut in_both = in_base64(DATA);
    in_both["data"] = json!({});
    let misfits = [
        ("/name", STRUCTURED, in_base64("<name/>")),
        ("/name", STRUCTURED, event_with("data_base64", "*".into())),
        ("/name /type", BATCH, json!([event_with("data", "<name/>".into())])),
        ("/*/name", STRUCTURED, event_with("data", json!([data]))),
        ("/name /data/secret", STRUCTURED, event_with("data", data.clone())),
        ("/data_base64", STRUCTURED, event_with("data", data.clone())),
        ("/data_base64/name", STRUCTURED, in_base64(DATA)),
        ("/data/name", STRUCTURED, in_both),
        ("/subject", "application/json", data.clone()),
        ("/secret /data/name", "application/json", data),
    ];
    let mut delivered = Vec::new();
    for (fields, content_type, body) in misfits {
        let (bodies, _) = in_view(&Vec::from_iter(fields.split(' ')), &[(content_type, body)]).await;
        delivered.extend(bodies.into_iter().map(|body| (fields, body)));
    }
    assert_eq!(delivered, []);
}

#[tokio::test]
async fn a_waiting_event_does_not_go_out_empty_when_its_view_names_the_data_otherwise() {
    for old in ["/name", "/data_base64"] {
        let (mut world, member) = World::direct(|world| set_view(world, &[old])).await;
        let subscription = member.subscribe().await;
        world.server.run(&["subscriptions", "pause", text(&subscription["id"])]).await.expect_success();
        let request = world.publish_request(ROOM).header("Content-Type", STRUCTURED);
        request.body(in_base64(DATA).to_string()).send().await.expect(200);
        set_view(&mut world, &["/data/name"]);
        world.reload().await;
        world.server.run(&["subscriptions", "resume", text(&subscription["id"])]).await.expect_success();
        eventually("it ends", async || !member.inbox.accepted().is_empty() || world.rows("exceptions") == 1).await;
        assert!(member.inbox.accepted().is_empty(), "{old}");
    }
}

#[tokio::test]
async fn an_event_that_lacks_an_optional_field_or_all_data_is_no_dead_letter() {
    let (world, member) = World::direct(|world| set_view(world, &["/source", "/date", "/data/date"])).await;
    member.subscribe().await;
    for body in [DATA, ""] {
        let request = world.publish_request(ROOM).header("Content-Type", "application/json");
        let request = request.header("ce-specversion", "1.0").header("ce-type", "t").header("ce-source", "/s");
        request.header("ce-id", "1").header("ce-subject", "s").body(body).send().await.expect(200);
    }
    eventually("both end", async || member.inbox.accepted().len() as u64 + world.rows("exceptions") == 2).await;
    assert_eq!(world.rows("exceptions"), 0);
}
