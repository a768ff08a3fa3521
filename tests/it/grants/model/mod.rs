//! Random grants, lists and traffic, read in every mode and compared with a naive model.
//!
//! `MESSAGEROOM_SEEDS=1-200` chooses other seeds than the usual few.

mod coverage;
mod reader;
mod room;
mod run;

use std::thread;

use coverage::Coverage;
use parking_lot::Mutex;

const USUAL_SEEDS: &str = "1-4";
/// A run often waits for a notice, or for a position to be saved.
const RUNS_AT_ONCE: usize = 4;

#[test]
fn each_subscriber_gets_exactly_what_the_model_allows() {
    let seeds = crate::support::seeds(USUAL_SEEDS);
    let is_one_seed = seeds.start() == seeds.end();
    let seeds = Mutex::new(seeds);
    let coverage = Coverage::default();
    let failed = Mutex::new(Vec::<u64>::new());
    thread::scope(|scope| {
        for _ in 0..RUNS_AT_ONCE {
            scope.spawn(|| {
                for seed in std::iter::from_fn(|| seeds.lock().next()) {
                    // So that a panic names its seed.
                    let thread = thread::Builder::new().name(format!("seed {seed}"));
                    let coverage = &coverage;
                    if thread.spawn_scoped(scope, move || run::play(seed, coverage)).unwrap().join().is_err() {
                        failed.lock().push(seed);
                    }
                }
            });
        }
    });
    println!("{coverage:#?}");
    let failed = failed.into_inner();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}; repeat one with MESSAGEROOM_SEEDS");
    // One seed alone need not meet every case.
    if !is_one_seed {
        assert_eq!(coverage.missing(), [""; 0], "no run met these cases");
    }
}
