//! Random removals along a random chain of bridges, and then a restore. Each must take just its own messages, from its
//! room onward. `MESSAGEROOM_SEEDS=1-200` chooses other seeds than the usual few.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use fastrand::Rng;
use serde_json::json;

use crate::support::{
    bridge::{COPY, room},
    *,
};

const ROOMS: [&str; 4] = [ROOM, COPY, DEATHS, "DEV/GOV/1001/fourth"];
const EVENTS: u32 = 12;
/// So that some have two events.
const PEOPLE: u32 = 7;
const BATCH: u32 = 3;
const REMOVALS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Transform {
    Copy,
    Join,
    JoinInLines,
    Split,
    SplitLines,
}

/// Only what is an array, or has lines, is split. Lines are not JSON, so they are not joined.
fn random_chain(rng: &mut Rng, in_batches: bool) -> Vec<Transform> {
    use Transform::*;
    let mut depth = u32::from(in_batches);
    let mut is_lines = false;
    let next = |_| {
        let choices: &[_] = match (is_lines, depth) {
            (true, _) => &[Copy, SplitLines, SplitLines],
            (false, 0) => &[Copy, Join, Join, JoinInLines],
            (false, _) => &[Copy, Join, Join, JoinInLines, Split, Split],
        };
        let transform = choices[rng.usize(..choices.len())];
        match transform {
            Copy => {}
            Join | JoinInLines => (depth, is_lines) = (depth + 1, transform == JoinInLines),
            Split | SplitLines => (depth, is_lines) = (depth - 1, false),
        }
        transform
    };
    (1..ROOMS.len()).map(next).collect()
}

/// Each time with other counts.
fn connect(world: &mut World, chain: &[Transform], rng: &mut Rng) {
    world.entries("bridge").clear();
    for (index, transform) in chain.iter().enumerate() {
        let mut join =
            |format| format!("aggregate = {{ count = {}, wait = '50ms', format = '{format}' }}", rng.u8(1..=3));
        let setting = match transform {
            Transform::Copy => String::new(),
            Transform::Join => join("json-array"),
            Transform::JoinInLines => join("json-lines"),
            Transform::Split => "split.by = 'json-array'".into(),
            Transform::SplitLines => "split.by = 'lines'".into(),
        };
        world.add_bridge(&format!("hop{index}"), room(ROOMS[index]), room(ROOMS[index + 1]), &setting);
    }
}

fn person(event: u32) -> String {
    format!("person{}", event % PEOPLE)
}

async fn publish(world: &World, events: &BTreeSet<u32>, in_batches: bool) {
    let events = Vec::from_iter(events.iter().copied());
    for events in events.chunks(if in_batches { BATCH as usize } else { 1 }) {
        let request = world.publish_request(ROOM).header("Idempotency-Key", events[0].to_string());
        let request = if in_batches {
            let event = |number: &u32| {
                let mut event = event_about(&person(*number));
                event["data"] = format!("#{number}#").into();
                event
            };
            let batch = json!(events.iter().map(event).collect::<Vec<_>>());
            request.header("Content-Type", "application/cloudevents-batch+json").body(batch.to_string())
        } else {
            request.header("X-Road-Room-Key", person(events[0])).body(format!("\"#{}#\"", events[0]))
        };
        request.send().await.expect(200);
    }
}

/// The id and the events of each message in the room. Nothing is acknowledged.
async fn read(subscription: &Subscription) -> Vec<(String, Vec<u32>)> {
    let batch = subscription.get("/messages?limit=1000").await;
    let read = |message: &serde_json::Value| {
        let body = String::from_utf8(STANDARD.decode(text(&message["body"])).unwrap()).unwrap();
        let events = body.split('#').skip(1).step_by(2).map(|number| number.parse().unwrap());
        (text(&message["id"]).to_owned(), events.collect())
    };
    batch["messages"].as_array().unwrap().iter().map(read).collect()
}

struct Scene {
    world: World,
    /// For each room, a subscription and the events that it should have.
    rooms: Vec<(Subscription, BTreeSet<u32>)>,
    /// Each event with its room.
    removed_by_id: Vec<(usize, u32)>,
    story: Vec<String>,
}

impl Scene {
    async fn check(&self) {
        self.world.until_bridges_idle().await;
        for (name, (subscription, expected)) in ROOMS.iter().zip(&self.rooms) {
            let found: Vec<_> = read(subscription).await.into_iter().flat_map(|(_, events)| events).collect();
            assert_eq!(found, Vec::from_iter(expected.iter().copied()), "in {name}, after {:#?}", self.story);
        }
    }

