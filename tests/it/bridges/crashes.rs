//! The server and the broker are killed at random, under a bridge for each direction, mode and transform.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::{
    bridge::room,
    brokers::{Kafka, PATIENCE, Rabbit},
    *,
};

const ROUNDS: u64 = 6;
const BURST: u64 = 60;
const TRANSFORMS: [&str; 3] = ["", "aggregate = { count = 7, wait = '30ms' }", "split.by = 'json-array'"];

enum Broker {
    Kafka(Kafka),
    Rabbit(Rabbit),
}

impl Broker {
    /// Its name, and its settings.
    async fn place(&self) -> (String, toml::Table) {
        let name = match self {
            Self::Kafka(kafka) => kafka.topic().await,
            Self::Rabbit(rabbit) => rabbit.queue(),
        };
        match self {
            Self::Kafka(kafka) => (name.clone(), kafka.end(&name)),
            Self::Rabbit(rabbit) => (name.clone(), rabbit.end(&name)),
        }
    }

    async fn put(&self, place: &str, bodies: Vec<String>) {
        match self {
            // Keys spread them over the partitions.
            Self::Kafka(kafka) => {
                kafka
                    .produce(
                        place,
                        &["-K", ":"],
                        bodies.iter().map(|body| format!("{body}:{body}\n")).collect::<String>(),
                    )
                    .await;
            }
            Self::Rabbit(rabbit) => {
                rabbit
                    .send(place, &bodies.iter().map(|body| json!({ "id": body, "body": body })).collect::<Vec<_>>())
                    .await;
            }
        }
    }

    /// Brings `taken` up to date with the id and body of each message that the broker was given.
    async fn take(&self, place: &str, taken: &mut Vec<(String, String)>) {
        let pair = |id: &Value, body: &Value| (text(id).to_owned(), text(body).to_owned());
        match self {
            Self::Kafka(kafka) => {
                let records = kafka.records(place).await;
                *taken =
                    records.iter().map(|it| pair(&it["headers"]["x-road-room-message-id"], &it["payload"])).collect();
            }
            Self::Rabbit(rabbit) => {
                taken.extend(rabbit.drain(place).await.iter().map(|it| pair(&it["id"], &it["body"])))
            }
        }
    }

    async fn crash(&mut self) {
        match self {
            Self::Kafka(kafka) => (kafka.kill().await, kafka.start().await).1,
            Self::Rabbit(rabbit) => (rabbit.kill().await, rabbit.start().await).1,
        }
    }
}

#[derive(Debug)]
struct Lane {
    name: String,
    room: String,
    place: String,
    is_inward: bool,
    mode: &'static str,
    transform: &'static str,
}

impl Lane {
    /// The bodies that carry these numbers.
    fn bodies(&self, numbers: Range<u64>) -> Vec<String> {
        if self.transform.starts_with("split") {
            numbers.step_by(2).map(|number| format!("[{number},{}]", number + 1)).collect()
        } else {
            numbers.map(|number| number.to_string()).collect()
        }
    }

    async fn publish(&self, request: Request, numbers: Range<u64>) {
        for body in self.bodies(numbers) {
            let request = request.clone().header("Idempotency-Key", &body).body(&body).timeout(Duration::from_secs(5));
            eventually("it is published", async || request.clone().try_send().await.is_ok_and(|it| it.status == 200))
                .await;
        }
    }

    /// The numbers that arrived, in order. Only a transacted bridge to a broker may repeat a message, id and all.
    fn numbers(&self, taken: &[(String, String)]) -> Vec<u64> {
        let mut by_id = BTreeMap::new();
        for (id, body) in taken {
            let earlier = by_id.insert(id, body);
            assert!(
                earlier.is_none_or(|earlier| earlier == body && self.mode == "transacted"),
                "{self:?} repeats {body}"
            );
        }
        let numbers = by_id.values().flat_map(|body| body.trim_matches(['[', ']']).split(','));
        let mut numbers: Vec<u64> = numbers.map(|number| number.parse().unwrap()).collect();
        numbers.sort_unstable();
        assert!(numbers.is_sorted_by(|a, b| a < b), "{self:?} has a number under two ids: {numbers:?}");
        numbers
    }
}

