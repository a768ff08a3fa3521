//! The admin API and the commands over it.

mod commands;
mod dead_letters;
mod log;
mod messages;
mod tokens;
mod unknown;

use serde_json::{Value, json};

use crate::support::*;

/// Markup, a formula, and what steers a terminal or turns text round.
pub const HOSTILE: &str = "=1+1\"><img id=planted src=x><script>document.title='planted'</script>\u{1b}[2J\u{202e}";
/// As much of that as a header can hold.
pub const HOSTILE_HEADER: &str = "=1+1\"><img id=planted src=x>";

pub async fn get(world: &World, path: &str) -> Value {
    world.admin("GET", &format!("/api/v1/{path}")).send().await.expect(200).json()
}

pub async fn post(world: &World, path: &str, body: Value) -> Answer {
    world.admin("POST", &format!("/api/v1/{path}")).json(&body).send().await
}

pub async fn make_token(world: &World, name: &str, role: &str) -> String {
    text(&post(world, "tokens", json!({ "name": name, "role": role })).await.expect(200).json()["token"]).into()
}

pub fn call(world: &World, token: &str, method: &str, path: &str) -> Request {
    world.server.admin.request(method, &format!("/api/v1/{path}")).header("Authorization", format!("Bearer {token}"))
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("{list} is not a list"))
}

/// What was done with a token, oldest first, each as its name and the act, change or kind.
pub async fn acts(world: &World) -> Vec<String> {
    let what =
        |record: &Value| ["act", "change", "kind"].iter().find_map(|field| record[field].as_str().map(String::from));
    let records = world.server.log(&["--acts"]).await;
    records.iter().map(|record| format!("{} {}", text(&record["token"]), what(record).unwrap())).collect()
}

/// Subscribes, and has the member refuse `count` new messages with a hostile reply. Gives their ids.
pub async fn bury(world: &World, member: &Member, count: u64) -> (Subscription, Vec<String>) {
    let (subscription, mut ids) = (member.open(json!({})).await, Vec::new());
    member.inbox.answer(Reply::status(422).body(HOSTILE));
    for _ in 0..count {
        let request = world.publish_request(ROOM).body(format!("secret {HOSTILE}")).header("Content-Type", "text/html");
        let names = ["X-Road-Room-Key", "X-Road-Room-Event-Type", "ce-subject"];
        let request = names.iter().fold(request, |request, name| request.header(name, HOSTILE_HEADER));
        ids.push(text(&request.send().await.expect(200).json()["id"]).into());
    }
    subscription.until("dead_letters", count).await;
    member.inbox.answer(Reply::ok());
    (subscription, ids)
}

pub fn take_requests(world: &mut World) {
    world.set_room(ROOM, "access", "private");
    world.set_room(ROOM, "requests", true);
}

#[tokio::test]
async fn an_operator_pauses_resumes_skips_and_seeks_under_its_own_name() {
    let (world, member) = World::direct(|world| {
        world.set("delivery.first-retry", "1h");
        world.set("delivery.max-retry", "1h");
    })
    .await;
    let (subscription, token) = (member.open(json!({})).await, make_token(&world, "night-shift", "admin").await);
    let act = async |action: &str, body: Value| {
        call(&world, &token, "POST", &format!("subscriptions/{}/{action}", subscription.id)).json(&body).send().await
    };
    assert_eq!(act("pause", json!({})).await.expect(200).json()["condition"], "paused");
    world.publish_numbers(1..=3).await;
    let listed = get(&world, "subscriptions?search=BENEFITS").await["subscriptions"][0].take();
    assert_eq!(json!([listed["lag"], listed["next_message"]["sequence"], member.inbox.count()]), json!([3, 1, 0]));

    member.inbox.answer(Reply::status(503));
    act("resume", json!({})).await.expect(200);
    subscription.until_failed(1).await;
    let failing = get(&world, "subscriptions?troubled=true").await["subscriptions"][0].take();
    assert_eq!([&failing["condition"], &failing["explanation"]["who"]], ["failing", "subscriber"]);

    member.inbox.answer(Reply::ok());
    act("skip", json!({ "sequence": 2 })).await.expect(409);
    act("skip", json!({ "sequence": 1 })).await.expect(200);
    subscription.until("position", 3).await;
    assert_eq!(subscription.dead_letters().await[0]["reason"], "skipped by the operator");
    act("seek", json!({ "from": 9 })).await.expect(400);
    act("seek", json!({ "from": 3 })).await.expect(200);
    assert_eq!(sequences(&member.inbox.wait_for_accepted(3).await), [2, 3, 3]);
    let done = ["update", "update", "dead_letter", "seek"].map(|what| format!("night-shift {what}"));
    assert_eq!(acts(&world).await[1..], done);
}

