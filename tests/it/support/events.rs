//! CloudEvents that are about people.

use serde_json::{Value, json};

use super::{ROOM, World};

pub fn event_about(subject: &str) -> Value {
    json!({ "specversion": "1.0", "id": subject, "source": "/s", "type": "t", "subject": subject })
}

impl World {
    pub async fn publish_batch(&self, subjects: &[&str]) -> Value {
        let events: Vec<_> = subjects.iter().map(|subject| event_about(subject)).collect();
        let request = self.publish_request(ROOM).header("Content-Type", "application/cloudevents-batch+json");
        request.body(json!(events).to_string()).send().await.expect(200).json()
    }
}
