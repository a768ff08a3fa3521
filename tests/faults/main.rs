//! Random workloads over every mode, with faults, checked against seven promises.
//!
//! `docs/internals/reliability.md` describes it. `MESSAGEROOM_SEEDS=1-40` chooses other seeds than the usual few.

#![allow(clippy::unwrap_used)]

mod balancer;
mod cluster;
mod cluster_rounds;
mod disclosures;
mod failed_syncs;
mod history;
mod inboxes;
mod machine;
mod platform;
mod poll;
mod promises;
mod readers;
mod register;
mod replication;
mod reports;
mod rounds;
mod scene;
#[path = "../it/support/mod.rs"]
mod support;
mod witness;
mod workload;

use std::{collections::BTreeMap, thread, time::Duration};

use cluster::Cluster;
use history::{History, Mode};
use machine::{Knob, Machine};
use parking_lot::Mutex;
use promises::Breaches;
use rounds::{Ending, FAULTS, Fault, Tally, every_round, play};
use scene::Scene;
use serde_json::json;

/// A run mostly waits, for time-outs and retries.
const RUNS_AT_ONCE: usize = 3;

#[test]
fn the_promises_hold_through_every_fault() {
    let tally = run_seeds("1-3", run_on_one_machine);
    for fault in FAULTS {
        assert!(tally[&format!("{fault:?}")] > 0, "{fault:?} was never felt");
    }
}

/// Each round makes sure that its fault was felt.
#[test]
#[ignore = "needs PostgreSQL"]
fn a_cluster_keeps_the_promises_through_every_fault() {
    let tally = run_seeds("1-2", run_on_a_cluster);
    for fault in cluster_rounds::FAULTS {
        assert!(tally.contains_key(&format!("{fault:?}")), "{fault:?} never happened");
    }
}

#[tokio::main(flavor = "current_thread")]
async fn run_on_one_machine(seed: u64, tally: &Tally) -> History {
    play(Scene::new(seed).await, &every_round(seed), tally).await
}

#[tokio::main(flavor = "current_thread")]
async fn run_on_a_cluster(seed: u64, tally: &Tally) -> History {
    let mut scene = Scene::new(seed).await;
    let history = cluster_rounds::play(&mut scene, &cluster_rounds::every_round(seed), tally).await;
    scene.archive(history).await
}

/// Checks the history of each seed, and gives what happened in all of them.
fn run_seeds(usual_seeds: &str, run: fn(u64, &Tally) -> History) -> BTreeMap<String, u64> {
    let (seeds, tally) = (Mutex::new(support::seeds(usual_seeds)), Tally::default());
    let failed = Mutex::new(Vec::<u64>::new());
    thread::scope(|scope| {
        for _ in 0..RUNS_AT_ONCE {
            scope.spawn(|| {
                for seed in std::iter::from_fn(|| seeds.lock().next()) {
                    // So that a panic names its seed.
                    let thread = thread::Builder::new().name(format!("seed {seed}"));
                    let tally = &tally;
                    if thread
                        .spawn_scoped(scope, move || check(seed, &run(seed, tally), tally))
                        .unwrap()
                        .join()
                        .is_err()
                    {
                        failed.lock().push(seed);
                    }
                }
            });
        }
    });
    let (tally, failed) = (tally.0.into_inner(), failed.into_inner());
    println!("{tally:#?}");
    assert!(failed.is_empty(), "these seeds failed: {failed:?}; repeat one with MESSAGEROOM_SEEDS");
    assert!(tally["deliveries in a view"] > 0 && tally["deliveries in a view"] < tally["deliveries under grants"]);
    tally
}

