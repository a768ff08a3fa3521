//! Pulling a subscription's messages, and acknowledging them.

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use http::{HeaderMap, Method, Response};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Client, Keys, Verified};
use crate::{
    stream::Mark,
    xroad::{ClientId, header},
};

pub struct Puller<'a> {
    client: &'a Client,
    keys: &'a Keys,
    path: String,
}

impl<'a> Puller<'a> {
    pub fn new(client: &'a Client, keys: &'a Keys, room: &ClientId, subscription: Uuid) -> Self {
        Self { client, keys, path: format!("/r1/{room}/room/subscriptions/{subscription}") }
    }

    pub async fn fetch(&self, limit: u32, wait: Duration) -> Result<Verified> {
        let nonce = Uuid::new_v4().to_string();
        let path = format!("{}/messages?limit={limit}&wait={}", self.path, wait.as_secs_f64());
        let headers = HeaderMap::from_iter([(header::NONCE, nonce.as_str().try_into()?)]);
        let answer = self.client.send(Method::GET, &path, headers, Bytes::new()).await?;
        let mut response = Response::new(answer.body);
        (*response.status_mut(), *response.headers_mut()) = (answer.status, answer.headers);
        self.keys.verify_answer(response, &nonce).await
    }

    pub async fn ack(&self, last: Mark) -> Result<()> {
        self.client.post::<Value>(&format!("{}/ack", self.path), &json!(last)).await.map(drop)
    }
}
