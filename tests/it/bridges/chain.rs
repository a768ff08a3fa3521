//! From broker to broker, through a room.

use serde_json::json;

use crate::support::{
    bridge::{COPY, room},
    brokers::{Kafka, Rabbit},
    *,
};

#[tokio::test]
#[ignore = "needs Kafka and RabbitMQ"]
async fn kafka_to_amqp_and_back_keeps_all_that_a_record_has() {
    let (kafka, rabbit) = (Kafka::shared().await, Rabbit::shared().await);
    let (first, last, between, aside) = (kafka.topic().await, kafka.topic().await, rabbit.queue(), rabbit.queue());
    let mut world = World::new();
    world.add_room(COPY, "public");
    world.add_bridge("from-kafka", kafka.end(&first), room(ROOM), "");
    world.add_bridge("to-amqp", room(ROOM), rabbit.end(&between), "");
    world.add_bridge("aside", room(ROOM), rabbit.end(&aside), "");
    world.add_bridge("from-amqp", rabbit.end(&between), room(COPY), "");
    world.add_bridge("to-kafka", room(COPY), kafka.end(&last), "");
    world.start().await;

    let options = ["-K", ":", "-Z", "-H", "content-type=text/plain; charset=utf-8", "-H", "ce_type=born"];
    kafka.produce(&first, &options, "Jü 5%41:Jüri\nJü 5%41:\n").await;
    eventually("both cross", async || world.head(COPY) == 2).await;
    world.until_bridges_idle().await;

    let messages = rabbit.drain(&aside).await;
    assert_eq!((column(&messages, "body"), &messages[0]["subject"]), (json!(["Jüri", ""]), &json!("born")));
    let (sent, back) = (kafka.records(&first).await, kafka.records(&last).await);
    assert_eq!(column(&back, "payload"), json!(["Jüri", null]));
    assert_eq!(column(&back, "key"), column(&sent, "key"));
    for name in ["content-type", "ce_type"] {
        assert_eq!(text(&back[0]["headers"][name]), text(&sent[0]["headers"][name]));
    }
    let places: Vec<_> = text(&back[0]["headers"]["x-road-room-via"]).split([' ', ':']).collect();
    assert!(matches!(places[..], ["kafka", _, ROOM, "amqp", _, COPY]), "{places:?}");
}
