//! A restore does not unsend a message, so whoever got it after the backup is still told of its withdrawal.

use serde_json::{Value, json};

use super::{
    release::{back_up, restore},
    row::{SPLIT, Scene, THIRD},
};
use crate::{snapshots::as_owner, support::*};

async fn publish(world: &World, body: &str) -> String {
    let request = world.publish_request(ROOM).header("Idempotency-Key", body);
    text(&request.body(body).send().await.expect(200).json()["id"]).into()
}

async fn withdraw(world: &World, id: &str) -> String {
    world.server.run(&["withdraw", id, "--yes"]).await.expect_success().stdout
}

/// The kind and the id of all that waits.
pub async fn take_all(subscription: &Subscription) -> Vec<(String, String)> {
    let mut taken = Vec::new();
    loop {
        let batch = subscription.pull().await;
        let Some(entries) = batch["messages"].as_array().filter(|entries| !entries.is_empty()) else { return taken };
        taken.extend(entries.iter().map(|entry| (text(&entry["kind"]).into(), text(&entry["id"]).into())));
        subscription.ack(&batch).await;
    }
}

async fn shown(world: &World, id: &str) -> Value {
    let shown = world.server.run(&["messages", "show", id, "--json"]).await.expect_success().stdout;
    shown.parse::<Value>().unwrap()["deliveries"][0].clone()
}

async fn proof_of(world: &World, id: &str) -> String {
    let [zip, signer] = [id, "trusted.crt"].map(|name| world.folder().join(name));
    world.server.run(&["log", "export", "--message", id, "--out", zip.to_str().unwrap()]).await.expect_success();
    std::fs::write(&signer, world.signer(OWNER).certificate_pem()).unwrap();
    let mut verify = std::process::Command::new(server::BINARY);
    server::Output::of(verify.arg("verify").arg(&zip).arg("--trust").arg(&signer)).await.expect_success().stdout
}

#[tokio::test]
async fn a_recall_that_was_still_owed_is_sent() {
    let (mut world, member) = World::direct(|_| {}).await;
    let subscription = member.open(json!({ "name": "n", "recalls": true })).await;
    let before = publish(&world, "before").await;
    let backup = back_up(&world, "backup.db").await;
    let after = publish(&world, "after").await;
    assert_eq!(take_all(&subscription).await.len(), 2);
    withdraw(&world, &before).await;
    withdraw(&world, &after).await;

    restore(&mut world, &backup).await;
    world.start().await;
    let new = publish(&world, "new").await;
    world.server.run(&["release"]).await.expect_success();
    let expected = [("recall", &before), ("recall", &after), ("message", &new)];
    assert_eq!(take_all(&subscription).await, expected.map(|(kind, id)| (kind.into(), id.clone())));
    world.admin("POST", "/api/v1/seal").send().await.expect(200);
    for id in [&before, &after] {
        let delivery = shown(&world, id).await;
        assert_eq!((text(&delivery["state"]), &delivery["attempts"]), ("delivered", &json!(1)), "{delivery}");
        let proof = proof_of(&world, id).await;
        assert!(proof.contains("its recall"), "{proof}");
    }
    world.publish_request(ROOM).header("Idempotency-Key", "after").body("after").send().await.expect(409);
    world.server.run(&["log", "verify"]).await.expect_success();
}

#[tokio::test]
async fn a_message_that_came_again_under_another_number_is_recalled_from_those_who_got_it_before() {
    let (mut world, member) = World::direct(|_| {}).await;
    let subscription = member.open(json!({ "name": "n", "recalls": true })).await;
    let backup = back_up(&world, "backup.db").await;
    let id = publish(&world, "wrong").await;
    assert_eq!(take_all(&subscription).await.len(), 1);

    restore(&mut world, &backup).await;
    world.start().await;
    let new = publish(&world, "new").await;
    assert_eq!(shown(&world, &new).await["attempts"], 0);
    let unknown = world.server.run(&["messages", "show", &id]).await.stderr;
    assert!(unknown.contains("came after the backup"), "{unknown}");
    assert_eq!(publish(&world, "wrong").await, id);
    assert!(withdraw(&world, &id).await.contains(&member.id));
    world.server.run(&["release"]).await.expect_success();
    assert_eq!(take_all(&subscription).await, [("recall".into(), id), ("message".into(), new)]);
}

