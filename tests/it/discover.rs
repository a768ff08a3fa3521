//! `discover`: finding rooms through a gateway.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::server::{BINARY, Output};
use crate::support::{DEADLINE, Fault, Member, ROOM, Reply, Service, World, wire, within};

const CALLER: &str = "DEV/COM/2002/benefits";

async fn discover(world: &World, caller: &Member, flags: &[&str]) -> Output {
    let files = caller.identity.write(world.folder(), "caller");
    let mut command = Command::new(BINARY);
    command.args(["discover", "--url", &world.gateway().url(), "--client", &caller.id]).args(flags);
    command.arg("--tls-certificate").arg(files.certificate).arg("--tls-key").arg(files.key);
    Output::of(command.arg("--server-certificate").arg(world.folder().join("gateway.crt"))).await
}

/// A subsystem with a room's services, which lead to its inbox.
fn lookalike(world: &World, id: &str, reply: Reply) -> Member {
    let member = world.gateway_member(id);
    member.inbox.answer(reply);
    for code in ["subscribe", "unsubscribe", "room"] {
        world.gateway().set_service(&format!("{id}/{code}"), Service::at(&member.inbox.url()));
    }
    member
}

#[tokio::test]
async fn it_lists_the_rooms_of_an_instance_as_far_as_they_show_themselves() {
    let mut world = World::with_gateway();
    let [asking, barred, hidden] = ["DEV/GOV/1001/asking", "DEV/GOV/1001/barred", "DEV/GOV/1001/hidden"];
    [asking, barred, hidden].iter().for_each(|room| world.add_room(room, "private"));
    world.add_room("FI/GOV/3/moves", "public");
    world.set_room(ROOM, "description", "Births, as registered");
    world.set_room(asking, "requests", true);
    let (gateway, service) = (world.gateway().clone(), format!("{barred}/room"));
    gateway.set_service(&service, gateway.service(&service).only_for(&[]));
    let caller = world.gateway_member(CALLER);
    gateway.set_service(&format!("{CALLER}/subscribe"), Service::at(&caller.inbox.url()));
    world.start().await;

    let output = discover(&world, &caller, &["--json", "--rate", "100"]).await.expect_success();
    let expected = [
        json!({ "id": asking, "access": "private", "requests": true, "description": "" }),
        json!({ "id": barred, "access": "closed" }),
        json!({ "id": ROOM, "access": "public", "requests": false, "description": "Births, as registered" }),
        json!({ "id": hidden, "access": "closed" }),
    ];
    assert_eq!(wire::json_lines(&output.stdout), expected);
    assert_eq!(output.stderr, "Found 4 room(s) among 5 subsystem(s).\n");

    let output = discover(&world, &caller, &["--instance", "FI"]).await.expect_success();
    assert_eq!(output.stdout, "ROOM            ACCESS  DESCRIPTION\nFI/GOV/3/moves  public\n");
    discover(&world, &caller, &["--instance", "XX"]).await.expect_failure("cannot list the clients of XX");
}

#[tokio::test]
async fn a_private_room_shows_itself_to_a_grantee_until_the_grant_ends() {
    let mut world = World::with_gateway();
    let caller = world.gateway_member(CALLER);
    let grant = |until: &str| vec![toml::toml! { name = "g"  to = "DEV/COM/2002"  purpose = "p"  until = until }];
    world.set_room(ROOM, "access", "private");
    for (until, access) in [("2999-01-01T00:00:00Z", "private"), ("2020-01-01T00:00:00Z", "closed")] {
        world.set_room(ROOM, "grant", grant(until));
        world.restart().await;
        let output = discover(&world, &caller, &["--json", "--rate", "100"]).await.expect_success();
        assert_eq!(wire::json_lines(&output.stdout)[0]["access"], access);
    }
}

