//! The speed targets, measured on the real binary. `cargo bench -- NAME…` runs only some.
#![allow(clippy::unwrap_used)]

mod baseline;
mod bridge;
mod bulk;
mod console;
mod disclosures;
mod encryption;
mod expiry;
mod grants;
mod growth;
mod hostile;
mod latency;
mod measure;
mod memory;
mod nats;
mod old_build;
mod postgres;
mod publish;
mod push;
mod rabbit;
mod seals;
mod size;
mod snapshot;
mod stream;
#[path = "../../tests/it/support/mod.rs"]
mod support;
mod upgrade;
mod workload;

use std::process::ExitCode;

use futures_util::FutureExt;

#[tokio::main]
async fn main() -> ExitCode {
    let all = [
        ("fan-out", push::fan_out().boxed_local()),
        ("batched", push::batched().boxed_local()),
        ("batches", push::through_a_gateway().boxed_local()),
        ("rsa", push::rsa().boxed_local()),
        ("publish", publish::run().boxed_local()),
        ("old-build", old_build::run().boxed_local()),
        ("encryption", encryption::run().boxed_local()),
        ("bulk", bulk::run().boxed_local()),
        ("snapshot", snapshot::run().boxed_local()),
        ("latency", latency::steady().boxed_local()),
        ("hanging", latency::hanging().boxed_local()),
        ("hostile", hostile::run().boxed_local()),
        ("memory", memory::run().boxed_local()),
        ("growth", growth::run().boxed_local()),
        ("expiry", expiry::run().boxed_local()),
        ("matching", grants::matching().boxed_local()),
        ("catch-up", grants::catch_up().boxed_local()),
        ("disclosures", disclosures::run().boxed_local()),
        ("stream", stream::run().boxed_local()),
        ("seals", seals::run().boxed_local()),
        ("size", size::run().boxed_local()),
        ("upgrade", upgrade::run().boxed_local()),
        ("postgres", postgres::run().boxed_local()),
        ("bridge", bridge::kafka_to_room().boxed_local()),
        ("console", console::console().boxed_local()),
    ];
    let wanted: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let names: Vec<_> = all.iter().map(|(name, _)| *name).collect();
    assert!(wanted.iter().all(|name| names.contains(&&**name)), "the benchmarks are {names:?}");
    let mut missed = Vec::new();
    for (name, benchmark) in all {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            missed.extend((!benchmark.await).then_some(name));
            println!();
        }
    }
    if missed.is_empty() {
        return ExitCode::SUCCESS;
    }
    println!("missed: {}", missed.join(", "));
    ExitCode::FAILURE
}
