//! A peer's text is kept only where erasure reaches, and our own set-up is not shown to subscribers.

use std::time::Duration;

use super::*;

const PERSON: &str = "Mari Tamm";

#[tokio::test]
async fn a_gateways_text_is_gone_once_the_call_is_erased() {
    let (world, _member) = World::via_gateway(allow_calls).await;
    let shown = async || {
        let mut shown = json!(world.server.log(&[]).await).to_string();
        for path in ["status", "subscriptions", "dead-letters"] {
            shown += &world.admin("GET", &format!("/api/v1/{path}")).send().await.expect(200).text();
        }
        shown + &world.sql("SELECT COALESCE(MAX(health_json), '') FROM cursors") + &world.server.stderr()
    };
    // A dead letter, an outage of theirs, and an outage of ours.
    for (code, start) in [
        ("Server.ServerProxy.InternalError", "Illegal character in path at index 12:"),
        ("Server.ServerProxy.AccessDenied", "Request is not allowed:"),
        ("Server.ClientProxy.IOError", "[1] [SYSTEM] logging_failed.database_error: row"),
        ("Server.ServerProxy.Mari Tamm", ""),
    ] {
        world.gateway().fail_all(Fault::new(code, &format!("{start} /person/{PERSON}")));
        call(&world, "/person").header("X-Road-Room-Key", "7").send().await;
        let location = queue(call(&world, "/person").header("X-Road-Room-Key", "7")).await;
        let id = location.trim_start_matches("/calls/");
        eventually("the operator can read the gateway's text", async || {
            world.server.log(&["--message", id]).await.iter().any(|it| it["erasable"].to_string().contains(PERSON))
        })
        .await;
        world.server.run(&["erase", "--yes", "--key", "7"]).await.expect_success();
        let shown = shown().await;
        assert!(!shown.contains(PERSON), "{code}: {shown}");
    }
}

#[tokio::test]
async fn a_subscriber_is_not_told_how_our_key_or_gateway_fails() {
    let (mut world, member) = World::via_gateway(|_| {}).await;
    let subscription = member.open(json!({})).await;
    world.gateway().fail_with(|call| call.service.ends_with("/inbox").then(Fault::our_token_logged_out));
    world.publish("held").await;
    let view = subscription.until_failed(1).await;
    let test = subscription.post("/test", json!({})).await.expect(200).json();
    assert!(!format!("{view} {test}").contains("Token '0'"), "{view} {test}");
    assert!(text(&view["last_error"]).starts_with("the room's Security Server"), "{view}");

    world.set_signer(OWNER, &Identity::expiring_in(Kind::P256, "seal", Duration::from_secs(5)));
    world.reload().await;
    subscription.until("last_error", "the room's signing key is unusable; its operator has been alerted").await;
    assert!(world.status().await["alarms"].to_string().contains("certificate expired"));
}
