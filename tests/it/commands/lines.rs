//! `publish --lines`.

use std::{
    fs,
    process::Command,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use serde_json::{Value, json};
use toml::toml;

use super::{command, through_gateway};
use crate::{
    support::{
        server::{Background, Output},
        *,
    },
    verified,
};

pub(super) fn as_owner(world: &World, words: &str) -> Command {
    let url = format!("https://{}", world.address);
    command(world, world.publisher_identity(ROOM), &url, "tls.crt", &format!("{words} --client {ROOM}"))
}

/// `command`, with `input` in a pipe.
pub(super) fn piped(input: &str, command: &Command) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"printf %s "$0" | "$@""#, input]).arg(command.get_program()).args(command.get_args());
    shell.current_dir(command.get_current_dir().unwrap());
    shell
}

async fn publish(world: &World, file: &str, content: impl AsRef<[u8]>, words: &str) -> Output {
    fs::write(world.folder().join(file), content).unwrap();
    Output::of(&mut as_owner(world, &format!("publish --lines {file} {words}"))).await
}

/// How many lines were new, and how many were not.
fn counts(output: Output) -> [u64; 2] {
    let summary = wire::json(output.expect_success().stdout.as_bytes());
    ["published", "already_published"].map(|name| summary[name].as_u64().unwrap())
}

/// Takes all that waits.
async fn bodies(world: &World, subscription: &Subscription) -> Vec<String> {
    let mut bodies = Vec::new();
    loop {
        let messages = verified::pulled(world, subscription).await;
        let Some(last) = messages.last() else { return bodies };
        subscription.post("/ack", json!({ "run": last.run, "sequence": last.sequence })).await.expect(200);
        bodies.extend(messages.into_iter().map(|message| String::from_utf8(message.body).unwrap()));
    }
}

pub(super) fn numbered(count: usize) -> String {
    (1..=count).map(|number| format!("{{\"id\":{number}}}\n")).collect()
}

#[tokio::test]
async fn each_line_gets_its_key_and_type_and_reaches_only_those_who_may_see_it() {
    let (world, member) = World::direct(|world| {
        let grant = toml! { name = "town" to = BENEFITS purpose = "Benefits" where = { municipality = ["0784"] } };
        world.make_register(vec![grant]);
    })
    .await;
    let pulled = member.open(json!({ "name": "all" })).await;
    world.restrict_key("9").await;
    let lines = [
        r#"{"id": 123456789012345678901234, "event": "born", "town": "0784", "weight": 3.10, "secret": false}"#,
        r#"{"id": "2", "event": "born", "town": "0793"}"#,
        r#"{"id": "3", "event": "born", "town": "0784", "secret": true}"#,
        r#"{"id": "4", "event": "born", "town": "0784", "marks": ["protected"]}"#,
        r#"{"id": "5", "event": "born", "town": "0784", "children": [{"id": 8}, {"id": 9}]}"#,
        r#"{"id": "6", "event": "moved", "town": ["0793", "0784"], "children": [], "marks": ""}"#,
    ];
    let words = "--key-pointer /id --type-pointer /event --attribute-pointer municipality=/town \
                 --related-key-pointer /children/*/id --restriction-pointer protected=/secret --restriction-pointer /marks";
    assert_eq!(counts(publish(&world, "people", lines.join("\n"), words).await), [6, 0]);

    let got = verified::pulled(&world, &pulled).await.into_iter();
    let got: Value = got.map(|it| json!([it.key, it.event_type, String::from_utf8(it.body).unwrap()])).collect();
    assert_eq!(got, json!([["123456789012345678901234", "born", lines[0]], ["6", "moved", lines[5]]]));
}

