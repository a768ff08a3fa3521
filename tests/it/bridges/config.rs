//! What `check` says of a `[[bridge]]`.

use toml::toml;

use crate::support::{
    bridge::{COPY, room},
    server::Output,
    *,
};

async fn check(world: &mut World, bridge: &str) -> Output {
    *world.entries("bridge") =
        vec![bridge.replace("ROOM", ROOM).replace("COPY", COPY).parse::<toml::Table>().unwrap().into()];
    world.write_config();
    world.server.run(&["check"]).await
}

#[tokio::test]
async fn each_fault_is_named_with_its_remedy() {
    let mut world = World::new();
    world.add_room(COPY, "public");
    world.set_room(COPY, "event-types", vec!["born"]);
    let local = "name = 'a'\nfrom.room = 'ROOM'\nto.room = 'COPY'\n";
    let kafka = "name = 'a'\nto.room = 'COPY'\n[from]\nkafka = 't'\nbrokers = '127.0.0.1:1'\n";
    for (bridge, fault) in [
        (local.replace("'a'", "'a b'"), "bridge.name: use 1 to 64 letters"),
        (local.replace("COPY", "ROOM"), "bridge.to: is the room in `from`"),
        (local.replace("COPY", "A/B/C/D"), "bridge.to.room: A/B/C/D is not a [[room]] here"),
        (local.replace("to.room", "to"), "bridge.to: write it like to = { room"),
        (format!("{local}to.kafka = 't'"), "bridge.to: give it exactly one of"),
        (format!("{local}to.start = 'now'"), "bridge.to.start: is not a setting"),
        (format!("{local}mode = 'once'"), r#"set it to "transacted" or "at-most-once""#),
        (format!("{local}event-type = 'died'"), "is not among the event types"),
        (format!("{local}aggregate.count = 0"), "bridge.aggregate.count: set it from 1 to 1000"),
        (format!("{local}aggregate = {{}}\nsplit.by = 'lines'"), "a bridge has one transform"),
        (format!("{local}split = {{ by = 'json-array', pointer = 'items' }}"), "write a JSON pointer"),
        (kafka.replace("127.0.0.1:1", "kafka://u:secret@127.0.0.1:1"), "list each broker as \"host:port\""),
        (kafka.replace("'t'", "'a topic'"), "a topic's name has"),
        (format!("{kafka}user = 'u'"), "bridge.from.password-file: is missing"),
        (format!("{kafka}user = 'u'\npassword-file = 'none'"), "none: cannot read it"),
        (format!("{kafka}tls = false\nca = 'tls.crt'"), "bridge.from.tls: is false"),
        (kafka.replace("to.room = 'COPY'", "to = { amqp = 'q', brokers = '127.0.0.1:1' }"), "neither end is a room"),
    ] {
        assert!(!check(&mut world, &bridge).await.expect_failure(fault).stderr.contains("secret"));
    }
}

#[tokio::test]
async fn a_bridge_makes_a_private_room_public_only_if_told_to() {
    let mut world = World::new();
    world.add_room(COPY, "private");
    world.add_bridge("leak", room(COPY), room(ROOM), "");
    world.write_config();
    for command in ["check", "serve"] {
        world.server.run(&[command]).await.expect_failure("is public, so anyone may read");
    }
    world.entries("bridge").clear();
    world.add_bridge("leak", room(COPY), room(ROOM), "make-public = true");
    world.remove("client", ROOM);
    world.write_config();
    let output = world.server.run(&["check"]).await.expect_success();
    assert!(output.stdout.contains(&format!("bridge leak: room {COPY} to room {ROOM}\n")), "{output:?}");
    assert!(!output.stderr.contains("nobody can publish"), "{output:?}");

    world.add_bridge("leak", room(ROOM), room(COPY), "");
    world.write_config();
    world.server.run(&["check"]).await.expect_failure("two bridges named leak");
}

#[tokio::test]
async fn a_missing_feature_is_a_fault_and_a_missing_broker_a_warning() {
    let mut world = World::new();
    let nobody = world.loopback.next_address().to_string();
    for (kind, is_built_in) in [("kafka", cfg!(feature = "kafka")), ("amqp", cfg!(feature = "amqp"))] {
        let mut to = toml! { brokers = [(nobody.clone())] };
        to.insert(kind.into(), "births".into());
        world.entries("bridge").clear();
        world.add_bridge("out", room(ROOM), to, "");
        world.write_config();
        let output = world.server.run(&["check"]).await;
        if is_built_in {
            let warnings = output.expect_success().stderr;
            assert!(warnings.contains("bridge out: cannot write to") && warnings.contains("refused"), "{warnings}");
        } else {
            output.expect_failure(&format!("this build lacks it; install the .deb, or build with `--features {kind}`"));
        }
    }
}

#[tokio::test]
async fn a_way_through_a_broker_does_not_make_a_private_room_public_either() {
    let mut world = World::new();
    world.add_room(COPY, "private");
    let topic = toml! { kafka = "births" brokers = [(world.loopback.next_address().to_string())] };
    world.add_bridge("in", topic.clone(), room(ROOM), "");
    world.add_bridge("out", room(COPY), topic, "");
    world.write_config();
    world.server.run(&["check"]).await.expect_failure(&format!("anyone may read what {COPY} keeps private"));
}
