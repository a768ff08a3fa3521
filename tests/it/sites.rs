//! Bridges between two servers.

use std::process::Command;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use toml::toml;

use crate::support::{bridge::room, partition::Path, server::Output, *};

pub const FAR: &str = "DEV/GOV/5005/births";
const FAR_OWNER: &str = "DEV/GOV/5005";

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    /// The near site has both bridges.
    Calls,
    Stream,
    /// Each site pulls from the other.
    Gateway,
}

pub struct Sites {
    pub near: World,
    pub far: World,
    /// Subscribed to each room.
    pub readers: [Subscription; 2],
    pub calls: Path,
    streams: Path,
}

impl Sites {
    pub async fn new(way: Way, prepare: impl FnOnce(&mut World, &mut World)) -> Self {
        let (mut near, mut far) =
            (if way == Way::Gateway { World::with_gateway() } else { World::new() }, World::new());
        for section in ["room", "client", "signer"] {
            far.entries(section).clear();
        }
        far.add_room(FAR, "public");
        far.open_streams();
        let calls = Path::to(&far.loopback, far.address).await;
        let streams = Path::to(&far.loopback, far.config["streams"]["listen"].as_str().unwrap().parse().unwrap()).await;
        let mut site = toml! { site = FAR };
        site.extend((way == Way::Stream).then(|| ("stream".into(), format!("wss://{}", streams.address).into())));

        if way == Way::Gateway {
            let gateway = near.gateway().clone();
            gateway.identity().write(far.folder(), "gateway");
            far.set("gateway.url", gateway.url());
            far.set("gateway.certificates", vec!["gateway.crt"]);
            gateway.set_client(FAR, &[&far.tls]);
            for code in ["subscribe", "room"] {
                gateway.set_service(
                    &format!("{FAR}/{code}"),
                    Service::at(&format!("https://{}/r1/{FAR}/{code}", calls.address)),
                );
            }
            far.add_bridge("in", toml! { site = ROOM }, room(FAR), "");
        } else {
            near.add_client(FAR, &far.tls.clone());
            near.set_client(FAR, "url", format!("https://{}", calls.address));
            far.add_client(ROOM, &near.tls.clone());
            far.set_room(FAR, "publishers", vec![ROOM]);
            near.add_bridge("out", room(ROOM), site.clone(), "");
        }
        near.add_bridge("in", site, room(ROOM), "");
        let members = [near.direct_member(TAX), far.direct_member(TAX).in_room(FAR)];
        prepare(&mut near, &mut far);
        far.start().await;
        near.start().await;

        let pulling = |world: &World| {
            world.rows("cursors WHERE target = 'in' AND options_json LIKE '%\"tombstones\":true%'") == 1
        };
        eventually("the bridges subscribe", async || pulling(&far) && (way != Way::Gateway || pulling(&near))).await;
        let readers =
            [members[0].open(json!({ "name": "reader" })).await, members[1].open(json!({ "name": "reader" })).await];
        Self { near, far, readers, calls, streams }
    }

    pub fn set_cut(&self, is_cut: bool) {
        [&self.calls, &self.streams].iter().for_each(|path| path.set_cut(is_cut));
    }

    /// As the near room, about its subscriptions.
    async fn ask_far(&self, method: &str, rest: &str) -> Value {
        let request = self.far.client(&self.near.tls).request(method, &format!("/r1/{FAR}/room/subscriptions{rest}"));
        request.header("X-Road-Client", ROOM).send().await.expect(200).json()
    }

    /// The id of the inward bridge's.
    async fn far_subscription(&self) -> String {
        text(&self.ask_far("GET", "").await["subscriptions"][0]["id"]).to_owned()
    }

    /// The far site's operator seeks that to the first message.
    async fn send_again(&self) {
        let id = self.far_subscription().await;
        self.far.server.run(&["subscriptions", "seek", &id, "--from", "1", "--yes"]).await.expect_success();
    }

    /// A room's messages, once it has this many.
    pub async fn messages(&self, side: usize, count: usize) -> Vec<Value> {
        self.readers[side].until("lag", count).await;
        self.readers[side].get("/messages?limit=1000").await["messages"].as_array().unwrap().clone()
    }
}

pub fn body(message: &Value) -> String {
    String::from_utf8(STANDARD.decode(text(&message["body"])).unwrap()).unwrap()
}

