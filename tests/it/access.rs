//! Who is let in, from which message on, and that ending it is immediate.

mod reinstate;

use serde_json::json;

use crate::support::*;

fn private(world: &mut World, subscribers: &[&str]) {
    world.set_room(ROOM, "access", "private");
    world.set_room(ROOM, "subscribers", subscribers.to_vec());
}

/// What the member can get at, by each way of reading from the start.
async fn readable(member: &Member) -> Vec<u64> {
    let mut found = Vec::new();
    for from in [json!("earliest"), json!(1), json!("2001-01-01T00:00:00Z")] {
        let subscription = member.open(json!({ "name": "reader", "from": from })).await;
        found.push(entries(&subscription.pull().await));
        subscription.post("/seek", json!({ "from": from })).await.expect(200);
        found.push(entries(&subscription.pull().await));
        subscription.call("DELETE", "").send().await.expect(200);
    }
    found.dedup();
    assert_eq!(found.len(), 1, "{found:?}");
    found.remove(0)
}

#[tokio::test]
async fn in_a_public_room_nobody_reads_what_came_before_it_first_subscribed() {
    let (mut world, member) = World::via_gateway(|_| {}).await;
    world.publish("1").await;
    member.open(json!({ "from": "earliest" })).await;
    world.publish("2").await;
    assert_eq!((sequences(&member.inbox.wait_for(1).await), readable(&member).await), (vec![2], vec![2]));

    world.set_room(ROOM, "history", true);
    world.reload().await;
    let early = member.open(json!({ "name": "early", "from": "earliest" })).await;
    early.post("/skip", json!({ "sequence": 1 })).await.expect(200);
    let earlier = member.open(json!({ "name": "earlier", "from": "earliest" })).await;
    world.set_room(ROOM, "history", false);
    world.reload().await;
    early.post("/dead-letters/1/replay", json!({})).await.expect(404);
    assert_eq!((entries(&earlier.pull().await), readable(&member).await), (vec![2], vec![2]));
}

#[tokio::test]
async fn in_a_private_room_a_grant_starts_when_it_is_listed_and_survives_respelling() {
    let (mut world, member) = World::via_gateway(|world| private(world, &[])).await;
    world.publish("1").await;
    member.try_subscribe(json!({})).await.expect_error(403, "Client.AccessDenied");
    for (listed, expected) in
        [(vec!["DEV/COM/2002"], vec![2]), (vec![BENEFITS], vec![2, 3]), (vec!["DEV/COM/2002"], vec![2, 3, 4])]
    {
        private(&mut world, &listed);
        world.reload().await;
        world.publish("next").await;
        assert_eq!(readable(&member).await, expected);
    }
    assert_eq!(readable(&world.gateway_member("DEV/COM/2002/other")).await, [4]);

    for listed in [&[][..], &[BENEFITS]] {
        private(&mut world, listed);
        world.reload().await;
        world.publish("next").await;
    }
    assert_eq!(readable(&member).await, [6], "nothing from while it was out, or before");
}

#[tokio::test]
async fn making_a_room_private_stops_push_pull_and_replay_at_once() {
    let (mut world, member) = World::via_gateway(|_| {}).await;
    let stays = world.gateway_member(TAX);
    member.inbox.answer_with(|delivery| Reply::status(if delivery.sequence() == 1 { 422 } else { 503 }));
    let (pushed, pulled) =
        (member.open(json!({})).await, member.open(json!({ "name": "n", "event_types": ["x"] })).await);
    let kept = stays.open(json!({ "name": "n" })).await;
    let poll = tokio::spawn(pulled.call("GET", "/messages?wait=50").send());
    world.publish_numbers(1..=2).await;
    tokio::join!(pushed.until_failed(1), pulled.until("position", 2));

    private(&mut world, &[TAX]);
    world.reload().await;
    member.inbox.answer(Reply::ok());
    world.publish_event("x").await;
    poll.await.unwrap().expect_error(403, "Client.AccessDenied");
    for (method, rest) in [
        ("POST", "/dead-letters/replay"),
        ("GET", "/dead-letters"),
        ("POST", "/test"),
        ("POST", "/skip"),
        ("PATCH", ""),
    ] {
        pushed.call(method, rest).send().await.expect_error(403, "Client.AccessDenied");
    }
    member.try_subscribe(json!({})).await.expect(403);
    let view = pushed.get("").await;
    assert!(view["state"] == "revoked" && view.get("lag").is_none());
    assert_eq!(entries(&kept.pull().await), [1, 2, 3]);

    let log = world.server.log(&["--client", BENEFITS]).await;
    let revoked = log.iter().position(|record| record["change"] == "revoke").unwrap();
    assert!(log[revoked..].iter().all(|record| record["kind"] != "attempt"));
}

