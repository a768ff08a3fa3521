//! The signing proxy, queued calls and fan-out.

use std::time::SystemTime;

use messageroom::verify::Call;
use serde_json::{Value, json};

use crate::{
    support::*,
    verified::{request, verifier},
};

const REPLIES: &str = "DEV/GOV/1001/births/replies";

/// The registry may call two providers: one through the gateway, and one directly.
struct Scene {
    world: World,
    benefits: Member,
    tax: Member,
    replies: Subscriber,
}

impl Scene {
    async fn new(prepare: impl FnOnce(&mut World)) -> Self {
        let mut world = World::with_gateway();
        let (benefits, tax) = (world.gateway_member(BENEFITS), world.direct_member(TAX));
        let replies = Subscriber::mutual(&world.loopback, world.publisher_identity(ROOM), &[&world.tls]);
        world.set_client(ROOM, "url", replies.url());
        world.set_client(ROOM, "may-call", vec![&*benefits.service, &*tax.service]);
        prepare(&mut world);
        world.start().await;
        Self { world, benefits, tax, replies }
    }

    fn request(&self, method: &str, path: &str) -> Request {
        self.world.publisher(ROOM).request(method, path).header("X-Road-Client", ROOM)
    }

    fn call(&self, method: &str, rest: &str) -> Request {
        self.request(method, &format!("/r1/{}{rest}", self.benefits.service))
    }

    fn queued(&self, body: &str) -> Request {
        self.call("POST", "/claims").header("Prefer", "respond-async").body(body)
    }

    async fn queue(&self, request: Request) -> String {
        request.send().await.expect(202).header("location").unwrap().to_owned()
    }

    async fn reply(&self, location: &str) -> Answer {
        let answer = self.request("GET", &format!("{location}?wait=25")).send().await;
        assert_eq!(answer.header("x-road-room-kind"), Some("reply"), "{answer:?}");
        answer
    }

    async fn status(&self, location: &str) -> Value {
        self.request("GET", &format!("{location}/status")).send().await.expect(200).json()
    }

    #[track_caller]
    fn verified(&self, service: &str, received: &Received) -> Call {
        let mut request = request(received);
        *request.method_mut() = received.method.parse().unwrap();
        verifier(&self.world, service).verify_call(&request, SystemTime::now()).unwrap()
    }

    /// What `verify` says of the evidence for a message.
    async fn prove(&self, id: &str) -> String {
        let zip = self.world.folder().join("evidence.zip");
        self.world.signer(OWNER).write(self.world.folder(), "seal");
        self.world
            .server
            .run(&["log", "export", "--message", id, "--out", zip.to_str().unwrap()])
            .await
            .expect_success();
        let mut verify = std::process::Command::new(server::BINARY);
        verify.args(["verify", "evidence.zip", "--trust", "seal.crt"]).current_dir(self.world.folder());
        server::Output::of(&mut verify).await.expect_success().stdout
    }
}

#[tokio::test]
async fn a_call_is_signed_and_logged_and_its_answer_relayed_as_it_is() {
    let scene = Scene::new(|_| {}).await;
    let all_bytes: Vec<u8> = (0..=255).collect();
    scene.benefits.inbox.answer(Reply::status(418).header("etag", "\"7\"").body(&all_bytes));
    for (index, method) in ["PUT", "GET", "DELETE"].into_iter().enumerate() {
        let call = scene
            .call(method, "/claims/7?a=%C3%A4&b")
            .header("Authorization", "Bearer secret")
            .header("X-Road-UserId", "EE1");
        let answer = if method == "PUT" { call.body(&all_bytes) } else { call }.send().await.expect(418);
        assert_eq!((&answer.body[..], answer.header("etag")), (&all_bytes[..], Some("\"7\"")));

        let received = &scene.benefits.inbox.received()[index];
        assert_eq!((&*received.method, received.header("authorization")), (method, Some("Bearer secret")));
        assert!(received.path.ends_with("/inbox/claims/7?a=%C3%A4&b"));
        let call = scene.verified(&scene.benefits.service, received);
        assert_eq!((&*call.target, &*call.message.headers["x-road-userid"]), ("/claims/7?a=%C3%A4&b", "EE1"));
        assert_eq!(answer.header("x-road-room-message-id"), Some(&*call.message.id));
        // As a delivery, or with another method, it does not pass.
        assert!(
            verifier(&scene.world, &scene.benefits.service).verify_call(&request(received), SystemTime::now()).is_err()
        );
    }

    let id = scene.benefits.inbox.received()[0].message_id().to_owned();
    let log = scene.world.server.log(&["--message", &id]).await;
    assert_eq!(column(&log, "kind"), json!(["publish", "attempt", "outcome"]));
    assert_eq!((&log[2]["status"], &log[2]["erasable"]["digest"]), (&json!(418), &log[0]["erasable"]["digest"]));
    assert!(!json!(log).to_string().contains("secret"));
    assert_eq!(scene.world.rows("bodies"), 0);
    assert!(scene.prove(&id).await.contains(&format!("made call {id} to {}", scene.benefits.service)));
    scene.world.server.run(&["log", "verify"]).await.expect_success();
}

