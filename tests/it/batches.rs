//! Batched push.

use serde_json::json;

use crate::{support::*, verified};

async fn with_backlog(options: serde_json::Value, count: u64) -> (World, Member, Subscription) {
    let (world, member) = World::via_gateway(|_| {}).await;
    let subscription = member.open(options).await;
    subscription.patch(json!({ "state": "paused" })).await.expect(200);
    world.publish_numbers(1..=count).await;
    assert_eq!(member.inbox.count(), 0);
    (world, member, subscription)
}

#[tokio::test]
async fn a_batch_takes_what_is_waiting_and_never_waits_to_fill() {
    let (world, member, subscription) = with_backlog(json!({ "batch": 4 }), 10).await;
    subscription.patch(json!({ "state": "active" })).await.expect(200);
    member.inbox.wait_for(3).await;
    world.publish("11").await;
    let batches = member.inbox.wait_for(4).await;
    let sizes: Vec<_> = batches.iter().map(|batch| entries(&batch.json()).len()).collect();
    assert_eq!((sizes, batches[3].kind()), (vec![4, 4, 2, 1], "batch"));
    let messages = batches.iter().flat_map(|batch| verified::messages(&world, &member, batch));
    assert!(
        messages.zip(1..).all(|(message, n)| message.body == n.to_string().as_bytes() && message.previous == n - 1)
    );
}

#[tokio::test]
async fn a_refused_batch_is_narrowed_to_the_offending_messages() {
    let (_world, member, subscription) = with_backlog(json!({ "batch": 50 }), 40).await;
    member.inbox.answer_with(|batch| {
        Reply::status(if entries(&batch.json()).iter().any(|n| [13, 14, 40].contains(n)) { 422 } else { 200 })
    });
    subscription.patch(json!({ "state": "active" })).await.expect(200);
    subscription.until("lag", 0).await;
    let taken: Vec<_> = member.inbox.accepted().iter().flat_map(|batch| entries(&batch.json())).collect();
    assert_eq!(taken, (1..=12).chain(15..=39).collect::<Vec<_>>());
    assert_eq!(column(&subscription.dead_letters().await, "first"), json!([13, 14, 40]));
    assert!(member.inbox.count() < 30, "halving, not one by one");
}

#[tokio::test]
async fn a_subscriber_that_takes_only_small_bodies_still_gets_every_message() {
    let (_world, member, subscription) = with_backlog(json!({ "batch": 1000 }), 60).await;
    member.inbox.answer_with(|batch| Reply::status(if batch.body.len() > 2000 { 413 } else { 200 }));
    subscription.patch(json!({ "state": "active" })).await.expect(200);
    assert_eq!(subscription.until("lag", 0).await["dead_letters"], 0);
    assert_eq!(member.inbox.accepted().iter().map(|batch| entries(&batch.json()).len()).sum::<usize>(), 60);
}