async fn every_message_ends_once_on_each_side(way: Way) {
    let mut sites = Sites::new(way, |_, _| {}).await;
    let mut published = 0;
    for round in 0..6 {
        sites.set_cut(round % 2 == 1);
        for _ in 0..10 {
            published += 1;
            sites.near.publish(format!("near {published}")).await;
            sites.far.publish_to(FAR, format!("far {published}")).await;
        }
        match round {
            2 => sites.near.restart().await,
            4 => sites.far.restart().await,
            _ => {}
        }
    }
    sites.set_cut(false);

    for side in [0, 1] {
        sites.messages(side, 2 * published).await;
    }
    // With every bridge at the end of its room, nothing can be on its way round again.
    let is_behind = "cursors c JOIN channels h ON h.id = c.channel WHERE c.position < h.head AND c.target <> 'reader'";
    eventually("the bridges rest", async || sites.near.rows(is_behind) + sites.far.rows(is_behind) == 0).await;
    for side in [0, 1] {
        let bodies: Vec<_> = sites.messages(side, 2 * published).await.iter().map(body).collect();
        for origin in ["near", "far"] {
            let expected: Vec<_> = (1..=published).map(|number| format!("{origin} {number}")).collect();
            assert_eq!(bodies.iter().filter(|body| body.starts_with(origin)).cloned().collect::<Vec<_>>(), expected);
        }
    }
    assert_eq!(sites.near.rows("exceptions") + sites.far.rows("exceptions"), 0);
    assert_eq!(sites.streams.connections(), usize::from(way == Way::Stream));
}

#[tokio::test]
async fn by_calls_every_message_ends_once_on_each_side_of_a_partition() {
    every_message_ends_once_on_each_side(Way::Calls).await;
}

#[tokio::test]
async fn over_one_stream_every_message_ends_once_on_each_side_of_a_partition() {
    every_message_ends_once_on_each_side(Way::Stream).await;
}

#[tokio::test]
async fn through_a_gateway_two_sites_that_pull_from_each_other_do_not_loop() {
    every_message_ends_once_on_each_side(Way::Gateway).await;
}

#[tokio::test]
async fn a_message_carries_over_whole_and_its_origin_can_be_proved() {
    let sites = Sites::new(Way::Stream, |_, _| {}).await;
    for (side, (from, room, signer), to) in
        [(1, (&sites.near, ROOM, OWNER), &sites.far), (0, (&sites.far, FAR, FAR_OWNER), &sites.near)]
    {
        let request =
            from.publish_request(room).header("Content-Type", "text/x-birth").header("ce-source", "/registry");
        let sent = request
            .header("X-Road-Room-Event-Type", "birth")
            .header("X-Road-Room-Key", "506")
            .body(room)
            .send()
            .await
            .json();
        let message = sites.messages(side, 2 - side).await.pop().unwrap();
        assert_eq!(
            [&message["content_type"], &message["event_type"], &message["key"], &message["publisher"]],
            ["text/x-birth", "birth", "506", room]
        );
        assert_eq!([&message["headers"]["ce-source"], &message["headers"]["x-road-room-via"]], ["/registry", room]);
        assert!(
            text(&message["headers"]["x-road-room-origin"])
                .starts_with(&format!("{room} {} {room} ", text(&sent["id"])))
        );

        let zip = to.folder().join("evidence.zip");
        to.server
            .run(&["log", "export", "--message", text(&message["id"]), "--out", zip.to_str().unwrap()])
            .await
            .expect_success();
        from.signer(signer).write(to.folder(), "theirs");
        to.signer(if side == 1 { FAR_OWNER } else { OWNER }).write(to.folder(), "ours");
        let mut verify = Command::new(server::BINARY);
        verify.args(["verify", "evidence.zip", "--trust", "ours.crt", "theirs.crt"]).current_dir(to.folder());
        let story = Output::of(&mut verify).await.expect_success().stdout;
        let proof = format!("It has the bytes of message {}", text(&sent["id"]));
        assert!(
            story.contains(&proof) && story.contains(&format!("{}).", from.signer(signer).fingerprint())),
            "{story}"
        );
    }
}

