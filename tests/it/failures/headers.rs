//! Deliveries pass firewalls and tracing proxies.

use std::time::SystemTime;

use super::*;
use crate::verified::{request, verifier};

const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

/// What `verify` says of the evidence for a message.
pub async fn prove(world: &World, id: &str) -> String {
    let zip = world.folder().join(format!("{id}.zip"));
    world.signer(OWNER).write(world.folder(), "seal");
    world.server.run(&["log", "export", "--message", id, "--out", zip.to_str().unwrap()]).await.expect_success();
    let mut verify = std::process::Command::new(server::BINARY);
    verify.arg("verify").arg(zip).args(["--trust", "seal.crt"]).current_dir(world.folder());
    server::Output::of(&mut verify).await.expect_success().stdout
}

#[tokio::test]
async fn everything_that_we_send_has_a_user_agent() {
    let (world, member) = World::direct(allow_calls).await;
    let subscription = member.open(json!({})).await;
    subscription.post("/test", json!({})).await.expect(200);
    call(&world, "").send().await.expect(200);
    world.publish("a").await;
    for received in member.inbox.wait_for(3).await {
        assert!(received.header("user-agent").is_some_and(|agent| agent.starts_with("messageroom/")), "{received:?}");
    }
}

#[tokio::test]
async fn trace_headers_arrive_and_may_be_rewritten_on_the_way() {
    let (world, member) = World::via_gateway(|world| {
        allow_calls(world);
        world.set_room(ROOM, "forward-headers", vec!["x-b3-spanid", "x-case"]);
    })
    .await;
    member.subscribe().await;
    let traced = |request: Request| {
        request.header("traceparent", TRACE).header("tracestate", "a=1").header("x-b3-spanid", "1").body("a")
    };
    traced(world.publish_request(ROOM)).header("x-case", "7").send().await.expect(200);
    member.inbox.wait_for(1).await;
    traced(call(&world, "")).send().await.expect(200);

    let verifier = verifier(&world, &member.service);
    let received = member.inbox.received();
    let rewritten = |received: &Received| {
        let mut request = request(received);
        assert_eq!(request.headers_mut().insert("traceparent", "00-1-2-01".parse().unwrap()).unwrap(), TRACE);
        request.headers_mut().remove("tracestate").unwrap();
        request.headers_mut().remove("x-b3-spanid").unwrap();
        request
    };
    let mut delivery = rewritten(&received[0]);
    verifier.verify(&delivery, SystemTime::now()).unwrap();
    verifier.verify_call(&rewritten(&received[1]), SystemTime::now()).unwrap();
    delivery.headers_mut().insert("x-case", "8".parse().unwrap());
    assert!(verifier.verify(&delivery, SystemTime::now()).is_err(), "other headers are still signed");
    assert!(prove(&world, received[0].message_id()).await.contains("the room signed it for"));
}
