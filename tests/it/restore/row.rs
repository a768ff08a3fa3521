//! Rooms that bridges join in a row.

use super::release::{back_up, restore};
use crate::support::{
    bridge::{COPY, Watcher, room},
    *,
};

pub const THIRD: &str = "DEV/GOV/1001/third";
pub const ROOMS: [&str; 4] = [ROOM, COPY, THIRD, "DEV/GOV/1001/fourth"];
pub const SPLIT: &str = "split = { by = 'json-array' }";
pub const BATCH: &str = "application/cloudevents-batch+json";

/// Rooms in a row, and a backup from before anything was published.
pub struct Scene {
    pub world: World,
    /// Of the last room.
    pub watcher: Watcher,
    pub backup: String,
}

fn connect(world: &mut World, transforms: &[&str]) {
    world.entries("bridge").clear();
    for (index, transform) in transforms.iter().enumerate() {
        world.add_bridge(&format!("hop{index}"), room(ROOMS[index]), room(ROOMS[index + 1]), transform);
    }
}

impl Scene {
    pub async fn new(transforms: &[&str]) -> Self {
        let (world, member) = World::direct(|world| {
            ROOMS[1..].iter().for_each(|name| world.add_room(name, "public"));
            connect(world, transforms);
        })
        .await;
        let watcher = member.watch(ROOMS[transforms.len()]).await;
        let backup = back_up(&world, "backup.db").await;
        Self { world, watcher, backup }
    }

    /// Each message is a number, about the person beside it.
    pub async fn publish(&self, messages: &[(&str, u32)]) {
        for (person, number) in messages {
            let request = self.world.publish_request(ROOM).header("X-Road-Room-Key", *person);
            request.header("Idempotency-Key", number.to_string()).body(number.to_string()).send().await.expect(200);
        }
    }

    /// It is the same message whenever it has the same body.
    pub async fn publish_as(&self, content_type: &str, body: &str) {
        let request = self.world.publish_request(ROOM).header("Content-Type", content_type);
        let key = hex::encode(ring::digest::digest(&ring::digest::SHA256, body.as_bytes()));
        request.header("Idempotency-Key", key).body(body).send().await.expect(200);
    }

    pub async fn run(&self, command: &[&str]) {
        self.world.server.run(&[command, &["--yes"]].concat()).await.expect_success();
    }

    pub fn connect(&mut self, transforms: &[&str]) {
        connect(&mut self.world, transforms);
    }

    pub async fn restore(&mut self, transforms: &[&str]) {
        restore(&mut self.world, &self.backup).await;
        self.connect(transforms);
        self.world.start().await;
        self.world.server.run(&["release"]).await.expect_success();
        self.watcher.messages.clear();
    }

    pub async fn bodies(&mut self) -> Vec<String> {
        self.world.until_bridges_idle().await;
        self.watcher.bodies(0).await
    }
}