#[tokio::test]
async fn what_the_other_site_refuses_is_a_dead_letter_and_stops_nothing() {
    for way in [Way::Calls, Way::Stream] {
        let sites = Sites::new(way, |_, far| far.set_room(FAR, "max-message-size", 5)).await;
        sites.set_cut(true);
        for body in ["one", "far too long", "two"] {
            sites.near.publish(body).await;
        }
        sites.set_cut(false);
        assert_eq!(sites.messages(1, 2).await.iter().map(body).collect::<Vec<_>>(), ["one", "two"]);
        assert_eq!(sites.near.sql("SELECT CAST(SUM(first) AS TEXT) FROM exceptions"), "2");
    }
}

#[tokio::test]
async fn what_never_came_from_the_other_site_stands_as_a_dead_letter() {
    let sites = Sites::new(Way::Calls, |_, _| {}).await;
    sites.far.publish_to(FAR, "one").await;
    eventually("it is acknowledged", async || sites.far.rows("cursors WHERE target = 'in' AND position = 1") == 1)
        .await;
    sites.set_cut(true);
    eventually("no pull is waiting", async || sites.calls.connections() == 0).await;
    for body in ["skipped", "three"] {
        sites.far.publish_to(FAR, body).await;
    }
    let id = sites.far_subscription().await;
    sites.ask_far("POST", &format!("/{id}/skip")).await;
    sites.set_cut(false);
    assert_eq!(sites.messages(0, 2).await.iter().map(body).collect::<Vec<_>>(), ["one", "three"]);
    assert!(sites.near.sql("SELECT reason FROM exceptions").contains("after 1, up to 2, never came"));
}

#[tokio::test]
async fn after_a_restore_the_other_site_can_send_again_and_what_was_erased_here_stays_out() {
    let mut sites = Sites::new(Way::Calls, |_, _| {}).await;
    let backup = sites.near.folder().join("backup.db").display().to_string();
    sites.near.server.run(&["backup", &backup]).await.expect_success();
    for body in ["erased", "kept"] {
        sites.far.publish_to(FAR, body).await;
    }
    let before = sites.messages(0, 2).await;
    sites.near.server.run(&["erase", "--yes", "--message", text(&before[0]["id"])]).await.expect_success();

    sites.near.server.stop().await;
    sites.near.server.run(&["restore", &backup]).await.expect_success();
    sites.send_again().await;
    sites.near.start().await;
    sites.near.server.run(&["release"]).await.expect_success();
    eventually("they come again", async || sites.near.head(ROOM) > 0).await;
    assert_eq!(sites.near.head(ROOM), 1);
    assert_eq!(column(&sites.messages(0, 1).await, "id"), column(&before[1..], "id"));
}

#[tokio::test]
async fn a_message_that_was_kept_out_for_one_part_can_be_sent_again_once_it_is_split_as_before() {
    let split = toml::Value::from(toml! { by = "json-array" });
    let mut sites =
        Sites::new(Way::Calls, |near, _| drop(bridge(near, "in").insert("split".into(), split.clone()))).await;
    let backup = sites.near.folder().join("backup.db").display().to_string();
    sites.near.server.run(&["backup", &backup]).await.expect_success();
    sites.far.publish_to(FAR, "[1,2]").await;
    let first = sites.messages(0, 2).await.remove(0);
    sites.near.server.run(&["erase", "--yes", "--message", text(&first["id"])]).await.expect_success();

    sites.near.server.stop().await;
    sites.near.server.run(&["restore", &backup]).await.expect_success();
    bridge(&mut sites.near, "in").remove("split");
    sites.send_again().await;
    sites.near.start().await;
    sites.near.server.run(&["release"]).await.expect_success();
    assert!(sites.near.until_dead_letters("in", 1).await[0].contains(&format!("its source knows it as {FAR} ")));

    sites.near.server.stop().await;
    bridge(&mut sites.near, "in").insert("split".into(), split);
    sites.send_again().await;
    sites.near.start().await;
    assert_eq!(body(&sites.messages(0, 1).await[0]), "2");
}

