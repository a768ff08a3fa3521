//! After a restore, a register may publish a change again in other bytes. That must not bring back what was removed.

use serde_json::json;

use super::row::{BATCH, SPLIT, Scene, THIRD};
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