fn check(seed: u64, history: &History, tally: &Tally) {
    let breaches = Breaches::of(history);
    assert!(breaches.0.is_empty(), "{breaches:#?}");
    tally.add("messages", history.published.len() as u64);
    tally.add("erased", history.removed.iter().filter(|it| it.is_erased).count() as u64);
    tally.add("withdrawn", history.removed.iter().filter(|it| !it.is_erased).count() as u64);
    tally.add("calls", history.queued.len() as u64);
    tally.add("deliveries", history.signatures.len() as u64);
    tally.add("dead letters", history.subscribed.values().map(|it| it.dead.len() as u64).sum());
    tally.add("intrusions", history.intrusions.len() as u64);
    let disclosures = &history.disclosures;
    tally.add("messages under grants", disclosures.published.len() as u64);
    tally.add("changes of terms", disclosures.terms.len() as u64 - 1);
    tally.add("deliveries under grants", disclosures.arrivals.len() as u64);
    tally.add("deliveries in a view", disclosures.in_a_view().count() as u64);
    tally.add("disclosures looked up", history.reports.seen.len() as u64);
    println!("seed {seed} passed");
}

async fn three_crashes(ending: Ending, ignores_syncs: bool) -> History {
    let scene = Scene::<Machine>::new(1).await;
    scene.platform.set(Knob::IgnoresSyncs, ignores_syncs.into());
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
    assert!(breaches[&7].iter().any(|breach| breach.starts_with("after retention and archiving, the report lacks")));
    assert!(breaches[&3].iter().any(|breach| breach.ends_with("left, and is not in the log")));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_fail_over_to_a_standby_that_lacks_commits_is_caught() {
    let mut scene = Scene::<Cluster>::new(1).await;
    let history = cluster_rounds::play(&mut scene, &[cluster_rounds::Fault::LossyFailOver], &Tally::default()).await;
    let breaches = Breaches::of(&history).0;
    println!("{:?}", breaches.iter().map(|(promise, all)| (promise, all.len(), &all[0])).collect::<Vec<_>>());
    assert!(breaches[&1].iter().any(|breach| breach.ends_with("was acknowledged, and is lost")));
}

#[tokio::test]
async fn the_search_finds_a_removed_text_in_any_file() {
    let scene = Scene::<Machine>::new(1).await;
    scene.workload.clone().run(fastrand::Rng::with_seed(1)).await;
    let text = scene.witness.history().removed[0].texts[0].clone();
    // This waits for the server to tidy up, so one look is enough afterwards.
    scene.search_files().await;
    let stray = scene.world.state_dir().join(".stray");
    std::fs::write(&stray, format!("\0{text}\0")).unwrap();
    scene.search_files_for(Duration::from_millis(100)).await;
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
    breaks(5, &|it| {
        let removal = it.log.iter().find(|record| record["kind"] == "withdraw" || record["kind"] == "erase").unwrap();
        let (sequences, at) = (&removal["sequences"], "9999-01-01T00:00:00.000Z");
        let by_another_node = json!({ "kind": "attempt", "node": 0, "n": 1, "at": at, "sequences": sequences });
        it.log.push(by_another_node);
    });
    breaks(5, &|it| it.intrusions[0].1 = 200);
    breaks(5, &|it| it.of(Mode::Late).arrivals.insert(0, sound.subscribed[&Mode::Audit].arrivals[0].clone()));
    breaks(6, &|it| it.disclosures.arrivals.clear());
    breaks(6, &|it| it.disclosures.arrivals[0].delivered.sight.as_mut().unwrap().key = Some("another".into()));
    breaks(6, &|it| it.disclosures.terms.iter_mut().for_each(|terms| terms.grants.clear()));
    breaks(6, &|it| it.disclosures.published.iter_mut().for_each(|it| _ = it.event.restrictions.insert("secret")));
    assert_eq!(sound.reports.told.len(), 2);
    for stage in sound.reports.told.keys() {
        let in_a_view = sound.reports.seen.iter().find(|it| it.view != "full").unwrap();
        breaks(7, &|it| _ = it.reports.told.get_mut(stage).unwrap().remove(in_a_view));
        for recipient in sound.subscribed.values().map(|it| &it.member) {
            breaks(7, &|it| it.reports.told.get_mut(stage).unwrap().retain(|told| told.recipient != *recipient));
        }
    }
}
