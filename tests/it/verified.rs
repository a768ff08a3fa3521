//! The library's verifier, on real deliveries and on each way of forging one.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use messageroom::verify::{Delivery, Error, Message, Verifier};
use serde_json::json;

use crate::support::*;

pub fn verifier(world: &World, recipient: &str) -> Verifier {
    let mut verifier = Verifier::new(ROOM, recipient).unwrap();
    verifier.trust_certificates(world.signer(OWNER).certificate_pem().as_bytes()).unwrap();
    verifier
}

pub fn request(received: &Received) -> ::http::Request<Bytes> {
    let mut request = ::http::Request::post(&received.path).body(received.body.clone()).unwrap();
    *request.headers_mut() = received.headers.clone();
    request
}

/// The messages of a delivery that must verify.
#[track_caller]
pub fn messages(world: &World, member: &Member, received: &Received) -> Vec<Message> {
    match verifier(world, &member.service).verify(&request(received), SystemTime::now()).unwrap() {
        Delivery::Messages(messages) => messages,
        other => panic!("not messages: {other:?}"),
    }
}

/// Pulls with a nonce, and verifies the answer.
pub async fn pulled(world: &World, subscription: &Subscription) -> Vec<Message> {
    let answer = subscription.call("GET", "/messages").header("X-Road-Room-Nonce", "once").send().await.expect(200);
    let mut response = ::http::Response::new(answer.body);
    *response.headers_mut() = answer.headers;
    let verifier = verifier(world, &subscription.member.id);
    assert!(verifier.verify_pull(&response, "another", SystemTime::now()).is_err());
    verifier.verify_pull(&response, "once", SystemTime::now()).unwrap()
}

#[tokio::test]
async fn each_kind_of_key_signs_what_survives_the_gateway() {
    let (mut world, member) = World::via_gateway(|_| {}).await;
    member.subscribe().await;
    for (index, kind) in Kind::ALL.into_iter().enumerate() {
        world.set_signer(OWNER, &Identity::new(kind, "seal"));
        world.reload().await;
        let publish = world.publish_request(ROOM).header("Content-Type", "application/json; charset=utf-8");
        publish.header("Content-Encoding", "GZIP").header("ce-id", "7").body("{}").send().await.expect(200);

        let delivery = &member.inbox.wait_for(index + 1).await[index];
        let mut verifier = Verifier::new(ROOM, &member.service).unwrap();
        verifier.trust_key_list(&member.call("GET", "room/keys").send().await.expect(200).body).unwrap();
        let Ok(Delivery::Messages(messages)) = verifier.verify(&request(delivery), SystemTime::now()) else {
            panic!("{kind:?} does not verify");
        };
        assert_eq!(delivery.header("content-type"), Some("application/json; charset=UTF-8"));
        assert_eq!(messages[0].content_type.as_deref(), Some("application/json; charset=utf-8"));
        assert_eq!(json!(messages[0].headers), json!({ "ce-id": "7", "content-encoding": "GZIP" }));

        // The keys before this one are retired, which live verification does not accept.
        let first = request(&member.inbox.received()[0]);
        assert_eq!(matches!(verifier.verify(&first, SystemTime::now()), Err(Error::UnknownKey(_))), index > 0);
    }
    let keys = member.call("GET", "room/keys").send().await.json();
    let keys = keys["keys"].as_array().unwrap();
    assert_eq!(column(keys, "status"), json!(["active", "retired", "retired", "retired", "retired"]));
    assert_eq!(
        (text(&keys[0]["algorithm"]), text(&keys[0]["key_id"])),
        ("rsa-v1_5-sha256", &*world.signer(OWNER).fingerprint())
    );
}

#[tokio::test]
async fn no_part_of_a_delivery_can_be_changed_added_to_or_redirected() {
    let (world, member) = World::direct(|_| {}).await;
    member.subscribe().await;
    world
        .publish_request(ROOM)
        .header("ce-type", "born")
        .header("X-Road-Room-Key", "k")
        .body("a")
        .send()
        .await
        .expect(200);
    let genuine = &member.inbox.wait_for(1).await[0];
    let (verifier, now) = (verifier(&world, &member.service), SystemTime::now());
    assert!(verifier.verify(&request(genuine), now).is_ok());
    let refuses = |forge: &dyn Fn(&mut ::http::Request<Bytes>)| {
        let mut forged = request(genuine);
        forge(&mut forged);
        verifier.verify(&forged, now).is_err()
    };

    let signed = genuine
        .headers
        .keys()
        .filter(|name| !matches!(name.as_str(), "host" | "accept" | "content-length" | "user-agent"));
    let signed: Vec<_> = signed.collect();
    assert!(signed.len() >= 16);
    for name in signed {
        assert!(refuses(&|forged| drop(forged.headers_mut().insert(name, 9.into()))), "changed {name}");
        assert!(refuses(&|forged| drop(forged.headers_mut().remove(name))), "removed {name}");
    }
    assert!(refuses(&|forged| *forged.body_mut() = "b".into()));
    assert!(refuses(&|forged| *forged.method_mut() = ::http::Method::PUT));
    assert!(refuses(&|forged| drop(forged.headers_mut().insert("x-road-room-content-type", 9.into()))));

    let skew = Duration::from_mins(6);
    for then in [now + skew, now - skew] {
        assert_eq!(verifier.verify(&request(genuine), then).unwrap_err(), Error::Stale);
    }
    let mut of_another_room = Verifier::new("DEV/GOV/1001/deaths", &member.service).unwrap();
    of_another_room.trust_certificates(&world.signer(OWNER).certificate).unwrap();
    for other in [of_another_room, self::verifier(&world, "DEV/GOV/3003/tax/inbox")] {
        assert!(matches!(other.verify(&request(genuine), now), Err(Error::Invalid(_))));
    }
}
