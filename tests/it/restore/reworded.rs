//! After a restore, a register may publish a change again in other bytes. That must not bring back what was removed.

use serde_json::{Value, json};

use super::{
    release::restore,
    row::{BATCH, SPLIT, Scene, THIRD},
};
use crate::support::{bridge::COPY, *};

fn change(scene: &Scene, idempotency_key: &str, body: &str) -> Request {
    scene.world.publish_request(ROOM).header("Idempotency-Key", idempotency_key).body(body)
}

#[tokio::test]
async fn only_the_same_bytes_are_taken_of_a_batch_that_lost_a_person_in_a_later_room() {
    for transforms in [["", ""], [SPLIT, ""], ["aggregate = { count = 1 }", SPLIT]] {
        let mut scene = Scene::new(&transforms).await;
        let batch = json!([event_about("anna"), event_about("boris")]);
        let publish = |scene: &Scene, body: String| change(scene, "batch", &body).header("Content-Type", BATCH);
        publish(&scene, batch.to_string()).send().await.expect(200);
        assert!(scene.bodies().await.concat().contains("anna"));
        scene.run(&["erase", "--key", "anna", "--room", THIRD]).await;

        scene.restore(&transforms).await;
        let refusal = publish(&scene, format!("{batch:#}")).send().await.expect(409).json();
        assert!(text(&refusal["message"]).contains("exactly the same"), "{refusal}");
        publish(&scene, batch.to_string()).send().await.expect(200);
        let bodies = scene.bodies().await.concat();
        assert!(bodies.contains("boris") && !bodies.contains("anna"), "{transforms:?}: {bodies}");
    }
}

#[tokio::test]
async fn a_withdrawn_message_does_not_come_back_in_other_bytes() {
    for (room, advice) in [(ROOM, "do not send it again"), (COPY, "exactly the same")] {
        let mut scene = Scene::new(&[""]).await;
        change(&scene, "wrong", "[1]").send().await.expect(200);
        scene.watcher.wait_for(1).await;
        scene.run(&["withdraw", "--room", room, "--sequences", "1"]).await;

        scene.restore(&[""]).await;
        let refusal = change(&scene, "wrong", "[ 1 ]").send().await.expect(409).json();
        assert!(text(&refusal["message"]).contains(advice), "{refusal}");
    }
}

#[tokio::test]
async fn the_other_members_of_an_aggregate_may_come_in_other_bytes() {
    let transforms = ["aggregate = { count = 2, wait = '1h' }", SPLIT];
    let removals = [["erase", "--key", "anna", "--room", COPY], ["withdraw", "--sequences", "1", "--room", THIRD]];
    for removal in removals {
        let mut scene = Scene::new(&transforms).await;
        scene.publish(&[("anna", 1), ("boris", 2)]).await;
        scene.watcher.wait_for(2).await;
        scene.run(&removal).await;

        scene.restore(&transforms).await;
        change(&scene, "2", "2.0").send().await.expect(200);
        change(&scene, "1", "1.0").send().await.expect(409);
    }
}

#[tokio::test]
async fn the_key_of_a_withdrawn_message_is_free_once_that_has_expired() {
    let mut scene = Scene::new(&[""]).await;
    change(&scene, "daily", "1").send().await.expect(200);
    scene.watcher.wait_for(1).await;
    scene.run(&["withdraw", "--room", ROOM, "--sequences", "1"]).await;
    scene.world.set_room(ROOM, "retention", "100ms");
    scene.world.reload().await;
    eventually("only the copy is left", async || scene.world.rows("messages") == 1).await;

    scene.world.set_room(ROOM, "retention", "7d");
    scene.world.reload().await;
    change(&scene, "daily", "2").send().await.expect(200);
}

#[tokio::test]
async fn the_rest_of_a_bulk_publish_is_the_same_messages_again() {
    let mut scene = Scene::new(&[""]).await;
    let entry = |key| json!({ "key": key, "json": key });
    let publish = |scene: &Scene, entries: [Value; 4]| {
        scene.world.bulk_request(ROOM).header("Idempotency-Key", "k").json(&json!({ "messages": entries })).send()
    };
    let all = ["anna", "boris", "carl", "dora"].map(entry);
    let first = publish(&scene, all.clone()).await.expect(200).json();
    scene.watcher.wait_for(4).await;
    scene.run(&["erase", "--key", "anna"]).await;
    scene.run(&["erase", "--key", "boris", "--room", COPY]).await;
    scene.run(&["erase", "--key", "carl"]).await;

    scene.restore(&[""]).await;
    let refusal = publish(&scene, all).await.expect(409).json();
    assert!(text(&refusal["message"]).contains(r#""omitted""#), "{refusal}");
    let omitted = json!("omitted");
    let one_short = [omitted.clone(), entry("boris"), entry("carl"), entry("dora")];
    assert_eq!(publish(&scene, one_short).await.expect(409).json()["entry"], 2);
    let again = publish(&scene, [omitted.clone(), entry("boris"), omitted, entry("dora")]).await.expect(200).json();
    assert_eq!([&again["messages"][2], &again["messages"][3]["id"]], [&Value::Null, &first["messages"][3]["id"]]);
    assert_eq!(scene.bodies().await, [r#""dora""#]);
}

#[tokio::test]
async fn release_asks_first_if_a_removed_person_has_come_again_under_a_new_key() {
    let mut scene = Scene::new(&[SPLIT]).await;
    let publish = |scene: &Scene, idempotency_key, people: &[&str]| {
        let batch = Value::from_iter(people.iter().map(|person| event_about(person)));
        change(scene, idempotency_key, &batch.to_string()).header("Content-Type", BATCH).send()
    };
    publish(&scene, "batch", &["anna", "boris", "carl"]).await.expect(200);
    publish(&scene, "other", &["dora"]).await.expect(200);
    scene.watcher.wait_for(4).await;
    scene.run(&["erase", "--key", "boris"]).await;
    scene.run(&["erase", "--key", "carl", "--room", COPY]).await;
    scene.run(&["erase", "--key", "dora", "--room", COPY]).await;

    restore(&mut scene.world, &scene.backup).await;
    scene.world.start().await;
    let warning =
        async || scene.world.admin("GET", "/api/v1/release").send().await.expect(200).json()["warning"].clone();
    publish(&scene, "other", &["dora"]).await.expect(200);
    publish(&scene, "only a bystander", &["anna"]).await.expect(200);
    assert_eq!(warning().await, Value::Null);

    let rest = publish(&scene, "the rest", &["anna", "carl"]).await.expect(200).json();
    let refusal = scene.world.server.run(&["release"]).await.stderr;
    assert!(refusal.contains(text(&rest["id"])), "{refusal}");
    let too_early = scene.world.server.run(&["erase", "--key", "carl", "--room", COPY, "--yes"]).await.stderr;
    assert!(too_early.contains("held bridges"), "{too_early}");
    scene.run(&["erase", "--key", "carl"]).await;
    assert_eq!(warning().await, Value::Null);
}
