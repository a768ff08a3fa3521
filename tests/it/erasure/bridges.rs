//! What local bridges have made of a message goes with it.

use serde_json::json;

use super::{erase, ids, publish_about, withdraw};
use crate::support::{
    bridge::{COPY, Watcher, room},
    *,
};

const AGGREGATE: &str = "aggregate = { count = 3, wait = '1h' }";

/// The watcher reads the last room, once it is asked to.
async fn chain(transforms: &[&str], prepare: impl FnOnce(&mut World)) -> (World, Watcher) {
    let rooms = [ROOM, COPY, DEATHS, "DEV/GOV/1001/fourth"];
    let (world, member) = World::direct(|world| {
        for (index, transform) in transforms.iter().enumerate() {
            world.add_room(rooms[index + 1], "public");
            world.add_bridge(&format!("hop{index}"), room(rooms[index]), room(rooms[index + 1]), transform);
        }
        prepare(world);
    })
    .await;
    let watcher = member.watch(rooms[transforms.len()]).await;
    (world, watcher)
}

async fn all_bodies(world: &World, watcher: &mut Watcher) -> Vec<String> {
    world.until_bridges_idle().await;
    watcher.read().await.iter().map(|message| text(&message["body"]).to_owned()).collect()
}

fn holds(world: &World, word: &str) -> bool {
    world.rows(&format!("bodies WHERE {} LIKE '%{word}%'", world.as_text("bytes"))) > 0
}

