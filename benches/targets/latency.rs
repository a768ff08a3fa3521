//! From a publish to its receipt.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use serde_json::json;

use crate::{measure::*, old_build, support::*, workload::*};

const SUBSCRIBERS: usize = 10;
const MESSAGES: usize = 1500;
const ROUNDS: usize = 5;

pub async fn steady() -> bool {
    println!("latency: {MESSAGES} messages of 1 KiB at 100 a second to {SUBSCRIBERS} subscribers");
    let binary = match old_build::binary_for("latency") {
        Ok(binary) => binary,
        Err(verdict) => return verdict,
    };
    let mut ratios = Vec::new();
    for _ in 0..ROUNDS {
        let old = p99_of("the old build", |world| old_build::use_it(world, &binary)).await;
        let new = p99_of("this build", |_| {}).await;
        ratios.push(new.div_duration_f64(old));
    }
    let ratio = percentile(ratios, 50);
    verdict(ratio <= 1.0, &format!("a p99 no longer than the old build's, median {ratio:.2} times"))
}

/// On a server of its own, so that the other's pruning does not fall into its round.
async fn p99_of(build: &str, prepare: impl FnOnce(&mut World)) -> Duration {
    let stage = Stage::new(SUBSCRIBERS, |world| {
        with_upkeep(world, "5s");
        prepare(world);
    });
    let stage = stage.await;
    stage.subscribe(SUBSCRIBERS, json!({})).await;
    let start = tokio::time::Instant::now();
    // Each is sent on time, whether or not the last was answered, so that a stall counts in full.
    let publish = async |number: usize| {
        tokio::time::sleep_until(start + Duration::from_millis(10 * number as u64)).await;
        let sent = Instant::now();
        (stage.world.publish(BODY).await["sequence"].as_u64().unwrap(), sent)
    };
    let sent: HashMap<_, _> = join_all((0..MESSAGES).map(publish)).await.into_iter().collect();
    let received = stage.unless_expired(stage.sink.wait_for(SUBSCRIBERS * MESSAGES)).await;
    let times: Vec<_> = received.iter().map(|delivery| delivery.at - sent[&delivery.sequence()]).collect();
    let [median, p99, max] = [50, 99, 100].map(|percent| percentile(times.iter().copied(), percent));
    println!("  {build}, publish to receipt: median {median:.1?}, p99 {p99:.1?}, max {max:.1?}");
    report_upkeep(&stage.world);
    p99
}

pub async fn hanging() -> bool {
    const HANGING: usize = 40;
    const MESSAGES: usize = 10_000;
    println!("hanging: {HANGING} members that never answer, 16 slots, {MESSAGES} messages of 16 KiB queued for each");
    let (world, healthy) = World::via_gateway(|world| {
        world.use_encryption();
        world.set("delivery.timeout", "100s");
    })
    .await;
    let members: Vec<_> = (0..HANGING).map(|number| world.gateway_member(&format!("DEV/COM/{number}/a"))).collect();
    for member in &members {
        member.inbox.answer(Reply::hang());
        member.subscribe().await;
    }
    // The first half fills the caches.
    let mut resident = Vec::new();
    for _ in 0..2 {
        for _ in 0..MESSAGES / 2 / 20 {
            join_all((0..20).map(|_| world.publish(BODY.repeat(16)))).await;
        }
        resident.push(world.server.memory_mib("VmRSS"));
    }
    healthy.subscribe().await;
    let mut slowest = Duration::ZERO;
    for index in 0..100 {
        let sent = Instant::now();
        world.publish(BODY).await;
        slowest = slowest.max(healthy.inbox.wait_for(index + 1).await[index].at - sent);
    }
    println!("  a healthy member waits {slowest:.1?} at most; {} MiB resident, then {} MiB", resident[0], resident[1]);
    verdict(slowest < Duration::from_secs(1) && resident[1] < resident[0] + 32, "under 1 s, flat memory")
}