#[tokio::test]
async fn a_guests_batch_needs_its_own_signature_for_this_room() {
    let (world, guest) = World::direct(|world| world.set_room(ROOM, "publishers", vec![BENEFITS])).await;
    guest.subscribe_with(json!({ "batch": 10 })).await;
    world.publish("signed by the room, for a subscriber").await;
    let delivery = guest.inbox.wait_for(1).await.remove(0);
    let resend = |client: &Client, id: &str| {
        let signed = delivery.headers.iter().filter(|(name, _)| !matches!(name.as_str(), "host" | "content-length"));
        let request = signed.fold(client.post(&format!("/r1/{ROOM}/room/batches")), |request, (name, value)| {
            request.header(name.as_str(), value)
        });
        request.set_header("X-Road-Client", id).body(&delivery.body)
    };
    resend(&guest.client, BENEFITS).send().await.expect_error(403, "Client.InvalidSignature");
    let pem = world.signer(OWNER).certificate_pem();
    let certificate: String = pem.lines().filter(|line| !line.starts_with('-')).collect();
    resend(&guest.client, BENEFITS)
        .header("X-Road-Signer-Certificate", certificate)
        .send()
        .await
        .expect_error(403, "Client.InvalidSignature");
    resend(world.publisher(ROOM), ROOM).send().await.expect_error(403, "Client.Forbidden");
    assert_eq!(world.rows("messages"), 1);
}

#[tokio::test]
async fn an_at_most_once_bridge_waits_out_a_partition_with_its_backlog() {
    let at_most_once = |near: &mut World, _: &mut World| {
        near.entries("bridge")[0].as_table_mut().unwrap().insert("mode".into(), "at-most-once".into());
    };
    let sites = Sites::new(Way::Calls, at_most_once).await;
    sites.set_cut(true);
    eventually("the path is cut", async || sites.calls.connections() == 0).await;
    sites.near.publish_numbers(1..=3).await;
    sites.near.until_trouble("out", "").await;
    sites.set_cut(false);
    assert_eq!(sites.messages(1, 3).await.iter().map(body).collect::<Vec<_>>(), ["1", "2", "3"]);
}

fn make_private(world: &mut World, room: &str, subscribers: Vec<&str>) {
    world.set_room(room, "access", "private");
    world.set_room(room, "subscribers", subscribers);
}

fn bridge<'a>(world: &'a mut World, name: &str) -> &'a mut toml::Table {
    let bridge = world.entries("bridge").iter_mut().find(|bridge| bridge["name"].as_str() == Some(name));
    bridge.unwrap().as_table_mut().unwrap()
}

#[tokio::test]
async fn a_private_room_feeds_a_public_one_at_another_site_only_if_that_is_meant() {
    for way in [Way::Calls, Way::Stream] {
        let mut sites = Sites::new(way, |near, _| make_private(near, ROOM, vec![TAX])).await;
        sites.near.publish("private").await;
        sites.near.until_trouble("out", "make-public").await;
        assert_eq!(sites.far.head(FAR), 0);

        bridge(&mut sites.near, "out").insert("make-public".into(), true.into());
        sites.near.reload().await;
        assert_eq!(body(&sites.messages(1, 1).await[0]), "private");
    }
}

#[tokio::test]
async fn a_public_room_takes_nothing_more_once_the_other_sites_room_is_private() {
    for way in [Way::Calls, Way::Stream] {
        let mut sites = Sites::new(way, |_, _| {}).await;
        sites.far.publish_to(FAR, "public").await;
        sites.messages(0, 1).await;
        make_private(&mut sites.far, FAR, vec![TAX, ROOM]);
        sites.far.reload().await;
        sites.far.publish_to(FAR, "private").await;
        sites.near.until_trouble("in", "make-public").await;
        assert_eq!(sites.near.head(ROOM), 1);

        make_private(&mut sites.near, ROOM, vec![TAX]);
        sites.near.reload().await;
        assert_eq!(body(&sites.messages(0, 2).await[1]), "private");
    }
}

#[tokio::test]
async fn a_filter_that_is_narrowed_over_a_backlog_at_the_other_site_leaves_a_dead_letter() {
    let mut sites = Sites::new(Way::Calls, |_, _| {}).await;
    sites.near.server.stop().await;
    sites.far.publish_to(FAR, "waits").await;
    bridge(&mut sites.near, "in").insert("from".into(), toml! { site = FAR  event-types = ["bron"] }.into());
    sites.near.start().await;
    assert!(sites.near.until_dead_letters("in", 1).await[0].contains("seek the subscription to message 1"));
}
