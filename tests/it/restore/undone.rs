//! Removing a message that a restore took away, after bridges have put its content into other messages.

use serde_json::json;

use super::{
    recalls::take_all,
    release::{back_up, restore},
    row::{ROOMS, SPLIT, Scene, THIRD},
};
use crate::{
    snapshots::as_owner,
    support::{bridge::COPY, *},
};

const IN_TWOS: &str = "aggregate = { count = 2, wait = '1h' }";
const JSON: &str = "application/json";

/// The second room had `[1,2]` and `[3,4]`. After a restore it has `[5,1]`, `[2,3]` and `[4,6]`.
struct Regrouped {
    scene: Scene,
    /// In the last room, which has received all that there is.
    subscription: Subscription,
    /// The ids in the second room.
    old_aggregates: Vec<String>,
    new_aggregates: Vec<String>,
    /// The ids in the last room.
    before: Vec<String>,
    after: Vec<String>,
}

async fn take_ids(subscription: &Subscription) -> Vec<String> {
    take_all(subscription).await.into_iter().map(|(_, id)| id).collect()
}

impl Regrouped {
    async fn new(transforms: &[&str]) -> Self {
        let mut scene = Scene::new(transforms).await;
        let member = scene.world.direct_member(TAX);
        scene.world.reload().await;
        let second = member.in_room(COPY).open(json!({ "name": "second" })).await;
        let last = member.in_room(ROOMS[transforms.len()]);
        let subscription = last.open(json!({ "name": "last", "recalls": true })).await;
        scene.backup = back_up(&scene.world, "later.db").await;
        scene.publish(&[("anna", 1), ("boris", 2), ("carl", 3), ("dora", 4)]).await;
        scene.world.until_bridges_idle().await;
        let (old_aggregates, before) = (take_ids(&second).await, take_ids(&subscription).await);

        scene.restore(transforms).await;
        scene.publish(&[("emil", 5), ("anna", 1), ("boris", 2), ("carl", 3), ("dora", 4), ("frida", 6)]).await;
        scene.world.until_bridges_idle().await;
        let (new_aggregates, after) = (take_ids(&second).await, take_ids(&subscription).await);
        Self { scene, subscription, old_aggregates, new_aggregates, before, after }
    }

    /// Those that the last room still has.
    async fn numbers(&mut self) -> String {
        self.scene.bodies().await.concat().matches(char::is_numeric).collect()
    }

    async fn assert_recalled(&self, before: &[usize], after: &[usize]) {
        let taken = take_all(&self.subscription).await.into_iter();
        let mut recalled: Vec<_> = taken.filter(|(kind, _)| kind == "recall").map(|(_, id)| id).collect();
        let before = before.iter().map(|at| self.before[*at].clone());
        let mut expected: Vec<_> = before.chain(after.iter().map(|at| self.after[*at].clone())).collect();
        recalled.sort();
        expected.sort();
        assert_eq!(recalled, expected);
    }
}

#[tokio::test]
async fn the_members_of_a_withdrawn_aggregate_leave_those_that_hold_them_now() {
    let cases: [(&[&str], &[usize], &[usize]); 3] =
        [(&[IN_TWOS], &[0], &[0, 1]), (&[IN_TWOS, ""], &[0], &[0, 1]), (&[IN_TWOS, SPLIT], &[0, 1], &[1, 2])];
    for (transforms, before, after) in cases {
        let mut it = Regrouped::new(transforms).await;
        it.scene.run(&["withdraw", &it.old_aggregates[0]]).await;
        assert_eq!(it.numbers().await, "5346", "{transforms:?}");
        it.assert_recalled(before, after).await;
    }
}

#[tokio::test]
async fn the_members_of_an_erased_aggregate_leave_those_that_hold_them_now() {
    let mut it = Regrouped::new(&[IN_TWOS, "aggregate = { count = 1 }"]).await;
    let erase = ["erase", "--message", &it.old_aggregates[0].clone(), "--room", COPY, "--json"];
    for flag in ["--dry-run", "--yes"] {
        let report = it.scene.world.server.run(&[&erase[..], &[flag]].concat()).await.expect_success().stdout;
        let report: serde_json::Value = report.parse().unwrap();
        let messages = report["messages"].as_array().unwrap();
        let old = messages.iter().find(|message| message["id"] == it.old_aggregates[0]).unwrap();
        assert_eq!((messages.len(), &old["recipients"][TAX]), (5, &json!(true)), "{report}");
        assert!(report["beyond_reach"].to_string().contains("the messages from which a bridge made"), "{report}");
    }
    assert_eq!(it.numbers().await, "5346");
    it.assert_recalled(&[], &[]).await;
    it.scene.world.server.run(&["log", "verify"]).await.expect_success();
}

