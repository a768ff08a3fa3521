//! The evidence of a delivery in a view.

use std::{collections::BTreeMap, fs, io::Write, path::PathBuf, process::Command};

use serde_json::{Value, json};

use super::register::{DEATH, KEY, Obtained, STATISTICS, grant, published};
use crate::{
    evidence::unzip,
    support::{
        server::{BINARY, Output},
        tool::source,
        *,
    },
};

#[derive(Clone)]
struct Evidence {
    files: BTreeMap<String, Vec<u8>>,
    signer: PathBuf,
}

impl Evidence {
    fn read(world: &World, file: &std::path::Path) -> Self {
        let signer = world.folder().join(world.write_identity(world.signer(OWNER)).0);
        Self { files: unzip(file).into_iter().collect(), signer }
    }

    async fn own(world: &World, member: &Member, id: &str) -> Self {
        let file = world.folder().join("own.zip");
        fs::write(&file, world.own_evidence(member, id).await.expect(200).body).unwrap();
        Self::read(world, &file)
    }

    async fn operators(world: &World, id: &str, more: &[&str]) -> Self {
        let file = world.folder().join(format!("{}.zip", fastrand::u64(..)));
        let words = [&["log", "export", "--message", id, "--out", file.to_str().unwrap()], more].concat();
        world.server.run(&words).await.expect_success();
        Self::read(world, &file)
    }

    fn version(&self) -> Value {
        wire::json(&self.files["evidence.json"])["messageroom_evidence"].take()
    }

    fn body(&self) -> Option<&str> {
        self.files.get("body").map(|body| str::from_utf8(body).unwrap())
    }

    fn contents(&self) -> Obtained {
        let mut contents = Obtained::default();
        self.files.values().for_each(|file| contents.add(file));
        contents
    }

    fn shows_the_whole(&self) -> bool {
        let contents = self.contents();
        // The last is the kind of a record, in CBOR.
        contents.has("hidden-") || contents.has_digest_of(DEATH) || contents.has("\x67publish")
    }

    fn with(&self, file: &str, from: &str, to: &str) -> Self {
        let text = str::from_utf8(&self.files[file]).unwrap();
        assert!(text.contains(from), "no {from} in {text}");
        let mut changed = self.clone();
        changed.files.insert(file.into(), text.replace(from, to).into());
        changed
    }

    fn write(&self) -> PathBuf {
        let file = self.signer.with_file_name("checked.zip");
        let mut zip = zip::ZipWriter::new(fs::File::create(&file).unwrap());
        for (name, bytes) in &self.files {
            zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
            zip.write_all(bytes).unwrap();
        }
        zip.finish().unwrap();
        file
    }

    async fn verify(&self) -> Output {
        Output::of(Command::new(BINARY).arg("verify").arg(self.write()).arg("--trust").arg(&self.signer)).await
    }

    async fn story(&self) -> String {
        self.verify().await.expect_success().stdout
    }

    async fn verify_in_python(&self) -> Output {
        let script = source("examples/verify_evidence.py");
        Output::of(Command::new("python3").arg(script).arg(self.write()).arg(&self.signer)).await
    }
}

/// One message in each view, and one in full. Each goes out alone, and in a pulled batch that has them all.
async fn one_of_each() -> (World, Member, Vec<String>) {
    const VIEWS: [&str; 4] = ["statistics", "keyed", "key-only", "full"];
    let (world, member) = World::via_gateway(|world| {
        let for_its_type = |view| {
            let mut grant = grant(view, BENEFITS, view);
            grant.insert("event-types".into(), vec![view].into());
            grant
        };
        world.make_register(VIEWS.map(for_its_type).into());
    })
    .await;
    let pushed = member.open(json!({})).await;
    let pulled = member.open(json!({ "name": "n" })).await;
    let mut ids = Vec::new();
    for view in VIEWS {
        let request = world.death().set_header("X-Road-Room-Event-Type", view).header("ce-id", "hidden-id");
        ids.push(published(request.header("tracestate", "a=b")).await);
    }
    pulled.ack(&pulled.pull().await).await;
    pushed.until("position", 4).await;
    (world, member, ids)
}

#[tokio::test]
async fn the_operators_evidence_ties_a_view_to_data_in_base64() {
    let (world, member) = World::direct(|world| {
        world.make_register(vec![grant("all", BENEFITS, "data")]);
        world.set_room(ROOM, "view", vec![toml::toml! { name = "data"  fields = ["/data/event"] }]);
    })
    .await;
    let pushed = member.open(json!({})).await;
    let mut event = event_about(KEY);
    event["data_base64"] = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, DEATH).into();
    let request = world.publish_request(ROOM).header("Content-Type", "application/cloudevents+json");
    let id = published(request.body(event.to_string())).await;
    pushed.until("position", 1).await;
    assert!(Evidence::operators(&world, &id, &[]).await.story().await.contains("is a part of `body`"));
}

