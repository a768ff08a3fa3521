//! One message across all subscribers, and its personal data.

use serde_json::json;

use super::*;

#[tokio::test]
async fn each_subscriber_has_the_message_or_a_reason_why_not() {
    let (world, member) = World::via_gateway(|_| {}).await;
    let other = |name: &str| world.gateway_member(&format!("DEV/GOV/3003/{name}"));
    let (denied, refusing) = (other("tax"), other("customs"));
    let (failing, dead, served) =
        (denied.open(json!({})).await, refusing.open(json!({})).await, member.open(json!({})).await);
    member.open(json!({ "name": "filtered", "event_types": ["died"] })).await;
    member.open(json!({ "name": "nightly" })).await;
    let moved = member.open(json!({ "name": "moved" })).await;
    refusing.inbox.answer(Reply::status(422));
    let fault = Fault::new("server.serverproxy.access_denied", "Request is not allowed");
    world.gateway().fail_with(move |call| call.service.contains("/tax/").then(|| fault.clone()));

    let (first, second) = (world.publish_event("born").await, world.publish_event("born").await);
    member.open(json!({ "name": "late" })).await;
    moved.post("/seek", json!({ "from": "now" })).await.expect(200);
    failing.until_failed(8).await;
    dead.until("dead_letters", 2).await;
    served.until("position", 2).await;

    let message = get(&world, &format!("messages/{}", text(&first["id"]))).await;
    assert_eq!(message["totals"], json!({ "dead": 1, "pending": 2, "skipped": 1, "delivered": 1, "not_due": 2 }));
    let legs = items(&message["deliveries"]);
    let leg = |target: &str| legs.iter().find(|leg| text(&leg["target"]).contains(target)).unwrap();
    for (target, why) in [
        ("customs", "dead letter"),
        ("tax", "Every attempt so far has failed"),
        ("nightly", "has not fetched"),
        ("moved", "moved past"),
        ("filtered", "takes only died"),
        ("late", "made after"),
    ] {
        assert!(text(&leg(target)["why"]).contains(why), "{}", leg(target));
    }
    assert_eq!((&legs[0], &leg("tax")["explanation"]["who"]), (leg("customs"), &json!("their_gateway")));
    assert_eq!(column(items(&leg("benefits")["timeline"]), "what"), json!(["sent", "delivered"]));
    assert!(items(&leg("tax")["timeline"]).len() == 12 && leg("tax")["steps_omitted"].as_u64() >= Some(4));

    let behind = get(&world, &format!("messages/{}?search=tax", text(&second["id"]))).await;
    let [behind] = items(&behind["deliveries"]) else { panic!("{behind}") };
    assert!(
        text(&behind["why"]).contains("behind an earlier message") && text(&behind["error"]).contains("access_denied")
    );
}

#[tokio::test]
async fn the_log_still_answers_once_the_message_has_expired() {
    let (mut world, member) = World::direct(|_| {}).await;
    let subscription = member.open(json!({})).await;
    let id = text(&world.publish("gone soon").await["id"]).to_owned();
    subscription.until("position", 1).await;
    world.set_room(ROOM, "retention", "1ms");
    world.reload().await;
    eventually("it expires", async || get(&world, &format!("messages/{id}")).await["expired"] == true).await;
    assert_eq!(get(&world, &format!("messages/{id}")).await["deliveries"][0]["state"], "delivered");
    world.admin("GET", &format!("/api/v1/messages/{id}/body")).send().await.expect_error(404, "Client.NotFound");
    world
        .admin("GET", &format!("/api/v1/messages/{}", subscription.id))
        .send()
        .await
        .expect_error(404, "Client.NotFound");
}

#[tokio::test]
async fn personal_data_is_given_only_on_asking_and_each_time_is_logged() {
    let (world, member) = World::direct(|_| {}).await;
    let id = bury(&world, &member, 1).await.1.remove(0);
    let shown = get(&world, &format!("messages/{id}")).await.to_string() + &get(&world, "log").await.to_string();
    assert!(!shown.contains("<script>") && !shown.contains("ce-subject") && acts(&world).await.is_empty());

    let content = get(&world, &format!("messages/{id}/content")).await;
    assert_eq!(
        [&content["key"], &content["headers"]["ce-subject"], &content["replies"][0]["reply"]],
        [HOSTILE_HEADER, HOSTILE_HEADER, HOSTILE]
    );
    let body = world.admin("GET", &format!("/api/v1/messages/{id}/body")).send().await.expect(200);
    assert_eq!(
        (body.text(), body.header("content-type")),
        (format!("secret {HOSTILE}"), Some("application/octet-stream"))
    );
    assert!(body.header("content-disposition").unwrap().starts_with("attachment"));
    assert_eq!(get(&world, "log?kind=outcome&personal=true").await["records"][0]["erasable"]["reply"], HOSTILE);

    let zip = world.folder().join("evidence.zip").display().to_string();
    world.server.run(&["messages", "evidence", &id, "--out", &zip]).await.expect_success();
    let mut verify = std::process::Command::new(server::BINARY);
    verify.args(["verify", &zip, "--trust"]).arg(world.folder().join(world.write_identity(world.signer(OWNER)).0));
    server::Output::of(&mut verify).await.expect_success();

    post(&world, "erase", json!({ "message": id })).await.expect(200);
    let done = ["read_content", "read_body", "read_personal_log", "export_evidence", "erase"];
    assert_eq!(acts(&world).await, done.map(|act| format!("admin.token {act}")));
    assert_eq!(
        get(&world, &format!("messages/{id}/content")).await,
        json!({ "key": null, "content_type": null, "headers": {}, "replies": [] })
    );
    world.server.run(&["log", "seal"]).await.expect_success();
    world.server.run(&["log", "verify"]).await.expect_success();
}