#[tokio::test]
async fn faults_and_silence_reach_the_caller_and_nothing_is_retried() {
    let scene = Scene::new(|_| {}).await;
    scene.world.gateway().remove_service(&scene.benefits.service);
    let fault = scene.call("GET", "").send().await;
    assert!(fault.header("x-road-error").unwrap().contains("unknown_service"), "{fault:?}");

    let direct = || scene.request("POST", &format!("/r1/{}", scene.tax.service));
    scene.tax.inbox.answer(Reply::close());
    direct().send().await.expect_error(502, "Server.NoAnswer");
    scene.tax.inbox.answer(Reply::ok().endless());
    direct().send().await.expect_error(502, "Server.ReplyLost");
    scene.tax.inbox.answer(Reply::status(503));
    direct().send().await.expect(503);
    assert_eq!(scene.tax.inbox.count(), 3);
}

#[tokio::test]
async fn only_a_local_client_may_call_and_only_what_it_is_listed_for() {
    let scene = Scene::new(|world| {
        world.set_client(ROOM, "may-call", vec![format!("{BENEFITS}/inbox"), format!("{ROOM}/room")])
    })
    .await;
    let (path, unlisted) = (format!("/r1/{}", scene.benefits.service), format!("/r1/{}", scene.tax.service));
    let gateway = scene.world.client(scene.world.gateway().identity());
    for refused in [
        scene.request("GET", &unlisted),
        scene.request("POST", &unlisted).header("Prefer", "respond-async"),
        scene
            .request("POST", "/fan-out")
            .header("X-Road-Room-To", format!("{} {}", scene.benefits.service, scene.tax.service)),
        scene.tax.request("GET", &path),
        gateway.get(&path).header("X-Road-Client", ROOM),
    ] {
        refused.send().await.expect_error(403, "Client.Forbidden");
    }
    scene
        .queued("")
        .header("X-Road-Room-Reply-To", &scene.tax.service)
        .send()
        .await
        .expect_error(403, "Client.ServiceNotOwned");
    for refused in [
        scene.call("GET", "/../other"),
        scene.call("GET", "/%2e%2e;/other"),
        scene.call("GET", "/a%2Fb"),
        scene.call("GET", &format!("?{}", "q".repeat(3000))),
        scene.call("GET", "").body("dropped by gateways"),
        scene.call("GET", "").header("X-Road-Room-Request", "GET /other"),
        scene.call("GET", "").header("X-Road-Room-Reply-To", REPLIES),
        scene.queued("").header("X-Road-Room-Deadline", "2001-01-01T00:00:00Z"),
        scene.request("POST", "/fan-out"),
    ] {
        refused.send().await.expect(400);
    }
    scene.queued(&"x".repeat((10 << 20) + 1)).send().await.expect(413);
    // The room's own code is answered here, though it is listed.
    assert_eq!(scene.request("GET", &format!("/r1/{ROOM}/room")).send().await.expect(200).json()["id"], ROOM);
    assert_eq!((scene.benefits.inbox.count(), scene.tax.inbox.count(), scene.world.rows("messages")), (0, 0, 0));
}

