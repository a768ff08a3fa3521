//! Withdrawal and erasure reach every copy of a message, and nothing else.

mod bridges;
mod chains;

use std::fs;

use serde_json::{Value, json};

use crate::{evidence::Scene, support::*};

async fn publish_about(world: &World, key: &str, body: &str) -> Value {
    let request = world.publish_request(ROOM).header("X-Road-Room-Key", key).header("Content-Type", "application/json");
    request.body(body).send().await.expect(200).json()
}

async fn withdraw(world: &World, receipt: &Value) -> Answer {
    let path = format!("/r1/{ROOM}/room/messages/{}", text(&receipt["id"]));
    world.publisher(ROOM).request("DELETE", &path).header("X-Road-Client", ROOM).send().await
}

async fn erase(world: &World, whom: &[&str]) -> Value {
    let told = world.server.run(&[&["erase", "--yes", "--json"], whom].concat()).await.expect_success();
    serde_json::from_str(&told.stdout).unwrap()
}

fn ids(erased: &Value) -> Value {
    column(erased["messages"].as_array().unwrap(), "id")
}

#[tokio::test]
async fn without_a_terminal_it_needs_yes_and_a_dry_run_changes_nothing() {
    let (world, member) = World::direct(|_| {}).await;
    let subscription = member.open(json!({ "name": "n" })).await;
    let receipt = publish_about(&world, "anna", "1").await;

    world.server.run(&["erase", "--key", "anna"]).await.expect_failure("--yes");
    let told = world.server.run(&["erase", "--key", "anna", "--dry-run"]).await.expect_success().stdout;
    assert!(told.contains(&format!("Would erase message {}", text(&receipt["id"]))), "{told}");
    assert_eq!(entries(&subscription.pull().await), [1]);
    let acts = world.server.log(&["--acts"]).await;
    assert_eq!(column(&acts, "act"), json!(["erase_dry_run", "erase_dry_run"]));
    assert!(!json!(acts).to_string().contains("anna"));
}

#[tokio::test]
async fn a_key_is_found_however_it_was_published_or_typed() {
    let (world, _) = World::direct(|_| {}).await;
    let event = json!({ "specversion": "1.0", "id": "1", "source": "/s", "type": "t", "subject": "Jüri Tamm" });
    let binary = |name| world.publish_request(ROOM).header(name, "J%C3%BCri%20Tamm").body("1");
    let requests = [
        binary("X-Road-Room-Key"),
        binary("ce-subject"),
        binary("ce-partitionkey").header("X-Road-Room-Key", "someone-else"),
        world.publish_request(ROOM).header("Content-Type", "application/cloudevents+json").body(event.to_string()),
    ];
    let mut receipts = Vec::new();
    for request in requests {
        receipts.push(request.send().await.expect(200).json());
    }
    publish_about(&world, "J%C3%BCri", "1").await;
    assert_eq!(ids(&erase(&world, &["--key", "Jüri Tamm"]).await), column(&receipts, "id"));
}

#[tokio::test]
async fn a_message_is_erased_while_its_archive_is_away_and_the_archive_once_it_is_back() {
    let mut scene = Scene::new(|world| world.set("log.seal-interval", "20ms")).await;
    let late = scene.members[0].open(json!({ "name": "late" })).await;
    let receipt = publish_about(&scene.world, "anna-key", "\"still waiting\"").await;
    let archives = scene.archive().await;
    let away: Vec<_> = archives.iter().map(|file| fs::read(file).unwrap()).collect();
    archives.iter().for_each(|file| fs::remove_file(file).unwrap());

    let erased = erase(&scene.world, &["--key", "anna-key"]).await;
    assert_eq!(ids(&erased), json!([receipt["id"]]));
    assert!(erased["beyond_reach"].to_string().contains("until their archive is back"), "{erased}");
    assert!(entries(&late.pull().await).is_empty());

    let all_text = || archives.iter().map(|file| database::archive_text(file)).collect::<String>();
    // The second time, an older copy takes the place of a file that was erased already.
    for _ in 0..2 {
        scene.world.server.stop().await;
        archives.iter().zip(&away).for_each(|(file, bytes)| fs::write(file, bytes).unwrap());
        assert!(all_text().contains("anna-key"));
        scene.world.start().await;
        eventually("the archive has lost the key", async || !all_text().contains("anna-key")).await;
        assert!(all_text().contains("neighbour-1"));
    }
    scene.verify_log().await.expect_success();
}

#[tokio::test]
async fn an_expired_message_is_found_by_key_without_reading_other_records() {
    let (world, _) = World::direct(|world| world.set_room(ROOM, "retention", "100ms")).await;
    let receipt = publish_about(&world, "anna-key", "1").await;
    publish_about(&world, "boris-key", "2").await;
    eventually("both have expired", async || world.rows("messages") == 0).await;
    // A scan of the log would stop at this one.
    world.replace_in("records", "erasable", "boris-key", "\"");

    assert_eq!(ids(&erase(&world, &["--key", "anna-key"]).await), json!([receipt["id"]]));
    assert_eq!(world.rows_with("records", "erasable", "anna-key"), 0);
    assert_eq!(world.rows("message_keys"), 1);
}

