//! Who is blamed for a failed delivery, and what is kept of it.

mod answers;
mod blame;
mod blocking;
mod headers;
mod pace;
mod privacy;
mod stand_in;

use serde_json::{Value, json};

use crate::support::*;

/// Options under which any outage that is blamed on the subscriber soon makes a dead letter.
fn impatient() -> Value {
    json!({ "retry": { "give_up_after": "1ms" } })
}

/// The subscription as the operator sees it.
async fn operators_view(world: &World, subscription: &Subscription) -> Value {
    world.admin("GET", &format!("/api/v1/subscriptions/{}", subscription.id)).send().await.expect(200).json()
}

fn allow_calls(world: &mut World) {
    world.set_client(ROOM, "may-call", vec![format!("{BENEFITS}/inbox")]);
}

/// A call from the room's own system to the member.
fn call(world: &World, rest: &str) -> Request {
    world.publisher(ROOM).post(&format!("/r1/{BENEFITS}/inbox{rest}")).header("X-Road-Client", ROOM)
}

/// Gives the call's location.
async fn queue(call: Request) -> String {
    call.header("Prefer", "respond-async").send().await.expect(202).header("location").unwrap().to_owned()
}

async fn ask(world: &World, path: &str) -> Answer {
    world.publisher(ROOM).get(path).header("X-Road-Client", ROOM).send().await
}

/// The call's status, once it is no longer pending.
async fn settled(world: &World, location: &str) -> Value {
    ask(world, &format!("{location}/status?wait=20")).await.expect(200).json()
}