#[tokio::test]
async fn a_withdrawal_just_after_a_restore_is_followed_by_its_recall_once_the_replaced_database_is_read() {
    let (mut world, member) = World::direct(|_| {}).await;
    let subscription = member.open(json!({ "name": "n", "recalls": true })).await;
    let id = publish(&world, "wrong").await;
    let backup = back_up(&world, "backup.db").await;
    take_all(&subscription).await;
    restore(&mut world, &backup).await;
    world.start().await;
    withdraw(&world, &id).await;

    // As if the withdrawal had come first, and found no recipient.
    world.server.stop().await;
    world.sql("DELETE FROM recalls");
    world.sql("UPDATE restores SET is_extracted = NULL");
    world.start().await;
    world.server.run(&["release"]).await.expect_success();
    eventually("a recall is owed", async || world.rows("recalls") == 1).await;
    assert_eq!(take_all(&subscription).await, [("recall".into(), id)]);
}

#[tokio::test]
async fn a_message_that_the_restore_took_away_can_be_withdrawn_even_if_it_was_erased() {
    let (mut world, member) = World::direct(|_| {}).await;
    let subscription = member.open(json!({ "name": "n", "recalls": true })).await;
    let other = member.open(json!({ "name": "other", "tombstones": true })).await;
    let backup = back_up(&world, "backup.db").await;
    let ids = [publish(&world, "erased").await, publish(&world, "wrong").await];
    take_all(&subscription).await;
    world.server.run(&["erase", "--message", &ids[0], "--yes"]).await.expect_success();

    restore(&mut world, &backup).await;
    world.start().await;
    assert!(withdraw(&world, &ids[0]).await.contains(&member.id));
    as_owner(&world, "DELETE", &format!("messages/{}", ids[1])).send().await.expect(200);
    world.publish_request(ROOM).header("Idempotency-Key", "wrong").body("wrong").send().await.expect(409);
    world.server.run(&["release"]).await.expect_success();
    assert_eq!(take_all(&subscription).await, ids.map(|id| ("recall".into(), id)));
    // Nothing says any more who might have seen them.
    assert_eq!(take_all(&other).await, []);
}

#[tokio::test]
async fn one_who_subscribed_after_the_backup_gets_its_recalls_whenever_it_subscribes_again() {
    let (mut world, member) = World::direct(|_| {}).await;
    let backup = back_up(&world, "backup.db").await;
    let options = json!({ "name": "n", "recalls": true });
    let subscription = member.open(options.clone()).await;
    let ids = [publish(&world, "early").await, publish(&world, "late").await];
    take_all(&subscription).await;
    withdraw(&world, &ids[0]).await;

    for _ in 0..2 {
        restore(&mut world, &backup).await;
        world.start().await;
    }
    withdraw(&world, &ids[1]).await;
    world.server.run(&["release"]).await.expect_success();
    assert_eq!(take_all(&member.open(json!({ "name": "new", "recalls": true })).await).await, []);
    assert_eq!(take_all(&member.open(options).await).await, ids.map(|id| ("recall".into(), id)));
}

#[tokio::test]
async fn what_bridges_had_made_of_a_message_before_the_restore_is_recalled_with_it() {
    const AGGREGATE: &str = "aggregate = { count = 2, wait = '1h' }";
    // With the index of the one message in the last room that has Boris in it.
    for (transforms, index) in [(["", ""], 1), ([AGGREGATE, ""], 0), ([AGGREGATE, SPLIT], 1)] {
        let mut scene = Scene::new(&transforms).await;
        let mut member = scene.world.direct_member(TAX);
        scene.world.reload().await;
        member.room = THIRD.into();
        let subscription = member.open(json!({ "name": "n", "recalls": true })).await;
        let backup = back_up(&scene.world, "later.db").await;
        scene.publish(&[("anna", 1)]).await;
        let boris = publish(&scene.world, "2").await;
        scene.watcher.wait_for(index + 1).await;
        let received = take_all(&subscription).await;

        restore(&mut scene.world, &backup).await;
        scene.world.start().await;
        assert_eq!(publish(&scene.world, "2").await, boris);
        assert!(withdraw(&scene.world, &boris).await.contains(TAX), "{transforms:?}");
        scene.run(&["release"]).await;
        assert_eq!(take_all(&subscription).await, [("recall".into(), received[index].1.clone())], "{transforms:?}");
    }
}

