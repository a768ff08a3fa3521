//! What waits in the room, and in a hidden channel, while a broker is away.

use serde_json::json;

use crate::support::{bridge::room, brokers::Kafka, postgres::Postgres, *};

async fn cut_off(rest: &str) -> World {
    let mut world = World::new();
    let nobody = world.loopback.next_address().to_string();
    world.add_bridge("out", room(ROOM), toml::toml! { kafka = "births"  brokers = [nobody] }, rest);
    world.start().await;
    world
}

fn hidden_head(world: &World) -> u64 {
    world.sql("SELECT CAST(head AS TEXT) FROM channels WHERE kind = 'bridge out'").parse().unwrap()
}

#[tokio::test]
#[ignore = "writes 200 MiB"]
async fn a_backlog_is_kept_on_disk_and_only_once() {
    let world = cut_off("split.by = 'lines'").await;
    let body = ("x".repeat(2047) + "\n").repeat(512);
    let mut resident_mib = Vec::new();
    for _ in 0..2 {
        for _ in 0..100 {
            world.publish(&body).await;
        }
        world.until_trouble("out", "refused").await;
        let status = std::fs::read_to_string(format!("/proc/{}/status", world.server.pid())).unwrap();
        let kib: u64 = status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
        resident_mib.push(kib >> 10);
    }
    assert!(resident_mib[1] < resident_mib[0] + 40, "100 MiB more took memory from and to {resident_mib:?} MiB");
    assert!(hidden_head(&world) < 10 * 512, "the hidden channel has run ahead of the broker");
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_withdrawal_reaches_the_parts_and_aggregates_that_have_not_left() {
    let kafka = Kafka::shared().await;
    for (transform, made, expected) in [
        ("split.by = 'json-array'", 4, json!(["1", "3"])),
        ("aggregate = { count = 3, wait = '1h' }", 1, json!(["[[1],[3]]"])),
    ] {
        let (mut world, topic) = (cut_off(transform).await, kafka.topic().await);
        world.publish("[1]").await;
        let secret = world.publish(r#"["a secret",2]"#).await;
        world.publish("[3]").await;
        eventually("they are transformed", async || hidden_head(&world) == made).await;
        let path = format!("/r1/{ROOM}/room/messages/{}", text(&secret["id"]));
        world.publisher(ROOM).request("DELETE", &path).header("X-Road-Client", ROOM).send().await.expect(200);
        assert_eq!(world.rows(&format!("bodies WHERE {} LIKE '%secret%'", world.as_text("bytes"))), 0);

        world.entries("bridge")[0]["to"] = kafka.end(&topic).into();
        world.reload().await;
        world.until_dead_letters("out", 0).await;
        world.until_bridges_idle().await;
        assert_eq!(column(&kafka.records(&topic).await, "payload"), expected);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn both_hops_of_a_bridge_run_on_one_node() {
    let (postgres, mut world) = (Postgres::start(), World::new());
    world.use_postgres(&postgres);
    let nobody = toml::toml! { kafka = "births"  brokers = [(world.loopback.next_address().to_string())] };
    // The first cursors of `a` and `c` are three apart, and so fall to different nodes.
    for (name, rest) in [("a", "split.by = 'lines'"), ("b", ""), ("c", "split.by = 'lines'")] {
        world.add_bridge(name, room(ROOM), nobody.clone(), rest);
    }
    world.start().await;
    let mut second = world.node("second");
    second.server.start().await;
    let count = "SELECT COUNT(node), COUNT(DISTINCT node), COUNT(DISTINCT (target, node)) FROM cursors";
    eventually("five cursors are on two nodes, by three bridges", async || world.sql(count) == "5|2|3").await;
}
