//! Whatever we accept, a gateway carries.

use fastrand::Rng;
use serde_json::json;

use crate::support::*;

const SEED: u64 = 1;
const CASES: usize = 400;

/// The room may call one provider through the gateway, and one directly.
async fn scene() -> (World, Member, Member) {
    let mut world = World::with_gateway();
    let remote = world.gateway_member(BENEFITS);
    let direct = world.direct_member(TAX);
    world.set_client(ROOM, "may-call", vec![&*remote.service, &*direct.service]);
    world.set_room(ROOM, "forward-headers", vec!["x-case", "x-road-userid"]);
    world.set_signer(OWNER, &Identity::new(Kind::Rsa2048, "seal"));
    world.start().await;
    (world, remote, direct)
}

fn queued(world: &World, method: &str, provider: &Member, rest: &str) -> Request {
    let request = world.publisher(ROOM).request(method, &format!("/r1/{}{rest}", provider.service));
    request.header("X-Road-Client", ROOM).header("Prefer", "respond-async")
}

#[tokio::test]
async fn an_id_that_a_gateway_cannot_log_is_refused() {
    let (world, member, _) = scene().await;
    member.subscribe().await;
    for request in [world.publish_request(ROOM), queued(&world, "POST", &member, "")] {
        let refusal = request.clone().header("X-Road-Id", "i".repeat(256)).send().await;
        assert!(refusal.expect_error(400, "Client.InvalidHeader").text().contains("over 255"));
        assert!(request.header("X-Road-Id", "i".repeat(255)).send().await.status < 300);
    }
    member.inbox.wait_for(2).await;
}

#[tokio::test]
async fn a_call_that_can_never_pass_a_gateway_is_refused_unless_it_goes_directly() {
    let (world, remote, direct) = scene().await;
    let targets = [
        ("/person/Mari%20Tamm", "a space"),
        ("/a%C2%A0b", "a space"),
        ("/a%00", "control"),
        ("/a%25b", "any of %"),
        ("/a%7Cb", "any of %"),
        ("/a[0]", "any of %"),
        ("/a%ff", "UTF-8"),
        ("//a", "empty segment"),
        ("/;a/b", "empty segment"),
        ("/a..b", "two dots"),
        ("/a.%2Eb", "two dots"),
        ("?q=a|b", "a query"),
        ("?q=%zz", "a query"),
    ];
    for (target, cause) in targets {
        let refusal = queued(&world, "GET", &remote, target).send().await.expect(400).text();
        assert!(refusal.contains(cause) && !refusal.contains("Mari"), "{target}: {refusal}");
        queued(&world, "GET", &direct, target).send().await.expect(202);
    }
    for (name, value) in [
        ("X-Road-Security-Server", "DEV/COM/2002"),
        ("X-Road-Security-Server", "DEV/COM/2002/my server"),
        ("X-Road-Represented-Party", "DEV/COM/2002"),
        ("X-Road-Represented-Party", "100%"),
    ] {
        let refusal = queued(&world, "GET", &remote, "").header(name, value).send().await;
        refusal.expect_error(400, "Client.InvalidHeader");
    }
    queued(&world, "PROPFIND", &remote, "").send().await.expect(405);
    queued(&world, "GET", &remote, "/a%20b").without_header("Prefer").send().await.expect(400);
    let fan_out = world.publisher(ROOM).post("/fan-out/a%20b").header("X-Road-Client", ROOM);
    fan_out.header("X-Road-Room-To", format!("{} {}", direct.service, remote.service)).send().await.expect(400);

    let passing = ["/a;b", "/a%C3%A9/", "/a%3Fb", "/a%23b", "/a.b", "?q=a%20b..c//d", "?q=[a]"];
    for target in passing {
        let call = queued(&world, "GET", &remote, target).header("X-Road-Represented-Party", "COM/1");
        call.header("X-Road-Security-Server", "DEV/COM/2002/ss%201").send().await.expect(202);
    }
    for (received, target) in remote.inbox.wait_for(passing.len()).await.iter().zip(passing) {
        assert!(received.path.ends_with(target), "{}", received.path);
    }
    assert_eq!(direct.inbox.wait_for(targets.len()).await.len(), targets.len());
}

