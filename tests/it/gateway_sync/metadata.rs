//! The stand-in's metaservices, against what X-Road 7.8.0 answered after a sync.

use serde_json::{Value, json};

use super::{
    add_rest_service,
    recordings::{comparable, in_url, members_in},
};
use crate::support::{BENEFITS, DEATHS, ROOM, Site, capture::Case};

/// Each element's name, attributes and text, whatever the prefixes, and in no order.
fn outline(xml: &str) -> Vec<String> {
    let document = roxmltree::Document::parse(xml.trim()).unwrap();
    let describe = |node: roxmltree::Node<'_, '_>| {
        let path: Vec<_> = node.ancestors().filter(|it| it.is_element()).map(|it| it.tag_name()).collect();
        let attributes: Vec<_> = node.attributes().map(|it| (it.namespace(), it.name(), it.value())).collect();
        let varies = ["requestHash", "faultDetail"].contains(&node.tag_name().name());
        format!("{path:?} {attributes:?} {:?}", node.text().filter(|_| !varies).unwrap_or_default().trim())
    };
    let elements = document.descendants().filter(|it| it.is_element() && it.tag_name().name() != "subsystemName");
    let mut lines: Vec<_> = elements.map(describe).collect();
    lines.sort();
    lines
}

/// What is X-Road's own in an answer. Our documents change, so of those only the addresses count.
fn essence(content_type: &str, body: &str) -> Value {
    if let Some((_, boundary)) = content_type.split_once("boundary=") {
        let delimiter = format!("--{}", boundary.split(';').next().unwrap());
        let parts = body.split(&delimiter).filter_map(|part| Some(part.split_once("\r\n\r\n")?.1));
        let [envelope, wsdl] = parts.collect::<Vec<_>>()[..] else { panic!("not two parts: {body}") };
        let addresses: Vec<_> = outline(wsdl).into_iter().filter(|line| line.contains("\"location\"")).collect();
        return json!([outline(envelope), addresses]);
    }
    if content_type.starts_with("text/xml") {
        return outline(body).into();
    }
    let mut answer: Value = serde_json::from_str(body).unwrap();
    if answer.get("openapi").is_some() {
        return answer["servers"].take();
    }
    if let Some(detail) = answer.get_mut("detail") {
        *detail = detail.is_string().into();
    }
    for service in answer.get_mut("service").and_then(Value::as_array_mut).into_iter().flatten() {
        let endpoints = service["endpoint_list"].as_array_mut().unwrap();
        endpoints.retain(|it| ["**", "/", "/subscriptions/*"].contains(&it["path"].as_str().unwrap()));
    }
    comparable(&answer)
}

#[tokio::test]
#[ignore = "needs the recordings from the reference data"]
async fn the_metaservices_give_every_recorded_answer() {
    let mut site = Site::new();
    site.add_room(DEATHS, "private");
    site.world.set_room(DEATHS, "kafka-adapter", true);
    members_in("first-sync/07-post-local-groups-members").iter().for_each(|id| site.add_subsystems(&[&in_url(id)]));
    site.world.gateway().set_open_client(BENEFITS, &[]);
    add_rest_service(&site, "replies", &format!("http://{}/replies", site.world.loopback.next_address()));
    site.api.fetch_descriptions();
    site.world.start().await;
    site.sync(&["--room", ROOM, "--room", DEATHS]).await.expect_success();

    for case in Case::all("metadata") {
        let (request, response) = (case.request(), case.response());
        site.world.gateway().set_configuration_expired(case.name.ends_with("configuration-expired"));
        let mut call = site.world.gateway().client(None).request(request.method(), request.path());
        for name in ["accept", "x-road-client", "content-type"] {
            call = request.header(name).into_iter().fold(call, |call, value| call.header(name, value));
        }
        let answer = if request.body.is_empty() { call } else { call.body(&request.body) }.send().await;

        assert_eq!(answer.status, response.status(), "{}: {}", case.name, answer.text());
        for name in ["x-road-error", "x-road-client", "x-road-service", "soapaction"] {
            assert_eq!(answer.header(name), response.header(name), "{}: {name}", case.name);
        }
        for name in ["x-road-id", "x-road-request-id", "x-road-request-hash"] {
            assert_eq!(answer.header(name).is_some(), response.header(name).is_some(), "{}: {name}", case.name);
        }
        let (ours, recorded) = (answer.header("content-type").unwrap(), response.header("content-type").unwrap());
        assert_eq!(ours.split(';').next(), recorded.split(';').next(), "{}", case.name);
        let body = str::from_utf8(&response.body).unwrap();
        assert_eq!(essence(ours, &answer.text()), essence(recorded, body), "{}", case.name);
    }
}
