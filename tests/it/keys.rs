//! Signing keys: rotation, revocation, and keys in a PKCS#11 token.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::Command,
    time::{Duration, SystemTime},
};

use chrono::{SecondsFormat, TimeDelta, Utc};
use messageroom::verify::Verifier;
use rustix::fs::{FlockOperation, fcntl_lock};
use serde_json::{Value, json};
use toml::toml;

use crate::{
    support::*,
    verified::{messages, request},
};

const KEY_ALARM: &str = "key DEV/GOV/1001/births";
const PIN: &str = "right-pin";

fn in_seconds(seconds: i64) -> String {
    (Utc::now() + TimeDelta::seconds(seconds)).to_rfc3339_opts(SecondsFormat::Millis, true)
}

fn add_signer(world: &mut World, identity: &Identity, from: &str) {
    let (certificate, key) = world.write_identity(identity);
    world.entries("signer").push(toml! { member = OWNER  certificate = certificate  key = key  from = from }.into());
}

fn revoke(world: &mut World, key_id: &str, from: &str) {
    *world.entries("revoked-key") = vec![toml! { key-id = key_id  from = from }.into()];
}

async fn listed(member: &Member, identity: &Identity) -> Value {
    let list = member.call("GET", "room/keys").send().await.expect(200).json();
    list["keys"].as_array().unwrap().iter().find(|key| key["key_id"] == identity.fingerprint()).unwrap().clone()
}

async fn until_listed_as(member: &Member, identity: &Identity, status: &str) {
    eventually(&format!("the key is {status}"), async || listed(member, identity).await["status"] == status).await;
}

fn is_signed_by(delivery: &Received, identity: &Identity) -> bool {
    delivery.header("signature-input").unwrap().contains(&identity.fingerprint())
}

/// A subscription that would make a dead letter of any failure that may become one.
async fn impatient(member: &Member) -> Subscription {
    member.open(json!({ "retry": { "give_up_after": "1ms" } })).await
}

async fn assert_held(world: &World, subscription: &Subscription, cause: &str) {
    world.publish("held").await;
    assert_eq!(subscription.until_failed(3).await["dead_letters"], 0);
    eventually(&format!("the alarm says {cause:?}"), async || {
        let status = world.status().await;
        let mut alarms = status["alarms"].as_array().unwrap().iter();
        alarms.any(|alarm| alarm["subject"] == KEY_ALARM && text(&alarm["message"]).contains(cause))
    })
    .await;
}

#[tokio::test]
async fn the_next_key_is_listed_first_and_takes_over_with_no_reload() {
    let (mut world, member) = World::direct(|_| {}).await;
    let (old, new) = (world.signer(OWNER).clone(), Identity::new(Kind::Ed25519, "new"));
    member.subscribe().await;
    add_signer(&mut world, &new, &in_seconds(5));
    world.reload().await;
    world.publish("before").await;
    assert_eq!(listed(&member, &new).await["status"], "next");
    assert_eq!(listed(&member, &old).await["status"], "active");
    let mut verifier = Verifier::new(ROOM, &member.service).unwrap();
    verifier.trust_key_list(&member.call("GET", "room/keys").send().await.body).unwrap();

    until_listed_as(&member, &new, "active").await;
    world.publish("after").await;
    let deliveries = member.inbox.wait_for(2).await;
    assert!(is_signed_by(&deliveries[0], &old) && is_signed_by(&deliveries[1], &new));
    verifier.verify(&request(&deliveries[1]), SystemTime::now()).unwrap();

    world.entries("signer").remove(0);
    world.restart().await;
    let retired = listed(&member, &old).await;
    assert!(retired["status"] == "retired" && retired["until"].is_string(), "{retired}");
}

#[tokio::test]
async fn an_expired_certificate_that_is_superseded_is_no_fault_and_no_alarm() {
    let (old, new) = (Identity::expired(Kind::P256, "old"), Identity::new(Kind::P256, "new"));
    let (world, member) = World::direct(|world| {
        world.set_signer(OWNER, &old);
        add_signer(world, &new, &in_seconds(-60));
    })
    .await;
    member.subscribe().await;
    world.publish("a").await;
    assert!(is_signed_by(&member.inbox.wait_for(1).await[0], &new));
    assert_eq!(listed(&member, &old).await["status"], "retired");
    assert_eq!(world.alarms().await, [""; 0]);
}

#[tokio::test]
async fn faults_in_signers_and_revocations_name_their_remedy() {
    let mut world = World::new();
    let late = in_seconds(400 * 24 * 3600);
    add_signer(&mut world, &Identity::new(Kind::P256, "a"), &late);
    add_signer(&mut world, &Identity::new(Kind::P256, "b"), &late);
    world.entry("signer", OWNER).insert("pkcs11-module".into(), "absent.so".into());
    revoke(&mut world, "abc", "yesterday");
    world.write_config();
    let faults = world.server.run(&["check"]).await.expect_failure("fault(s)").stderr;
    for remedy in [
        "give the newer a later `from`",
        "choose a time in between",
        "signer.key: is for a key in a file",
        "absent.so: cannot find it",
        "signer.pin-file: is missing",
        "64 hex digits",
        "write a time as RFC 3339",
    ] {
        assert!(faults.contains(remedy), "no {remedy:?} in\n{faults}");
    }
}