#[tokio::test]
async fn dead_members_are_waited_for_side_by_side_and_reported() {
    let mut world = World::with_gateway();
    let caller = world.gateway_member(CALLER);
    let _silent: Vec<_> = (0..12).map(|n| lookalike(&world, &format!("DEV/COM/{n}/silent"), Reply::hang())).collect();
    world.gateway().set_client("DEV/COM/9/down", &[]);
    let down = Fault::new("Server.ClientProxy.NetworkError", "Could not connect to any target host");
    world.gateway().fail_with(move |call| call.service.contains("/down/").then(|| down.clone()));
    world.start().await;

    // One after another, they would outlast the deadline.
    let asking = discover(&world, &caller, &["--json", "--rate", "1000", "--timeout", "3s"]);
    let output = within(DEADLINE, "all are asked", asking).await.expect_success();
    let rooms = wire::json_lines(&output.stdout);
    assert_eq!(rooms.iter().filter(|room| room["error"] == "no answer within 3s").count(), 12, "{output:#?}");
    assert_eq!(rooms[12]["access"], "public");
    assert!(output.stderr.contains("1 could not be asked:\n  DEV/COM/9/down: Could not connect"), "{output:#?}");
}

#[tokio::test]
async fn it_keeps_to_its_rate_and_to_sixteen_calls_at_once() {
    let world = World::with_gateway();
    let (gateway, caller) = (world.gateway(), world.gateway_member(CALLER));
    gateway.remove_client(ROOM);
    (0..40).for_each(|n| gateway.set_client(&format!("DEV/COM/{n}/plain"), &[]));
    let started = Instant::now();
    discover(&world, &caller, &["--rate", "20"]).await.expect_success();
    assert!(started.elapsed() >= Duration::from_secs(2));

    gateway.set_delay(Duration::from_millis(500));
    discover(&world, &caller, &["--rate", "1000"]).await.expect_success();
    assert!((2..=16).contains(&gateway.peak_in_flight()), "{}", gateway.peak_in_flight());
    for rate in ["0", "NaN", "1e9"] {
        discover(&world, &caller, &["--rate", rate]).await.expect_failure("from 0.1 to 1000");
    }
}

#[tokio::test]
async fn others_text_stays_text() {
    let world = World::with_gateway();
    let (caller, text) = (world.gateway_member(CALLER), "\x1b[2J\u{9b}1m\nforged");
    let about = json!({ "id": "DEV/COM/1/a", "access": text, "description": text });
    let _a = lookalike(&world, "DEV/COM/1/a", Reply::ok().json(&about));
    let _b = lookalike(&world, "DEV/COM/1/b", Reply::ok().body(text));
    let fault = Fault::new("Server.ServerProxy.ServiceFailed", text);
    world.gateway().fail_with(move |call| call.service.starts_with(ROOM).then(|| fault.clone()));
    for flags in [&[][..], &["--json"]] {
        let output = discover(&world, &caller, flags).await.expect_success();
        let all = output.stdout + &output.stderr;
        assert!(all.matches("forged").count() >= 3, "{all}");
        assert!(!all.contains(['\x1b', '\u{9b}']) && !all.contains("\nforged"), "{all:?}");
    }
}

#[tokio::test]
async fn it_fails_when_nobody_can_be_asked() {
    let world = World::with_gateway();
    let (gateway, caller) = (world.gateway(), world.gateway_member(CALLER));
    gateway.set_delay(Duration::from_secs(60));
    discover(&world, &caller, &["--timeout", "100ms"]).await.expect_failure("no subsystem answered");
    gateway.set_delay(Duration::ZERO);

    (0..200).for_each(|n| gateway.set_client(&format!("DEV/COM/{n}/plain"), &[]));
    gateway.set_client(CALLER, &[]);
    discover(&world, &caller, &[]).await.expect_failure("that the Security Server lists your TLS certificate");
    assert!(gateway.calls() < 30, "it stops at the first refusal, not after {} calls", gateway.calls());
}

#[tokio::test]
async fn it_explains_a_token_that_is_logged_out() {
    let world = World::with_gateway();
    let caller = world.gateway_member(CALLER);
    world.gateway().fail_all(Fault::our_token_logged_out());
    discover(&world, &caller, &[]).await.expect_failure("log in to its token with the PIN");
}

#[tokio::test]
async fn a_listing_that_fails_names_the_gateways_reason() {
    let world = World::with_gateway();
    let caller = world.gateway_member(CALLER);
    discover(&world, &caller, &["--instance", "NONE"]).await.expect_failure("does not know that X-Road instance");
    world.gateway().set_configuration_expired(true);
    let output = discover(&world, &caller, &[]).await.expect_failure("Global configuration is expired");
    assert!(output.stderr.contains("xroad-confclient") && !output.stderr.contains("<?xml"), "{output:#?}");
}
