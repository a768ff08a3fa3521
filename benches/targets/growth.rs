//! What a delivery costs the server when there is ten times as much of something.

use std::time::Duration;

use serde_json::json;

use crate::{measure::*, support::*, workload::*};

const DELIVERIES: usize = 40_000;

pub async fn run() -> bool {
    println!("growth: the server's processor time for a delivery, in rounds of {DELIVERIES}");
    subscribers().await & backlog().await & log().await
}

/// A small server and a large one take turns.
async fn compare(what: &str, stages: [Stage; 2], round: impl AsyncFn(&Stage, usize)) -> bool {
    let mut costs = Vec::new();
    for _ in 0..5 {
        let mut pair = [Duration::ZERO; 2];
        for (index, stage @ Stage { world, sink, .. }) in stages.iter().enumerate() {
            let time = processor_time(world);
            let count = sink.count();
            round(stage, index).await;
            pair[index] = (processor_time(world) - time) / (sink.count() - count) as u32;
        }
        costs.push(pair);
    }
    let [small, large] = [0, 1].map(|index| percentile(costs.iter().map(|pair| pair[index]), 50));
    let ratio = percentile(costs.iter().map(|[small, large]| large.div_duration_f64(*small)), 50);
    verdict(ratio <= 1.3, &format!("1.3 for {what}: {small:.0?} and {large:.0?}, median ratio {ratio:.2}"))
}

async fn deliver(Stage { world, sink, .. }: &Stage, subscribers: usize, deliveries: usize) {
    rate(sink, deliveries, publish_many(world, deliveries / subscribers, 4)).await;
}

/// No seal falls into one side's round by chance.
fn unsealed(world: &mut World) {
    world.set("log.seal-interval", "24h");
}

async fn subscribers() -> bool {
    const COUNTS: [usize; 2] = [100, 1000];
    let stages = [Stage::subscribed(COUNTS[0], unsealed).await, Stage::subscribed(COUNTS[1], unsealed).await];
    compare("100 and 1000 subscribers", stages, async |stage, index| deliver(stage, COUNTS[index], DELIVERIES).await)
        .await
}

/// The subscribers' service is up for a round, and then fails again.
async fn backlog() -> bool {
    let behind = async |messages| {
        let stage = Stage::new(100, |world| {
            unsealed(world);
            world.set("delivery.max-retry", "2s");
        });
        let stage = stage.await;
        stage.sink.count_only();
        stage.sink.go_offline().await;
        stage.subscribe(100, json!({})).await;
        publish_many(&stage.world, messages, 64).await;
        stage
    };
    let round = async |Stage { sink, .. }: &Stage, _| {
        rate(sink, DELIVERIES, sink.come_online()).await;
        sink.go_offline().await;
    };
    compare("32,000 and 320,000 messages waiting", [behind(32_000).await, behind(320_000).await], round).await
}

/// Halfway through the rounds, the logs have a quarter of a million records and ten times that.
async fn log() -> bool {
    let stages = [Stage::subscribed(100, unsealed).await, Stage::subscribed(100, unsealed).await];
    deliver(&stages[0], 100, 24_000).await;
    deliver(&stages[1], 100, 1_150_000).await;
    compare("250,000 and 2,500,000 records", stages, async |stage, _| deliver(stage, 100, DELIVERIES).await).await
}
