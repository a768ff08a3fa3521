//! What a gateway can never carry does not hold up what comes after it.

use super::*;

/// Queues calls while their provider is direct, so that they are accepted, and then sends them through the gateway.
async fn stored_then_rerouted(calls: impl FnOnce(&World) -> Vec<Request>) -> (World, Member, Vec<String>) {
    let mut world = World::with_gateway();
    world.direct_member(BENEFITS).inbox.go_offline().await;
    allow_calls(&mut world);
    world.start().await;
    let mut locations = Vec::new();
    for call in calls(&world) {
        locations.push(queue(call).await);
    }
    let member = world.gateway_member(BENEFITS);
    world.remove("client", BENEFITS);
    world.restart().await;
    (world, member, locations)
}

#[tokio::test]
async fn stored_calls_that_can_never_pass_become_dead_letters() {
    let (world, member, mut locations) = stored_then_rerouted(|world| {
        let targets = ["/a%20b", "/a%25b", "//a", "/a..b", "/a%7Cb", "?q=a|b", "?q=%zz", "?q=^"];
        let mut calls = Vec::from(targets.map(|target| call(world, target)));
        calls.push(call(world, "").header("X-Road-Security-Server", "ss2"));
        calls.push(call(world, "").header("X-Road-Represented-Party", "DEV/COM/3333"));
        calls.push(call(world, "/a%20b").header("Accept", "text/xml"));
        calls.push(call(world, "/fine"));
        calls
    })
    .await;
    assert_eq!(settled(&world, &locations.pop().unwrap()).await["state"], "delivered");
    for location in locations {
        let status = settled(&world, &location).await;
        assert!(status["state"] == "dead" && text(&status["last_error"]).contains("cannot carry"), "{status}");
    }
    assert_eq!(member.inbox.count(), 1);
    assert_eq!(world.alarms().await, [""; 0]);
}

#[tokio::test]
async fn a_stored_id_that_is_too_long_is_replaced_and_the_delivery_can_be_proved() {
    let (world, member, locations) =
        stored_then_rerouted(|world| vec![call(world, "").header("X-Road-Id", "i".repeat(256))]).await;
    assert_eq!(settled(&world, &locations[0]).await["state"], "delivered");
    let received = &member.inbox.received()[0];
    assert_eq!(received.header("x-road-id"), Some(received.message_id()));
    assert!(headers::prove(&world, received.message_id()).await.contains("accepted it."));
}

#[tokio::test]
async fn any_number_of_messages_that_are_too_large_leave_the_rest_flowing() {
    let (world, member) = World::via_gateway(|_| {}).await;
    let too_large = Fault::new("Server.ServerProxy.LoggingFailed", "Message size exceeds maximum loggable size");
    world.gateway().fail_with(move |call| (call.body.len() > 70_000).then(|| too_large.clone()));
    member.inbox.answer_with(|delivery| Reply::status(if delivery.body == "invalid" { 422 } else { 200 }));
    let subscription = member.open(json!({})).await;
    for _ in 0..12 {
        world.publish(vec![b'x'; 80_000]).await;
    }
    world.publish("invalid").await;
    world.publish("fine").await;
    assert_eq!(subscription.until("lag", 0).await["dead_letters"], 13);
    assert_eq!(sequences(&member.inbox.accepted()), [14]);
}
