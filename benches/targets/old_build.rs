//! Rates beside those of an earlier build. A ratio to a broker changes with the machine, and can hide a step back.

use std::ffi::{OsStr, OsString};

use crate::{measure::*, support::*, workload::*};

/// Names an optimised build of an earlier commit.
const BINARY: &str = "MESSAGEROOM_OLD_BINARY";
const SUBSCRIBERS: usize = 100;
const ROUNDS: usize = 5;

/// Without one, a benchmark fails only if it was asked for by name. The error is its verdict.
pub fn binary_for(benchmark: &str) -> Result<OsString, bool> {
    std::env::var_os(BINARY).ok_or_else(|| {
        println!("  not measured: set {BINARY} to the path of the build to compare with");
        !std::env::args().any(|argument| argument == benchmark)
    })
}

pub fn use_it(world: &mut World, binary: &OsStr) {
    world.server.use_binary(binary);
    // It may be from before there was any.
    without_encryption(world);
}

pub async fn run() -> bool {
    println!("old-build: ordered push to {SUBSCRIBERS} subscribers, and publishing with 64 in flight");
    let binary = match binary_for("old-build") {
        Ok(binary) => binary,
        Err(verdict) => return verdict,
    };
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let old = rates_of("the old build", |world| use_it(world, &binary)).await;
        let new = rates_of("this build", |_| {}).await;
        rounds.push((new.push / old.push, new.publish / old.publish));
    }
    let pushes = at_least(1.0, "the old build's push", rounds.iter().map(|it| it.0));
    let publishes = at_least(1.0, "the old build's publishing", rounds.iter().map(|it| it.1));
    pushes && publishes
}

struct Rates {
    push: f64,
    publish: f64,
}

async fn rates_of(build: &str, prepare: impl Fn(&mut World)) -> Rates {
    const PUSHED: usize = 400;
    const PUBLISHED: usize = 64 * 800;
    let push = Stage::subscribed(SUBSCRIBERS, &prepare).await.fan_out_rate(PUSHED).await;
    let stage = Stage::new(0, &prepare).await;
    let publish = per_second(PUBLISHED, publish_many(&stage.world, PUBLISHED, 64)).await;
    println!("  {build}: {push:.0} pushes and {publish:.0} publishes a second");
    Rates { push, publish }
}
