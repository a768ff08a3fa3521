//! Seals, receipts, exports and erasure.

mod archives;
mod timestamps;

use std::{fs, io::Read, path::PathBuf, process::Command};

use serde_json::{Value, json};

use crate::support::{
    server::{BINARY, Output},
    *,
};

const PERSON: &str = "50612250001";

pub struct Scene {
    pub world: World,
    pub members: [Member; 2],
    /// The middle one of three, which went out alone, in a batch and in a pull.
    pub message: String,
}

impl Scene {
    pub async fn new(prepare: impl FnOnce(&mut World)) -> Self {
        let (world, single) = World::via_gateway(prepare).await;
        let batched = world.gateway_member(TAX);
        let mut statuses = [200, 503].into_iter();
        single.inbox.answer_with(move |_| Reply::status(statuses.next().unwrap_or(200)).body(PERSON));
        let (pushed, pulled) = (single.open(json!({})).await, batched.open(json!({ "name": "n" })).await);
        let paused = batched.open(json!({ "batch": 10 })).await;
        paused.patch(json!({ "state": "paused" })).await.expect(200);
        let mut ids = Vec::new();
        for (key, body) in
            [("neighbour-1", "neighbour-2"), (PERSON, "the birth itself"), ("neighbour-3", "neighbour-4")]
        {
            let publish = world.publish_request(ROOM).header("X-Road-Room-Key", key).header("Idempotency-Key", key);
            ids.push(publish.header("ce-id", key).body(body).send().await.expect(200).json()["id"].clone());
        }
        paused.patch(json!({ "state": "active" })).await.expect(200);
        pulled.ack(&pulled.pull().await).await;
        tokio::join!(pushed.until("lag", 0), paused.until("lag", 0));
        Self { world, members: [single, batched], message: text(&ids[1]).into() }
    }

    pub async fn seal(&self) -> Value {
        self.world.admin("POST", "/api/v1/seal").send().await.expect(200).json()
    }

    pub async fn export(&self, more: &[&str]) -> PathBuf {
        let file = self.world.folder().join(format!("{}.zip", fastrand::u64(..)));
        let words = [&["log", "export", "--message", &self.message, "--out", file.to_str().unwrap()], more].concat();
        self.world.server.run(&words).await.expect_success();
        file
    }

    pub fn signer_file(&self) -> PathBuf {
        self.world.folder().join(self.world.write_identity(self.world.signer(OWNER)).0)
    }

    pub async fn verify(&self, file: &std::path::Path, more: &[PathBuf]) -> Output {
        Output::of(Command::new(BINARY).arg("verify").arg(file).arg("--trust").arg(self.signer_file()).args(more)).await
    }

    pub async fn verify_log(&self) -> Output {
        self.world.server.run(&["log", "verify"]).await
    }

    /// Archives everything about the message, and stops archiving.
    pub async fn archive(&mut self) -> Vec<PathBuf> {
        self.seal().await;
        self.world.set("log.retention", "1ms");
        self.world.reload().await;
        eventually("it is archived", async || self.world.rows("records WHERE last > 0") == 0).await;
        self.world.config["log"].as_table_mut().unwrap().remove("retention");
        self.world.reload().await;
        // One more may be on its way, with nothing about the message.
        let files = self.world.state_dir().join("archive").read_dir().unwrap().map(|file| file.unwrap().path());
        let mut files: Vec<_> = files.filter(|file| file.extension() == Some("gz".as_ref())).collect();
        files.sort();
        files
    }
}

pub fn unzip(file: &std::path::Path) -> Vec<(String, Vec<u8>)> {
    let mut zip = zip::ZipArchive::new(fs::File::open(file).unwrap()).unwrap();
    let count = zip.len();
    let entry = |index| {
        let (mut entry, mut bytes) = (zip.by_index(index).unwrap(), Vec::new());
        entry.read_to_end(&mut bytes).unwrap();
        (String::from_utf8_lossy(entry.name_raw()).into_owned(), bytes)
    };
    (0..count).map(entry).collect()
}

pub fn gunzip(file: &std::path::Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(fs::File::open(file).unwrap()).read_to_end(&mut bytes).unwrap();
    bytes
}

fn all_text(file: &std::path::Path) -> String {
    database::with_base64_decoded(
        &unzip(file).iter().map(|(_, bytes)| String::from_utf8_lossy(bytes)).collect::<String>(),
    )
}