#[tokio::test]
async fn a_request_is_decided_by_its_subscription() {
    let (world, member) = World::direct(take_requests).await;
    let id = member.open(json!({})).await.id;
    let act = async |action: &str| post(&world, &format!("subscriptions/{id}/{action}"), json!({})).await;
    act("resume").await.expect(409);
    act("admit").await.expect_error(400, "Client.InvalidRequest");
    for (decision, state) in [("reject", "rejected"), ("approve", "active"), ("revoke", "revoked")] {
        member.subscribe().await;
        assert_eq!(act(decision).await.expect(200).json()["state"], state);
    }
    assert!(acts(&world).await.iter().filter(|act| *act == "admin.token grant").count() == 2);
}

#[tokio::test]
async fn subscriptions_are_paged_without_loss() {
    let (world, member) = World::direct(|_| {}).await;
    for number in 0..7 {
        member.open(json!({ "name": format!("n{number}") })).await;
    }
    let (mut names, mut after) = (Vec::new(), Some(String::new()));
    while let Some(key) = after {
        let page =
            get(&world, &format!("subscriptions?limit=3&{}", serde_urlencoded::to_string([("after", key)]).unwrap()))
                .await;
        names.extend(items(&page["subscriptions"]).iter().map(|it| text(&it["target"]).to_owned()));
        after = page["next"].as_str().map(String::from);
    }
    assert_eq!(names, ["n0", "n1", "n2", "n3", "n4", "n5", "n6"]);
}

/// Each call is made with real ids, so that its success is checked as well as its refusals.
#[tokio::test]
#[ignore = "needs schemathesis"]
async fn the_server_keeps_to_the_admin_document() {
    let (world, member) = World::direct(take_requests).await;
    member.subscribe().await;
    post(&world, "requests/approve", json!({ "room": ROOM, "client": BENEFITS })).await.expect(200);
    let (subscription, ids) = bury(&world, &member, 2).await;
    // The first token, since any other would be found and revoked.
    let token = std::fs::read_to_string(world.state_dir().join("admin.token")).unwrap();
    let mut settings = toml::toml! { headers = { Authorization = (format!("Bearer {}", token.trim())) } }.to_string();
    settings += &format!("[parameters]\n\"query.room\" = \"{ROOM}\"\n");
    for (path, id) in [("subscriptions", &subscription.id), ("messages", &ids[0])] {
        settings +=
            &format!("[[operations]]\ninclude-path-regex = \"^/{path}/\"\nparameters = {{ \"path.id\" = \"{id}\" }}\n");
    }
    std::fs::write(world.folder().join("schemathesis.toml"), settings).unwrap();
    let base = format!("http://{}/api/v1", world.server.admin.address);
    let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance";
    let mut command = std::process::Command::new("schemathesis");
    command.args(["run", &format!("{base}/openapi.json"), "--url", &base, "--checks", checks, "--phases", "fuzzing"]);
    command.args(["--seed", "1", "--max-examples", "10"]);
    command.args(["--generation-database", "none", "--suppress-health-check", "all", "--no-color"]);
    let report = tool::Tool::spawn(command.current_dir(world.folder())).finish(std::time::Duration::from_mins(5)).await;
    assert!(!report.contains("Authentication failed"), "{report}");
}
