//! What sealing and verifying the log cost.

use std::time::{Duration, Instant};

use crate::{measure::*, support::*, workload::*};

pub async fn run() -> bool {
    const SUBSCRIBERS: usize = 100;
    println!("seals: the time to seal what a fan-out logged, then `log verify` on a growing log");
    let Stage { world, sink, .. } = Stage::subscribed(SUBSCRIBERS, |world| world.set("log.seal-interval", "24h")).await;
    let mut rounds = Vec::new();
    for messages in [500, 2000] {
        let fan_out = (SUBSCRIBERS * messages) as f64
            / rate(&sink, SUBSCRIBERS * messages, publish_many(&world, messages, 4)).await;
        let start = Instant::now();
        world.admin("POST", "/api/v1/seal").send().await.expect(200);
        let cost = start.elapsed().as_secs_f64() / fan_out;

        let mut command = std::process::Command::new(server::BINARY);
        let start = Instant::now();
        let mut peak_kib = 0;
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
        let took = start.elapsed().as_secs_f64();
        let records = world.rows("records") as f64;
        println!(
            "  sealing {:.1}% of the fan-out's time; {records} records verify at {:.0}/s in {} MiB",
            cost * 100.0,
            records / took,
            peak_kib / 1024
        );
        rounds.push((cost, records / took, peak_kib));
    }
    let [(_, _, small), (cost, speed, large)] = rounds[..] else { unreachable!() };
    verdict(cost < 0.1 && speed >= 100_000.0 && large < small * 3 / 2, "under 10%, 100,000/s, flat memory")
}
