//! A stream client that says exactly what the test tells it to.

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Error, Message, client::IntoClientRequest},
};

use super::{Client, DEADLINE, Identity, Member, Pins, ROOM, World, text, wire, within};

pub struct Stream(pub WebSocketStream<TlsStream<TcpStream>>);

impl World {
    pub fn open_streams(&mut self) {
        self.set("streams.listen", self.loopback.next_address().to_string());
    }
}

impl Member {
    pub async fn ticket(&self, send: bool) -> Value {
        let wish = json!({ "fingerprint": self.identity.fingerprint(), "send": send });
        self.call("POST", "room/streams").json(&wish).send().await.expect(200).json()
    }

    pub async fn stream(&self) -> Stream {
        Stream::open(&self.ticket(false).await, &self.identity).await.unwrap()
    }
}

impl Stream {
    /// An error is the status of the refusal.
    pub async fn open(offer: &Value, identity: &Identity) -> Result<Self, u16> {
        let url = text(&offer["url"]);
        let client = Client::mutual(url.trim_start_matches("wss://").parse().unwrap(), identity, &Pins::any());
        let mut request = url.into_client_request().unwrap();
        request.headers_mut().insert("authorization", format!("Bearer {}", text(&offer["ticket"])).parse().unwrap());
        match tokio_tungstenite::client_async(request, client.tls_stream().await.unwrap()).await {
            Err(Error::Http(answer)) => Err(answer.status().as_u16()),
            opened => Ok(Self(opened.unwrap().0)),
        }
    }

    pub async fn say(&mut self, frame: Value) {
        self.0.send(Message::text(frame.to_string())).await.unwrap();
    }

    pub async fn request(&mut self, count: u32) {
        self.say(json!({ "type": "request", "room": ROOM, "count": count })).await;
    }

    pub async fn ack(&mut self, batch: &Value, sequence: u64) {
        self.say(json!({ "type": "ack", "room": batch["room"], "run": batch["run"], "sequence": sequence })).await;
    }

    /// The next frame, with a batch's body under `body`. The end is `{"type": "close", "code"}`.
    pub async fn frame(&mut self) -> Value {
        loop {
            match within(DEADLINE, "a frame", self.0.next()).await {
                Some(Ok(Message::Text(frame))) => return wire::json(frame.as_bytes()),
                Some(Ok(Message::Binary(bytes))) => {
                    let (head, body) = str::from_utf8(&bytes).unwrap().split_once('\n').unwrap();
                    let mut frame = wire::json(head.as_bytes());
                    frame["body"] = body.into();
                    return frame;
                }
                Some(Ok(Message::Close(close))) => {
                    return json!({ "type": "close", "code": close.map(|it| u16::from(it.code)) });
                }
                Some(Ok(_)) => {}
                Some(Err(_)) | None => return json!({ "type": "close" }),
            }
        }
    }

    /// The next frame but for advertisements, which must be of this type.
    pub async fn expect(&mut self, kind: &str) -> Value {
        loop {
            let frame = self.frame().await;
            if frame["type"] != "advertise" || kind == "advertise" {
                assert_eq!(frame["type"], kind, "{frame}");
                return frame;
            }
        }
    }

    /// Reads batches until this many messages have come. Gives their sequences, and the last batch.
    pub async fn take(&mut self, count: usize) -> (Vec<u64>, Value) {
        let mut sequences = Vec::new();
        loop {
            let batch = self.expect("batch").await;
            sequences.extend(batch["sequences"].as_array().unwrap().iter().map(|it| it.as_u64().unwrap()));
            if sequences.len() >= count {
                return (sequences, batch);
            }
        }
    }

    pub async fn expect_breach(&mut self, reason: &str) {
        let error = self.expect("error").await;
        assert!(text(&error["message"]).contains(reason) && error["retry"] == false, "{error}");
        assert_eq!(self.expect("close").await["code"], 1008);
    }
}
