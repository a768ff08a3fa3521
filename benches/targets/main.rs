//! The speed targets, measured on the real binary. `cargo bench -- NAME` runs one.

#![allow(clippy::unwrap_used)]

mod baseline;
mod stream;
mod bridge;
mod console;
#[path = "../../tests/it/support/mod.rs"]
mod support;

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use serde_json::json;
use support::{postgres::Postgres, *};

const BODY: [u8; 1024] = [b'x'; _];
const LIMIT: Duration = Duration::from_secs(300);

#[tokio::main]
async fn main() -> ExitCode {
    let only = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let wanted = |name: &str| only.as_ref().is_none_or(|only| only == name);
    let results = [
        !wanted("fan-out") || fan_out().await,
        !wanted("latency") || latency().await,
        !wanted("batches") || batches().await,
        !wanted("stream") || stream::run().await,
        !wanted("seals") || seals().await,
        !wanted("postgres") || postgres().await,
        !wanted("bridge") || bridge::kafka_to_room().await,
        !wanted("console") || console::console().await,
    ];
    if results.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

fn verdict(is_met: bool, target: &str) -> bool {
    println!("  target {target}: {}\n", if is_met { "met" } else { "MISSED" });
    is_met
}

/// A server with this many members subscribed, all of whom are the one sink.
async fn subscribed(members: usize, postgres: Option<&Postgres>) -> (World, Subscriber, Identity) {
    let mut world = World::new();
    postgres.inspect(|server| world.use_postgres(server));
    let identity = Identity::new(Kind::P256, "sink");
    let sink = Subscriber::mutual(&world.loopback, &identity, &[&world.tls]);
    let ids: Vec<_> = (0..members).map(|number| format!("DEV/COM/{number}/sink")).collect();
    for id in &ids {
        world.add_client(id, &identity);
        world.set_client(id, "url", sink.url());
    }
    world.start().await;
    let client = world.client(&identity);
    for id in &ids {
        let subscribe = client.post(&format!("/r1/{ROOM}/subscribe")).header("X-Road-Client", id);
        subscribe.json(&json!({ "x-road-service": format!("{id}/inbox") })).send().await.expect(200);
    }
    (world, sink, identity)
}

async fn publish_many(world: &World, messages: usize, at_once: usize) {
    let publisher = async |_| {
        for _ in 0..messages / at_once {
            world.publish(BODY).await;
        }
    };
    join_all((0..at_once).map(publisher)).await;
}

/// Waits by polling, since a waiter that woke at each arrival would slow only our side.
async fn rate(sink: &Subscriber, count: usize, work: impl Future<Output = ()>) -> f64 {
    let (start, goal) = (Instant::now(), sink.count() + count);
    work.await;
    within(LIMIT, "every delivery", async {
        while sink.count() < goal {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
    count as f64 / start.elapsed().as_secs_f64()
}

async fn fan_out() -> bool {
    const SUBSCRIBERS: usize = 100;
    const MESSAGES: usize = 1000;
    println!("fan-out: {MESSAGES} messages of 1 KiB to {SUBSCRIBERS} subscribers, P-256, synced");
    let (world, sink, identity) = subscribed(SUBSCRIBERS, None).await;
    sink.count_only();
    let mut ratios = Vec::new();
    for _ in 0..5 {
        let loop_only = baseline::sign_and_post(&world, &sink, &identity, SUBSCRIBERS, MESSAGES);
        let baseline = rate(&sink, SUBSCRIBERS * MESSAGES, loop_only).await;
        let ours = rate(&sink, SUBSCRIBERS * MESSAGES, publish_many(&world, MESSAGES, 4)).await;
        println!("  messageroom {ours:.0}/s, sign-and-POST loop {baseline:.0}/s, ratio {:.2}", ours / baseline);
        ratios.push(ours / baseline);
    }
    ratios.sort_by(f64::total_cmp);
    verdict(ratios[2] >= 0.5, &format!("0.5, median {:.2}", ratios[2]))
}

async fn seals() -> bool {
    const SUBSCRIBERS: usize = 100;
    println!("seals: the time to seal what a fan-out logged, then `log verify` on a growing log");
    let (mut world, sink, _) = subscribed(SUBSCRIBERS, None).await;
    world.set("log.seal-interval", "24h");
    world.reload().await;
    sink.count_only();
    let mut rounds = Vec::new();
    for messages in [500, 2000] {
        let fan_out = (SUBSCRIBERS * messages) as f64
            / rate(&sink, SUBSCRIBERS * messages, publish_many(&world, messages, 4)).await;
        let start = Instant::now();
        world.admin("POST", "/api/v1/seal").send().await.expect(200);
        let cost = start.elapsed().as_secs_f64() / fan_out;

        let (mut command, start, mut peak_kib) = (std::process::Command::new(server::BINARY), Instant::now(), 0);
        command.args(["log", "verify", "--config"]).arg(world.config_path()).stdout(std::process::Stdio::null());
        let mut verify = command.spawn().unwrap();
        while verify.try_wait().unwrap().is_none() {
            let status = std::fs::read_to_string(format!("/proc/{}/status", verify.id())).unwrap_or_default();
            peak_kib = status
                .split("VmHWM:")
                .nth(1)
                .and_then(|rest| rest.split_whitespace().next()?.parse().ok())
                .unwrap_or(peak_kib);
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        assert!(verify.wait().unwrap().success());
        let (took, records) = (start.elapsed().as_secs_f64(), world.rows("records") as f64);
        println!(
            "  sealing {:.1}% of the fan-out's time; {records} records verify at {:.0}/s in {} MiB",
            cost * 100.0,
            records / took,
            peak_kib / 1024
        );
        rounds.push((cost, records / took, peak_kib));
    }
    println!(
        "  the log takes {} bytes a delivery",
        std::fs::metadata(world.database_path()).unwrap().len() / sink.count() as u64
    );
    let [(_, _, small), (cost, speed, large)] = rounds[..] else { unreachable!() };
    verdict(cost < 0.1 && speed >= 100_000.0 && large < small * 3 / 2, "under 10%, 100,000/s, flat memory")
}

async fn postgres() -> bool {
    const SUBSCRIBERS: usize = 100;
    const MESSAGES: usize = 600;
    println!("postgres: the same fan-out on one node, with the database on this machine");
    let server = Postgres::start();
    let both = [subscribed(SUBSCRIBERS, None).await, subscribed(SUBSCRIBERS, Some(&server)).await];
    let mut ratios = Vec::new();
    for _ in 0..5 {
        let mut rates = Vec::new();
        for (world, sink, _) in &both {
            sink.count_only();
            rates.push(rate(sink, SUBSCRIBERS * MESSAGES, publish_many(world, MESSAGES, 4)).await);
        }
        println!("  PostgreSQL {:.0}/s, SQLite {:.0}/s, ratio {:.2}", rates[1], rates[0], rates[1] / rates[0]);
        ratios.push(rates[1] / rates[0]);
    }
    ratios.sort_by(f64::total_cmp);

    let [_, (mut world, sink, _)] = both;
    let size: f64 = world.sql("SELECT pg_total_relation_size('records')").parse().unwrap();
    let publishes = Instant::now();
    world.add_room("DEV/GOV/1001/unheard", "public");
    world.reload().await;
    let publisher = async |_| {
        for _ in 0..200 {
            world.publish_to("DEV/GOV/1001/unheard", BODY).await;
        }
    };
    join_all((0..64).map(publisher)).await;
    let publishes = 64.0 * 200.0 / publishes.elapsed().as_secs_f64();
    println!(
        "  {publishes:.0} publishes/s with 64 in flight; the log takes {:.0} bytes a delivery",
        size / sink.count() as f64
    );

    let mut heir = world.node("heir");
    heir.server.start().await;
    world.server.kill().await;
    let publish = async { drop(heir.publish_request(&world).send().await.expect(200)) };
    let takeover = SUBSCRIBERS as f64 / rate(&sink, SUBSCRIBERS, publish).await;
    println!("  a killed node's work moved in {takeover:.1} s");
    verdict(ratios[2] >= 0.5 && takeover < 10.0, &format!("0.5, median {:.2}, and under 10 s", ratios[2]))
}

async fn latency() -> bool {
    const SUBSCRIBERS: usize = 10;
    const MESSAGES: usize = 2000;
    println!("latency: {MESSAGES} messages of 1 KiB at 100 a second to {SUBSCRIBERS} subscribers");
    let (world, sink, _) = subscribed(SUBSCRIBERS, None).await;
    let start = tokio::time::Instant::now();
    // Each is sent on time, whether or not the last was answered, so that a stall counts in full.
    let publish = async |number: usize| {
        tokio::time::sleep_until(start + Duration::from_millis(10 * number as u64)).await;
        let sent = Instant::now();
        (world.publish(BODY).await["sequence"].as_u64().unwrap(), sent)
    };
    let sent: std::collections::HashMap<_, _> = join_all((0..MESSAGES).map(publish)).await.into_iter().collect();
    let received = sink.wait_for(SUBSCRIBERS * MESSAGES).await;
    let mut times: Vec<_> = received.iter().map(|delivery| delivery.at - sent[&delivery.sequence()]).collect();
    times.sort();
    let [median, p99, max] = [50, 99, 100].map(|percent| times[(times.len() - 1) * percent / 100]);
    println!("  publish to receipt: median {median:.1?}, p99 {p99:.1?}, max {max:.1?}");
    verdict(p99 < Duration::from_millis(20), "p99 under 20 ms")
}

async fn batches() -> bool {
    println!("batches: one ordered subscriber, 1 KiB, through a gateway stand-in that takes 57 ms a call");
    let (world, member) = World::via_gateway(|_| {}).await;
    let subscription = member.open(json!({})).await;
    member.inbox.count_only();
    world.gateway().set_delay(Duration::from_millis(57));
    let mut rates = Vec::new();
    for (batch, messages) in [(None, 96), (Some(1000), 48_000)] {
        subscription.patch(json!({ "batch": batch })).await.expect(200);
        let start = Instant::now();
        publish_many(&world, messages, 32).await;
        eventually("all is delivered", async || world.status().await["rooms"][0]["backlog"] == 0).await;
        rates.push(messages as f64 / start.elapsed().as_secs_f64());
    }
    assert_eq!(subscription.get("").await["dead_letters"], 0);
    println!("  single calls {:.1}/s, batches {:.0}/s, ratio {:.0}", rates[0], rates[1], rates[1] / rates[0]);
    verdict(rates[1] >= 100.0 * rates[0].max(17.0), "100 times single calls")
}
