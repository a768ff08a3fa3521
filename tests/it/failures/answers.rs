//! A direct subscriber's status counts, however odd the rest of its answer is.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::*;

/// Gives the member an endpoint that answers each request with the next of `answers`, byte for byte.
/// Returns how many are left.
async fn answer_raw(world: &mut World, mut answers: Vec<String>) -> impl Fn() -> usize + use<> {
    let listener = TcpListener::bind(world.loopback.next_address()).await.unwrap();
    world.set_client(BENEFITS, "url", format!("http://{}", listener.local_addr().unwrap()));
    answers.reverse();
    let answers = Arc::new(Mutex::new(answers));
    let left = answers.clone();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let mut stream = BufReader::new(stream);
            // Until the connection ends, so that most answers follow another on the same one.
            let mut line = String::new();
            let mut length = 0;
            while stream.read_line(&mut line).await.unwrap_or(0) > 0 {
                length = line.strip_prefix("content-length:").map_or(length, |value| value.trim().parse().unwrap());
                if std::mem::take(&mut line) == "\r\n" {
                    stream.read_exact(&mut vec![0; length]).await.unwrap();
                    let Some(answer) = answers.lock().pop() else { break };
                    stream.write_all(answer.as_bytes()).await.ok();
                }
            }
        }
    });
    move || left.lock().len()
}

fn answer(status: u16, headers: &str) -> String {
    format!("HTTP/1.1 {status} Fine\r\n{headers}\r\nContent-Length: 2\r\n\r\nok")
}

fn many_headers(count: usize) -> String {
    (0..count).map(|number| format!("X-{number}: a")).collect::<Vec<_>>().join("\r\n")
}

fn odd_headers() -> Vec<String> {
    let odd = ["Set-Cookie: a=\x01", "X-Name : a", "X-Name: a\r\n b", "no colon"];
    odd.map(String::from).into_iter().chain([many_headers(110)]).collect()
}

#[tokio::test]
async fn a_200_with_any_headers_is_a_delivery_and_a_422_a_refusal() {
    let mut headers = odd_headers();
    headers.extend(["X-Name: a\0b", "X-Name: a\rb", "Content-Length: 3", "Content-Length: two"].map(String::from));
    headers.extend([many_headers(2000), format!("Set-Cookie: a={}", "b".repeat(200_000))]);
    let mut answers: Vec<_> = headers.iter().map(|headers| answer(200, headers)).collect();
    answers.extend([answer(200, "X-Name: a"), answer(422, "X-Name: \0")]);
    let count = answers.len() as u64;

    let mut world = World::new();
    let member = world.direct_member(BENEFITS);
    let left = answer_raw(&mut world, answers).await;
    world.start().await;
    let subscription = member.open(json!({})).await;
    world.publish_numbers(1..=count).await;
    subscription.until("lag", 0).await;
    assert_eq!(column(&subscription.dead_letters().await, "first"), json!([count]));
    assert_eq!(left(), 0);
}

#[tokio::test]
async fn a_reply_with_an_odd_header_is_passed_on_and_an_unreadable_one_is_not_asked_for_again() {
    let mut answers: Vec<_> = odd_headers().iter().map(|headers| answer(200, headers)).collect();
    answers.push(answer(200, "X-Name: \0"));
    let mut world = World::new();
    world.direct_member(BENEFITS);
    allow_calls(&mut world);
    let left = answer_raw(&mut world, answers).await;
    world.start().await;
    for _ in odd_headers() {
        let location = queue(call(&world, "")).await;
        assert_eq!(ask(&world, &format!("{location}?wait=10")).await.expect(200).text(), "ok");
    }
    let location = queue(call(&world, "")).await;
    assert_eq!(settled(&world, &location).await["state"], "delivered");
    ask(&world, &location).await.expect_error(502, "Server.ReplyLost");
    assert_eq!(left(), 0);
}
