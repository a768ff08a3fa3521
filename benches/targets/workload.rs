//! Servers with subscribers, and a publisher that takes little of the processor from them.

use futures_util::{StreamExt, future::join_all, stream};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

pub const BODY: [u8; 1024] = [b'x'; _];
/// A room that nobody subscribes to.
pub const UNHEARD: &str = "DEV/GOV/1001/unheard";

/// A running server whose members are all the one sink.
pub struct Stage {
    pub world: World,
    pub sink: Subscriber,
    pub identity: Identity,
    members: Vec<String>,
}

impl Stage {
    pub async fn new(members: usize, prepare: impl FnOnce(&mut World)) -> Self {
        let mut world = World::new();
        let identity = Identity::new(Kind::P256, "sink");
        world.config.remove("delivery");
        world.set_room(ROOM, "max-subscriptions", 10_000);
        world.add_room(UNHEARD, "public");
        let sink = Subscriber::mutual(&world.loopback, &identity, &[&world.tls]);
        let members: Vec<_> = (0..members).map(|number| format!("DEV/COM/{number}/sink")).collect();
        for id in &members {
            world.add_client(id, &identity);
            world.set_client(id, "url", sink.url());
        }
        prepare(&mut world);
        world.start().await;
        Self { world, sink, identity, members }
    }

    /// Each member with one subscription, and a sink that only counts.
    pub async fn subscribed(members: usize, prepare: impl FnOnce(&mut World)) -> Self {
        let stage = Self::new(members, prepare).await;
        stage.sink.count_only();
        stage.subscribe(members, json!({})).await;
        stage
    }

    /// The members take turns.
    pub async fn subscribe(&self, subscriptions: usize, options: Value) {
        let client = self.world.client(&self.identity);
        let subscribe = async |(first, id)| {
            for number in (first..subscriptions).step_by(self.members.len()) {
                let mut wish = options.clone();
                wish["x-road-service"] = format!("{id}/inbox{number}").into();
                let request = client.post(&format!("/r1/{ROOM}/subscribe")).header("X-Road-Client", id);
                request.json(&wish).send().await.expect(200);
            }
        };
        // One peer may hold only so many connections.
        stream::iter(self.members.iter().enumerate()).for_each_concurrent(100, subscribe).await;
    }
}

/// So that a run includes seals, and pruning of what is older than this.
pub fn with_upkeep(world: &mut World, retention: &str) {
    world.set("log.seal-interval", "2s");
    world.set_room(ROOM, "retention", retention);
}

/// Fails if there was none, since the figures would then flatter us.
pub fn report_upkeep(world: &World) {
    let seals = world.rows("seals");
    let pruned = world.head(ROOM) - world.rows("messages");
    println!("  meanwhile: {seals} seals, {pruned} messages pruned");
    assert!(seals > 0 && pruned > 0, "the run was too short");
}

pub async fn publish_many(world: &World, messages: usize, at_once: usize) {
    let request = world.publish_request(ROOM).header("Content-Type", "text/plain").body(BODY).to_bytes();
    let publisher = |_| {
        let client = world.publisher(ROOM).clone();
        let request = request.clone();
        tokio::spawn(async move {
            let mut stream = client.tls_stream().await.unwrap();
            let mut answer = Vec::with_capacity(1024);
            for _ in 0..messages / at_once {
                stream.write_all(&request).await.unwrap();
                stream.flush().await.unwrap();
                while !answer.ends_with(b"}") {
                    assert!(stream.read_buf(&mut answer).await.unwrap() > 0);
                }
                assert!(answer.starts_with(b"HTTP/1.1 200"), "{}", answer.escape_ascii());
                answer.clear();
            }
        })
    };
    join_all((0..at_once).map(publisher)).await.into_iter().for_each(Result::unwrap);
}