    /// A batch stops at a bridge if an event was removed from it by id, and it is no longer split before that room.
    async fn leave_out_dead_letters(&mut self) {
        self.world.until_bridges_idle().await;
        for hop in 0..ROOMS.len() - 1 {
            let dead = format!("exceptions WHERE cursor IN (SELECT id FROM cursors WHERE target = 'bridge:hop{hop}')");
            for (sequence, (_, events)) in (1..).zip(read(&self.rooms[hop].0).await) {
                if self.world.rows(&format!("{dead} AND {sequence} BETWEEN first AND last")) > 0 {
                    let is_removed = |event: &u32| {
                        self.removed_by_id.iter().any(|(room, it)| *room <= hop + 1 && it / BATCH == event / BATCH)
                    };
                    assert!(events.iter().any(is_removed), "{events:?} is a dead letter, after {:#?}", self.story);
                    self.rooms[hop + 1..].iter_mut().for_each(|(_, all)| all.retain(|event| !events.contains(event)));
                }
            }
        }
    }

    async fn remove_some(&mut self, rng: &mut Rng, spares_first_room: bool) {
        let mut first_room = rng.usize(usize::from(spares_first_room)..ROOMS.len());
        let messages = read(&self.rooms[first_room].0).await;
        let someone = person(rng.u32(..PEOPLE));
        let (command, gone) = match rng.choice(&messages).filter(|_| rng.bool()) {
            Some((id, events)) if rng.bool() => (vec!["withdraw", id], events.clone()),
            Some((id, events)) => (vec!["erase", "--message", id], events.clone()),
            None => {
                let mut command = vec!["erase", "--key", &someone];
                if !spares_first_room && rng.u8(..3) == 0 {
                    first_room = 0;
                } else {
                    command.extend(["--room", ROOMS[first_room]]);
                }
                (command, (0..EVENTS).filter(|event| person(*event) == someone).collect())
            }
        };
        if gone.iter().any(|event| self.rooms[first_room].1.contains(event)) {
            self.story.push(format!("{command:?}, for {gone:?} in {}", ROOMS[first_room]));
            if !command.contains(&"--key") {
                self.removed_by_id.extend(gone.iter().map(|event| (first_room, *event)));
            }
            self.world.server.run(&[&command[..], &["--yes"]].concat()).await.expect_success();
            self.rooms[first_room..].iter_mut().for_each(|(_, events)| events.retain(|event| !gone.contains(event)));
        }
    }
}

async fn run(seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let in_batches = rng.bool();
    let chain = random_chain(rng, in_batches);
    let (world, member) = World::direct(|world| {
        ROOMS[1..].iter().for_each(|name| world.add_room(name, "public"));
        connect(world, &chain, rng);
    })
    .await;
    let mut scene =
        Scene { world, rooms: Vec::new(), removed_by_id: Vec::new(), story: vec![format!("seed {seed}: {chain:?}")] };
    for name in ROOMS {
        scene.rooms.push((member.in_room(name).open(json!({ "name": "all" })).await, (0..EVENTS).collect()));
    }

    // Step 0 publishes.
    let backup_before = rng.usize(..4).saturating_sub(1);
    // A register cannot repeat a batch of which it has erased some.
    let spares_first_room = in_batches && backup_before == 0;
    let backup = scene.world.folder().join("backup.db").display().to_string();
    for step in 0..=REMOVALS {
        if step == backup_before {
            scene.story.push("the backup".into());
            scene.world.server.run(&["backup", &backup]).await.expect_success();
        }
        match step {
            0 => publish(&scene.world, &scene.rooms[0].1, in_batches).await,
            _ => scene.remove_some(rng, spares_first_room).await,
        }
        scene.check().await;
    }

    scene.story.push("the restore".into());
    scene.world.server.stop().await;
    scene.world.server.run(&["restore", &backup]).await.expect_success();
    // Another chain might not suit what the backup holds.
    let later_chain = if backup_before == 0 && rng.bool() { random_chain(rng, in_batches) } else { chain.clone() };
    scene.story.push(format!("{later_chain:?}"));
    connect(&mut scene.world, &later_chain, rng);
    scene.world.start().await;
    scene.world.server.run(&["release"]).await.expect_success();
    if backup_before == 0 {
        publish(&scene.world, &scene.rooms[0].1, in_batches).await;
    }
    if in_batches && later_chain != chain {
        scene.leave_out_dead_letters().await;
    }
    scene.check().await;
}

#[tokio::test]
async fn each_removal_takes_just_its_own_from_its_room_onward_and_outlasts_a_restore() {
    for seed in seeds("1-8") {
        run(seed).await;
    }
}
