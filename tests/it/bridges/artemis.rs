//! To and from a real Artemis, which creates any address and drops what has no queue.

use serde_json::{Value, json};

use crate::support::{bridge::room, brokers::Artemis, *};

fn bodies(messages: &[Value]) -> Value {
    column(messages, "body")
}

#[tokio::test]
#[ignore = "needs Artemis"]
async fn messages_wait_in_the_room_until_their_address_has_a_queue() {
    let artemis = Artemis::shared().await;
    let cases = [
        ("misspelt", "misspelt", "misspelt::reader"),
        ("bare", "bare-topic0", "bare-topic0::late"),
        ("qualified", "topic0::other", "topic0::other"),
    ];
    let (world, _) = World::direct(|world| {
        cases.iter().for_each(|(name, address, _)| world.add_bridge(name, room(ROOM), artemis.end(address), ""));
    })
    .await;
    world.publish_numbers(1..=3).await;
    let warnings = world.server.run(&["check"]).await.expect_success().stderr;
    assert_eq!(warnings.matches("has no queue").count(), cases.len(), "{warnings}");

    let mut taken = Vec::new();
    for (name, _, queue) in cases {
        world.until_trouble(name, "has no queue").await;
        taken.push(artemis.drain(queue).await);
    }
    world.until_bridges_idle().await;
    for ((.., queue), mut messages) in cases.into_iter().zip(taken) {
        messages.extend(artemis.drain(queue).await);
        assert_eq!(bodies(&messages), json!(["1", "2", "3"]), "{queue}");
    }
}

#[tokio::test]
#[ignore = "needs Artemis"]
async fn a_queue_and_a_topics_subscribers_get_their_messages() {
    let artemis = Artemis::shared().await;
    let (world, _) = World::direct(|world| {
        world.add_bridge("queue", room(ROOM), artemis.end("queue0"), "");
        world.add_bridge("topic", room(ROOM), artemis.end("topic1"), "");
    })
    .await;
    // The second finds the connection open.
    for body in ["1", "2"] {
        world.publish(body).await;
        world.until_bridges_idle().await;
    }
    for queue in ["queue0", "topic1::reader1"] {
        assert_eq!(bodies(&artemis.drain(queue).await), json!(["1", "2"]), "{queue}");
    }
    assert!(!world.server.stderr().contains("AMQP"), "{}", world.server.stderr());
}

#[tokio::test]
#[ignore = "needs Artemis"]
async fn a_user_who_may_not_look_writes_only_to_queues() {
    let artemis = Artemis::shared().await;
    let (world, _) = World::direct(|world| {
        for address in ["queue1", "unheard-of", "bare-topic1"] {
            world.add_bridge(address, room(ROOM), artemis.writers_end(address, world), "");
        }
    })
    .await;
    world.publish("kept").await;
    world.until_trouble("bare-topic1", "multicast").await;
    for queue in ["queue1", "unheard-of"] {
        let sent = format!("cursors WHERE target = 'bridge:{queue}' AND position = 1");
        eventually("it is sent", async || world.rows(&sent) == 1).await;
        assert_eq!(bodies(&artemis.drain(queue).await), json!(["kept"]), "{queue}");
    }
}

#[tokio::test]
#[ignore = "needs Artemis"]
async fn what_is_sent_while_the_bridge_is_away_comes_in() {
    let artemis = Artemis::shared().await;
    for address in ["queue2", "bare-topic2", "topic2::reader2", "not-yet-made"] {
        let (mut world, member) =
            World::direct(|world| world.add_bridge("in", artemis.end(address), room(ROOM), "")).await;
        let mut watcher = member.watch(ROOM).await;
        eventually("the bridge reads", async || {
            artemis.send(address, &[json!({ "id": "0", "body": "first" })]).await;
            world.head(ROOM) == 1
        })
        .await;
        assert!(world.server.stop().await.success());
        artemis.send(address, &[json!({ "id": "1", "body": "while stopped" })]).await;
        world.start().await;
        watcher.wait_for(2).await;
        world.server.kill().await;
        artemis.send(address, &[json!({ "id": "2", "body": "while killed" })]).await;
        world.server.run(&["check"]).await.expect_success();
        world.start().await;
        assert_eq!(watcher.bodies(3).await, ["first", "while stopped", "while killed"], "{address}");
    }
}
