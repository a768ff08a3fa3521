//! After a restore, bridges may group messages otherwise. What was removed from the second room alone stays out of it.

use serde_json::json;

use super::{
    release::back_up,
    row::{BATCH, ROOMS, SPLIT, Scene, THIRD},
};
use crate::support::{bridge::COPY, *};

const IN_TWOS: &str = "aggregate = { count = 2, wait = '1h' }";
const IN_THREES: &str = "aggregate = { count = 3, wait = '1h' }";

const SIX: [(&str, u32); 6] = [("anna", 1), ("boris", 2), ("carl", 3), ("dora", 4), ("emil", 5), ("frida", 6)];

#[tokio::test]
async fn an_erased_member_stays_out_and_the_others_return_however_they_are_grouped() {
    let mut scene = Scene::new(&[IN_THREES]).await;
    scene.publish(&SIX).await;
    scene.watcher.wait_for(2).await;
    scene.run(&["erase", "--key", "boris", "--room", COPY]).await;

    scene.restore(&[IN_TWOS]).await;
    scene.publish(&SIX).await;
    scene.publish(&[("boris", 7), ("gustav", 8)]).await;
    assert_eq!(numbers_in(scene.bodies().await), [1, 3, 4, 5, 6, 7, 8]);

    scene.restore(&[IN_THREES]).await;
    scene.publish(&SIX).await;
    assert_eq!(numbers_in(scene.bodies().await), [1, 3, 4, 5, 6]);
}

#[tokio::test]
async fn the_members_of_a_withdrawn_aggregate_stay_out_but_not_those_beside_a_withdrawn_member() {
    let mut scene = Scene::new(&[IN_THREES]).await;
    scene.publish(&SIX).await;
    scene.watcher.wait_for(2).await;
    scene.run(&["withdraw", "--room", COPY, "--sequences", "1"]).await;
    scene.run(&["withdraw", "--room", ROOM, "--sequences", "5"]).await;

    scene.restore(&[IN_TWOS]).await;
    scene.publish(&[SIX[0], SIX[1], SIX[2], SIX[3], SIX[5], ("gustav", 7)]).await;
    assert_eq!(numbers_in(scene.bodies().await), [4, 6, 7]);
}

#[tokio::test]
async fn an_aggregate_that_lost_a_member_is_not_said_to_be_withdrawn_already() {
    let mut scene = Scene::new(&[IN_THREES]).await;
    scene.publish(&SIX[..3]).await;
    let aggregate = scene.watcher.wait_for(1).await.remove(0);
    scene.run(&["withdraw", "--room", ROOM, "--sequences", "2"]).await;
    let said = scene.world.server.run(&["withdraw", text(&aggregate["id"]), "--yes"]).await.expect_success().stdout;
    assert!(said.starts_with("Withdrew message") && said.contains("Withdrew 1 message(s)."), "{said}");
}

#[tokio::test]
async fn a_person_stays_out_of_the_copies_and_the_parts_of_an_aggregate() {
    for onward in ["", SPLIT, "aggregate = { count = 1 }"] {
        let mut scene = Scene::new(&[IN_THREES, onward]).await;
        scene.publish(&SIX).await;
        assert_eq!(numbers_in(scene.bodies().await), [1, 2, 3, 4, 5, 6]);
        scene.run(&["erase", "--key", "boris", "--room", THIRD]).await;
        for grouping in [IN_TWOS, IN_THREES] {
            scene.restore(&[grouping, onward]).await;
            scene.publish(&SIX).await;
            assert_eq!(numbers_in(scene.bodies().await), [1, 3, 4, 5, 6], "{grouping}, then {onward}");
        }
    }
}

#[tokio::test]
async fn an_aggregate_in_the_backup_loses_only_its_withdrawn_member_though_the_rest_has_expired_since() {
    let mut scene = Scene::new(&[IN_THREES]).await;
    scene.publish(&SIX[..3]).await;
    scene.world.until_bridges_idle().await;
    scene.backup = back_up(&scene.world, "later.db").await;
    scene.run(&["withdraw", "--room", ROOM, "--sequences", "2"]).await;
    assert_eq!(scene.bodies().await, ["[1,3]"]);
    scene.world.set_room(COPY, "retention", "100ms");
    scene.world.reload().await;
    eventually("the aggregate expires", async || scene.world.rows("messages") == 3).await;

    scene.world.set_room(COPY, "retention", "7d");
    scene.restore(&[IN_THREES]).await;
    assert_eq!(scene.bodies().await, ["[1,3]"]);
}

#[tokio::test]
async fn one_event_of_a_batch_that_was_joined_and_split_twice_stays_out_alone() {
    let mut scene = Scene::new(&["aggregate = { count = 1 }", SPLIT, SPLIT]).await;
    let events = ["anna", "boris", "carl"].map(event_about);
    let publish = async |world: &World| {
        for (key, batch) in [("first", &events[..2]), ("second", &events[2..])] {
            let request = world.publish_request(ROOM).header("Content-Type", BATCH);
            request.header("Idempotency-Key", key).body(json!(batch).to_string()).send().await.expect(200);
        }
    };
    publish(&scene.world).await;
    scene.watcher.wait_for(3).await;
    scene.run(&["withdraw", "--room", ROOMS[3], "--sequences", "1"]).await;

    scene.restore(&[IN_TWOS, SPLIT, SPLIT]).await;
    publish(&scene.world).await;
    assert_eq!(scene.bodies().await, [events[1].to_string(), events[2].to_string()]);
}

#[tokio::test]
async fn the_other_people_of_a_copied_batch_of_events_return() {
    let mut scene = Scene::new(&[""]).await;
    let batch = json!([event_about("anna"), event_about("boris")]).to_string();
    scene.publish_as(BATCH, &batch).await;
    scene.watcher.wait_for(1).await;
    scene.run(&["erase", "--key", "anna", "--room", COPY]).await;

    scene.restore(&[""]).await;
    scene.publish_as(BATCH, &batch).await;
    assert_eq!(scene.bodies().await, [json!([event_about("boris")]).to_string()]);
}

fn numbers_in(bodies: Vec<String>) -> Vec<u32> {
    bodies.iter().flat_map(|body| body.split(['[', ',', ']'])).filter_map(|number| number.parse().ok()).collect()
}
