//! After a restore, bridges may split messages otherwise. What was removed further on stays out, and takes nothing
//! with it in silence.

use serde_json::json;

use super::row::{BATCH, ROOMS, SPLIT, Scene, THIRD};
use crate::support::{bridge::COPY, *};

const JSON: &str = "application/json";
const ALONE: &str = "aggregate = { count = 1 }";
const INSEPARABLE: &str = "a part of it was erased or withdrawn";

fn batch_about(people: &[&str]) -> String {
    json!(people.iter().map(|person| event_about(person)).collect::<Vec<_>>()).to_string()
}

#[tokio::test]
async fn a_batch_that_is_no_longer_split_arrives_without_the_erased_person() {
    for (erased, other) in [("anna", "boris"), ("boris", "anna")] {
        for before in [[SPLIT, ""], ["", SPLIT]] {
            let mut scene = Scene::new(&before).await;
            let batch = batch_about(&["anna", "boris"]);
            scene.publish_as(BATCH, &batch).await;
            scene.watcher.wait_for(2).await;
            scene.run(&["erase", "--key", erased, "--room", THIRD]).await;

            scene.restore(&["", ""]).await;
            scene.publish_as(BATCH, &batch).await;
            assert_eq!(scene.bodies().await, [batch_about(&[other])], "{before:?}");
        }
    }
}

#[tokio::test]
async fn what_was_removed_whole_stays_out_once_an_earlier_bridge_splits_it() {
    let mut scene = Scene::new(&["", ""]).await;
    let messages = [(JSON, "[1,2]".to_owned()), (BATCH, batch_about(&["anna", "boris"])), (JSON, "[3]".to_owned())];
    for (content_type, body) in &messages {
        scene.publish_as(content_type, body).await;
    }
    scene.watcher.wait_for(3).await;
    scene.run(&["withdraw", "--room", THIRD, "--sequences", "1"]).await;
    scene.run(&["erase", "--key", "anna", "--room", THIRD]).await;

    scene.restore(&[SPLIT, ""]).await;
    for (content_type, body) in &messages {
        scene.publish_as(content_type, body).await;
    }
    assert_eq!(scene.bodies().await, [event_about("boris").to_string(), "3".into()]);
}

#[tokio::test]
async fn a_message_with_a_withdrawn_part_is_a_dead_letter_until_it_is_split_as_before() {
    let cases = [("1", "", "[3]", "2"), ("2", ALONE, "[[3]]", "1"), ("2", "split.by = 'lines'", "[3]", "1")];
    for (withdrawn, transform, next, other_part) in cases {
        let mut scene = Scene::new(&[SPLIT]).await;
        scene.publish_as(JSON, "[1,\n2]").await;
        scene.watcher.wait_for(2).await;
        scene.run(&["withdraw", "--room", COPY, "--sequences", withdrawn]).await;

        scene.restore(&[transform]).await;
        scene.publish_as(JSON, "[1,\n2]").await;
        scene.publish_as(JSON, "[3]").await;
        assert_eq!(scene.bodies().await, [next], "{transform}");
        assert!(scene.world.until_dead_letters("hop0", 1).await[0].contains(INSEPARABLE));

        scene.connect(&[SPLIT]);
        scene.world.replay_bridge("hop0").await;
        scene.world.until_dead_letters("hop0", 0).await;
        assert_eq!(scene.bodies().await, [next, other_part]);
    }
}

#[tokio::test]
async fn the_other_parts_keep_their_ids_while_the_split_stays_the_same() {
    let mut scene = Scene::new(&[SPLIT]).await;
    let batch = batch_about(&["anna", "boris", "carl"]);
    scene.publish_as(BATCH, &batch).await;
    let before = scene.watcher.wait_for(3).await;
    scene.run(&["erase", "--key", "anna", "--room", COPY]).await;
    scene.run(&["withdraw", "--room", COPY, "--sequences", "2"]).await;

    scene.restore(&[SPLIT]).await;
    scene.publish_as(BATCH, &batch).await;
    scene.bodies().await;
    assert_eq!(column(&scene.watcher.messages, "id"), column(&before[2..], "id"));
}

#[tokio::test]
async fn a_copy_does_not_pass_for_a_repeat_of_the_first_part() {
    let mut scene = Scene::new(&[SPLIT]).await;
    scene.publish_as(JSON, "[1,2]").await;
    let parts = scene.watcher.wait_for(2).await;

    scene.restore(&[""]).await;
    scene.publish_as(JSON, "[1,2]").await;
    assert_ne!(scene.watcher.wait_for(1).await[0]["id"], parts[0]["id"]);
}

#[tokio::test]
async fn a_part_of_a_member_stays_out_however_the_members_were_grouped() {
    let mut scene = Scene::new(&[ALONE, SPLIT, SPLIT]).await;
    let publish = async |scene: &Scene| {
        scene.publish_as(JSON, "[1,2]").await;
        scene.publish_as(JSON, "[3]").await;
    };
    publish(&scene).await;
    scene.watcher.wait_for(3).await;
    scene.run(&["withdraw", "--room", ROOMS[3], "--sequences", "2"]).await;

    for chain in [["aggregate = { count = 2, wait = '1h' }", SPLIT, SPLIT], [SPLIT, "", ""]] {
        scene.restore(&chain).await;
        publish(&scene).await;
        assert_eq!(scene.bodies().await, ["1", "3"], "{chain:?}");
    }
}
