//! What the admin API does not know, it refuses: an ignored filter would widen the answer.

use serde_json::json;

use super::{bury, get, post};
use crate::support::*;

#[tokio::test]
async fn every_call_refuses_an_unknown_parameter_or_field_and_does_nothing() {
    let (world, member) = World::direct(|_| {}).await;
    let (subscription, ids) = bury(&world, &member, 1).await;
    let before = world.server.log(&["--acts"]).await;
    for (path, item) in get(&world, "openapi.json").await["paths"].as_object().unwrap() {
        let id = if path.starts_with("/messages") { &ids[0] } else { &subscription.id };
        let path = format!("/api/v1{path}").replace("{id}", id).replace("{decision}", "revoke").replace("{name}", "a");
        for method in item.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
            let in_query = world.admin(&method, &format!("{path}?whom=X"));
            let in_body = world.admin(&method, &path).json(&json!({ "whom": "X" }));
            for request in [in_query, in_body] {
                let refusal = request.send().await.expect_error(400, "Client.InvalidRequest").text();
                assert!(refusal.contains("`whom`"), "{method} {path}: {refusal}");
            }
        }
    }
    assert_eq!(world.server.log(&["--acts"]).await, before);
}

#[tokio::test]
async fn a_value_that_means_nothing_is_refused() {
    let (world, member) = World::direct(|_| {}).await;
    let (subscription, _) = bury(&world, &member, 1).await;
    for path in [
        &format!("messages?room={ROOM}&key=38001010000"),
        &format!("messages?room={ROOM}&room={DEATHS}"),
        "subscriptions?kind=rooms",
        "subscriptions?state=paused",
        "subscriptions?troubled=yes",
        "dead-letters.csv?limit=1",
    ] {
        world.admin("GET", &format!("/api/v1/{path}")).send().await.expect_error(400, "Client.InvalidRequest");
    }
    for selection in [json!({ "room": ROOM, "search": " " }), json!({ "room": ROOM, "all": "no" })] {
        post(&world, "dead-letters/discard", selection).await.expect(400);
    }
    assert_eq!(subscription.dead_letters().await.len(), 1);
}