#[tokio::test]
async fn a_revoked_key_never_signs_again_even_without_its_entry() {
    let (mut world, member) = World::direct(|_| {}).await;
    let (stolen, subscription, from) = (world.signer(OWNER).clone(), impatient(&member).await, in_seconds(-3600));
    revoke(&mut world, &stolen.fingerprint().to_uppercase(), &from);
    world.reload().await;
    assert_held(&world, &subscription, "revoked from").await;

    revoke(&mut world, &stolen.fingerprint(), &in_seconds(3600));
    world.reload().await;
    world.config.remove("revoked-key");
    world.restart().await;
    assert_eq!(subscription.post("/test", json!({})).await.status, 503);
    let key = listed(&member, &stolen).await;
    assert_eq!((text(&key["status"]), text(&key["revoked_from"])), ("revoked", &*from));
    let mut records = world.server.log(&[]).await;
    records.retain(|record| record["kind"] == "revoke_key");
    assert_eq!(column(&records, "key_id"), json!([stolen.fingerprint()]));

    let new = Identity::new(Kind::P256, "new");
    add_signer(&mut world, &new, &in_seconds(0));
    world.reload().await;
    assert!(is_signed_by(&member.inbox.wait_for(1).await[0], &new));
    world.wait_for_alarms(&[]).await;
}

