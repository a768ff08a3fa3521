//! A well-behaved publisher and its subscribers, alone and then beside twenty members that abuse everything.

mod abuses;

use std::{
    collections::HashMap,
    fs,
    time::{Duration, Instant},
};

use abuses::Hostile;
use futures_util::future::join_all;
use serde_json::json;
use tokio::runtime::{Builder, Runtime};

use crate::{measure::*, support::*, workload::BODY};

const MEMBERS: usize = 20;
const ABUSED_ROOM: &str = "DEV/GOV/1001/abused";
const FULL_ROOM: &str = "DEV/GOV/1001/full";
/// Of 1 MiB each. A thousand small ones follow them.
const LARGE_MESSAGES: usize = 8;
const MESSAGES: usize = 3000;
/// A disk that stalls for a third of a second decides a round's p99, with or without the abuse.
const ONSET_ROUNDS: usize = 5;
/// For the members to spend what their allowances have saved up.
const ONSET: Duration = Duration::from_secs(60);
/// A worse p99 would make any later one look good.
const QUIET_MAX: Duration = Duration::from_millis(10);
/// What the manual says to give the server, at the default `limits.memory`.
const MEMORY_BUDGET_MIB: u64 = 640;
/// For one member at the default `limits.log-per-day`: two savings of 8 MiB, and 258 readings of 1,000 messages.
const DISK_BOUND_MIB: u64 = 16 + 13;

/// Of a publish, until its push, and until its pull.
type P99s = [Duration; 3];

/// A new server, on which the abuse has gone on for as long as [`p99s`] takes.
struct Round {
    world: World,
    pushed: Member,
    pulled: Subscription,
    elsewhere: Runtime,
    _members: Vec<Member>,
    database_mib_before: u64,
    quiet: P99s,
    onset: P99s,
}

pub async fn run() -> bool {
    println!("hostile: {MESSAGES} messages of 1 KiB at 100 a second, beside {MEMBERS} members that abuse everything");
    raise_file_limit();
    let mut onsets = Vec::new();
    let Round { world, pushed, pulled, elsewhere, _members, database_mib_before, quiet, .. } = loop {
        let round = Round::begin().await;
        print_p99s("quiet", round.quiet);
        print_p99s("as they begin", round.onset);
        onsets.push(worst_ratio(round.onset, round.quiet));
        if onsets.len() == ONSET_ROUNDS {
            break round;
        }
        round.elsewhere.shutdown_background();
    };

    tokio::time::sleep(ONSET).await;
    let early_growth = database_mib(&world) - database_mib_before;
    let steady = p99s(&world, &pushed, &pulled).await;
    world.server.admin.get("/readyz").send().await.expect(200);
    let named = world.alarms().await.iter().filter(|subject| subject.starts_with("share DEV/COM/")).count();
    let peak = world.server.memory_mib("VmHWM");
    let growth = database_mib(&world) - database_mib_before;
    elsewhere.shutdown_background();

    print_p99s("later", steady);
    println!("  no error; {named} members named; {peak} MiB at the peak");
    println!("  the database grew by {growth} MiB, {early_growth} of them at first");
    println!("  the rounds as they begin: {onsets:.1?}");
    let (onset, steady) = (percentile(onsets, 50), worst_ratio(steady, quiet));
    let verdicts = [
        verdict(onset <= 3.0, &format!("3 times the quiet p99 as they begin, {onset:.1}")),
        verdict(steady <= 3.0, &format!("3 times the quiet p99 later, {steady:.1}")),
        verdict(named == MEMBERS, "each is named"),
        verdict(peak <= MEMORY_BUDGET_MIB, &format!("{MEMORY_BUDGET_MIB} MiB of memory")),
        verdict(growth <= DISK_BOUND_MIB * MEMBERS as u64, &format!("{DISK_BOUND_MIB} MiB of disk for each")),
    ];
    verdicts.into_iter().all(|is_met| is_met)
}