#[tokio::test]
async fn a_withdrawal_crosses_every_local_bridge_and_spares_the_others() {
    let split = "split.by = 'json-array'";
    for (transforms, expected) in [
        (&[""][..], &["[1]", "[3]"][..]),
        (&["", ""], &["[1]", "[3]"]),
        (&[split], &["1", "3"]),
        (&[AGGREGATE], &["[[1],[3]]"]),
        (&[AGGREGATE, ""], &["[[1],[3]]"]),
        (&[AGGREGATE, "aggregate = { count = 1 }"], &["[[[1],[3]]]"]),
        (&["", AGGREGATE], &["[[1],[3]]"]),
    ] {
        let (world, mut watcher) = chain(transforms, |_| {}).await;
        publish_about(&world, "anna", "[1]").await;
        let mistake = publish_about(&world, "boris", r#"["secret",2]"#).await;
        publish_about(&world, "carl", "[3]").await;
        world.until_bridges_idle().await;

        withdraw(&world, &mistake).await.expect(200);
        assert!(!holds(&world, "secret"), "{transforms:?}");
        assert_eq!(all_bodies(&world, &mut watcher).await, expected, "{transforms:?}");
    }
}

#[tokio::test]
async fn each_member_of_an_aggregate_can_be_withdrawn_in_turn() {
    let (world, mut watcher) = chain(&[AGGREGATE, "split.by = 'json-array'"], |_| {}).await;
    let first = publish_about(&world, "anna", "\"secret 1\"").await;
    let second = publish_about(&world, "boris", "\"secret 2\"").await;
    publish_about(&world, "carl", "3").await;
    for receipt in [first, second] {
        world.until_bridges_idle().await;
        withdraw(&world, &receipt).await.expect(200);
    }
    assert!(!holds(&world, "secret"));
    assert_eq!(all_bodies(&world, &mut watcher).await, ["3"]);
}

#[tokio::test]
async fn an_aggregate_that_has_lost_a_member_can_still_be_taken_back_whole_beyond_the_next_bridge() {
    for onward in ["", "split.by = 'json-array'", "aggregate = { count = 1 }"] {
        for is_erasure in [false, true] {
            let (world, mut watcher) = chain(&[AGGREGATE, onward], |_| {}).await;
            for person in ["anna", "boris", "carl"] {
                publish_about(&world, person, "\"secret\"").await;
            }
            world.until_bridges_idle().await;
            erase(&world, &["--key", "anna"]).await;

            let of_rest = format!("messages WHERE channel IN (SELECT id FROM channels WHERE name = '{COPY}')");
            let rest = uuid::Uuid::from_slice(&world.bytes("id", &of_rest)).unwrap().to_string();
            let command = if is_erasure { vec!["erase", "--message", &rest] } else { vec!["withdraw", &rest] };
            world.server.run(&[&command[..], &["--yes"]].concat()).await.expect_success();
            assert_eq!(all_bodies(&world, &mut watcher).await, [""; 0], "{command:?}, then {onward}");
        }
    }
}

#[tokio::test]
async fn the_other_people_of_a_batch_of_events_stay_however_it_is_joined_and_split() {
    let join = "aggregate = { count = 1 }";
    let in_lines = "aggregate = { count = 1, format = 'json-lines' }";
    let split = "split.by = 'json-array'";
    let boris = event_about("boris");
    for (transforms, expected) in [
        (&[join, split][..], json!([boris])),
        (&[join, split, ""], json!([boris])),
        (&[join, split, split], json!(boris)),
        (&[join, join], json!([[[boris]]])),
        (&[join, join, split], json!([[boris]])),
        (&[join, split, join], json!([[boris]])),
        (&[in_lines, "split.by = 'lines'"], json!([boris])),
        (&[in_lines, join], json!([[boris]])),
    ] {
        let (world, mut watcher) = chain(transforms, |_| {}).await;
        world.publish_batch(&["anna", "boris"]).await;
        world.until_bridges_idle().await;

        erase(&world, &["--key", "anna"]).await;
        assert!(!holds(&world, "anna"), "{transforms:?}");
        assert_eq!(all_bodies(&world, &mut watcher).await, [expected.to_string()], "{transforms:?}");
    }
}

#[tokio::test]
async fn a_message_that_has_expired_is_still_withdrawn_beyond_the_bridge() {
    let (mut world, mut watcher) = chain(&[""], |_| {}).await;
    let mistake = publish_about(&world, "anna", "1").await;
    world.until_bridges_idle().await;
    world.set_room(ROOM, "retention", "100ms");
    world.reload().await;
    eventually("only the copy is left", async || world.rows("messages") == 1).await;

    withdraw(&world, &mistake).await.expect(200);
    assert!(all_bodies(&world, &mut watcher).await.is_empty());
    withdraw(&world, &mistake).await.expect(404);
}

#[tokio::test]
async fn erasure_reaches_parts_and_aggregates_by_id_and_by_key() {
    for (transform, expected) in [("split.by = 'json-array'", &["1", "3"][..]), (AGGREGATE, &["[[1],[3]]"])] {
        for by_key in [false, true] {
            let (world, mut watcher) = chain(&[transform], |_| {}).await;
            publish_about(&world, "anna", "[1]").await;
            let receipt = publish_about(&world, "boris-key", r#"["secret",2]"#).await;
            publish_about(&world, "carl", "[3]").await;
            world.until_bridges_idle().await;

            erase(&world, &if by_key { ["--key", "boris-key"] } else { ["--message", text(&receipt["id"])] }).await;
            assert!(!holds(&world, "secret"));
            assert!(!json!(world.server.log(&[]).await).to_string().contains("boris-key"));
            assert_eq!(all_bodies(&world, &mut watcher).await, expected);
        }
    }
}

#[tokio::test]
async fn erasing_one_person_of_a_split_batch_of_events_leaves_the_others_in_the_batch_and_as_parts() {
    let (world, mut watcher) = chain(&["split.by = 'json-array'"], |_| {}).await;
    let receipt = world.publish_batch(&["anna", "boris"]).await;
    world.until_bridges_idle().await;

    assert_eq!(ids(&erase(&world, &["--key", "anna"]).await).as_array().unwrap().len(), 2);
    assert!(!holds(&world, "anna"));
    let path = format!("/r1/{ROOM}/room/messages/{}", text(&receipt["id"]));
    let status = world.publisher(ROOM).request("GET", &path).header("X-Road-Client", ROOM).send().await;
    assert_eq!(status.expect(200).json()["withdrawn"], true);
    assert_eq!(all_bodies(&world, &mut watcher).await, [event_about("boris").to_string()]);
    assert_eq!(
        world.bytes("bytes", "bodies ORDER BY id DESC LIMIT 1"),
        json!([event_about("boris")]).to_string().into_bytes()
    );
}

#[tokio::test]
async fn erasing_a_copy_names_the_original_that_is_left() {
    for by_key in [false, true] {
        let (world, mut watcher) = chain(&[""], |_| {}).await;
        let original = publish_about(&world, "anna", "1").await;
        let copy = watcher.wait_for(1).await.remove(0);
        let whom = if by_key { ["--key", "anna"] } else { ["--message", text(&copy["id"])] };
        let erased = erase(&world, &[&whom[..], &["--room", COPY]].concat()).await;
        assert_eq!(ids(&erased), json!([copy["id"]]));
        assert!(erased["beyond_reach"].to_string().contains(text(&original["id"])), "{erased}");
    }
}

#[tokio::test]
async fn what_is_left_of_an_aggregate_keeps_its_place_and_goes_to_nobody_new() {
    let mut late = None;
    let (world, mut lagging) =
        chain(&["aggregate = { count = 2, wait = '1h' }"], |world| late = Some(world.direct_member(TAX))).await;
    let late = late.unwrap();
    let current = late.in_room(COPY).open(json!({ "name": "current" })).await;
    let mistake = publish_about(&world, "anna", "1").await;
    for body in ["\"old\"", "\"new\"", "4"] {
        publish_about(&world, "boris", body).await;
    }
    world.until_bridges_idle().await;
    let before = current.pull().await;
    current.ack(&before).await;
    let mut joined_later = late.watch(COPY).await;
    let since_now = late.in_room(COPY).open(json!({ "name": "since-now" })).await;

    withdraw(&world, &mistake).await.expect(200);
    assert_eq!(all_bodies(&world, &mut lagging).await, [r#"["old"]"#, r#"["new",4]"#]);
    assert!(entries(&current.pull().await).is_empty() && entries(&since_now.pull().await).is_empty());
    assert_eq!(joined_later.read().await.len(), 2);

    // Both the aggregate that was and the one that is left can be proved, each with its own recipient.
    world.signer(OWNER).write(world.folder(), "seal");
    for (message, accepted) in [(&before["messages"][0], 1), (&lagging.messages[0], 2)] {
        let zip = world.folder().join(format!("{accepted}.zip"));
        world
            .server
            .run(&["log", "export", "--message", text(&message["id"]), "--out", zip.to_str().unwrap()])
            .await
            .expect_success();
        let mut verify = std::process::Command::new(server::BINARY);
        let story =
            server::Output::of(verify.arg("verify").arg(zip).arg("--trust").arg(world.folder().join("seal.crt"))).await;
        assert_eq!(story.expect_success().stdout.matches("accepted it").count(), accepted);
    }
}

#[tokio::test]
async fn an_aggregate_in_a_room_has_one_type_so_that_filters_find_it() {
    let (world, mut watcher) = chain(&["aggregate = { count = 3, wait = '200ms' }"], |_| {}).await;
    for event_type in ["1", "1", "2"] {
        world.publish_event(event_type).await;
    }
    world.until_bridges_idle().await;
    let types = column(watcher.read().await, "event_type");
    assert!(types.as_array().unwrap().iter().all(|it| it.is_string()) && types[0] == "1", "{types}");
}

#[tokio::test]
async fn a_body_in_utf_16_is_not_cut_into_lines() {
    let (world, mut watcher) = chain(&["split.by = 'lines'"], |_| {}).await;
    world.publish(b"\xff\xfea\0\n\0b\0").await;
    assert!(world.until_dead_letters("hop0", 1).await[0].contains("UTF-16"));
    assert!(watcher.read().await.is_empty());
}

#[tokio::test]
async fn erasing_one_person_of_a_batch_in_an_aggregate_leaves_the_others_of_that_batch() {
    let (world, mut watcher) = chain(&["aggregate = { count = 2, wait = '1h' }"], |_| {}).await;
    world.publish_batch(&["anna", "boris", "carl"]).await;
    world.publish_batch(&["dora"]).await;
    world.until_bridges_idle().await;

    erase(&world, &["--key", "anna"]).await;
    assert!(!holds(&world, "anna"));
    let left = json!([[event_about("boris"), event_about("carl")], [event_about("dora")]]);
    assert_eq!(all_bodies(&world, &mut watcher).await, [left.to_string()]);

    // What is left of a batch has a new id, which reaches what was made under the old one.
    let rest = world.bytes("id", "messages WHERE sequence = 1 ORDER BY channel LIMIT 1");
    erase(&world, &["--message", &uuid::Uuid::from_slice(&rest).unwrap().to_string()]).await;
    assert!(!holds(&world, "boris") && holds(&world, "dora"));
}

#[tokio::test]
async fn erasing_a_second_person_of_a_batch_does_not_list_the_first_ones_part() {
    let (world, mut watcher) = chain(&["split.by = 'json-array'"], |_| {}).await;
    world.publish_batch(&["anna", "boris"]).await;
    let parts = watcher.wait_for(2).await;
    erase(&world, &["--key", "anna"]).await;

    let second = ids(&erase(&world, &["--key", "boris"]).await);
    let is_listed = |part: usize| second.as_array().unwrap().contains(&parts[part]["id"]);
    assert!(!is_listed(0) && is_listed(1), "{second}");
    assert!(!holds(&world, "boris"));
}

#[tokio::test]
async fn what_is_left_of_an_aggregate_follows_its_recall() {
    let mut tax = None;
    let (world, _) = chain(&[AGGREGATE], |world| tax = Some(world.direct_member(TAX).in_room(COPY))).await;
    let tax = tax.unwrap();
    let subscription = tax.open(json!({ "recalls": true })).await;
    publish_about(&world, "anna", "1").await;
    let mistake = publish_about(&world, "boris", "2").await;
    publish_about(&world, "carl", "3").await;
    subscription.until("position", 1).await;

    withdraw(&world, &mistake).await.expect(200);
    let [whole, recall, rest] = &tax.inbox.wait_for(3).await[..] else { panic!("there are too many") };
    assert_eq!((recall.kind(), recall.message_id()), ("recall", whole.message_id()));
    assert_eq!((rest.kind(), &*rest.text()), ("message", "[1,3]"));
    assert_ne!(rest.message_id(), whole.message_id());
}
