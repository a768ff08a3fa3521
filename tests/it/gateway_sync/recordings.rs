//! The stand-in's management API, against what the admin service of X-Road 7.8.0 answered.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{CLIENT, add_rest_service};
use crate::support::{
    ROOM, Site,
    capture::Case,
    gateway::{API_KEY, OBSERVER_KEY},
};

/// Only the kind of these is compared: times, and what is read out of a certificate.
const VARYING: [&str; 12] = [
    "refreshed_at",
    "updated_at",
    "created_at",
    "rights_given_at",
    "not_before",
    "not_after",
    "serial",
    "signature",
    "rsa_public_key_modulus",
    "issuer_distinguished_name",
    "subject_distinguished_name",
    "issuer_common_name",
];
/// Labels for people, which the stand-in does not keep.
const LABELS: [&str; 4] = ["subsystem_name", "title", "subject_common_name", "subject_alternative_names"];

/// With lists in order, since a gateway keeps none.
pub fn comparable(value: &Value) -> Value {
    match value {
        Value::Array(items) => {
            let mut items: Vec<_> = items.iter().map(comparable).collect();
            items.sort_by_key(Value::to_string);
            items.into()
        }
        Value::Object(fields) => {
            let kept = fields.iter().filter(|(name, _)| !LABELS.contains(&name.as_str()));
            let mut kept: Vec<_> = kept.map(|(name, value)| (name, comparable_field(name, value))).collect();
            kept.sort_by_key(|(name, _)| *name);
            kept.into_iter().collect()
        }
        other => other.clone(),
    }
}

fn comparable_field(name: &str, value: &Value) -> Value {
    match name {
        _ if VARYING.contains(&name) => value.is_string().into(),
        // The others come from a document, which is not fetched here.
        "endpoints" => json!([value[0]["service_code"], value[0]["method"], value[0]["path"], value[0]["generated"]]),
        _ => comparable(value),
    }
}

struct Replay {
    site: Site,
    /// Ours, for each recorded id.
    ids: BTreeMap<String, String>,
    /// Ours, for each recorded address. The stand-in may dial these.
    addresses: [(&'static str, String); 4],
}

impl Replay {
    fn translate(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (recorded, ours) in &self.addresses {
            text = text.replace(recorded, ours);
        }
        for (recorded, ours) in &self.ids {
            text = text.replace(&format!(r#""id":"{recorded}""#), &format!(r#""id":"{ours}""#));
            text = text.replace(&format!(r#""id": "{recorded}""#), &format!(r#""id":"{ours}""#));
        }
        text
    }

    async fn play(&mut self, case: &Case, key: &str) {
        let (request, response) = (case.request(), case.response());
        let segments = request.path()["/api/v1".len()..].split('/');
        let path: Vec<_> = segments.map(|segment| self.ids.get(segment).map_or(segment, String::as_str)).collect();
        let mut call = self.site.api.request(request.method(), &path.join("/"));
        if let Some(media_type) = request.header("content-type") {
            let text = str::from_utf8(&request.body).map(|text| self.translate(text).into_bytes());
            call = call.header("Content-Type", media_type).body(text.unwrap_or(request.body.to_vec()));
        }
        let answer = call.set_header("Authorization", format!("X-Road-ApiKey token={key}")).send().await;

        let media_type = |header: Option<&str>| header.map(|it| it.split(';').next().unwrap().to_owned());
        assert_eq!(
            (answer.status, media_type(answer.header("content-type")), answer.header("retry-after")),
            (response.status(), media_type(response.header("content-type")), response.header("retry-after")),
            "{}: {}",
            case.name,
            answer.text()
        );
        let json = |text: &str| if text.is_empty() { Value::Null } else { serde_json::from_str(text).unwrap() };
        let (ours, recorded) = (json(&answer.text()), str::from_utf8(&response.body).unwrap());
        if let Some((recorded, ours)) = json(recorded)["id"].as_str().zip(ours["id"].as_str())
            && answer.status == 201
        {
            self.ids.insert(recorded.into(), ours.into());
        }
        assert_eq!(comparable(&ours), comparable(&json(&self.translate(recorded))), "{}", case.name);
    }

    async fn play_all(&mut self, folder: &str) {
        for case in Case::all(&format!("management/{folder}")) {
            self.play(&case, API_KEY).await;
        }
    }
}

/// The subsystems that a recorded call about a group's members names.
pub fn members_in(case: &str) -> Vec<String> {
    let body: Value = serde_json::from_slice(&Case::named(&format!("management/{case}")).request().body).unwrap();
    body["items"].as_array().unwrap().iter().map(|id| id.as_str().unwrap().to_owned()).collect()
}

/// An id of the management API, as in a URL.
pub fn in_url(id: &str) -> String {
    let encode = |part| percent_encoding::utf8_percent_encode(part, percent_encoding::NON_ALPHANUMERIC).to_string();
    id.split(':').map(encode).collect::<Vec<_>>().join("/")
}

#[tokio::test]
#[ignore = "needs the recordings from the reference data"]
async fn the_management_api_gives_every_recorded_answer() {
    let site = Site::new();
    site.api.set_calls_per_second(1000);
    members_in("first-sync/07-post-local-groups-members").iter().for_each(|id| site.add_subsystems(&[&in_url(id)]));
    let addresses = ["127.0.0.1:21740", "localhost:21740", "127.0.0.1:21900", "127.0.0.1:21998"]
        .map(|recorded| (recorded, site.world.loopback.next_address().to_string()));
    add_rest_service(&site, "replies", &format!("http://{}/1001-replies", addresses[2].1));
    let replies = site.listed(ROOM, "service-descriptions", "id").remove(0);
    site.api.by_hand("PUT", &format!("/service-descriptions/{replies}/enable"), Value::Null);
    let mut replay = Replay { site, ids: [("1001".into(), replies)].into(), addresses };

    let in_order = ["first-sync", "second-sync", "move", "connection-type", "new-certificate", "remove", "first-sync"];
    for folder in in_order {
        replay.play_all(folder).await;
    }
    // The rest was recorded after another first sync.
    let group = replay.site.api.look(&format!("{CLIENT}/local-groups"))[0]["id"].as_str().unwrap().to_owned();
    let leaving = members_in("members-leave/01-post-local-groups-members-delete");
    leaving.iter().for_each(|id| replay.site.add_subsystems(&[&in_url(id)]));
    replay.site.api.by_hand("POST", &format!("/local-groups/{group}/members"), json!({ "items": leaving }));
    leaving.iter().for_each(|id| replay.site.world.gateway().remove_client(&in_url(id)));
    replay.ids.insert("1141".into(), group);
    replay.play_all("members-leave").await;

    replay.site.api.fetch_descriptions();
    for case in Case::all("management/refusals") {
        let key = match case.name.rsplit('/').next().unwrap() {
            "01-unknown-key" => "unknown",
            "02-key-without-role" => OBSERVER_KEY,
            "19-too-many-calls" => {
                replay.site.api.set_calls_per_second(0);
                API_KEY
            }
            _ => API_KEY,
        };
        replay.play(&case, key).await;
    }
    for folder in Case::all("management") {
        let name = folder.name.rsplit('/').next().unwrap();
        assert!(in_order.contains(&name) || ["members-leave", "refusals"].contains(&name), "{name} was not played");
    }
}