#[tokio::test]
async fn the_largest_call_that_is_accepted_fits_through_a_gateway() {
    let (world, member, _) = scene().await;
    let call = queued(&world, "POST", &member, &format!("/{}", "p".repeat(2047)));
    let call = call.header("X-Road-Room-Event-Type", "t".repeat(255)).header("Content-Type", "a/b");
    for length in (0..2100).rev().step_by(10) {
        if call.clone().header("X-Road-Room-Key", "k".repeat(length)).send().await.status == 202 {
            break;
        }
    }
    member.inbox.wait_for(1).await;
}

/// Up to `most` pieces, of which about one in six is awkward.
fn pieces(rng: &mut Rng, most: usize) -> String {
    const PLAIN: &[&str] = &["a", "7", "/", "/x", "-", "_", "%41", "%C3%A9"];
    const AWKWARD: &str = "% %2 %20 %25 %2F %5C %2e %3F %23 %3B %7C %5B %00 %0A %7F %ff %C2%A0 %C2%85 %E2%80%A8 \
                           . .. // ; : @ = & + , ! $ ' ( ) * ~ | ^ ` { } [ ] \" \\ ?";
    let awkward: Vec<_> = AWKWARD.split_whitespace().collect();
    let count = rng.usize(..=most);
    (0..count)
        .map(|_| if rng.u8(..6) == 0 { rng.choice(&awkward) } else { rng.choice(PLAIN) }.unwrap().to_owned())
        .collect()
}

fn with_headers(rng: &mut Rng, mut request: Request) -> Request {
    const NAMES: &str = "X-Road-Id X-Road-Security-Server X-Road-Represented-Party X-Road-UserId X-Road-Room-Key \
                         X-Road-Room-Event-Type Content-Type Content-Encoding Accept X-Case ce-type ce-subject \
                         traceparent tracestate";
    let names: Vec<_> = NAMES.split_whitespace().collect();
    for _ in 0..rng.usize(..4) {
        let value = match rng.u8(..8) {
            0 => "v".repeat(rng.usize(254..258)),
            1 => "v".repeat(rng.usize(1000..4100)),
            2 => (0..rng.usize(1..6)).map(|_| pieces(rng, 1) + "a").collect::<Vec<_>>().join("/"),
            3 => [pieces(rng, 2), pieces(rng, 2)].join(rng.choice([" ", "\t", ";\t", ",\t", "ä"]).unwrap()),
            _ => pieces(rng, 5),
        };
        request = request.header(rng.choice(&names).unwrap(), value);
    }
    request
}

/// Sends what `make` gives, and expects each that is accepted to arrive.
async fn each_arrives_or_is_refused(member: &Member, mut make: impl FnMut(&mut Rng) -> Request) {
    let mut rng = Rng::with_seed(SEED);
    let mut accepted = 0;
    for _ in 0..CASES {
        let request = make(&mut rng);
        let sent = String::from_utf8_lossy(&request.to_bytes()).into_owned();
        let answer = request.send().await;
        if answer.status < 300 {
            accepted += 1;
            eventually(&format!("this arrives: {sent}"), async || member.inbox.count() == accepted).await;
        } else {
            assert!([400, 405].contains(&answer.status), "{sent}: {answer:?}");
        }
    }
    assert!((CASES / 4..CASES * 19 / 20).contains(&accepted), "{accepted} accepted, so one outcome is hardly tried");
}

#[tokio::test]
async fn whatever_is_published_arrives() {
    let (world, member, _) = scene().await;
    member.open(json!({})).await;
    each_arrives_or_is_refused(&member, |rng| with_headers(rng, world.publish_request(ROOM))).await;
}

#[tokio::test]
async fn whatever_call_is_queued_arrives() {
    let (world, member, _) = scene().await;
    each_arrives_or_is_refused(&member, |rng| {
        let methods = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "PROPFIND", "post"];
        let padding = if rng.u8(..8) == 0 { "p".repeat(rng.usize(1900..2050)) } else { String::new() };
        let query = if rng.bool() { format!("?{}", pieces(rng, 4)) } else { String::new() };
        let target = format!("/{padding}{}{query}", pieces(rng, 5));
        let call = queued(&world, rng.choice(methods).unwrap(), &member, &target);
        with_headers(rng, call)
    })
    .await;
}