#[tokio::test]
async fn parallel_writers_restarts_and_a_stop_leave_one_chain_that_verifies() {
    let (mut world, member) = World::direct(|world| world.set("log.seal-interval", "20ms")).await;
    member.subscribe().await;
    for _ in 0..2 {
        futures_util::future::join_all((0..32).map(|_| world.publish_numbers(1..=3))).await;
        world.server.kill().await;
        // In a cluster, a crashed node's records are sealed only once its lease is over.
        world.sql("UPDATE nodes SET alive_until = 0");
        world.server.start().await;
    }
    eventually("it seals by itself", async || world.rows("seals") > 2).await;
    world.server.run(&["log", "verify"]).await.expect_success();
    world.server.stop().await;
    let report = world.server.run(&["log", "verify"]).await.expect_success().stdout;
    assert!(report.starts_with(&format!("{} records verify", world.rows("records"))), "{report}");
}

#[tokio::test]
async fn a_cut_off_tail_shows_only_against_a_seal_that_was_kept_elsewhere() {
    let mut scene = Scene::new(|_| {}).await;
    scene.seal().await;
    scene.world.publish("to be denied").await;
    let kept = scene.world.folder().join("kept.json");
    fs::write(&kept, scene.world.server.run(&["log", "seal"]).await.expect_success().stdout).unwrap();
    scene.world.server.stop().await;
    let against_kept = ["log", "verify", "--seal", kept.to_str().unwrap()];
    scene.world.server.run(&against_kept).await.expect_success();

    scene.world.sql("DELETE FROM seals WHERE number > 1");
    scene.world.sql("DELETE FROM records WHERE id > (SELECT last FROM seals)");
    scene.verify_log().await.expect_failure("but its seals end at");
    scene.world.sql("UPDATE nodes SET sealed = (SELECT last FROM seals)");
    scene.verify_log().await.expect_success();
    scene.world.server.run(&against_kept).await.expect_failure("cut off or rewritten");
}

#[tokio::test]
async fn an_export_proves_one_message_in_plain_words_and_shows_no_other() {
    let scene = Scene::new(|_| {}).await;
    let file = scene.export(&[]).await;
    let story = scene.verify(&file, &[]).await.expect_success().stdout;
    for sentence in [
        &*format!("{ROOM} published message {}", scene.message),
        "The file `body` is exactly what was published: 16 bytes",
        &format!("{BENEFITS} ({BENEFITS}/inbox) accepted it. X-Road's request id was"),
        &format!("{TAX} ({TAX}/inbox) accepted it."),
        &format!("{TAX} (n) accepted it by acknowledging"),
        "that attempt failed",
        "It has no time-stamp",
    ] {
        assert!(story.contains(sentence), "no {sentence:?} in\n{story}");
    }
    assert_eq!(story.matches("the room signed it for").count(), 4, "each signature is rebuilt and checked");
    let batch = scene.members[1].inbox.received()[0].json();
    let (contents, other) = (all_text(&file), &batch["messages"][0]);
    assert!(["neighbour", text(&other["id"]), text(&other["digest"])].iter().all(|other| !contents.contains(other)));
    assert!(!all_text(&scene.export(&["--recipient", "DEV/GOV/3003"]).await).contains(BENEFITS));

    let stranger = scene.world.folder().join(scene.world.write_identity(&Identity::new(Kind::P256, "other")).0);
    let mut verify = Command::new(BINARY);
    Output::of(verify.arg("verify").arg(file).arg("--trust").arg(stranger))
        .await
        .expect_failure("not given with --trust");
}

#[tokio::test]
async fn a_subscriber_fetches_its_own_evidence_and_nobody_elses() {
    let mut scene = Scene::new(|_| {}).await;
    let (path, file) = (format!("room/messages/{}/evidence", scene.message), scene.world.folder().join("own.zip"));
    let fetch = scene.members[0].call("GET", &path);
    fetch.clone().send().await.expect_error(503, "Server.Unavailable");
    for id in ["DEV/COM/2002/sibling", "DEV/COM/5/stranger"] {
        scene.world.gateway_member(id).call("GET", &path).send().await.expect_error(404, "Client.UnknownMessage");
    }
    scene.seal().await;
    fs::write(&file, fetch.clone().send().await.expect(200).body).unwrap();
    assert!(
        scene.verify(&file, &[]).await.expect_success().stdout.contains("`body` is exactly")
            && !all_text(&file).contains(TAX)
    );

    scene.world.set_room(ROOM, "access", "private");
    scene.world.reload().await;
    fs::write(&file, fetch.send().await.expect(200).body).unwrap();
    assert!(scene.verify(&file, &[]).await.expect_success().stdout.contains("are not included"));
}