#[tokio::test]
async fn a_file_is_the_same_load_however_it_was_saved() {
    let (world, member) = World::direct(|_| {}).await;
    let pulled = member.open(json!({ "name": "all" })).await;
    assert_eq!(counts(publish(&world, "file", "\"Jüri\"\n{\"a\": 1}\n", "").await), [2, 0]);
    let windows = "\u{feff}\"Jüri\"\r\n\r\n  \r\n{\"a\": 1}";
    for content in [
        windows.as_bytes().to_vec(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        "\n\"Jüri\"\n\u{feff}{\"a\": 1}\r\n\u{1a}".into(),
    ] {
        assert_eq!(counts(publish(&world, "file", content, "").await), [0, 2]);
    }
    assert_eq!(counts(publish(&world, "file", "\n", "").await), [0, 0]);
    for expected in [[1, 0], [0, 1]] {
        assert_eq!(counts(Output::of(&mut piped("3\n", &as_owner(&world, "publish --lines -"))).await), expected);
    }
    assert_eq!(bodies(&world, &pulled).await, ["\"Jüri\"", "{\"a\": 1}", "3"]);
}

#[tokio::test]
async fn a_damaged_file_or_a_wrong_flag_is_named_and_nothing_is_sent() {
    let (world, _) = World::direct(|_| {}).await;
    for (last, words, cause) in [
        (&b"{\"id\": \"secret"[..], "", "line 1502 ends in the middle"),
        (b"{\"id\": secret}", "", "line 1502 is not one JSON value; see column 8"),
        (b"{}\r{}", "", "line 1502 has a lone CR"),
        (b"\"J\xfcri\"", "", "line 1502 is in an unknown encoding"),
        (b"{\"id\": null}", "--key-pointer /id", "line 1502: it has no key at /id"),
        (b"{\"id\": 3.8E+10}", "--key-pointer /id", "line 1502: /id is neither"),
        (b"{\"id\": [1, 2]}", "--key-pointer /id", "line 1502: it has more than one key"),
        (b"{\"id\": 1, \"id\": 2}", "--key-pointer /id", "line 1502: an object has `id` twice"),
        (b"{\"p\": \"secret\"}", "--restriction-pointer protected=/p", "line 1502: /p is not true, false or null"),
        (b"{\"p\": true}", "--restriction-pointer /p", "name its restriction"),
        (b"{\"protected\": true}", "--restriction-pointer protected=/protectd", "no line has /protectd"),
        (
            b"{\"c\": {\"id\": 1}}",
            "--related-key-pointer /c/*/id",
            "line 1502: /c/*/id meets an object where `*` needs",
        ),
        (b"{\"c\": [\"secret\"]}", "--related-key-pointer /c/*/id", "meets a plain value where `id` needs an object"),
        (b"{\"f\": [{\"p\": true}]}", "--restriction-pointer protected=/f/p", "meets an array where `p` needs"),
        (b"", "--from-line 1600", "--from-line is beyond the last line"),
        (b"", "another-file", "give one file"),
        (b"", "--key /id", "--key-pointer"),
        (b"", "--event-type /event", "use --type-pointer"),
        (b"", "--key-pointer id", "starts with a slash"),
    ] {
        let content = [numbered(1500).as_bytes(), b"\n", last].concat();
        assert!(!publish(&world, "file", content, words).await.expect_failure(cause).stderr.contains("secret"));
    }
    publish(&world, "file", b"\x1f\x8b\x08", "").await.expect_failure("it is compressed");
    Output::of(&mut as_owner(&world, "publish file --restriction-pointer /p")).await.expect_failure("--lines");
    assert_eq!(world.head(ROOM), 0);
    assert_eq!(counts(publish(&world, "file", "{}", "--related-key-pointer /a --allow-unmatched").await), [1, 0]);
}

#[tokio::test]
async fn equal_lines_and_other_files_are_published_and_no_line_is_passed_over_in_silence() {
    let (world, member) = World::direct(|_| {}).await;
    let pulled = member.open(json!({ "name": "all" })).await;
    assert_eq!(counts(publish(&world, "today", "1\n1\n2\n", "").await), [3, 0]);
    let appended = publish(&world, "today", "1\n1\n2\n1\n", "").await;
    assert!(appended.stderr.contains("3 line(s) had been published before"), "{appended:?}");
    assert_eq!(counts(appended), [1, 3]);
    assert_eq!(counts(publish(&world, "tomorrow", "1\n1\n", "").await), [2, 0]);
    assert_eq!(counts(publish(&world, "today", "2\n1\n", "").await), [2, 0]);
    assert_eq!(bodies(&world, &pulled).await, ["1", "1", "2", "1", "1", "1", "2", "1"]);

    // An edit, or a new file that has the old one's name and first line.
    let edited = "1\n\n7\n2\n1\n8\n";
    publish(&world, "today", edited, "").await.expect_failure("line 3 is not what an earlier run published");
    assert_eq!(counts(publish(&world, "today", edited, "--from-line 4").await), [1, 2]);
    assert_eq!(counts(publish(&world, "today", edited, "--idempotency-key 2030-01-03").await), [5, 0]);
    assert_eq!(counts(publish(&world, "renamed", edited, "--idempotency-key 2030-01-03").await), [0, 5]);
    assert_eq!(bodies(&world, &pulled).await, ["8", "1", "7", "2", "1", "8"]);
}

#[tokio::test]
async fn after_a_restore_the_lines_on_both_sides_of_an_erased_one_are_published_again() {
    let (mut world, member) = World::direct(|_| {}).await;
    let pulled = member.open(json!({ "name": "all" })).await;
    let backup = world.folder().join("backup.db").display().to_string();
    world.server.run(&["backup", &backup]).await.expect_success();
    let file = "[1]\n[2]\n[3]\n[4]\n";
    assert_eq!(counts(publish(&world, "night", file, "--key-pointer /0").await), [4, 0]);
    world.server.run(&["erase", "--yes", "--key", "3"]).await.expect_success();

    world.server.stop().await;
    world.server.run(&["restore", &backup]).await.expect_success();
    world.start().await;
    world.server.run(&["release"]).await.expect_success();
    publish(&world, "night", file, "--key-pointer /0").await.expect_failure("go on with --from-line 4");
    publish(&world, "night", file, "--key-pointer /0 --from-line 4").await.expect_success();
    assert_eq!(bodies(&world, &pulled).await, ["[1]", "[2]", "[4]"]);
}

#[tokio::test]
async fn a_load_goes_on_without_duplicates_after_a_lost_answer_a_kill_and_a_refused_line() {
    let (world, guest) = World::via_gateway(|world| {
        world.set_room(ROOM, "publishers", vec![BENEFITS]);
        world.set_room(ROOM, "max-message-size", "1KiB");
    })
    .await;
    let pulled = guest.open(json!({ "name": "all", "batch": 1000 })).await;
    let good = numbered(3100);
    let file = world.folder().join("file");
    fs::write(&file, good.replace(":3050}", &format!(":\"{}\"}}", "x".repeat(1024)))).unwrap();
    let load = || through_gateway(&world, &guest, &format!("publish --lines file --client {BENEFITS}"));

    // The second batch is stored, but its answer is lost. The third never arrives.
    let calls = AtomicUsize::new(0);
    world.gateway().fail_with(move |_| match calls.fetch_add(1, Relaxed) {
        0 | 2 => None,
        1 => Some(Fault::new("Server.ServerProxy.IOError", "lost").after_delivery()),
        _ => Some(Fault::new("Server.ServerProxy.NetworkError", "cut off")),
    });
    let killed = Background::spawn(&mut load());
    killed.wait_for("cut off").await;
    drop(killed);
    assert_eq!(world.head(ROOM), 2000);

    world.gateway().fail_with(|_| None);
    let refused = Output::of(&mut load()).await.expect_failure("line 3050: the body is over the limit");
    assert!(refused.stderr.contains("published up to line 3000"), "{refused:?}");
    fs::write(&file, &good).unwrap();
    assert_eq!(counts(Output::of(&mut load()).await), [100, 3000]);
    assert_eq!(bodies(&world, &pulled).await, good.lines().collect::<Vec<_>>());
}
