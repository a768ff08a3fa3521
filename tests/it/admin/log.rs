//! Searching and downloading the log, and the server's own log as JSON.

use serde_json::json;

use super::*;

#[tokio::test]
async fn a_search_pages_from_the_newest_and_agrees_with_log_list() {
    let (world, member) = World::direct(|_| {}).await;
    let subscription = member.open(json!({})).await;
    let receipts = world.publish_numbers(1..=9).await;
    subscription.until("position", 9).await;
    make_token(&world, "audit", "viewer").await;
    let (id, middle) = (text(&receipts[4]["id"]), world.server.log(&[]).await[12]["at"].take());
    for (query, flags) in [
        (String::new(), vec![]),
        (format!("message={id}"), vec!["--message", id]),
        ("client=DEV/COM/2002&kind=outcome".into(), vec!["--client", "DEV/COM/2002", "--kind", "outcome"]),
        ("acts=true".into(), vec!["--acts"]),
        (format!("since={}", text(&middle)), vec!["--since", text(&middle)]),
        (format!("until={}&room={ROOM}", text(&middle)), vec!["--until", text(&middle), "--room", ROOM]),
    ] {
        let (mut found, mut after) = (Vec::new(), Some(String::new()));
        while let Some(key) = after {
            let page = get(&world, &format!("log?limit=2&after={key}&{query}")).await;
            found.extend_from_slice(items(&page["records"]));
            after = page["next"].as_str().map(String::from);
        }
        found.reverse();
        assert!(!found.is_empty(), "{query}");
        assert_eq!(column(&found, "n"), column(&world.server.log(&flags).await, "n"), "{query}");
    }
    for (bad, cause) in [
        ("since=yesterday", "since"),
        ("after=7", "after"),
        ("limit=0", "limit"),
        ("client=a", "client"),
        ("client=", "empty"),
    ] {
        let refused = world.admin("GET", &format!("/api/v1/log?{bad}")).send().await.expect(400);
        assert!(text(&refused.json()["message"]).contains(cause), "{refused:?}");
    }
}

#[tokio::test]
async fn what_others_wrote_stays_text_in_a_download() {
    let (world, member) = World::direct(|_| {}).await;
    bury(&world, &member, 1).await;
    let table = world.admin("GET", "/api/v1/log.csv?personal=true").send().await.expect(200).text();
    let rows: Vec<_> = csv::Reader::from_reader(table.as_bytes()).into_records().map(Result::unwrap).collect();
    let cells: Vec<_> = rows.iter().flatten().collect();
    assert!(
        cells.contains(&&*format!("'{HOSTILE_HEADER}"))
            && cells.iter().any(|cell| cell.ends_with(r"\u{1b}[2J\u{202e}"))
    );
    assert!(!cells.iter().any(|cell| cell.starts_with(['=', '+', '-', '@']) || cell.contains(['\u{1b}', '\u{202e}'])));
    assert!(!world.admin("GET", "/api/v1/log.csv").send().await.expect(200).text().contains("planted"));
}

#[tokio::test]
async fn the_servers_own_log_can_be_json_even_when_it_cannot_start() {
    let (mut world, member) = World::direct(|world| world.server.env("MESSAGEROOM_LOG_FORMAT", "json")).await;
    bury(&world, &member, 1).await;
    make_token(&world, "audit", "viewer").await;
    world.server.stop().await;
    world.set("no-such-setting", 1);
    world.write_config();
    world.server.spawn();
    assert!(!world.server.wait_for_exit().await.success());
    let lines: Vec<Value> = world.server.stderr().lines().map(|line| wire::json(line.as_bytes())).collect();
    assert!(lines.iter().all(|line| ["timestamp", "level", "message"].iter().all(|field| line[field].is_string())));
    assert!(lines.iter().any(|line| line["token"] == "admin.token" && text(&line["message"]).contains("POST /tokens")));
    assert!(text(&lines.last().unwrap()["message"]).contains("no-such-setting"));
}

#[tokio::test]
async fn a_trace_carries_from_the_publish_to_every_attempt_and_into_batches() {
    const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let (world, member) = World::via_gateway(|_| {}).await;
    let (_pushed, pulled) = (member.open(json!({})).await, member.open(json!({ "name": "n" })).await);
    let mut statuses = [503].into_iter();
    member.inbox.answer_with(move |_| Reply::status(statuses.next().unwrap_or(200)));
    world.publish_request(ROOM).header("traceparent", TRACE).body("traced").send().await.expect(200);
    assert!(member.inbox.wait_for(2).await.iter().all(|attempt| attempt.header("traceparent") == Some(TRACE)));
    assert_eq!(pulled.pull().await["messages"][0]["headers"]["traceparent"], TRACE);
}