impl Round {
    async fn begin() -> Self {
        let mut world = World::new();
        let elsewhere = other_machines();
        let members: Vec<_> = {
            let _for_their_services = elsewhere.enter();
            (0..MEMBERS).map(|number| world.direct_member(&format!("DEV/COM/{number}/a"))).collect()
        };
        let (pushed, pulling) = (world.direct_member(BENEFITS), world.direct_member(TAX));
        prepare(&mut world, &members).await;
        pushed.subscribe().await;
        let pulled = pulling.open(json!({ "name": "n" })).await;

        let quiet = p99s(&world, &pushed, &pulled).await;
        assert!(
            quiet[0] < QUIET_MAX,
            "a publish took {:.0?} on the quiet server, so the machine is not idle",
            quiet[0]
        );
        let database_mib_before = database_mib(&world);
        let streams = world.config["streams"]["listen"].as_str().unwrap().parse().unwrap();
        let listeners = vec![world.address, world.server.admin.address, streams];
        let prepared = |(member, host): (&Member, u8)| {
            elsewhere.spawn(Hostile::prepare(member.in_room(ABUSED_ROOM), [127, 0, 1, host].into()))
        };
        let hostile = join_all(members.iter().zip(1..).map(prepared)).await;
        for member in hostile {
            elsewhere.spawn(member.unwrap().abuse(listeners.clone()));
        }
        let onset = p99s(&world, &pushed, &pulled).await;
        Self { world, pushed, pulled, elsewhere, _members: members, database_mib_before, quiet, onset }
    }
}

fn print_p99s(phase: &str, [publish, push, pull]: P99s) {
    println!("  {phase}, p99: publish {publish:.1?}, to a push {push:.1?}, to a pull {pull:.1?}");
}

fn worst_ratio(loaded: P99s, quiet: P99s) -> f64 {
    loaded.iter().zip(quiet).map(|(loaded, quiet)| loaded.div_duration_f64(quiet)).fold(0.0, f64::max)
}

/// It gets only the processor time that is left over. Or we would measure the abusers' own work, and not the server's.
fn other_machines() -> Runtime {
    let give_way = || rustix::process::setpriority_process(None, 19).unwrap();
    Builder::new_multi_thread().worker_threads(1).on_thread_start(give_way).enable_all().build().unwrap()
}

async fn prepare(world: &mut World, members: &[Member]) {
    world.config.remove("delivery");
    world.use_encryption();
    world.open_streams();
    for room in [ABUSED_ROOM, FULL_ROOM] {
        world.add_room(room, "public");
        world.set_room(room, "publishers", members.iter().map(|member| member.id.as_str()).collect::<Vec<_>>());
    }
    world.set_room(ABUSED_ROOM, "history", true);
    world.set_room(FULL_ROOM, "quota", "1KiB");
    // The cap counts what is mapped, and the allocator would map a gigabyte ahead.
    world.server.env("MIMALLOC_ARENA_RESERVE", "32MiB");
    world.server.wrap(&["prlimit", &format!("--data={}", (2 * MEMORY_BUDGET_MIB) << 20)]);
    world.start().await;
    for _ in 0..LARGE_MESSAGES {
        world.publish_to(ABUSED_ROOM, BODY.repeat(1024)).await;
    }
    let small = json!({ "messages": vec![json!({ "json": 1 }); 1000] });
    world.bulk_request(ABUSED_ROOM).json(&small).send().await.expect(200);
}

/// From sending a publish: until its answer, until its push has arrived, and until a pull has it. Any error is fatal.
async fn p99s(world: &World, pushed: &Member, pulled: &Subscription) -> P99s {
    let earlier = pushed.inbox.count();
    let start = tokio::time::Instant::now();
    // Each is sent on time, whether or not the last was answered, so that a stall counts in full.
    let publish = async |number: usize| {
        tokio::time::sleep_until(start + Duration::from_millis(10 * number as u64)).await;
        let sent = Instant::now();
        (world.publish(BODY).await["sequence"].as_u64().unwrap(), (sent, sent.elapsed()))
    };
    let pull = async {
        let mut arrivals = Vec::new();
        while arrivals.len() < MESSAGES {
            let batch = pulled.get("/messages?wait=20").await;
            arrivals.extend(entries(&batch).into_iter().map(|sequence| (sequence, Instant::now())));
            pulled.ack(&batch).await;
        }
        arrivals
    };
    let (sent, pulls) = tokio::join!(join_all((0..MESSAGES).map(publish)), pull);
    let sent: HashMap<_, _> = sent.into_iter().collect();
    let pushes = pushed.inbox.wait_for_within(earlier + MESSAGES, LIMIT).await;
    [
        percentile(sent.values().map(|(_, took)| *took), 99),
        percentile(pushes[earlier..].iter().map(|push| push.at - sent[&push.sequence()].0), 99),
        percentile(pulls.iter().map(|(sequence, at)| *at - sent[sequence].0), 99),
    ]
}

fn database_mib(world: &World) -> u64 {
    fs::metadata(world.database_path()).unwrap().len() >> 20
}