#[tokio::test]
async fn a_key_signs_until_the_time_that_it_is_revoked_from() {
    let (mut world, member) = World::direct(|_| {}).await;
    let (key, subscription) = (world.signer(OWNER).clone(), impatient(&member).await);
    revoke(&mut world, &key.fingerprint(), &in_seconds(5));
    world.reload().await;
    subscription.post("/test", json!({})).await.expect(200);
    assert_eq!(listed(&member, &key).await["status"], "active");
    world.wait_for_alarms(&[KEY_ALARM]).await;
    assert_eq!(listed(&member, &key).await["status"], "revoked");
    assert_eq!(subscription.post("/test", json!({})).await.status, 503);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_key_revoked_on_one_node_stops_signing_on_the_others() {
    let (postgres, mut world) = (postgres::Postgres::start(), World::new());
    world.use_postgres(&postgres);
    let member = world.direct_member(BENEFITS);
    world.start().await;
    let subscription = impatient(&member).await;
    subscription.post("/test", json!({})).await.expect(200);

    let key_id = world.signer(OWNER).fingerprint();
    revoke(&mut world, &key_id, &in_seconds(0));
    let mut other = world.node("other");
    other.server.start().await;
    world.wait_for_alarms(&[KEY_ALARM]).await;
    assert_eq!(subscription.post("/test", json!({})).await.status, 503);
}

/// A SoftHSM2 token of one world's own, which holds the owner's key.
struct Token {
    folder: PathBuf,
    away: PathBuf,
}

impl Token {
    fn holding(world: &mut World, key: &Identity) -> Self {
        let (settings, tokens) = (world.folder().join("softhsm2.conf"), world.folder().join("tokens"));
        fs::create_dir(&tokens).unwrap();
        fs::write(&settings, format!("directories.tokendir = {}\n", tokens.display())).unwrap();
        let (_, file) = world.write_identity(key);
        for arguments in [
            format!("--init-token --free --label seals --so-pin officer --pin {PIN}"),
            format!("--import {file} --token seals --label births --id 01 --pin {PIN}"),
        ] {
            let mut command = Command::new("softhsm2-util");
            command.args(arguments.split(' ')).env("SOFTHSM2_CONF", &settings).current_dir(world.folder());
            let output = command.output().expect("tests/full installs softhsm2-util");
            assert!(output.status.success(), "{output:?}");
        }
        world.server.env("SOFTHSM2_CONF", settings);
        fs::write(world.folder().join("pin"), format!("{PIN}\n")).unwrap();
        Self::use_with(world, key);
        Self { folder: tokens.read_dir().unwrap().next().unwrap().unwrap().path(), away: world.folder().join("away") }
    }

    fn use_with(world: &mut World, certificate: &Identity) {
        world.set_signer(OWNER, certificate);
        let signer = world.entry("signer", OWNER);
        signer.remove("key");
        signer.extend(toml! {
            pkcs11-module = "/usr/lib/softhsm/libsofthsm2.so"
            token-label = "seals"
            key-label = "births"
            pin-file = "pin"
        });
    }

    fn unplug(&self) {
        fs::rename(&self.folder, &self.away).unwrap();
    }

    fn plug_in(&self) {
        fs::rename(&self.away, &self.folder).unwrap();
    }

    /// The token counts its writes in this file, and every login is one.
    fn state(&self) -> Vec<u8> {
        fs::read(self.folder.join("token.object")).unwrap()
    }

    /// SoftHSM2 waits for these locks without end.
    fn hang(&self) -> Vec<File> {
        let lock = |path| {
            let file = File::options().write(true).open(path).unwrap();
            fcntl_lock(&file, FlockOperation::LockExclusive).unwrap();
            file
        };
        let files = self.folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
        files.filter(|path| path.extension() == Some("object".as_ref())).map(lock).collect()
    }
}

/// Not yet started.
fn with_token(kind: Kind) -> (World, Member, Token) {
    let mut world = World::new();
    let (member, token) = (world.direct_member(BENEFITS), Token::holding(&mut world, &Identity::new(kind, "seal")));
    world.write_config();
    (world, member, token)
}

#[tokio::test]
#[ignore = "needs SoftHSM2"]
async fn each_kind_of_key_in_a_token_signs_across_reloads_and_check_finds_a_mismatch() {
    for (kind, other) in [(Kind::Rsa2048, Kind::OtherRsa2048), (Kind::P256, Kind::P256), (Kind::P384, Kind::P256)] {
        let (mut world, member, token) = with_token(kind);
        let seal = world.signer(OWNER).clone();
        world.server.run(&["check"]).await.expect_success();
        world.start().await;
        let subscription = impatient(&member).await;
        world.publish("a").await;
        member.inbox.wait_for(1).await;
        let logged_in = token.state();
        world.reload().await;
        world.publish("b").await;
        for delivery in member.inbox.wait_for(2).await {
            assert_eq!(messages(&world, &member, &delivery).len(), 1);
        }
        assert_eq!(token.state(), logged_in, "a reload keeps the session");

        Token::use_with(&mut world, &Identity::new(other, "other"));
        world.reload().await;
        world.server.run(&["check"]).await.expect_failure("does not match the certificate");
        assert_held(&world, &subscription, "does not match the certificate").await;
        assert_eq!(member.inbox.count(), 2);

        Token::use_with(&mut world, &seal);
        world.entry("signer", OWNER).insert("key-label".into(), "deaths".into());
        world.write_config();
        world.server.run(&["check"]).await.expect_failure("0 private keys labelled \"deaths\"");
    }
}

#[tokio::test]
#[ignore = "needs SoftHSM2"]
async fn a_token_that_is_away_holds_deliveries_until_it_is_back() {
    for kind in [Kind::Rsa2048, Kind::P256] {
        let (mut world, member, token) = with_token(kind);
        token.unplug();
        assert!(world.server.run(&["check"]).await.expect_success().stderr.contains("it is not present"));
        world.start().await;
        world.wait_for_alarms(&[KEY_ALARM]).await;
        token.plug_in();
        world.wait_for_alarms(&[]).await;

        let subscription = impatient(&member).await;
        token.unplug();
        assert_held(&world, &subscription, "it is not present").await;
        token.plug_in();
        assert_eq!(messages(&world, &member, &member.inbox.wait_for(1).await[0])[0].body, b"held");
        world.wait_for_alarms(&[]).await;
    }
}

#[tokio::test]
#[ignore = "needs SoftHSM2"]
async fn a_wrong_pin_is_tried_once_for_each_reload_and_never_shown() {
    let (mut world, member, token) = with_token(Kind::P256);
    fs::write(world.folder().join("pin"), "wrong-pin").unwrap();
    let check = world.server.run(&["check"]).await.expect_failure("it refused the PIN");
    world.start().await;
    world.wait_for_alarms(&[KEY_ALARM]).await;
    let tried_once = token.state();

    // Another file's change reloads too, but nobody asked for a new try.
    world.tls.write(world.folder(), "tls");
    world.server.wait_for_log("reloaded the").await;
    assert_held(&world, &impatient(&member).await, "it refused the PIN").await;
    assert_eq!(token.state(), tried_once);
    world.reload().await;
    eventually("the PIN is tried again", async || token.state() != tried_once).await;

    fs::write(world.folder().join("pin"), PIN).unwrap();
    member.inbox.wait_for(1).await;
    world.wait_for_alarms(&[]).await;
    let printed = check.stderr + &world.server.stderr();
    assert!(!printed.contains("wrong-pin") && !printed.contains(PIN));
}

#[tokio::test]
#[ignore = "needs SoftHSM2"]
async fn a_token_that_hangs_holds_up_no_publisher_and_no_other_member() {
    const OTHER_ROOM: &str = "DEV/GOV/7/permits";
    let (mut world, member, token) = with_token(Kind::P256);
    world.add_room(OTHER_ROOM, "public");
    let other = Member { room: OTHER_ROOM.into(), ..world.direct_member(TAX) };
    world.start().await;
    other.subscribe().await;
    let subscription = impatient(&member).await;
    subscription.post("/test", json!({})).await.expect(200);

    let locks = token.hang();
    assert_held(&world, &subscription, "it does not answer").await;
    world.reload().await;
    within(Duration::from_secs(4), "nobody waits for the token", async {
        assert_eq!(subscription.post("/test", json!({})).await.status, 503);
        world.publish_to(OTHER_ROOM, "a").await;
        other.inbox.wait_for(1).await;
    })
    .await;
    drop(locks);
    assert_eq!(member.inbox.wait_for(2).await[1].body, "held");
    world.wait_for_alarms(&[]).await;
}
