//! What a publisher may send, and that it arrives exactly as sent.

use std::collections::HashSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::future::join_all;
use ring::digest::{SHA256, SHA512, digest};
use serde_json::json;

use crate::{support::*, verified};

#[tokio::test]
async fn bytes_and_media_types_are_the_same_in_push_retry_replay_batch_and_pull() {
    let (mut world, single) = World::via_gateway(|_| {}).await;
    let batched = world.gateway_member("FI-TEST/GOV/0245437-2/federated");
    let cases: [(Option<&str>, Vec<u8>); 4] = [
        (Some("application/json; charset=utf-8"), br#"{"b":1.0, "a":"\u00e4","a":9007199254740993}"#.to_vec()),
        (None, Vec::new()),
        (Some("application/gzip"), hex::decode("1f8b08000000000000034b040043beb7e801000000").unwrap()),
        (Some("TEXT/PLAIN"), (0..=255).collect()),
    ];
    let mut statuses = [503, 422].into_iter().cycle().take(8);
    single.inbox.answer_with(move |_| Reply::status(statuses.next().unwrap_or(200)));
    let (pushed, pulled) = (single.open(json!({})).await, batched.open(json!({ "name": "n" })).await);
    for (index, (media_type, body)) in cases.iter().enumerate() {
        let request =
            media_type.iter().fold(world.publish_request(ROOM), |request, value| request.header("Content-Type", value));
        let receipt =
            if index == 3 { request.chunked(body) } else { request.body(body) }.send().await.expect(200).json();
        assert_eq!((text(&receipt["room"]), receipt["sequence"].as_u64()), (ROOM, Some(index as u64 + 1)));
    }
    pushed.until("dead_letters", 4).await;
    // From here on they come from the disk, not from memory.
    world.restart().await;
    pushed.post("/dead-letters/replay", json!({})).await.expect(200);
    batched.open(json!({ "batch": 10, "from": "earliest" })).await;

    let mut all = verified::pulled(&world, &pulled).await;
    for (member, count) in [(&single, 12), (&batched, 1)] {
        all.extend(
            member.inbox.wait_for(count).await.iter().flat_map(|delivery| verified::messages(&world, member, delivery)),
        );
    }
    assert_eq!(all.len(), 4 + 12 + 4);
    for message in all {
        let (media_type, body) = &cases[message.sequence as usize - 1];
        assert_eq!((message.content_type.as_deref(), &message.body), (*media_type, body));
    }
}

#[tokio::test]
async fn only_chosen_headers_are_passed_on() {
    let (world, member) = World::via_gateway(|world| world.set_room(ROOM, "forward-headers", vec!["X-Case"])).await;
    member.subscribe().await;
    let passed = [
        ("ce-type", "born"),
        ("traceparent", "00-a-b-01"),
        ("x-case", "7"),
        ("x-road-id", "theirs"),
        ("x-road-room-key", "k"),
    ];
    let dropped = [
        ("authorization", "Bearer s3cret"),
        ("cookie", "a=b"),
        ("x-road-security-server", "A/B/C/D"),
        ("x-other", "1"),
    ];
    let request = passed
        .iter()
        .chain(&dropped)
        .fold(world.publish_request(ROOM), |request, (name, value)| request.header(name, value));
    let receipt = request.send().await.expect(200).json();

    let delivery = &member.inbox.wait_for(1).await[0];
    for (name, value) in passed {
        assert_eq!(delivery.header(name), Some(value));
        let is_signed = delivery.header("signature-input").unwrap().contains(&format!("\"{name}\""));
        assert_eq!(is_signed, !name.starts_with("trace"), "{name}");
    }
    assert!(dropped.iter().all(|(name, _)| delivery.header(name).is_none()));
    assert_eq!(
        (delivery.header("x-road-room-event-type"), delivery.message_id()),
        (Some("born"), text(&receipt["id"]))
    );
    assert!(!json!(world.server.log(&[]).await).to_string().contains("s3cret"));
}

#[tokio::test]
async fn what_a_gateway_would_damage_is_refused_at_publish() {
    let (world, _) = World::direct(|_| {}).await;
    let publish = || world.publish_request(ROOM);
    for request in [
        publish().header("ce-subject", "Jüri"),
        publish().header("X-Road-Room-Key", "a\tb"),
        publish().header("ce-id", "1").header("ce-id", "2"),
        publish().header("X-Road-Room-Sequence", "9"),
        publish().header("Idempotency-Key", "k".repeat(256)),
        publish().header("Content-Digest", "sha-256=:X48E9qOokqqrvdts8nOJRJN3OWDUoyWxBf7kbu9DBPE=:").body("other"),
    ] {
        request.send().await.expect_error(400, "Client.InvalidHeader");
    }
    publish().header("ce-data", "x".repeat(4096)).send().await.expect_error(400, "Client.InvalidRequest");
    assert_eq!(world.publish("first").await["sequence"], 1);
}

#[tokio::test]
async fn the_largest_head_that_is_accepted_fits_through_a_gateway() {
    let long =
        |prefix: &str, total: usize| format!("{prefix}/{}/{}", "m".repeat(255), "s".repeat(total - prefix.len() - 257));
    let room = long("DEV/GOV", 512);
    let (world, _) = World::via_gateway(|world| {
        world.add_room(&room, "public");
        world.set_signer(room.rsplit_once('/').unwrap().0, &Identity::new(Kind::Rsa2048, "seal"));
    })
    .await;
    let member = world.gateway_member(&long("DEV/COM", 506)).in_room(&room);
    member.subscribe().await;
    let request = world.publish_request(&room).header("X-Road-Room-Event-Type", "t".repeat(255));
    let request = request.header("Content-Type", "a/b").header("Content-Encoding", "br");
    let request = (0..46).fold(request, |request, n| request.header(&format!("ce-{n:030}"), "v".repeat(14)));
    request.clone().header("X-Road-Room-Key", "k".repeat(46)).send().await.expect(400);
    request.header("X-Road-Room-Key", "k".repeat(45)).send().await.expect(200);
    member.inbox.wait_for(1).await;
}

#[tokio::test]
async fn one_idempotency_key_gives_one_message() {
    let (mut world, _) = World::direct(|world| world.add_room(DEATHS, "public")).await;
    let publish =
        |world: &World, room, body| world.publish_request(room).header("Idempotency-Key", "k").body(body).send();
    let mut answers = join_all((0..50).map(|_| publish(&world, ROOM, "a"))).await;
    world.restart().await;
    answers.push(publish(&world, ROOM, "a").await);
    assert_eq!(answers.into_iter().map(|answer| answer.expect(200).text()).collect::<HashSet<_>>().len(), 1);

    publish(&world, ROOM, "b").await.expect_error(409, "Client.IdempotencyKeyReused");
    assert_eq!(publish(&world, DEATHS, "b").await.expect(200).json()["sequence"], 1);
    assert_eq!(world.publish("next").await["sequence"], 2);
}

#[tokio::test]
async fn size_and_quota_are_held_to_the_byte() {
    let (world, _) = World::direct(|world| {
        world.set_room(ROOM, "max-message-size", "1KiB");
        world.set_room(ROOM, "quota", 2048);
    })
    .await;
    let publish = || world.publish_request(ROOM);
    for request in [publish().body([0; 1025]), publish().chunked([0; 1025]), publish().body(vec![0; 20 << 20])] {
        request.send().await.expect_error(413, "Client.BodyTooLarge");
    }
    // No byte of this body is ever sent.
    let head =
        format!("POST /publish HTTP/1.1\r\nHost: a\r\nX-Road-Client: {ROOM}\r\nContent-Length: 99999999999\r\n\r\n");
    world.publisher(ROOM).send_raw(head.as_bytes()).await.unwrap().expect(413);

    publish().body([0; 1024]).send().await.expect(200);
    publish().chunked([0; 1024]).send().await.expect(200);
    publish().body("1").send().await.expect_error(429, "Client.QuotaExceeded");
}

#[tokio::test]
async fn a_connection_is_kept_unless_a_body_is_left_unread_and_then_the_answer_says_so() {
    let (world, _) = World::direct(|world| world.set_room(ROOM, "max-message-size", "1KiB")).await;
    let publish = || world.publish_request(ROOM);
    for (request, status, connection) in [
        (publish().body([0; 1024]), 200, None),
        (publish().chunked([0; 1024]), 200, None),
        (publish().set_header("X-Road-Client", TAX), 403, None),
        (publish().set_header("X-Road-Client", TAX).body([0; 1024]), 403, Some("close")),
        (publish().body([0; 70_000]), 413, Some("close")),
    ] {
        assert_eq!(request.send().await.expect(status).header("connection"), connection);
    }
}

#[tokio::test]
async fn the_largest_legal_message_passes_the_gateway_in_every_mode() {
    let (world, single) = World::via_gateway(|world| world.set("delivery.timeout", "60s")).await;
    let (batched, notified) = (world.gateway_member(TAX), world.gateway_member("DEV/GOV/4/n"));
    single.subscribe().await;
    let pulls = [single.open(json!({ "name": "n" })).await, notified.open(json!({ "mode": "notify" })).await];
    let paused = batched.open(json!({ "batch": 1000 })).await;
    paused.patch(json!({ "state": "paused" })).await.expect(200);
    let body: Vec<u8> = (0..=255).collect::<Vec<_>>().repeat(7 << 12);
    world.publish_request(ROOM).body([&body[..], b"1"].concat()).send().await.expect(413);
    world.publish_request(ROOM).header("ce-x", "\"".repeat(4000)).body(&body).send().await.expect(200);
    world.publish(vec![0; 1 << 20]).await;
    paused.patch(json!({ "state": "active" })).await.expect(200);

    notified.inbox.wait_for(1).await;
    let mut results = vec![verified::pulled(&world, &pulls[0]).await, verified::pulled(&world, &pulls[1]).await];
    for member in [&single, &batched] {
        results.push(verified::messages(&world, member, &member.inbox.wait_for(2).await[0]));
    }
    assert!(results.iter().all(|messages| messages.len() == 1 && messages[0].body == body));
}

#[tokio::test]
async fn a_declared_digest_is_checked_in_every_spelling_or_refused() {
    let (world, _) = World::direct(|_| {}).await;
    let publish = |name, value: &str| world.publish_request(ROOM).header(name, value);
    let [short, long] = [&SHA256, &SHA512].map(|algorithm| STANDARD.encode(digest(algorithm, b"right")));
    for request in [
        publish("Content-Digest", &format!("sha-512=:{long}:")),
        publish("Content-Digest", &format!("SHA-256=:{short}:")),
        publish("Content-Digest", &format!("sha-256={short}")),
        publish("Content-Digest", &format!("md5=:AAAA:,\tsha-256=:{short}:;a=1")),
        publish("Content-Digest", "md5=:AAAA:").header("Content-Digest", format!("sha-512=:{long}:")),
        publish("Repr-Digest", &format!("sha-256=:{short}:")),
        publish("Digest", &format!("SHA-256={short}")),
    ] {
        let refusal = request.clone().body("wrong").send().await.expect_error(400, "Client.InvalidHeader");
        assert!(refusal.text().contains("does not match"), "{refusal:?}");
        request.body("right").send().await.expect(200);
    }
    for (value, cause) in [
        (format!("sha-256=:{short}:, sha-512=:{}:", STANDARD.encode([0; 64])), "does not match"),
        (format!("sha-256=:{}:", hex::encode(digest(&SHA256, b"right"))), "base64"),
        ("md5=:AAAA:".into(), "cannot be checked"),
        (short, "cannot be checked"),
    ] {
        let refusal = publish("Content-Digest", &value).body("right").send().await.expect(400).text();
        assert!(refusal.contains(cause), "{value}: {refusal}");
    }
}

#[tokio::test]
async fn a_digest_that_follows_a_chunked_body_is_checked_too() {
    let (world, _) = World::direct(|_| {}).await;
    let declared = STANDARD.encode(digest(&SHA256, b"right"));
    for (body, status) in [("wrong", 400), ("right", 200)] {
        let request = format!(
            "POST /publish HTTP/1.1\r\nHost: a\r\nX-Road-Client: {ROOM}\r\nTransfer-Encoding: chunked\r\n\
             Trailer: Content-Digest\r\n\r\n5\r\n{body}\r\n0\r\nContent-Digest: sha-256=:{declared}:\r\n\r\n"
        );
        world.publisher(ROOM).send_raw(request.as_bytes()).await.unwrap().expect(status);
    }
}

#[tokio::test]
async fn tabs_beside_separators_and_lists_on_several_lines_are_taken() {
    let (world, member) = World::via_gateway(|world| {
        world.set_room(ROOM, "forward-headers", vec!["baggage"]);
        world.set_client(ROOM, "may-call", vec![format!("{BENEFITS}/inbox")]);
    })
    .await;
    member.subscribe().await;
    let call = world.publisher(ROOM).post(&format!("/r1/{}", member.service)).header("X-Road-Client", ROOM);
    for (index, request) in [world.publish_request(ROOM), call].into_iter().enumerate() {
        let request = request.header("Content-Type", "a/b\t;\tc=\"d\\\"\";\te=f").header("Accept", "a/b;\tq=1");
        let request = request.header("tracestate", "a=1,\tb=2").header("tracestate", "c=3");
        request.header("baggage", "a=1").header("baggage", "b=2").send().await.expect(200);
        let received = &member.inbox.wait_for(index + 1).await[index];
        assert_eq!(received.header("content-type"), Some("a/b ; c=\"d\\\"\"; e=f"));
        assert_eq!(received.header("tracestate"), Some("a=1, b=2,c=3"));
    }
    assert_eq!(member.inbox.received()[0].header("baggage"), Some("a=1,b=2"));
    // In quotes it is data, which must not change.
    world.publish_request(ROOM).header("Content-Type", "a/b; c=\";\t\"").send().await.expect(400);
}

#[tokio::test]
async fn a_misplaced_or_misspelt_type_is_refused_with_the_right_place() {
    let (world, _) = World::direct(|_| {}).await;
    let publish = |path| world.publisher(ROOM).post(path).header("X-Road-Client", ROOM);
    for request in [publish("/publish?eventType=born"), publish("/publish").header("X-Road-Room-EventType", "born")] {
        assert!(request.send().await.expect(400).text().contains("-Event-Type"));
    }
    publish("/publish?topic=a").send().await.expect(200);
}

#[tokio::test]
async fn another_event_under_the_same_idempotency_key_is_not_dropped_as_a_repeat() {
    let (world, _) = World::direct(|_| {}).await;
    let publish = |id| world.publish_request(ROOM).header("Idempotency-Key", "k").header("ce-id", id).body("same");
    publish("1").send().await.expect(200);
    publish("1").send().await.expect(200);
    publish("2").send().await.expect(409);
}