#[tokio::test]
async fn an_aggregate_that_is_withdrawn_after_the_restore_does_not_come_back_regrouped() {
    let mut scene = Scene::new(&["aggregate = { count = 2, wait = '1h' }"]).await;
    scene.publish(&[("anna", 1), ("boris", 2)]).await;
    scene.watcher.wait_for(1).await;
    let aggregate = text(&scene.watcher.messages[0]["id"]).to_owned();

    restore(&mut scene.world, &scene.backup).await;
    scene.world.start().await;
    scene.watcher.messages.clear();
    scene.publish(&[("carl", 3), ("anna", 1), ("boris", 2), ("dora", 4)]).await;
    withdraw(&scene.world, &aggregate).await;
    scene.run(&["release"]).await;
    let bodies = scene.bodies().await.concat();
    assert_eq!(String::from_iter(bodies.matches(char::is_numeric)), "34", "{bodies}");
}

#[tokio::test]
async fn a_publisher_is_not_told_that_its_message_is_unknown_while_the_replaced_database_is_unread() {
    let (mut world, _) = World::direct(|_| {}).await;
    let backup = back_up(&world, "backup.db").await;
    restore(&mut world, &backup).await;
    world.start().await;
    let delete = || as_owner(&world, "DELETE", "messages/0193f0c2-7e1a-7c3b-8f4e-2b6d9a1c5e70").send();
    eventually("it has been read", async || world.rows("restores WHERE is_extracted = 1") == 1).await;
    delete().await.expect(404);
    world.sql("UPDATE restores SET is_extracted = NULL");
    delete().await.expect(503);
}

#[tokio::test]
async fn an_aggregate_that_lost_a_member_to_an_erasure_is_recalled_with_any_member_and_its_rest_follows() {
    for (withdrawn, is_restored, rest) in [("2", false, "[1,3]"), ("3", false, "[1]"), ("2", true, "[1,3]")] {
        let mut scene = Scene::new(&["aggregate = { count = 3, wait = '1h' }"]).await;
        let member = scene.world.direct_member(TAX).in_room(bridge::COPY);
        scene.world.reload().await;
        let subscription = member.open(json!({ "name": "n", "recalls": true })).await;
        scene.publish(&[("anna", 1), ("boris", 2), ("carl", 3)]).await;
        scene.world.until_bridges_idle().await;
        let (_, aggregate) = take_all(&subscription).await.remove(0);
        scene.backup = back_up(&scene.world, "later.db").await;

        scene.run(&["erase", "--key", "boris"]).await;
        scene.run(&["withdraw", "--room", ROOM, "--sequences", withdrawn]).await;
        if is_restored {
            scene.restore(&["aggregate = { count = 3, wait = '1h' }"]).await;
        }
        assert_eq!(scene.bodies().await, [rest]);
        let rest = text(&scene.watcher.messages[0]["id"]).to_owned();
        assert_eq!(take_all(&subscription).await, [("recall".into(), aggregate), ("message".into(), rest.clone())]);
        assert_eq!(text(&shown(&scene.world, &rest).await["state"]), "delivered");
    }
}

#[tokio::test]
async fn an_expired_aggregate_that_was_recalled_for_one_member_keeps_the_others_through_a_restore() {
    let transforms = ["aggregate = { count = 2, wait = '1h' }", SPLIT];
    let mut scene = Scene::new(&transforms).await;
    let member = scene.world.direct_member(TAX).in_room(bridge::COPY);
    scene.world.reload().await;
    let subscription = member.open(json!({ "name": "n", "recalls": true })).await;
    scene.publish(&[("anna", 1), ("boris", 2)]).await;
    scene.world.until_bridges_idle().await;
    take_all(&subscription).await;
    scene.world.set_room(bridge::COPY, "retention", "100ms");
    scene.world.reload().await;
    eventually("the aggregate expires", async || scene.world.rows("expired_messages") == 1).await;
    scene.backup = back_up(&scene.world, "later.db").await;

    scene.run(&["withdraw", "--room", ROOM, "--sequences", "1"]).await;
    scene.restore(&transforms).await;
    assert_eq!(scene.bodies().await, ["2"]);
}
