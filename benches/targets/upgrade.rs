//! Upgrading a database of schema 3 with a long log.

use std::time::Instant;

use crate::{measure::*, support::*};

const RECORDS: u64 = 1_000_000;
const KILLS: usize = 5;

pub async fn run() -> bool {
    println!("upgrade: {RECORDS} records of schema 3, with the server killed {KILLS} times on the way");
    let mut world = World::with_old_log(RECORDS);
    let records = world.rows("records");
    let start = Instant::now();
    world.write_config();
    for kill in 1..=KILLS {
        let reports = |world: &World| world.server.stderr().matches("upgrading the log").count();
        let before = reports(&world);
        world.server.spawn();
        until(|| reports(&world) > before).await;
        // At another point of a batch each time.
        tokio::time::sleep(std::time::Duration::from_millis(37 * kill as u64)).await;
        world.server.kill().await;
    }
    world.server.spawn();
    until(|| world.server.stderr().contains("listening on")).await;
    println!("  it took {:.0?}; its last report: {}", start.elapsed(), last_report(&world));

    let mut verify = std::process::Command::new(server::BINARY);
    let seal = world.admin("POST", "/api/v1/seal").limits(LIMIT, 1 << 20).timeout(LIMIT);
    seal.send().await.expect(200);
    let output = verify.args(["log", "verify", "--config"]).arg(world.config_path()).output().unwrap();
    println!("  {}", String::from_utf8_lossy(&output.stdout).lines().next().unwrap_or_default());
    verdict(output.status.success() && world.rows("records") >= records, "every record is there, and verifies")
}

fn last_report(world: &World) -> String {
    let log = world.server.stderr();
    log.rsplit("upgrading the log: ").next().and_then(|rest| rest.lines().next()).unwrap_or_default().to_owned()
}