#[tokio::test]
async fn queued_calls_arrive_in_order_through_an_outage_and_a_crash() {
    let mut scene = Scene::new(|_| {}).await;
    scene.benefits.inbox.answer(Reply::status(503));
    let mut locations = Vec::new();
    for body in ["1", "2", "3"] {
        locations.push(scene.queue(scene.queued(body).header("Idempotency-Key", body)).await);
    }
    assert_eq!(scene.queue(scene.queued("2").header("Idempotency-Key", "2")).await, locations[1]);
    scene.queued("other").header("Idempotency-Key", "2").send().await.expect(409);
    eventually("it has failed", async || scene.status(&locations[2]).await["attempts"] != 0).await;
    let pending = scene.request("GET", &locations[2]).send().await.expect(202).json();
    assert_eq!((&pending["state"], &pending["ahead"]), (&json!("pending"), &json!(2)));
    // Another destination's queue is not held up.
    let other = scene.request("GET", &format!("/r1/{}", scene.tax.service)).header("Prefer", "wait=5, Respond-Async");
    scene.reply(&scene.queue(other).await).await.expect(200);
    assert_eq!(scene.tax.inbox.received()[0].header("prefer"), Some("wait=5"));

    scene.world.restart().await;
    scene
        .benefits
        .inbox
        .answer_with(|call| Reply::status(201).header("location", "/claims/7").json(&json!({ "got": call.text() })));
    let reply = scene.reply(&locations[2]).await.expect(201);
    assert_eq!((reply.json(), reply.header("location")), (json!({ "got": "3" }), Some("/claims/7")));
    assert_eq!(scene.benefits.inbox.accepted().iter().map(Received::text).collect::<Vec<_>>(), ["1", "2", "3"]);

    scene.world.restart().await;
    assert_eq!(scene.reply(&locations[0]).await.json()["got"], "1");
    assert_eq!(scene.status(&locations[0]).await["state"], "delivered");
    scene.tax.request("GET", &locations[0]).send().await.expect_error(404, "Client.UnknownMessage");
    let gateway = scene.world.client(scene.world.gateway().identity());
    gateway.get(&locations[0]).header("X-Road-Client", ROOM).send().await.expect(403);
    assert!(scene.prove(locations[0].trim_start_matches("/calls/")).await.contains("The file `body` is exactly"));
}

#[tokio::test]
async fn a_kept_reply_has_the_headers_that_are_too_long_to_be_pushed() {
    let scene = Scene::new(|_| {}).await;
    let long = "t".repeat(5000);
    scene.benefits.inbox.answer(Reply::ok().header("x-token", &long).header("x-case", "7"));
    let call = scene.queue(scene.queued("claim").header("X-Road-Room-Reply-To", REPLIES)).await;
    assert_eq!(scene.reply(&call).await.expect(200).header("x-token"), Some(&*long));
    let pushed = &scene.replies.wait_for(1).await[0];
    assert_eq!((pushed.header("x-token"), pushed.header("x-case")), (None, Some("7")));
}

#[tokio::test]
async fn a_reply_is_pushed_with_its_correlation_id_but_a_promise_of_one_is_not() {
    let scene = Scene::new(|_| {}).await;
    scene.replies.go_offline().await;
    scene
        .benefits
        .inbox
        .answer_with(|call| Reply::status(if call.text() == "slow" { 202 } else { 200 }).body("granted"));
    let ask = |body| scene.queued(body).header("X-Road-Room-Reply-To", REPLIES);
    let slow = scene.queue(ask("slow")).await;
    let quick = scene.queue(ask("quick").header("X-Road-Room-Correlation-Id", "case-7")).await;
    scene.reply(&slow).await.expect(202);
    scene.reply(&quick).await.expect(200);
    let told = scene.verified(&scene.benefits.service, &scene.benefits.inbox.received()[0]);
    assert_eq!((told.reply_to.as_deref(), format!("/calls/{}", told.correlation_id)), (Some(REPLIES), slow));

    scene.replies.come_online().await;
    let reply = scene.verified(REPLIES, &scene.replies.wait_for(1).await[0]);
    assert_eq!((&*reply.correlation_id, reply.status, &*reply.message.publisher), ("case-7", Some(200), BENEFITS));
    assert_eq!(reply.message.body, b"granted");
}

