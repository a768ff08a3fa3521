//! The console over a million records and ten thousand subscriptions, and what it costs deliveries.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::{measure::*, support::*, workload::*};

const SUBSCRIPTIONS: usize = 10_000;
/// Each delivery makes two records.
const MESSAGES: usize = 50;
const ROUNDS: usize = 5;
/// Faster than anyone reads.
const BETWEEN_PAGES: Duration = Duration::from_secs(1);

pub async fn console() -> bool {
    println!(
        "console: every page, with {SUBSCRIPTIONS} subscriptions in one room, and {MESSAGES} messages delivered to each"
    );
    // One member, so that the calls share a bounded number of connections, as they do through a gateway.
    let stage = Stage::new(1, |_| {}).await;
    stage.subscribe(SUBSCRIPTIONS, json!({})).await;
    let Stage { world, sink, .. } = stage;
    sink.count_only();
    let deliver =
        async |messages: usize| rate(&sink, SUBSCRIPTIONS * messages, publish_many(&world, messages, 1)).await;
    deliver(MESSAGES).await;
    sink.answer(Reply::status(422));
    deliver(1).await;
    eventually("all are dead letters", async || world.status().await["rooms"][0]["backlog"] == 0).await;
    sink.answer(Reply::ok());
    println!("  {} records, {} dead letters", world.rows("records"), world.rows("exceptions"));

    let token = std::fs::read_to_string(world.state_dir().join("admin.token")).unwrap();
    let signed_in =
        world.server.admin.post("/sign-in").body(format!("token={}", token.trim())).send().await.expect(303);
    let cookie = signed_in.header("set-cookie").unwrap().split(';').next().unwrap();
    let time = async |path: &str| {
        let start = Instant::now();
        world.server.admin.get(path).header("Cookie", cookie).send().await.expect(200);
        start.elapsed()
    };
    let pages = pages(&world).await;
    let mut slowest = Duration::ZERO;
    for (name, path) in &pages {
        let mut times = Vec::new();
        for _ in 0..ROUNDS {
            times.push(time(path).await);
        }
        times.sort();
        println!("  {name:28} median {:>6.1?}, max {:>6.1?}", times[ROUNDS / 2], times[ROUNDS - 1]);
        slowest = slowest.max(times[ROUNDS - 1]);
    }

    let mut ratios = Vec::new();
    let mut busy_times = Vec::new();
    let mut next = pages.iter().cycle();
    for _ in 0..ROUNDS {
        let alone = deliver(10).await;
        let browse = async {
            for (_, path) in next.by_ref() {
                busy_times.push(time(path).await);
                tokio::time::sleep(BETWEEN_PAGES).await;
            }
        };
        let watched = tokio::select! { watched = deliver(10) => watched, () = browse => unreachable!() };
        println!(
            "  {alone:.0} deliveries/s alone, {watched:.0}/s with a page each second, ratio {:.2}",
            watched / alone
        );
        ratios.push(watched / alone);
    }
    ratios.sort_by(f64::total_cmp);
    busy_times.sort();
    let median = busy_times[busy_times.len() / 2];
    let max = busy_times[busy_times.len() - 1];
    println!("  pages while deliveries take all the processor: median {median:.1?}, max {max:.1?}");
    let ratio = ratios[ROUNDS / 2];
    verdict(
        slowest < Duration::from_millis(200) && ratio >= 0.9,
        &format!("under 200 ms, slowest {slowest:.0?}; and 0.9, median {ratio:.2}"),
    )
}

async fn pages(world: &World) -> Vec<(&'static str, String)> {
    let read = async |path: &str| world.admin("GET", &format!("/api/v1/{path}")).send().await.expect(200).json();
    let subscriptions = read("subscriptions").await;
    let messages = read(&format!("messages?room={ROOM}")).await;
    let subscription = text(&subscriptions["subscriptions"][0]["id"]);
    let message = text(&messages["messages"][25]["id"]);
    vec![
        ("overview", "/".into()),
        ("room", format!("/room?id={ROOM}")),
        ("subscriptions", "/subscriptions".into()),
        ("subscription", format!("/subscriptions/{subscription}")),
        ("messages", "/messages".into()),
        ("message", format!("/messages/{message}")),
        ("dead letters", "/dead-letters".into()),
        ("approvals", "/approvals".into()),
        ("log", "/log".into()),
        ("log of a message", format!("/log?message={message}")),
        ("log of acts", "/log?acts=true".into()),
        ("log search with no match", "/log?text=nowhere".into()),
        ("system", "/system".into()),
        ("metrics", "/metrics".into()),
    ]
}
