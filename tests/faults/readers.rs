//! The subscribers that fetch: by pulling, on a notice, or over a stream. They give up on nothing.

use fastrand::Rng;
use futures_util::SinkExt;
use messageroom::verify;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio_tungstenite::tungstenite::{Message, client::IntoClientRequest};

use crate::{
    history::Mode,
    support::{Client, Member, Pins, ROOM, Request, Stream, Subscription, eventually, text},
    witness::Witness,
};

pub struct Reader {
    pub mode: Mode,
    pub subscription: Subscription,
    pub witness: Witness,
    pub random: Rng,
}

impl Reader {
    pub async fn poll_forever(mut self) {
        loop {
            eventually("a pull is answered", async || self.pull(5).await.is_some()).await;
        }
    }

    /// Pulls only when told to, so that a lost notice shows.
    pub async fn heed_forever(mut self, notice: &Notify) {
        loop {
            notice.notified().await;
            self.pull_all().await;
        }
    }

    pub async fn pull_all(&mut self) {
        let mut count = None;
        while count != Some(0) {
            eventually("a pull is answered", async || (count = self.pull(0).await, count.is_some()).1).await;
        }
    }

    pub async fn stream_forever(mut self) {
        loop {
            let (nonce, mut stream) = (self.random.u64(..).to_string(), None);
            eventually("a stream opens", async || {
                stream = open_stream(&self.subscription.member, &nonce).await;
                stream.is_some()
            })
            .await;
            self.follow(stream.unwrap(), &nonce).await;
        }
    }

    /// Gives how many messages came.
    async fn pull(&mut self, wait: u8) -> Option<usize> {
        let (nonce, limit) = (self.random.u64(..).to_string(), self.random.u8(1..40));
        let pull = self.subscription.call("GET", &format!("/messages?limit={limit}&wait={wait}"));
        let answer = pull.header("X-Road-Room-Nonce", &nonce).try_send().await.ok().filter(|it| it.status == 200)?;
        let messages =
            self.witness.pulled(self.mode, &self.subscription.member.id, &nonce, answer.headers, answer.body);
        if let Some(last) = self.last_stored(&messages) {
            json_of(
                self.subscription.call("POST", "/ack").json(&json!({ "run": last.run, "sequence": last.sequence })),
            )
            .await?;
        }
        Some(messages.len())
    }

    /// Ends when the stream breaks, or we break it.
    async fn follow(&mut self, mut stream: Stream, nonce: &str) -> Option<()> {
        loop {
            let frame = stream.frame().await;
            match text(&frame["type"]) {
                "advertise" => continue,
                "batch" => {}
                _ => return None,
            }
            let headers = frame["headers"].as_object().unwrap().iter();
            let headers = headers.map(|(name, value)| (name.parse().unwrap(), text(value).parse().unwrap())).collect();
            let (recipient, body) = (&self.subscription.member.id, text(&frame["body"]).to_owned());
            let messages = self.witness.pulled(self.mode, recipient, nonce, headers, body.into());
            let last = self.last_stored(&messages)?;
            say(&mut stream, json!({ "type": "ack", "room": ROOM, "run": last.run, "sequence": last.sequence }))
                .await?;
            if last.sequence != messages.last()?.sequence {
                return None;
            }
            say(&mut stream, json!({ "type": "request", "room": ROOM, "count": messages.len() })).await?;
        }
    }

    /// Now and then a subscriber stores only part of a batch, or none of it.
    fn last_stored<'a>(&mut self, messages: &'a [verify::Message]) -> Option<&'a verify::Message> {
        let count = if self.random.u8(..10) == 0 { self.random.usize(..=messages.len()) } else { messages.len() };
        messages[..count].last()
    }
}

/// Opens a stream and requests the room's messages.
pub async fn open_stream(member: &Member, nonce: &str) -> Option<Stream> {
    let wish = json!({ "fingerprint": member.identity.fingerprint() });
    let offer = json_of(member.call("POST", "room/streams").json(&wish)).await?;
    let url = text(&offer["url"]);
    let client = Client::mutual(url.trim_start_matches("wss://").parse().unwrap(), &member.identity, &Pins::any());
    let mut request = url.into_client_request().unwrap();
    request.headers_mut().insert("authorization", format!("Bearer {}", text(&offer["ticket"])).parse().unwrap());
    let mut stream = Stream(tokio_tungstenite::client_async(request, client.tls_stream().await.ok()?).await.ok()?.0);
    say(&mut stream, json!({ "type": "request", "room": ROOM, "count": 20, "nonce": nonce })).await?;
    Some(stream)
}

async fn say(stream: &mut Stream, frame: Value) -> Option<()> {
    stream.0.send(Message::text(frame.to_string())).await.ok()
}

/// `None` unless it is answered with 200.
pub async fn json_of(request: Request) -> Option<Value> {
    request.try_send().await.ok().filter(|answer| answer.status == 200).map(|answer| answer.json())
}