#[tokio::test]
async fn a_call_past_its_deadline_is_not_sent_and_holds_up_nothing() {
    let scene =
        Scene::new(|world| (world.set("delivery.first-retry", "1h"), world.set("delivery.max-retry", "1h")).0).await;
    scene.benefits.inbox.answer_with(|call| Reply::status(if call.text() == "late" { 503 } else { 200 }));
    let late = scene
        .queue(scene.queued("late").header("X-Road-Room-Deadline", "1s").header("X-Road-Room-Reply-To", REPLIES))
        .await;
    let next = scene.queue(scene.queued("next")).await;
    scene.reply(&late).await.expect_error(504, "Server.DeadlinePassed");
    scene.reply(&next).await.expect(200);
    assert_eq!(scene.status(&late).await["state"], "dead");
    assert!(scene.benefits.inbox.count() <= 2);
    let pushed = scene.verified(REPLIES, &scene.replies.wait_for(1).await[0]);
    assert_eq!((pushed.status, pushed.message.event_type.as_deref()), (Some(504), Some("undelivered")));
}

#[tokio::test]
async fn refusals_are_replies_and_never_block_the_queue() {
    let scene = Scene::new(|_| {}).await;
    scene.benefits.inbox.answer_with(|call| Reply::status(if call.method == "GET" { 404 } else { 422 }).body("no"));
    let mut location = String::new();
    for _ in 0..12 {
        location = scene.queue(scene.queued("invalid")).await;
    }
    assert_eq!(scene.reply(&location).await.expect(422).text(), "no");
    assert_eq!(scene.status(&location).await["state"], "dead");
    let lookup = scene.queue(scene.call("GET", "/claims/0").header("Prefer", "respond-async")).await;
    scene.reply(&lookup).await.expect(404);
    assert_eq!((scene.status(&lookup).await["state"].take(), scene.benefits.inbox.count()), (json!("delivered"), 13));
}

#[tokio::test]
async fn a_bad_deployment_does_not_empty_a_queue() {
    let scene = Scene::new(|_| {}).await;
    scene.benefits.inbox.answer(Reply::status(404));
    let mut location = String::new();
    for _ in 0..12 {
        location = scene.queue(scene.queued("for a route that is gone")).await;
    }
    eventually("it is an outage", async || scene.status(&location).await["attempts"].as_u64() > Some(1)).await;
    scene.benefits.inbox.answer(Reply::ok());
    scene.reply(&location).await.expect(200);
    assert_eq!(scene.benefits.inbox.accepted().len(), 2);
}

#[tokio::test]
async fn a_waited_call_is_not_cut_short_and_holds_up_no_other_member() {
    let scene = Scene::new(|world| {
        world.set("gateway.max-in-flight", 4);
        world.set("delivery.timeout", "60s");
        world.set_client(ROOM, "may-call", vec!["DEV/COM/1/a/inbox", "DEV/COM/2/b/inbox"]);
    })
    .await;
    let hanging = ["DEV/COM/1/a", "DEV/COM/2/b"].map(|id| scene.world.gateway_member(id));
    hanging.iter().for_each(|member| member.inbox.answer(Reply::hang()));
    let calls =
        [0, 1, 0, 1].map(|it| tokio::spawn(scene.request("POST", &format!("/r1/{}", hanging[it].service)).try_send()));
    eventually("they fill their share", async || scene.world.gateway().in_flight() == 3).await;
    scene.benefits.subscribe().await;
    scene.world.publish("prompt").await;
    scene.benefits.inbox.wait_for(1).await;
    assert!(calls.iter().all(|call| !call.is_finished()));
}

