//! `gateway check`: each broken link is found, and its fix named.

use serde_json::Value;

use crate::support::server::Output;
use crate::support::{Fault, Identity, Kind, ROOM, Service, Site, Spelling, World};

crate::site_scenarios! {
    check_leads_from_a_bare_gateway_to_a_working_room,
}

async fn check(world: &World) -> Output {
    world.write_config();
    world.server.run(&["gateway", "check"]).await
}

/// The first link marked `word` must be about `claim`, and advise `fix`.
#[track_caller]
fn expect(output: &Output, word: &str, claim: &str, fix: &str) {
    let mut lines = output.stdout.lines().skip_while(|line| !line.starts_with(word));
    let is_told = lines.next().is_some_and(|it| it.contains(claim)) && lines.next().is_some_and(|it| it.contains(fix));
    assert!(is_told, "expected {word} {claim:?} with {fix:?}: {output:#?}");
    assert_eq!(output.status.code(), Some((word == "FAIL").into()), "{output:#?}");
}

async fn check_leads_from_a_bare_gateway_to_a_working_room(mut site: Site) {
    site.world.start().await;
    expect(&site.check().await, "FAIL", "takes our calls", "our certificate is not listed");
    assert_eq!(site.take_writes(), [""; 0]);

    site.sync(&[]).await.expect_success();
    let output = site.check().await.expect_success();
    assert_eq!(output.stdout.lines().map(|line| &line[..2]).collect::<Vec<_>>(), ["ok"; 7], "{output:#?}");

    site.add_subsystems(&["DEV/COM/5/new"]);
    expect(&site.check().await, "warn", "management API", "add DEV/COM/5/new");
    let soap = site.listed(ROOM, "service-descriptions", "id").pop().unwrap();
    site.api.by_hand("PUT", &format!("/service-descriptions/{soap}/disable"), Value::Null);
    expect(&site.check().await, "FAIL", "management API", "enable subscribeRoom");
    site.unset("management-certificates");
    expect(&site.check().await, "FAIL", "management API", "proxy-ui-api.crt");
}

#[tokio::test]
async fn it_needs_no_api_key() {
    let mut world = World::with_gateway();
    world.start().await;
    expect(&check(&world).await, "skip", "management API", "api-key-file");
}

#[tokio::test]
async fn a_subsystem_that_anyone_can_send_as_fails_unless_that_is_accepted() {
    let (mut world, caller) = (World::with_gateway(), "DEV/GOV/1001/registry");
    world.add_client(caller, &Identity::new(Kind::P256, caller));
    world.set_client(caller, "may-call", vec!["DEV/COM/2002/benefits/inbox"]);
    world.start().await;
    [ROOM, caller].iter().for_each(|id| world.gateway().set_open_client(id, &[&world.tls]));
    expect(&check(&world).await, "FAIL", "takes our calls", "--set-connection-type");
    world.set("gateway.open-subsystems", vec![ROOM]);
    expect(&check(&world).await, "FAIL", caller, "connection type to HTTPS");
    world.gateway().set_client(caller, &[&world.tls]);
    expect(&check(&world).await, "warn", "takes our calls", "--set-connection-type");
}

#[tokio::test]
async fn it_explains_an_expired_global_configuration() {
    let mut world = World::with_gateway();
    world.start().await;
    world.gateway().set_configuration_expired(true);
    for spelling in [Spelling::Current, Spelling::Old] {
        world.gateway().set_spelling(spelling, spelling);
        let output = check(&world).await;
        expect(&output, "FAIL", "the Security Server answers", "xroad-confclient");
        assert!(output.stdout.contains("Global configuration is expired") && !output.stdout.contains("<?xml"));
    }
}

#[tokio::test]
async fn it_explains_a_token_that_is_logged_out() {
    let mut world = World::with_gateway();
    world.start().await;
    world.gateway().fail_all(Fault::our_token_logged_out());
    let output = check(&world).await;
    assert!(output.stdout.contains("log in to its token with the PIN"), "{output:#?}");
}

#[tokio::test]
async fn it_tells_a_stopped_server_from_one_with_another_certificate() {
    let mut world = World::with_gateway();
    expect(&check(&world).await, "FAIL", "our server listens", "start the server");
    world.start().await;
    let (certificate, key) = world.write_identity(&Identity::new(Kind::Rsa2048, "renewed"));
    world.set("tls.certificate", certificate);
    world.set("tls.key", key);
    expect(&check(&world).await, "FAIL", "our server listens", "reload the server");
}

#[tokio::test]
async fn it_finds_a_gateway_that_is_down_or_not_the_pinned_one() {
    let mut world = World::with_gateway();
    world.start().await;
    world.set("gateway.certificates", vec!["tls.crt"]);
    expect(
        &check(&world).await,
        "FAIL",
        "the Security Server answers",
        "export the Security Server's internal TLS certificate",
    );
    world.gateway().go_offline().await;
    expect(&check(&world).await, "FAIL", "the Security Server answers", "xroad-proxy is running");
}

#[tokio::test]
async fn it_finds_that_our_server_refuses_the_gateway() {
    let mut world = World::with_plain_gateway();
    world.set("gateway.certificates", vec!["tls.crt"]);
    world.set("gateway.open-subsystems", vec![ROOM]);
    world.start().await;
    expect(&check(&world).await, "FAIL", "reaches our server", "export the Security Server's internal TLS certificate");
}

#[tokio::test]
async fn it_explains_each_fault_in_both_spellings() {
    let mut world = World::with_gateway();
    world.set("gateway.open-subsystems", vec![ROOM]);
    world.start().await;
    let (gateway, id) = (world.gateway(), format!("{ROOM}/room"));
    let sound = gateway.service(&id);
    let nowhere = Service::at(&format!("https://{}", world.loopback.next_address()));
    let astray = Service::at(&format!("https://{}/r1/DEV/GOV/1001/other/room", world.address));
    for spelling in [Spelling::Current, Spelling::Old] {
        gateway.set_spelling(spelling, spelling);
        for (service, fix) in [
            (sound.clone().only_for(&[]), "no right to its own service"),
            (sound.clone().disabled("closed\x1b[2J"), "closed\\u{1b}[2J"),
            (nowhere.clone(), "set `our-url`"),
            (astray.clone(), "a server without this room"),
        ] {
            gateway.set_service(&id, service);
            expect(&check(&world).await, "FAIL", "reaches our server", fix);
        }
        gateway.remove_service(&id);
        expect(&check(&world).await, "FAIL", "has its services", "it lacks room; run `messageroom gateway sync`");
        gateway.set_service(&id, sound.clone());
        gateway.set_open_client(ROOM, &[]);
        expect(&check(&world).await, "FAIL", "reaches our server", "our certificate is not listed");
        gateway.remove_client(ROOM);
        expect(&check(&world).await, "FAIL", "is registered", "add the subsystem");
        gateway.set_client(ROOM, &[&world.tls]);
    }
}
