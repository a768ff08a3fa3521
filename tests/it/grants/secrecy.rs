//! What a grant hides is in nothing that its subscriber can obtain, and no option tests for it.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use toml::toml;

use super::register::{DEATH, KEY, Obtained, grant, published};
use crate::support::*;

const STATISTICS: &str = "DEV/GOV/4004/statistics";

/// In a message that is due. A subscriber of whole messages finds each of them.
const PASSED_ON: [&str; 14] = [
    KEY,
    "hidden-name",
    "hidden-street",
    "hidden-child",
    "hidden-parameter",
    "hidden-x-road-id",
    "hidden-ce-id",
    "hidden-ce-source",
    "hidden-ce-subject",
    "hidden-trace",
    "hidden-case",
    "hidden-compressed",
    "hidden-event-data",
    "hidden-text",
];
/// In no delivery, whatever the view.
const NEVER_SENT: [&str; 8] = [
    "hidden-related",
    "hidden-attribute",
    "hidden-idempotency",
    "hidden-withdrawn",
    "hidden-restricted-key",
    "hidden-restricted-body",
    "hidden-other-key",
    "hidden-other-body",
];

/// Four that are due and one that is withdrawn, then two that are due to nobody. Gives their ids and their bodies.
async fn publish_marked(world: &World) -> (Vec<String>, Vec<Vec<u8>>) {
    let plain = DEATH.replace("hidden-name", "hidden-compressed");
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(plain.as_bytes()).unwrap();
    let data = json!({ "name": "hidden-event-data" });
    let event = json!({ "specversion": "1.0", "type": "died", "subject": KEY, "data": data });
    let other_key = |key| world.death().set_header("X-Road-Room-Key", key);
    let marked = world
        .death()
        .set_header("Content-Type", "application/json; note=hidden-parameter")
        .header("X-Road-Id", "hidden-x-road-id")
        .header("ce-id", "hidden-ce-id")
        .header("ce-source", "hidden-ce-source")
        .header("ce-subject", "hidden-ce-subject")
        .header("tracestate", "a=hidden-trace")
        .header("X-Case", "hidden-case")
        .header("X-Road-Room-Related-Keys", r#""hidden-related""#)
        .header("X-Road-Room-Attributes", r#"sex="hidden-attribute""#)
        .header("Idempotency-Key", "hidden-idempotency");
    let messages: [(Request, Vec<u8>); 7] = [
        (marked, DEATH.into()),
        (world.death().header("Content-Encoding", "gzip"), gzip.finish().unwrap()),
        (world.death().set_header("Content-Type", "application/cloudevents+json"), event.to_string().into()),
        (world.death().set_header("Content-Type", "text/plain"), "hidden-text".into()),
        (world.death(), r#"{"event":"hidden-withdrawn"}"#.into()),
        (other_key("hidden-restricted-key"), r#"{"event":"hidden-restricted-body"}"#.into()),
        (
            other_key("hidden-other-key").set_header("X-Road-Room-Event-Type", "moved"),
            r#"{"event":"hidden-other-body"}"#.into(),
        ),
    ];
    let mut ids = Vec::new();
    let mut bodies = vec![plain.into_bytes()];
    for (request, body) in messages {
        ids.push(published(request.body(&body)).await);
        bodies.push(body);
    }
    world.restrict_key("hidden-restricted-key").await;
    let withdraw = world.publisher(ROOM).request("DELETE", &format!("/r1/{ROOM}/room/messages/{}", ids[4]));
    withdraw.header("X-Road-Client", ROOM).send().await.expect(200);
    (ids, bodies)
}

struct Reader<'a> {
    world: &'a World,
    member: &'a Member,
    obtained: Obtained,
}

impl Reader<'_> {
    async fn ask(&mut self, request: Request) -> Answer {
        let answer = request.send().await;
        self.obtained.add_http(&answer.headers, &answer.body);
        answer
    }

    async fn open(&mut self, mut options: Value) -> Subscription {
        options["from"] = "earliest".into();
        options["tombstones"] = true.into();
        self.member.open(options).await
    }

    /// Single messages, of which the first is refused and replayed, then batches, a notice and tests.
    async fn be_pushed(&mut self) -> Vec<Subscription> {
        let inbox = &self.member.inbox;
        let mut refusal = Some(422);
        inbox.answer_with(move |_| Reply::status(refusal.take().unwrap_or(200)));
        let single = self.open(json!({})).await;
        single.until("lag", 0).await;
        self.ask(single.call("GET", "/dead-letters")).await.expect(200);
        self.ask(single.call("POST", "/dead-letters/replay")).await.expect(200);
        inbox.wait_until(|all| all.iter().any(|it| it.accepted() && it.sequence() == 1)).await;
        self.ask(single.call("POST", "/test")).await.expect(200);

        let mut subscriptions = vec![single];
        for (kind, mut options) in [("batch", json!({ "batch": 10 })), ("notice", json!({ "mode": "notify" }))] {
            let service = format!("{}/{kind}", self.member.id);
            self.world.gateway().set_service(&service, Service::at(&inbox.url()));
            options["x-road-service"] = service.into();
            subscriptions.push(self.open(options).await);
            inbox.wait_until(|all| all.iter().any(|it| it.kind() == kind)).await;
        }
        subscriptions[1].until("lag", 0).await;
        inbox.received().iter().for_each(|it| self.obtained.add_http(&it.headers, &it.body));
        subscriptions
    }

    async fn pull(&mut self, options: Value) -> Subscription {
        let subscription = self.open(options).await;
        self.ask(subscription.call("POST", "/skip").json(&json!({ "sequence": 6 }))).await.expect(409);
        self.ask(subscription.call("POST", "/seek").json(&json!({ "from": 1 }))).await.expect(200);
        loop {
            let batch = self.ask(subscription.call("GET", "/messages")).await.expect(200).json();
            if entries(&batch).is_empty() {
                return subscription;
            }
            let beyond = json!({ "run": batch["run"], "sequence": 99 });
            self.ask(subscription.call("POST", "/ack").json(&beyond)).await.expect(409);
            self.obtained.add(subscription.ack(&batch).await.to_string());
        }
    }

    async fn stream(&mut self) {
        let mut stream = self.member.stream().await;
        stream.say(json!({ "type": "request", "room": ROOM, "count": 10, "name": "s", "from": "earliest" })).await;
        loop {
            let frame = stream.frame().await;
            assert!(["advertise", "batch"].contains(&text(&frame["type"])), "{frame}");
            self.obtained.add(frame.to_string());
            if frame["sequences"].as_array().is_some_and(|sequences| sequences.contains(&json!(3))) {
                return;
            }
        }
    }

    /// Reads in every way that there is.
    async fn obtain_all(world: &World, member: &Member, ids: &[String]) -> Obtained {
        let mut reader = Reader { world, member, obtained: Obtained::default() };
        let mut subscriptions = reader.be_pushed().await;
        subscriptions.push(reader.pull(json!({ "name": "plain" })).await);
        subscriptions.push(reader.pull(json!({ "name": "relay", "relay": true })).await);
        within(DEADLINE, "the stream's third message", reader.stream()).await;
        reader.ask(member.call("POST", "topic/subscriptions")).await.expect(204);
        assert_ne!(reader.ask(member.call("GET", "topic/records")).await.expect(200).json(), json!([]));

        for subscription in subscriptions {
            for rest in ["", "/dead-letters"] {
                reader.ask(subscription.call("GET", rest)).await.expect(200);
            }
        }
        for path in ["room", "room/openapi.json", "room/subscriptions", "room/followed-keys"] {
            reader.ask(member.call("GET", path)).await.expect(200);
        }
        world.admin("POST", "/api/v1/seal").send().await.expect(200);
        for (index, id) in ids.iter().enumerate() {
            reader.ask(member.call("GET", &format!("room/messages/{id}"))).await.expect(404);
            let evidence = reader.ask(member.call("GET", &format!("room/messages/{id}/evidence"))).await;
            match index {
                0..3 => drop(evidence.expect(200)),
                3 => {}
                _ => drop(evidence.expect(404)),
            }
        }
        reader.obtained
    }
}

#[tokio::test]
async fn no_hidden_value_nor_its_digest_is_in_anything_that_a_subscriber_can_obtain() {
    let readers = [(TAX, "full"), (BENEFITS, "key-only"), (STATISTICS, "statistics")];
    let mut world = World::with_gateway();
    let of_deaths = |(to, view)| {
        let mut grant = grant(view, to, view);
        grant.insert("event-types".into(), vec!["died"].into());
        grant
    };
    world.make_register(readers.map(of_deaths).into());
    world.set_room(ROOM, "forward-headers", vec!["x-case"]);
    world.set_room(ROOM, "kafka-adapter", true);
    let topic = Service::at(&format!("https://{}/r1/{ROOM}/topic", world.address));
    world.gateway().set_service(&format!("{ROOM}/topic"), topic);
    world.open_streams();
    world.start().await;
    let (ids, bodies) = publish_marked(&world).await;

    for (id, view) in readers {
        let obtained = Reader::obtain_all(&world, &world.gateway_member(id), &ids).await;
        // The reader of whole messages shows that the search finds what is there.
        let is_full = view == "full";
        for marker in PASSED_ON {
            assert_eq!(obtained.has(marker), is_full || (view == "key-only" && marker == KEY), "{marker} in {view}");
            assert!(is_full || !obtained.has_digest_of(marker), "the digest of {marker} in {view}");
        }
        for marker in NEVER_SENT.into_iter().chain(ids[5..].iter().map(String::as_str)) {
            assert!(!obtained.has(marker) && !obtained.has_digest_of(marker), "{marker} in {view}");
        }
        let found: Vec<_> = bodies.iter().map(|body| obtained.has_digest_of(body)).collect();
        assert_eq!(found, [false, is_full, is_full, is_full, is_full, false, false, false], "digests in {view}");
    }
}

/// Two messages that are the same in the view `statistics`, and differ in all that it hides.
async fn publish_twins(world: &World) {
    for (key, attributes) in
        [("first", r#"sex="f", municipality=("0784" "0001")"#), ("second", r#"sex="m", municipality=("0784" "0002")"#)]
    {
        let request = world.death().set_header("X-Road-Room-Key", key).header("X-Road-Room-Attributes", attributes);
        published(request.body(DEATH.replace("hidden-name", key))).await;
    }
}

/// What a pull subscription is sent, which its lag must agree with.
async fn due(subscription: &Subscription) -> Vec<u64> {
    let lag = subscription.get("").await["lag"].take();
    let due = entries(&subscription.pull().await);
    assert_eq!(lag, due.len());
    due
}

#[tokio::test]
async fn no_filter_tells_apart_two_messages_that_differ_only_in_what_the_view_hides() {
    let mut narrow = grant("narrow", BENEFITS, "statistics");
    narrow.extend(toml! { where = { municipality = ["0784"] } });
    let mut wide = grant("wide", BENEFITS, "full");
    wide.extend(toml! { where = { municipality = ["0784"], sex = ["f", "m"] } });
    let (mut world, member) = World::direct(|world| {
        world.make_register(vec![wide.clone()]);
        world.set_room(ROOM, "max-subscriptions", 100);
    })
    .await;
    member.call("POST", "room/followed-keys").json(&json!({ "add": ["first"] })).send().await.expect(200);
    publish_twins(&world).await;
    let filters = [
        json!({ "where": { "sex": ["f"] } }),
        json!({ "where": { "municipality": ["0001"] } }),
        json!({ "followed_only": true }),
    ];
    let named = |filter: &Value, name: String| {
        let mut options = json!({ "name": name, "from": "earliest" });
        options.as_object_mut().unwrap().extend(filter.as_object().unwrap().clone());
        options
    };

    // With nothing hidden, each filter does tell them apart.
    let mut earlier = Vec::new();
    for (index, filter) in filters.iter().enumerate() {
        earlier.push(member.open(named(filter, format!("earlier-{index}"))).await);
        assert_eq!(due(&earlier[index]).await, [1], "{filter}");
    }

    // The second time, another grant filters on the hidden attribute, but not for these messages.
    wide.insert("event-types".into(), vec!["moved"].into());
    for (round, grants) in [vec![narrow.clone()], vec![wide, narrow]].into_iter().enumerate() {
        world.regrant(grants).await;
        let mut subscriptions = earlier.clone();
        let mut refusals = 0;
        for (index, filter) in filters.iter().enumerate() {
            let created = member.try_subscribe(named(filter, format!("new-{round}-{index}"))).await;
            let plain = member.open(named(&json!({}), format!("changed-{round}-{index}"))).await;
            assert_eq!(plain.patch(filter.clone()).await.status, created.status, "{filter}");
            subscriptions.push(plain);
            if created.status == 200 {
                subscriptions.push(Subscription { member: member.clone(), id: text(&created.json()["id"]).into() });
            } else {
                created.expect_error(400, "Client.InvalidRequest");
                refusals += 1;
            }
        }
        assert_eq!(refusals, [2, 1][round]);
        for subscription in &subscriptions {
            subscription.post("/seek", json!({ "from": "earliest" })).await.expect(200);
            let due = due(subscription).await;
            assert!(due.is_empty() || due == [1, 2], "{due:?} for {}", subscription.get("").await);
        }
    }
}
