//! Holds the gateway stand-in to what X-Road's own proxies were recorded doing.

use std::collections::BTreeMap;
use std::time::Duration;

use http::HeaderMap;

use crate::support::capture::{Case, Recording};
use crate::support::{Gateway, Loopback, Reply, Service, Spelling, Subscriber};

const LEFT_OUT: [(&str, &str); 4] = [
    ("rest/08-gzip-response", "the stand-in does not unpack answers"),
    ("rest/09-gzip-response-asked-for", "the stand-in does not unpack answers"),
    ("rest/36-endpoint-rule-plain-dot-segments", "the stand-in has no endpoint rules"),
    ("rest/46-next-call-by-other-member", "the stand-in has no cookie jar"),
];

const PROVIDER: &str = "DEV/GOV/2222/provider";
/// Where the recorded provider was, and the one that was down. Both only appear in text.
const RECORDED_PROVIDER: &str = "127.0.0.1:18590";
const RECORDED_DOWN: &str = "127.0.0.1:18599 [/127.0.0.1]";

#[tokio::test]
#[ignore = "needs the X-Road captures"]
async fn the_stand_in_relays_calls_as_recorded() {
    replay_all("rest").await;
}

#[tokio::test]
#[ignore = "needs the X-Road captures"]
async fn the_stand_in_raises_faults_as_recorded() {
    replay_all("errors").await;
}

async fn replay_all(group: &str) {
    let stage = Stage::new().await;
    for case in Case::all(group) {
        match LEFT_OUT.iter().find(|(name, _)| *name == case.name) {
            Some((name, reason)) => println!("{name} is left out: {reason}"),
            None => stage.replay(&case).await,
        }
    }
}

/// The members and services that the recordings were made with.
struct Stage {
    gateway: Gateway,
    provider: Subscriber,
    down: Subscriber,
}

impl Stage {
    async fn new() -> Self {
        let loopback = Loopback::claim();
        let gateway = Gateway::plain(&loopback);
        let (provider, down) = (Subscriber::plain(&loopback), Subscriber::plain(&loopback));
        down.go_offline().await;
        gateway.set_spelling(Spelling::Old, Spelling::Old);
        for rest in ["", "/consumer", "/s%C3%BCs%20a+b", "/a%2Fb"] {
            gateway.set_open_client(&format!("DEV/COM/1111{rest}"), &[]);
        }
        gateway.set_open_client(PROVIDER, &[]);
        gateway.set_client("DEV/COM/4444/locked", &[]);

        let at = |path| Service::at(&format!("{}/base/{path}", provider.url()));
        for (code, service) in [
            ("echo", at("echo")),
            ("slow", at("slow")),
            ("scoped", at("scoped")),
            ("t%C3%B6%C3%B6%20x", at("odd")),
            ("denied", at("denied").only_for(&[])),
            ("disabled", at("disabled").disabled("Down for maintenance")),
            ("down", Service::at(&down.url())),
        ] {
            gateway.set_service(&format!("{PROVIDER}/{code}"), service);
        }
        gateway.set_service("DEV/GOV/2222/stale/echo", at("echo"));
        Self { gateway, provider, down }
    }

    async fn replay(&self, case: &Case) {
        let (name, sent) = (&case.name, case.consumer_sent());
        let slow = sent.path().ends_with("/slow");
        self.gateway.set_service_timeout(Duration::from_millis(if slow { 500 } else { 60_000 }));
        self.provider.answer(match case.provider_sent() {
            Some(recorded) => reply(&recorded),
            None if slow => Reply::hang(),
            None => Reply::close(),
        });

        let before = self.provider.count();
        let answer = self.gateway.client(None).send_raw(&sent.raw).await.unwrap();

        match case.provider_got() {
            None => assert_eq!(self.provider.count(), before, "{name} reached the provider"),
            Some(mut recorded) => {
                // The real cookie jar still held what an earlier case had put there.
                recorded.headers.remove("cookie");
                let got = &self.provider.wait_for(before + 1).await[before];
                assert_eq!((&*got.method, &*got.path), (recorded.method(), recorded.path()), "{name}");
                assert_eq!(self.comparable(&got.headers), self.comparable(&recorded.headers), "{name}");
                assert_eq!(got.body, recorded.body, "{name}");
                for id in ["x-road-id", "x-road-request-id"] {
                    let last = got.headers.get_all(id).iter().next_back();
                    assert!(answer.headers.get(id).is_none_or(|echo| Some(echo) == last), "{name}");
                }
            }
        }

        let recorded = case.consumer_got();
        assert_eq!(answer.status, recorded.status(), "{name}");
        // Whether a body is chunked is Jetty's choice, and the bodies are compared anyway.
        let unframed = |headers| {
            let mut headers = self.comparable(headers);
            headers.retain(|name, _| name != "content-length" && name != "transfer-encoding");
            headers
        };
        assert_eq!(unframed(&answer.headers), unframed(&recorded.headers), "{name}");
        assert_eq!(self.masked(&answer.body), self.masked(&recorded.body), "{name}");
    }

    /// The values under each name in order, less what differs from one call to the next.
    fn comparable(&self, headers: &HeaderMap) -> BTreeMap<String, Vec<String>> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for (name, value) in headers {
            let is_now = name == "date" && !value.to_str().unwrap().contains("2024");
            let value = if is_now || name == "x-road-request-hash" {
                format!("<{} bytes>", value.len())
            } else {
                self.masked(value.as_bytes())
            };
            all.entry(name.to_string()).or_default().push(value);
        }
        all
    }

    /// With the recorded addresses in place of ours, and no UUIDs.
    fn masked(&self, bytes: &[u8]) -> String {
        let down = self.down.address();
        let mut text = (bytes.escape_ascii().to_string())
            .replace(&self.provider.address().to_string(), RECORDED_PROVIDER)
            .replace(&format!("{down} [/{}]", down.ip()), RECORDED_DOWN);
        let uuid_in = |text: &str| {
            let mut windows = text.as_bytes().windows(36);
            windows.position(|window| uuid::Uuid::try_parse_ascii(window).is_ok())
        };
        while let Some(start) = uuid_in(&text) {
            text.replace_range(start..start + 36, "<uuid>");
        }
        text
    }
}

fn reply(recorded: &Recording) -> Reply {
    let reply = Reply::status(recorded.status()).body(&recorded.body);
    recorded.headers.iter().fold(reply, |reply, (name, value)| reply.header(name.as_str(), value))
}