#[tokio::test]
async fn a_new_aggregate_is_recalled_with_the_old_ones_that_had_its_members() {
    let cases: [(&[&str], &[usize], &[usize]); 2] = [(&[IN_TWOS], &[0], &[0]), (&[IN_TWOS, SPLIT], &[0], &[0, 1])];
    for (transforms, before, after) in cases {
        let mut it = Regrouped::new(transforms).await;
        it.scene.run(&["withdraw", &it.new_aggregates[0]]).await;
        assert_eq!(it.numbers().await, "2346", "{transforms:?}");
        it.assert_recalled(before, after).await;
    }
}

#[tokio::test]
async fn such_a_removal_holds_through_another_restore_and_takes_no_more() {
    for removal in [&["withdraw"][..], &["erase", "--message"]] {
        let mut it = Regrouped::new(&[IN_TWOS]).await;
        it.scene.backup = back_up(&it.scene.world, "latest.db").await;
        it.scene.run(&[removal, &[&it.old_aggregates[0]]].concat()).await;
        // This recalls the other old aggregate, whose first member must stay.
        it.scene.run(&["withdraw", "--room", ROOM, "--sequences", "5"]).await;
        it.scene.restore(&[IN_TWOS]).await;
        assert_eq!(it.numbers().await, "536", "{removal:?}");
    }
}

#[tokio::test]
async fn an_aggregate_that_was_recalled_for_one_member_can_still_be_withdrawn_whole() {
    let mut it = Regrouped::new(&[IN_TWOS]).await;
    it.scene.run(&["withdraw", "--room", ROOM, "--sequences", "2"]).await;
    it.scene.run(&["withdraw", &it.old_aggregates[0]]).await;
    assert_eq!(it.numbers().await, "5346");
}

#[tokio::test]
async fn a_part_whose_whole_has_come_again_unsplit_is_refused_until_that_is_removed() {
    let mut scene = Scene::new(&[SPLIT]).await;
    scene.publish_as(JSON, "[1,2]").await;
    let part = text(&scene.watcher.wait_for(2).await[0]["id"]).to_owned();
    scene.restore(&[""]).await;
    scene.publish_as(JSON, "[1,2]").await;
    let whole = text(&scene.watcher.wait_for(1).await[0]["id"]).to_owned();

    for removal in [&["withdraw"][..], &["erase", "--message"]] {
        let refusal = scene.world.server.run(&[removal, &[&part, "--yes"]].concat()).await.stderr;
        assert!(refusal.contains(&format!("may now be in {whole}")), "{refusal}");
    }
    scene.run(&["withdraw", &whole]).await;
    scene.run(&["erase", "--message", &part]).await;
}

#[tokio::test]
async fn a_copy_that_has_come_again_in_parts_is_withdrawn_with_them() {
    let mut scene = Scene::new(&[""]).await;
    scene.publish_as(JSON, "[1,2]").await;
    let copy = text(&scene.watcher.wait_for(1).await[0]["id"]).to_owned();
    scene.restore(&[SPLIT]).await;
    scene.publish_as(JSON, "[1,2]").await;
    scene.publish_as(JSON, "[3]").await;
    scene.world.until_bridges_idle().await;
    scene.run(&["withdraw", &copy]).await;
    assert_eq!(scene.bodies().await, ["3"]);
}

#[tokio::test]
async fn a_message_that_is_removed_before_it_comes_again_stays_out_in_any_bytes() {
    let (mut world, _) = World::direct(|_| {}).await;
    let backup = back_up(&world, "backup.db").await;
    let send =
        |world: &World, key: &str, body: &str| world.publish_request(ROOM).header("Idempotency-Key", key).body(body);
    let erased = send(&world, "erased", "1").send().await.expect(200).json();
    let withdrawn = send(&world, "withdrawn", "1").send().await.expect(200).json();

    restore(&mut world, &backup).await;
    world.start().await;
    world.server.run(&["erase", "--message", text(&erased["id"]), "--yes"]).await.expect_success();
    as_owner(&world, "DELETE", &format!("messages/{}", text(&withdrawn["id"]))).send().await.expect(200);
    for (key, body) in [("erased", "1"), ("erased", "1 "), ("withdrawn", "1"), ("withdrawn", "1 ")] {
        send(&world, key, body).send().await.expect(409);
    }
}

#[tokio::test]
async fn an_expired_part_is_not_recalled_for_another_member_of_its_aggregate() {
    let mut scene = Scene::new(&[IN_TWOS, SPLIT]).await;
    let member = scene.world.direct_member(TAX).in_room(THIRD);
    scene.world.reload().await;
    let subscription = member.open(json!({ "name": "n", "recalls": true })).await;
    scene.publish(&[("anna", 1), ("boris", 2)]).await;
    scene.watcher.wait_for(2).await;
    let parts = take_ids(&subscription).await;
    scene.world.set_room(THIRD, "retention", "100ms");
    scene.world.reload().await;
    eventually("the parts expire", async || scene.world.rows("expired_messages") == 2).await;

    scene.run(&["withdraw", "--room", ROOM, "--sequences", "1"]).await;
    assert_eq!(take_all(&subscription).await, [("recall".into(), parts[0].clone())]);
}
