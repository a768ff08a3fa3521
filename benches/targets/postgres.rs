//! PostgreSQL beside SQLite, and a node's death.

use futures_util::future::join_all;

use crate::{measure::*, support::postgres::Postgres, workload::*};

pub async fn run() -> bool {
    const SUBSCRIBERS: usize = 100;
    const MESSAGES: usize = 600;
    println!("postgres: the same fan-out on one node, with the database on this machine");
    let server = Postgres::start();
    let both = [
        Stage::subscribed(SUBSCRIBERS, |_| {}).await,
        Stage::subscribed(SUBSCRIBERS, |world| world.use_postgres(&server)).await,
    ];
    let mut ratios = Vec::new();
    for _ in 0..5 {
        let mut rates = Vec::new();
        for Stage { world, sink, .. } in &both {
            rates.push(rate(sink, SUBSCRIBERS * MESSAGES, publish_many(world, MESSAGES, 4)).await);
        }
        println!("  PostgreSQL {:.0}/s, SQLite {:.0}/s, ratio {:.2}", rates[1], rates[0], rates[1] / rates[0]);
        ratios.push(rates[1] / rates[0]);
    }

    let [_, Stage { mut world, sink, .. }] = both;
    let size: f64 = world.sql("SELECT pg_total_relation_size('records')").parse().unwrap();
    let publisher = async |_| {
        for _ in 0..200 {
            world.publish_to(UNHEARD, BODY).await;
        }
    };
    let publishes = per_second(64 * 200, join_all((0..64).map(publisher))).await;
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
    let keeps_up = at_least(0.5, "SQLite", ratios);
    let recovers = verdict(takeover < 10.0, "under 10 s");
    keeps_up && recovers
}