/// Changes to the evidence of the view `keyed`, none of which may pass.
fn forgeries(genuine: &Evidence) -> [Evidence; 5] {
    let key = format!(r#"\"key\":\"{KEY}\""#);
    let other_key = genuine.with("evidence.json", &key, r#"\"key\":\"another\""#);
    let real_key_as_header = format!(r#"\"x-road-room-key\":\"{KEY}\"}},\"id\""#);
    [
        genuine.with("body", "died", "born"),
        genuine.with("evidence.json", r#"\"view\":\"keyed\""#, r#"\"view\":\"statistics\""#),
        genuine.with("evidence.json", r#""sequence":2"#, r#""sequence":1"#),
        other_key.with("evidence.json", r#"},\"id\""#, &format!(",{real_key_as_header}")),
        other_key,
    ]
}

#[tokio::test]
async fn a_subscribers_evidence_proves_its_view_alone() {
    let (world, member, ids) = one_of_each().await;
    for (id, view, body) in
        [(&ids[0], "statistics", STATISTICS), (&ids[1], "keyed", r#"{"event":"died"}"#), (&ids[2], "key-only", "")]
    {
        let evidence = Evidence::own(&world, &member, id).await;
        assert_eq!((evidence.version(), evidence.body()), (json!(3), Some(body)));
        let story = evidence.story().await;
        assert_eq!(story.matches(&format!("signed its view {view:?} for {BENEFITS}")).count(), 2, "{story}");
        for sentence in [
            &format!("{ROOM} published message {id}"),
            &format!("`body` is exactly what was sent in its view {view:?}"),
            &format!("The grant was {view:?}. The purpose was \"Counting deaths\"."),
            &format!("accepted its view {view:?} by acknowledging"),
        ] {
            assert!(story.contains(sentence), "no {sentence:?} in\n{story}");
        }
        assert_eq!(evidence.shows_the_whole(), view != "statistics", "the others pass on the key");
        assert!(!evidence.contents().has_digest_of(DEATH));
    }
    for forged in forgeries(&Evidence::own(&world, &member, &ids[1]).await) {
        forged.verify().await.expect_failure("does not verify");
    }

    let full = Evidence::own(&world, &member, &ids[3]).await;
    assert_eq!((full.version(), full.body()), (json!(2), Some(DEATH)));
    assert!(full.contents().has("\x67publish") && full.contents().has_digest_of(DEATH));
    assert_eq!(full.story().await.matches("the room signed it for").count(), 2);

    world.server.run(&["erase", "--yes", "--message", &ids[0]]).await.expect_success();
    let erased = Evidence::own(&world, &member, &ids[0]).await;
    assert!(!erased.shows_the_whole() && !erased.contents().has_digest_of(STATISTICS));
    assert!(erased.story().await.contains("(by the log alone)"));
    assert_eq!(Evidence::own(&world, &member, &ids[1]).await.story().await.matches("by the log alone").count(), 0);
}

#[tokio::test]
async fn the_operators_evidence_ties_a_view_to_the_original() {
    let (world, _, ids) = one_of_each().await;
    for more in [&[][..], &["--recipient", BENEFITS]] {
        let evidence = Evidence::operators(&world, &ids[0], more).await;
        assert_eq!((evidence.body(), &evidence.files["views/1.json"][..]), (Some(DEATH), STATISTICS.as_bytes()));
        let story = evidence.story().await;
        assert!(story.contains(r#"sent in its view "statistics", and is a part of `body`"#), "{story}");
        assert_eq!(story.matches(r#"signed its view "statistics" for"#).count(), 2, "{story}");
        evidence.with("views/1.json", r#""event":"died","#, "").verify().await.expect_failure("is not what was sent");
    }
    let story = Evidence::operators(&world, &ids[2], &[]).await.story().await;
    assert_eq!(story.matches(r#"signed its view "key-only" for"#).count(), 2, "{story}");
}

#[tokio::test]
#[ignore = "needs Python"]
async fn the_example_verifies_the_evidence_of_a_view() {
    let (world, member, ids) = one_of_each().await;
    for id in &ids {
        for evidence in [Evidence::own(&world, &member, id).await, Evidence::operators(&world, id, &[]).await] {
            let told = evidence.verify_in_python().await.expect_success().stdout;
            assert!(told.contains(&format!("published {id}")) && told.matches("accepted it").count() == 2, "{told}");
        }
    }
    let mut forged = Vec::from(forgeries(&Evidence::own(&world, &member, &ids[1]).await));
    forged.push(Evidence::operators(&world, &ids[0], &[]).await.with("views/1.json", "died", "born"));
    for evidence in forged {
        assert!(!evidence.verify_in_python().await.status.success());
    }
}

#[tokio::test]
async fn what_was_signed_before_a_narrowing_but_never_arrived_stays_hidden() {
    let (mut world, member) = World::direct(|world| world.make_register(vec![grant("g", BENEFITS, "full")])).await;
    member.inbox.go_offline().await;
    let subscription = member.open(json!({})).await;
    let id = published(world.death()).await;
    subscription.until_failed(1).await;
    world.regrant(vec![grant("g", BENEFITS, "statistics")]).await;
    // An attempt with the whole message may still be under way, until one more has failed.
    subscription.until_failed(subscription.get("").await["attempts"].as_u64().unwrap() + 1).await;
    member.inbox.come_online().await;
    subscription.until("position", 1).await;

    let evidence = Evidence::own(&world, &member, &id).await;
    assert!(!evidence.shows_the_whole());
    assert_eq!(evidence.body(), Some(STATISTICS));
    let story = evidence.story().await;
    assert!(story.contains("signed it (by the log alone)") && story.contains("accepted its view"), "{story}");

    world.regrant(Vec::new()).await;
    let ended = Evidence::own(&world, &member, &id).await;
    assert!(!ended.shows_the_whole() && ended.body().is_none());
    assert!(ended.story().await.contains(r#"The bytes of its view "statistics" are not included"#));
}

#[tokio::test]
async fn evidence_follows_todays_terms_for_a_message_that_came_in_several_views() {
    let (mut world, member) = World::direct(|world| {
        world.make_register(vec![grant("g", BENEFITS, "statistics")]);
        world.set_room(ROOM, "history", true);
    })
    .await;
    let subscription = member.open(json!({ "name": "n" })).await;
    let id = published(world.death()).await;
    subscription.pull().await;

    world.regrant(vec![grant("g", BENEFITS, "full")]).await;
    let widened = Evidence::own(&world, &member, &id).await;
    assert_eq!((widened.body(), widened.shows_the_whole()), (Some(STATISTICS), false));
    subscription.pull().await;
    let both = Evidence::own(&world, &member, &id).await;
    let story = both.story().await;
    assert!(both.body() == Some(DEATH) && story.contains("signed it for") && story.contains("signed its view"));

    world.regrant(vec![grant("g", BENEFITS, "statistics")]).await;
    let narrowed = Evidence::own(&world, &member, &id).await;
    assert_eq!((narrowed.body(), narrowed.shows_the_whole()), (Some(STATISTICS), false));
    narrowed.story().await;

    world.regrant(vec![grant("g", BENEFITS, "key-only")]).await;
    let without_fields = Evidence::own(&world, &member, &id).await;
    assert!(without_fields.body().is_none() && !without_fields.contents().has_digest_of(STATISTICS));
    assert_eq!(without_fields.story().await.matches("by the log alone").count(), 2);

    world.restrict_key(KEY).await;
    world.own_evidence(&member, &id).await.expect_error(404, "Client.UnknownMessage");
}

#[tokio::test]
async fn a_relayed_restriction_is_proved_and_a_body_that_cannot_be_cut_has_no_evidence() {
    for view in ["full", "statistics"] {
        let (world, member) = World::direct(|world| {
            let mut grant = grant("g", BENEFITS, view);
            grant.insert("restrictions".into(), vec!["protected"].into());
            world.make_register(vec![grant]);
        })
        .await;
        let subscription = member.open(json!({ "name": "n", "relay": true })).await;
        let restricted = world.death().header("X-Road-Room-Restriction", "protected");
        let id = published(restricted.header("X-Road-Room-Related-Keys", r#""child""#)).await;
        let batch = subscription.pull().await;
        assert_eq!(batch["messages"][0]["headers"]["x-road-room-restriction"], "protected");
        subscription.ack(&batch).await;
        for evidence in [Evidence::own(&world, &member, &id).await, Evidence::operators(&world, &id, &[]).await] {
            let story = evidence.story().await;
            assert!(story.contains("by acknowledging") && !story.contains("by the log alone"), "{story}");
        }

        let uncut = published(world.death().body("not JSON")).await;
        subscription.pull().await;
        world.own_evidence(&member, &uncut).await.expect(if view == "full" { 200 } else { 404 });
        let story = Evidence::operators(&world, &uncut, &[]).await.story().await;
        assert_eq!(story.contains("a dead letter for"), view != "full", "{story}");
    }
}

#[tokio::test]
async fn losing_access_opens_no_evidence_of_a_restricted_message_that_never_arrived() {
    let (mut world, member) = World::direct(|world| world.make_register(vec![grant("all", BENEFITS, "full")])).await;
    member.inbox.go_offline().await;
    let subscription = member.open(json!({})).await;
    let id = published(world.death()).await;
    subscription.until_failed(1).await;
    world.restrict_key(KEY).await;
    assert_eq!(subscription.get("").await["attempts"], 0, "nothing is left that could fail");
    world.regrant(Vec::new()).await;
    world.own_evidence(&member, &id).await.expect(404);
}

#[tokio::test]
async fn reinstating_opens_the_past_to_a_wider_view() {
    let (mut world, member) = World::direct(|world| world.make_register(vec![grant("g", BENEFITS, "key-only")])).await;
    let subscription = member.open(json!({ "name": "n" })).await;
    published(world.death()).await;
    world.regrant(vec![grant("g", BENEFITS, "full")]).await;
    assert_eq!(subscription.pull().await["messages"][0]["view"], "key-only");
    world.server.run(&["subscriptions", "reinstate", &subscription.id]).await.expect_success();
    let entry = subscription.pull().await["messages"][0].take();
    assert_eq!((entry.get("view"), &entry["sequence"]), (None, &json!(1)));
}
