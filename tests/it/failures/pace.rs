//! A wait or a batch size does not outlive its cause.

use super::*;

#[tokio::test]
async fn a_seek_ends_the_search_for_a_refused_message() {
    let (world, member) = World::direct(|_| {}).await;
    member.inbox.answer_with(|batch| Reply::status(if entries(&batch.json()).len() > 2 { 422 } else { 503 }));
    let subscription = member.open(json!({ "batch": 8 })).await;
    subscription.patch(json!({ "state": "paused" })).await.expect(200);
    world.publish_numbers(1..=8).await;
    subscription.patch(json!({ "state": "active" })).await.expect(200);
    let old_run = subscription.until_failed(2).await["run"].clone();

    member.inbox.answer_with(move |batch| Reply::status(if old_run == batch.run() { 503 } else { 200 }));
    subscription.post("/seek", json!({ "from": "earliest" })).await.expect(200);
    assert_eq!(entries(&member.inbox.wait_for_accepted(1).await[0].json()), [1, 2, 3, 4, 5, 6, 7, 8]);
}

#[tokio::test]
async fn a_corrected_rate_ends_the_wait() {
    let (world, member) = World::direct(|_| {}).await;
    let subscription = member.open(json!({ "rate": 0.01 })).await;
    world.publish_numbers(1..=2).await;
    subscription.until("lag", 1).await;
    subscription.patch(json!({ "rate": 100 })).await.expect(200);
    assert_eq!(sequences(&member.inbox.wait_for(2).await), [1, 2]);
}

#[tokio::test]
async fn a_corrected_back_off_ends_the_wait() {
    let (world, member) = World::direct(|world| world.set("delivery.max-retry", "1h")).await;
    member.inbox.answer(Reply::status(503));
    let subscription = member.open(json!({ "retry": { "first": "1h" } })).await;
    world.publish("a").await;
    subscription.until_failed(1).await;
    member.inbox.answer(Reply::ok());
    subscription.patch(json!({ "retry": { "first": "1s" } })).await.expect(200);
    member.inbox.wait_for_accepted(1).await;
}
