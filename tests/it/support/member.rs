//! A subscribing organisation, the same to a test whether or not it is behind the gateway.

use serde_json::{Value, json};

use super::http::{Answer, Client, Request};
use super::pki::Identity;
use super::subscriber::Subscriber;

#[derive(Clone)]
pub struct Member {
    /// Its subsystem.
    pub id: String,
    /// The service that it subscribes: `{id}/inbox`.
    pub service: String,
    /// The room that its calls go to.
    pub room: String,
    /// Its certificate, both as client and as server.
    pub identity: Identity,
    /// Leads to the server or to the gateway.
    pub client: Client,
    pub inbox: Subscriber,
}

impl Member {
    /// The same member and inbox, calling another room.
    pub fn in_room(&self, room: &str) -> Self {
        Self { room: room.into(), ..self.clone() }
    }

    /// A request to any path, as this member.
    pub fn request(&self, method: &str, path: &str) -> Request {
        self.client.request(method, path).header("X-Road-Client", &self.id)
    }

    /// A request to `/r1/{room}/{rest}`, where `rest` is like `room/keys`.
    pub fn call(&self, method: &str, rest: &str) -> Request {
        self.request(method, &format!("/r1/{}/{rest}", self.room))
    }

    /// Expects 200, and gives the subscription.
    pub async fn subscribe(&self) -> Value {
        self.subscribe_with(json!({})).await
    }

    pub async fn subscribe_with(&self, options: Value) -> Value {
        self.try_subscribe(options).await.expect(200).json()
    }

    /// Names the member's own service, unless the options name a service or a pull subscription.
    pub async fn try_subscribe(&self, mut options: Value) -> Answer {
        if options.get("x-road-service").is_none() && options.get("name").is_none() {
            options["x-road-service"] = json!(self.service);
        }
        self.call("POST", "subscribe").json(&options).send().await
    }

    /// Expects 200.
    pub async fn unsubscribe(&self) {
        self.try_unsubscribe().await.expect(200);
    }

    pub async fn try_unsubscribe(&self) -> Answer {
        let body = json!({ "x-road-service": self.service });
        self.call("POST", "unsubscribe").json(&body).send().await
    }
}