async fn lanes(broker: &Broker, world: &mut World) -> Vec<Lane> {
    let mut lanes = Vec::new();
    for (is_inward, mode) in [true, false].into_iter().flat_map(|way| [(way, "transacted"), (way, "at-most-once")]) {
        for transform in TRANSFORMS {
            let (name, (place, end)) = (format!("lane{}", lanes.len()), broker.place().await);
            let id = format!("{OWNER}/{name}");
            world.add_room(&id, "public");
            world.set_room(&id, "history", true);
            let (from, to) = if is_inward { (end, room(&id)) } else { (room(&id), end) };
            world.add_bridge(&name, from, to, &format!("mode = '{mode}'\n{transform}"));
            lanes.push(Lane { name, room: id, place, is_inward, mode, transform });
        }
    }
    lanes
}

async fn the_guarantees_hold(mut broker: Broker) {
    let seed = std::env::var("MESSAGEROOM_TEST_SEED").map_or_else(|_| fastrand::u64(..), |seed| seed.parse().unwrap());
    println!("MESSAGEROOM_TEST_SEED={seed}");
    let (mut random, mut world) = (fastrand::Rng::with_seed(seed), World::new());
    let (member, lanes) = (world.direct_member(BENEFITS), lanes(&broker, &mut world).await);
    let (inward, outward): (Vec<_>, Vec<_>) = lanes.iter().partition(|lane| lane.is_inward);
    let requests: Vec<_> = outward.iter().map(|lane| world.publish_request(&lane.room)).collect();
    let publish = |numbers: Range<u64>| {
        join_all(outward.iter().zip(&requests).map(move |(lane, it)| lane.publish(it.clone(), numbers.clone())))
    };
    let broker_crashes = [random.u64(0..ROUNDS / 2), random.u64(ROUNDS / 2..ROUNDS)];

    world.start().await;
    for round in 0..ROUNDS {
        let numbers = round * BURST..(round + 1) * BURST;
        // Filled while the server is away, so that the fault finds both directions at work.
        world.server.kill().await;
        join_all(inward.iter().map(|lane| broker.put(&lane.place, lane.bodies(numbers.clone())))).await;
        // Each round has five bursts to publish, and each message leaves a record.
        let fault_at = world.rows("records") + random.u64(20..5 * BURST);
        world.start().await;
        let fault = async {
            eventually("work is under way", async || world.rows("records") >= fault_at).await;
            if broker_crashes.contains(&round) { broker.crash().await } else { world.restart().await }
        };
        tokio::join!(publish(numbers), fault);
    }

    // The last pair meets no fault, so it arrives in every mode.
    world.until_bridges_idle().await;
    join_all(lanes.iter().map(|lane| world.until_sound(&lane.name))).await;
    let last = ROUNDS * BURST..ROUNDS * BURST + 2;
    join_all(inward.iter().map(|lane| broker.put(&lane.place, lane.bodies(last.clone())))).await;
    publish(last.clone()).await;
    for lane in &lanes {
        let may_lose = lane.mode == "at-most-once" && !(lane.is_inward && matches!(broker, Broker::Kafka(_)));
        let (mut watcher, mut taken) = (member.watch(&lane.room).await, Vec::new());
        let arrived = within(PATIENCE, &format!("all arrives in {lane:?}"), async {
            loop {
                if lane.is_inward {
                    taken = watcher
                        .read()
                        .await
                        .iter()
                        .map(|it| (it["id"].to_string(), text(&it["body"]).into()))
                        .collect();
                } else {
                    broker.take(&lane.place, &mut taken).await;
                }
                let numbers = lane.numbers(&taken);
                if numbers.ends_with(&[last.start, last.start + 1]) && (may_lose || numbers.len() as u64 == last.end) {
                    break numbers.len();
                }
            }
        })
        .await;
        println!("{lane:?}: {arrived} of {} numbers, in {} messages", last.end, taken.len());
        assert!(may_lose || world.bridge_dead_letters(&lane.name).is_empty());
    }
    world.server.run(&["log", "verify"]).await.expect_success();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn with_kafka() {
    the_guarantees_hold(Broker::Kafka(Kafka::new().await)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ"]
async fn with_rabbitmq() {
    the_guarantees_hold(Broker::Rabbit(Rabbit::new().await)).await;
}
