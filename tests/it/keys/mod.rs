//! Keys and certificates. Here, the rotation and revocation of signing keys.

mod files;
mod pkcs11;
mod subjects;

use std::time::SystemTime;

use chrono::{SecondsFormat, TimeDelta, Utc};
use messageroom::verify::Verifier;
use serde_json::{Value, json};
use toml::toml;

use crate::{support::*, verified::request};

const KEY_ALARM: &str = "key DEV/GOV/1001/births";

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
    let listing = world.server.run(&["log", "list", "--kind", "revoke_key"]).await.expect_success().stdout;
    assert!(listing.contains(&format!("{}  {from}", stolen.fingerprint())), "{listing}");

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
