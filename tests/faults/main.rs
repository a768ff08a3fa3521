//! Random workloads over every mode, with faults, checked against the five promises.
//!
//! `docs/reliability.md` describes it. `MESSAGEROOM_SEEDS=1-40` chooses other seeds than the usual few.

#![allow(clippy::unwrap_used)]

mod failed_syncs;
mod history;
mod inboxes;
mod machine;
mod promises;
mod readers;
mod rounds;
mod scene;
#[path = "../it/support/mod.rs"]
mod support;
mod witness;
mod workload;

use std::thread;

use history::{History, Mode};
use machine::Knob;
use parking_lot::Mutex;
use promises::Breaches;
use rounds::{Ending, FAULTS, Fault, Tally, every_round, play};
use scene::Scene;

const USUAL_SEEDS: &str = "1-3";
/// A run mostly waits, for time-outs and retries.
const RUNS_AT_ONCE: usize = 3;

#[test]
fn the_promises_hold_through_every_fault() {
    let seeds = std::env::var("MESSAGEROOM_SEEDS").unwrap_or(USUAL_SEEDS.into());
    let (first, last) = seeds.split_once('-').unwrap_or((&seeds, &seeds));
    let (seeds, tally) = (Mutex::new(first.parse().unwrap()..=last.parse().unwrap()), Tally::default());
    let failed = Mutex::new(Vec::<u64>::new());
    thread::scope(|scope| {
        for _ in 0..RUNS_AT_ONCE {
            scope.spawn(|| {
                for seed in std::iter::from_fn(|| seeds.lock().next()) {
                    // So that a panic names its seed.
                    let thread = thread::Builder::new().name(format!("seed {seed}"));
                    let tally = &tally;
                    if thread.spawn_scoped(scope, move || run(seed, tally)).unwrap().join().is_err() {
                        failed.lock().push(seed);
                    }
                }
            });
        }
    });
    let (tally, failed) = (tally.0.into_inner(), failed.into_inner());
    println!("{tally:#?}");
    assert!(failed.is_empty(), "these seeds failed: {failed:?}; repeat one with MESSAGEROOM_SEEDS");
    for fault in FAULTS {
        assert!(tally[&format!("{fault:?}")] > 0, "{fault:?} was never felt");
    }
}

#[tokio::main(flavor = "current_thread")]
async fn run(seed: u64, tally: &Tally) {
    let history = play(Scene::new(seed).await, &every_round(seed), tally).await;
    let breaches = Breaches::of(&history);
    assert!(breaches.0.is_empty(), "{breaches:#?}");
    tally.add("messages", history.published.len() as u64);
    tally.add("erased", history.removed.iter().filter(|it| it.is_erased).count() as u64);
    tally.add("withdrawn", history.removed.iter().filter(|it| !it.is_erased).count() as u64);
    tally.add("calls", history.queued.len() as u64);
    tally.add("deliveries", history.signatures.len() as u64);
    tally.add("dead letters", history.subscribed.values().map(|it| it.dead.len() as u64).sum());
    tally.add("intrusions", history.intrusions.len() as u64);
    println!("seed {seed} passed");
}

async fn three_crashes(ending: Ending, ignores_syncs: bool) -> History {
    let scene = Scene::new(1).await;
    scene.machine.set(Knob::IgnoresSyncs, ignores_syncs.into());
    let rounds = [(Fault::None, Ending::Recovery), (Fault::None, ending)].repeat(3);
    play(scene, &rounds, &Tally::default()).await
}

fn broken(history: &History) -> Vec<u8> {
    Breaches::of(history).0.into_keys().collect()
}

#[tokio::test]
async fn with_syncing_off_a_power_loss_is_caught() {
    let breaches = Breaches::of(&three_crashes(Ending::PowerLoss(0), true).await).0;
    println!("{:?}", breaches.iter().map(|(promise, all)| (promise, all.len(), &all[0])).collect::<Vec<_>>());
    assert!(breaches[&1].iter().any(|breach| breach.ends_with("was acknowledged, and is lost")));
    assert!(breaches[&3].iter().any(|breach| breach.ends_with("left, and is not in the log")));
}

#[tokio::test]
async fn the_search_finds_a_removed_text_in_any_file() {
    let scene = Scene::new(1).await;
    scene.workload.clone().run(fastrand::Rng::with_seed(1)).await;
    let text = scene.witness.history().removed[0].texts[0].clone();
    let stray = scene.world.state_dir().join(".stray");
    std::fs::write(&stray, format!("\0{text}\0")).unwrap();
    scene.search_files().await;
    assert_eq!(scene.witness.history().leftovers, [stray.display().to_string()]);
}

#[tokio::test]
async fn each_check_catches_a_history_that_breaks_its_promise() {
    // Which also shows why kills are not enough: they do not notice that nothing is synced.
    let sound = three_crashes(Ending::Kill, true).await;
    assert!(broken(&sound).is_empty(), "{:#?}", Breaches::of(&sound));
    let breaks = |promise: u8, change: &dyn Fn(&mut History)| {
        let mut history = sound.clone();
        change(&mut history);
        assert_eq!(broken(&history), [promise]);
    };
    breaks(1, &|it| it.of(Mode::Push).arrivals[0].content.body.push(0));
    breaks(1, &|it| it.of(Mode::Pull).arrivals[0].content.media_type = None);
    breaks(1, &|it| it.calls.values_mut().for_each(|calls| calls[0].content.body.push(0)));
    for mode in [Mode::Push, Mode::Filtered, Mode::Batch, Mode::Notify, Mode::Pull, Mode::Stream] {
        let taken = sound.subscribed[&mode]
            .arrivals
            .iter()
            .find(|it| it.is_accepted && !sound.is_removed(&it.id))
            .unwrap()
            .sequence;
        breaks(2, &|it| it.of(mode).arrivals.retain(|arrival| arrival.sequence != taken));
        breaks(2, &|it| it.of(mode).arrivals.reverse());
        breaks(2, &|it| it.of(mode).dead.extend([taken]));
    }
    breaks(2, &|it| it.calls.values_mut().for_each(|calls| calls.reverse()));
    breaks(2, &|it| it.replies.clear());
    breaks(3, &|it| it.log.retain(|record| record["pulled"] != true));
    breaks(3, &|it| it.unverified.push("it is for another recipient".into()));
    breaks(4, &|it| it.is_served_beside_hostiles = false);
    breaks(5, &|it| it.leftovers.push("messageroom.db-wal".into()));
    breaks(5, &|it| it.log.retain(|record| record["kind"] != "withdraw" && record["kind"] != "erase"));
    breaks(5, &|it| it.intrusions[0].1 = 200);
    breaks(5, &|it| it.of(Mode::Late).arrivals.insert(0, sound.subscribed[&Mode::Audit].arrivals[0].clone()));
}
