//! The rules of grants that random runs do not reach.

mod cluster;
mod events;
mod expiry;
mod input;
mod lists;
mod narrowing;
mod outage;
mod upgrade;
mod widening;
mod withheld;

use serde_json::{Value, json};

use crate::support::*;

const ANNA: &str = "48001010000";
const BORIS: &str = "38001010000";
const PROTECT: &str = "restrictions/protected/keys";

/// Makes [`ROOM`] a private register in which [`BENEFITS`] has one grant, with these terms.
fn grant(world: &mut World, terms: Value) {
    let mut grant = json!({ "name": "benefits", "to": BENEFITS, "purpose": "Paying benefits" });
    grant.as_object_mut().unwrap().extend(terms.as_object().unwrap().clone());
    let settings = json!({
        "access": "private",
        "attributes": ["municipality"],
        "restrictions": ["protected"],
        "view": [{ "name": "statistics", "fields": ["/event"] }],
        "grant": [grant],
    });
    world.entry("room", ROOM).extend(toml::Table::try_from(settings).unwrap());
}

/// A running register, and a pull subscription under a grant with these terms.
async fn register(terms: Value) -> (World, Subscription) {
    let (world, member) = World::direct(|world| grant(world, terms)).await;
    let subscription = member.open(json!({ "name": "n" })).await;
    (world, subscription)
}

fn about(world: &World, key: &str) -> Request {
    world.publish_request(ROOM).header("X-Road-Room-Key", key).json(&json!({ "event": "moved", "name": key }))
}

async fn publish(world: &World, keys: &[&str]) {
    for key in keys {
        about(world, key).send().await.expect(200);
    }
}

/// A call under `/r1/{room}/room`.
fn as_owner(world: &World, method: &str, rest: &str) -> Request {
    world.publisher(ROOM).request(method, &format!("/r1/{ROOM}/room/{rest}")).header("X-Road-Client", ROOM)
}

async fn protect(world: &World, change: Value) {
    as_owner(world, "POST", PROTECT).json(&change).send().await.expect(200);
}

async fn follow(member: &Member, change: Value) -> Answer {
    member.call("POST", "room/followed-keys").json(&change).send().await
}

/// In order.
async fn followed(member: &Member) -> Vec<String> {
    let page = member.call("GET", "room/followed-keys").send().await.expect(200).json();
    let mut keys: Vec<_> = page["keys"].as_array().unwrap().iter().map(|it| text(&it["key"]).to_owned()).collect();
    keys.sort();
    keys
}

async fn waiting(subscription: &Subscription) -> Vec<u64> {
    entries(&subscription.pull().await)
}

/// The message of the alarm that a subscription's backlog was cut.
async fn backlog_alarm(world: &World, subscription: &Subscription) -> Option<String> {
    let status = world.status().await;
    let is_it = |alarm: &&Value| alarm["subject"] == format!("revoked {}", subscription.id);
    status["alarms"].as_array().unwrap().iter().find(is_it).map(|alarm| text(&alarm["message"]).to_owned())
}

async fn until_backlog_alarm(world: &World, subscription: &Subscription, words: &str) {
    eventually(words, async || backlog_alarm(world, subscription).await.is_some_and(|it| it.contains(words))).await;
}

/// The messages that the log names for this kind of change to a subscription.
async fn logged_for(world: &World, change: &str) -> Vec<u64> {
    let mut records = world.server.log(&["--kind", "subscription"]).await;
    records.retain(|record| record["change"] == change);
    let spans = records.iter().flat_map(|record| record["sequences"].as_array().into_iter().flatten());
    spans.flat_map(|span| span["first"].as_u64().unwrap()..=span["last"].as_u64().unwrap()).collect()
}

#[track_caller]
fn expect_refusal(answer: Answer, status: u16, cause: &str) {
    let message = answer.expect(status).json()["message"].take();
    assert!(text(&message).to_lowercase().contains(&cause.to_lowercase()), "{message} does not name {cause:?}");
}