#[tokio::test]
async fn erasing_a_call_takes_its_reply_even_one_that_is_still_to_come() {
    let mut scene = Scene::new(|world| world.set("delivery.timeout", "60s")).await;
    let inbox = scene.benefits.inbox.clone();
    inbox.answer_with(|call| Reply::ok().body(format!("quoting {}", call.text())));
    let erase = async |location: &str| {
        let erase = json!({ "message": location.trim_start_matches("/calls/") });
        scene.world.admin("POST", "/api/v1/erase").json(&erase).send().await.expect(200);
    };
    let answered = scene.queue(scene.queued("a person")).await;
    scene.reply(&answered).await;
    erase(&answered).await;

    let gate = std::sync::Arc::new(tokio::sync::Notify::new());
    inbox.answer(Reply::ok().body("quoting another").once(gate.clone()));
    let under_way = scene.queue(scene.queued("another")).await;
    inbox.wait_for(2).await;
    erase(&under_way).await;
    gate.notify_one();
    eventually("it is settled", async || scene.world.rows("cursors WHERE position = 2") == 1).await;
    for location in [answered, under_way] {
        scene.request("GET", &location).send().await.expect(410);
    }
    scene.world.server.stop().await;
    assert!(!scene.world.still_holds("quoting"));
}

#[tokio::test]
async fn a_fan_out_stores_its_body_once_and_gives_each_recipient_a_status() {
    let mut scene = Scene::new(|_| {}).await;
    scene.benefits.inbox.go_offline().await;
    let fan_out = |to: &[&str]| {
        let request = scene.request("POST", "/fan-out/claims?x=1").header("X-Road-Room-To", to.join(", "));
        request.header("Idempotency-Key", "once").body("about a person")
    };
    let to = [&*scene.benefits.service, &*scene.tax.service, &*scene.tax.service];
    let recipients = to.join(", ");
    let location = scene.queue(fan_out(&to)).await;
    assert_eq!(scene.queue(fan_out(&to)).await, location);
    fan_out(&to[..1]).send().await.expect(409);
    assert_eq!(scene.world.rows(&format!("bodies WHERE {} = 'about a person'", scene.world.as_text("bytes"))), 1);
    let states = async |scene: &Scene| {
        column(scene.request("GET", &location).send().await.json()["recipients"].as_array().unwrap(), "state")
    };
    eventually("one has it", async || states(&scene).await == json!(["pending", "delivered"])).await;
    scene.tax.request("GET", &location).send().await.expect(404);

    scene.world.restart().await;
    scene.benefits.inbox.come_online().await;
    eventually("both have it", async || states(&scene).await == json!(["delivered", "delivered"])).await;
    for member in [&scene.benefits, &scene.tax] {
        let received = &member.inbox.accepted()[0];
        let call = scene.verified(&member.service, received);
        assert_eq!(
            (&*call.target, &call.message.body[..], received.header("x-road-room-to")),
            ("/claims?x=1", &b"about a person"[..], None)
        );
    }

    scene
        .world
        .server
        .run(&["erase", "--yes", "--message", scene.tax.inbox.received()[0].message_id()])
        .await
        .expect_success();
    assert_eq!(states(&scene).await, json!(["erased", "erased"]));
    let retry = scene.request("POST", "/fan-out/claims?x=1").header("X-Road-Room-To", recipients);
    let refused = retry.header("Idempotency-Key", "once").body("about a person").send().await.expect(409);
    assert!(refused.text().contains("do not send it again"), "{}", refused.text());
    scene.world.server.stop().await;
    assert!(!scene.world.still_holds("about a person"));
}

#[tokio::test]
async fn queues_keep_to_their_quota_and_retention() {
    let mut scene = Scene::new(|world| world.set_client(ROOM, "queue-quota", 10)).await;
    let fan_out = |scene: &Scene| {
        scene
            .request("POST", "/fan-out")
            .header("X-Road-Room-To", format!("{TAX}/inbox {BENEFITS}/inbox"))
            .body("123456")
    };
    let location = scene.queue(scene.queued("123456")).await;
    scene.reply(&location).await.expect(200);
    fan_out(&scene).send().await.expect_error(429, "Client.QuotaExceeded");
    assert_eq!(scene.world.rows("copies"), 0);

    scene.world.set_client(ROOM, "queue-retention", "1s");
    scene.world.set_client(ROOM, "queue-quota", 100);
    scene.world.reload().await;
    scene.benefits.inbox.go_offline().await;
    scene.queue(fan_out(&scene)).await;
    eventually("all has gone", async || {
        ["messages", "bodies", "copies"].map(|table| scene.world.rows(table)) == [0; 3]
    })
    .await;
    scene.request("GET", &location).send().await.expect(404);
}