#[tokio::test]
async fn the_others_in_a_batch_keep_the_proof_of_their_signature_until_the_last_is_erased() {
    for is_archived in [false, true] {
        let mut scene = Scene::new(|_| {}).await;
        let neighbour = scene.world.server.log(&["--kind", "publish"]).await[0]["message_id"].take();
        if is_archived {
            scene.archive().await;
        }
        erase(&scene.world, &["--message", &scene.message]).await;
        let own = crate::evidence::unzip(&scene.export(&[]).await);
        let own: Value = serde_json::from_slice(&own[0].1).unwrap();
        assert!(own["records"].as_array().unwrap().iter().all(|record| record["erasable"].is_null()), "{own}");

        scene.message = text(&neighbour).into();
        let story = scene.verify(&scene.export(&[]).await, &[]).await.expect_success().stdout;
        assert!(story.matches("accepted it").count() == 3 && !story.contains("by the log alone"), "{story}");

        erase(&scene.world, &["--key", "neighbour-1"]).await;
        erase(&scene.world, &["--key", "neighbour-3"]).await;
        let attempts = scene.world.server.log(&["--kind", "attempt"]).await;
        assert!(!attempts.is_empty() && attempts.iter().all(|attempt| attempt["erasable"].is_null()), "{attempts:?}");
        scene.verify_log().await.expect_success();
    }
}

#[tokio::test]
async fn a_publishers_retry_does_not_bring_an_erased_message_back() {
    let (world, _) = World::direct(|_| {}).await;
    let publish = || world.publish_request(ROOM).header("Idempotency-Key", "k").header("X-Road-Room-Key", "anna");
    publish().body("a birth").send().await.expect(200);
    erase(&world, &["--key", "anna"]).await;
    let refused = publish().body("a birth").send().await.expect_error(409, "Client.IdempotencyKeyReused");
    assert!(refused.text().contains("do not send it again"), "{}", refused.text());
    assert_eq!(world.rows("bodies"), 0);
}

#[tokio::test]
async fn a_repeated_bulk_publish_is_told_every_entry_that_was_erased() {
    let (world, _) = World::direct(|_| {}).await;
    let entries = ["anna", "boris", "carl"].into_iter().chain(["boris"; 300]);
    let entries: Vec<_> = entries.map(|key| json!({ "key": key, "json": 1 })).collect();
    let publish = || {
        let request = world.bulk_request(ROOM);
        request.header("Idempotency-Key", "k").json(&json!({ "messages": entries }))
    };
    publish().send().await.expect(200);
    erase(&world, &["--key", "boris"]).await;
    world.server.run(&["withdraw", "--room", ROOM, "--sequences", "3", "--yes"]).await.expect_success();
    let refusal = publish().send().await.expect(409).json();
    assert_eq!(refusal["entries"], json!(Vec::from_iter(1..303)));
    assert!(text(&refusal["message"]).contains("301 more"), "{refusal}");
}

#[tokio::test]
async fn an_erased_key_is_refused_with_other_bytes_too_until_the_message_would_have_expired() {
    let (mut world, _) = World::direct(|_| {}).await;
    let backup = world.folder().join("backup.db").display().to_string();
    world.server.run(&["backup", &backup]).await.expect_success();
    let publish = async |world: &World, body: &str| {
        let request = world.publish_request(ROOM).header("Idempotency-Key", "k").header("X-Road-Room-Key", "anna");
        request.body(body).send().await
    };
    publish(&world, "a birth").await.expect(200);
    erase(&world, &["--key", "anna"]).await;
    publish(&world, "a birth\n").await.expect(409);

    world.server.stop().await;
    world.server.run(&["restore", &backup]).await.expect_success();
    world.start().await;
    world.server.run(&["release"]).await.expect_success();
    publish(&world, "a birth\n").await.expect(409);

    world.set_room(ROOM, "retention", "100ms");
    world.reload().await;
    eventually("the key is free", async || publish(&world, "a death").await.status == 200).await;
}

#[tokio::test]
async fn erasing_a_reply_leaves_its_call_delivered() {
    let (world, provider) =
        World::direct(|world| world.set_client(ROOM, "may-call", vec![format!("{BENEFITS}/inbox")])).await;
    let request = |method, path: &str| world.publisher(ROOM).request(method, path).header("X-Road-Client", ROOM);
    let call = request("POST", &format!("/r1/{}", provider.service)).header("Prefer", "respond-async");
    let location = call.body("pay").send().await.expect(202).header("location").unwrap().to_owned();
    request("GET", &format!("{location}?wait=25")).send().await.expect(200);

    let reply = world.server.log(&["--kind", "publish"]).await.pop().unwrap();
    assert_eq!(reply["channel"], "replies");
    erase(&world, &["--message", text(&reply["message_id"])]).await;
    request("GET", &location).send().await.expect(410);
    assert_eq!(request("GET", &format!("{location}/status")).send().await.expect(200).json()["state"], "delivered");
}