#[tokio::test]
async fn a_publisher_that_asks_gets_a_signed_receipt() {
    let (world, _) = World::direct(|_| {}).await;
    let publish = world.publish_request(ROOM).header("Idempotency-Key", "k").body(r#"{"hello": "world"}"#);
    assert_eq!(publish.clone().send().await.header("signature"), None);
    let answer =
        publish.header("Accept-Signature", "messageroom=()").header("X-Road-Room-Nonce", "n").send().await.expect(200);
    assert_eq!(answer.json()["digest"], "sha-256=:X48E9qOokqqrvdts8nOJRJN3OWDUoyWxBf7kbu9DBPE=:");

    use base64::{Engine, engine::general_purpose::STANDARD};
    let digest = STANDARD.encode(ring::digest::digest(&ring::digest::SHA256, &answer.body));
    let base = format!(
        "\"@status\": 200\n\"content-digest\": sha-256=:{digest}:\n\"x-road-room-kind\": receipt\n\
         \"x-road-room-message-id\": {}\n\"x-road-room-nonce\": n\n\"x-road-room-recipient\": {ROOM}\n\
         \"x-road-room-sequence\": 1\n\"@signature-params\": {}",
        text(&answer.json()["id"]),
        answer.header("signature-input").unwrap().strip_prefix("messageroom=").unwrap(),
    );
    let signature = STANDARD.decode(answer.header("signature").unwrap().split(':').nth(1).unwrap()).unwrap();
    let key = ring::signature::UnparsedPublicKey::new(
        &ring::signature::ECDSA_P256_SHA256_FIXED,
        world.signer(OWNER).public_key(),
    );
    key.verify(base.as_bytes(), &signature).unwrap();
}

#[tokio::test]
async fn erasing_removes_a_persons_data_from_every_file_and_the_seals_still_verify() {
    for is_archived in [false, true] {
        let mut scene = Scene::new(|_| {}).await;
        let archives = if is_archived { scene.archive().await } else { Vec::new() };
        scene.seal().await;
        let words = if is_archived {
            ["erase", "--yes", "--message", &scene.message]
        } else {
            ["erase", "--yes", "--key", PERSON]
        };
        let told = scene.world.server.run(&words).await.expect_success().stdout;
        for line in [
            &*format!("Erased message {}", scene.message),
            &format!("{BENEFITS} received it"),
            &format!("{TAX} received it"),
            "backups",
        ] {
            assert!(told.contains(line), "no {line:?} in\n{told}");
        }
        scene.world.server.run(&["erase", "--yes", "--key", PERSON]).await.expect_failure("no message matches");

        // While the server runs, and so with its WAL.
        let files = scene.world.state_dir().read_dir().unwrap().filter_map(|file| fs::read(file.unwrap().path()).ok());
        let mut stored: Vec<u8> =
            files.chain(archives.iter().map(|file| database::archive_text(file).into_bytes())).flatten().collect();
        stored.extend(json!(scene.world.server.log(&[]).await).to_string().into_bytes());
        let stored = String::from_utf8_lossy(&stored);
        assert!(
            !stored.contains(PERSON) && !scene.world.still_holds("the birth itself") && stored.contains("neighbour-1")
        );
        assert!(scene.verify_log().await.expect_success().stdout.contains("have had their personal part erased"));
        let story = scene.verify(&scene.export(&[]).await, &[]).await.expect_success().stdout;
        assert!(story.contains("the operator erased it") && story.contains("by the log alone"), "{story}");
    }
}

#[tokio::test]
async fn whoever_got_only_a_tombstone_gets_no_evidence_and_is_no_recipient() {
    let (world, member) = World::direct(|_| {}).await;
    let subscription = member.open(json!({ "name": "n", "tombstones": true })).await;
    let receipt = world.publish("a mistake").await;
    let path = format!("room/messages/{}", text(&receipt["id"]));
    let withdraw = world.publisher(ROOM).request("DELETE", &format!("/r1/{ROOM}/{path}"));
    withdraw.header("X-Road-Client", ROOM).send().await.expect(200);
    subscription.ack(&subscription.pull().await).await;
    world.admin("POST", "/api/v1/seal").send().await.expect(200);
    member.call("GET", &format!("{path}/evidence")).send().await.expect(404);
    let told = world.server.run(&["erase", "--yes", "--message", text(&receipt["id"])]).await.expect_success().stdout;
    assert!(told.contains("Erased") && !told.contains(BENEFITS), "{told}");
}