#[tokio::test]
async fn a_request_waits_for_the_operator_who_approves_rejects_or_revokes() {
    let (world, member) = World::via_gateway(|world| {
        private(world, &["DEV/GOV/9/listed"]);
        world.set_room(ROOM, "requests", true);
    })
    .await;
    let unwelcome = world.gateway_member(TAX).open(json!({})).await;
    let subscription = member.open(json!({ "from": "earliest" })).await;
    world.publish("while pending").await;
    let view = subscription.get("").await;
    assert!(view["state"] == "pending" && view.get("position").is_none());
    subscription.patch(json!({ "state": "active" })).await.expect(403);
    let requests = async |words: &[&str]| world.server.run(&[&["requests"], words].concat()).await;
    assert_eq!(requests(&["list"]).await.expect_success().stdout.matches("pending").count(), 2);

    requests(&["reject", ROOM, TAX]).await.expect_success();
    requests(&["approve", ROOM, TAX]).await.expect_failure("has no such request");
    assert_eq!(unwelcome.get("").await["state"], "rejected");
    requests(&["revoke", ROOM, "DEV/GOV/9/listed"]).await.expect_failure("take it off `subscribers`");

    let body = json!({ "room": ROOM, "client": BENEFITS });
    for round in 1..=20 {
        world.admin("POST", "/api/v1/requests/approve").json(&body).send().await.expect(200);
        world.publish("A").await;
        member.inbox.wait_for(round).await;
        world.admin("POST", "/api/v1/requests/revoke").json(&body).send().await.expect(200);
        world.publish("B").await;
        assert_eq!(member.subscribe_with(json!({ "from": "earliest" })).await["state"], "pending");
    }
    requests(&["approve", ROOM, BENEFITS]).await.expect_success();
    assert!(requests(&["list", "--json"]).await.stdout.contains(r#""state":"approved""#));
    assert!(member.inbox.received().iter().all(|delivery| delivery.body == "A") && unwelcome.member.inbox.count() == 0);
}

#[tokio::test]
async fn a_room_lists_the_other_rooms_that_the_caller_may_see() {
    let room = |code: &str| format!("{OWNER}/{code}");
    let (_world, member) = World::via_gateway(|world| {
        for (code, access) in [("asking", "private"), ("listing", "private"), ("open", "public"), ("secret", "private")]
        {
            world.add_room(&room(code), access);
        }
        world.set_room(&room("asking"), "requests", true);
        world.set_room(&room("listing"), "subscribers", vec![BENEFITS]);
        world.set_room(ROOM, "description", "Births");
    })
    .await;
    let first = member.call("GET", "room?limit=2").send().await.expect(200).json();
    assert_eq!(json!([first["id"], first["description"], first["retention"]]), json!([ROOM, "Births", "30d"]));
    let second = member.call("GET", &format!("room?after={}", text(&first["next"]))).send().await.json();
    let ids = [first, second].map(|page| column(page["rooms"].as_array().unwrap(), "id"));
    assert_eq!(ids, [json!([room("asking"), room("listing")]), json!([room("open")])]);
}

#[tokio::test]
async fn approving_a_members_own_id_lets_none_of_its_subsystems_in() {
    let (world, subsystem) = World::via_gateway(|world| {
        private(world, &[]);
        world.set_room(ROOM, "requests", true);
    })
    .await;
    let member = world.client(world.gateway().identity()).post(&format!("/r1/{ROOM}/subscribe"));
    member.header("X-Road-Client", "DEV/COM/2002").json(&json!({ "name": "n" })).send().await.expect(200);
    world.server.run(&["requests", "approve", ROOM, "DEV/COM/2002"]).await.expect_success();
    assert_eq!(subsystem.subscribe().await["state"], "pending");
}
