//! The server on its faulty machine, and everyone around it.

use std::{collections::BTreeMap, process::Command, time::Duration};

use fastrand::Rng;
use serde_json::json;
use tokio::time::timeout;

use crate::{
    history::{BORN, History, Mode},
    inboxes::Inboxes,
    machine::Machine,
    readers::{Reader, json_of, open_stream},
    support::{DEADLINE, Member, ROOM, Subscriber, Subscription, World, eventually, text},
    witness::Witness,
    workload::{REPLIES, Workload},
};

pub struct Scene {
    pub world: World,
    pub machine: Machine,
    pub inboxes: Inboxes,
    pub workload: Workload,
    pub witness: Witness,
    pub random: Rng,
    subscriptions: BTreeMap<Mode, Subscription>,
    hostiles: [Member; 2],
    latecomer: Member,
    _inboxes: Vec<Subscriber>,
}

impl Scene {
    pub async fn new(seed: u64) -> Self {
        let mut world = World::with_gateway();
        world.use_sqlite();
        world.open_streams();
        world.set("delivery.timeout", "2s");
        world.set("log.seal-interval", "1s");
        let machine = Machine::under(&mut world, seed).await;
        let witness = Witness::new(&world);
        let inboxes = Inboxes::new(&witness);

        let mut count = 0;
        let mut member = |is_direct: bool| {
            count += 1;
            let id = format!("DEV/COM/{count}/system");
            if is_direct { world.direct_member(&id) } else { world.gateway_member(&id) }
        };
        let subscribers = [
            (Mode::Push, member(false), json!({})),
            (Mode::Filtered, member(true), json!({ "event_types": [BORN] })),
            (Mode::Batch, member(false), json!({ "batch": 8 })),
            (Mode::Notify, member(true), json!({ "mode": "notify" })),
            (Mode::Pull, member(false), json!({ "name": "pull" })),
            (Mode::Stream, member(true), json!({ "name": "stream" })),
            (Mode::Audit, member(true), json!({ "name": "audit" })),
        ];
        let (providers, hostiles) = ([member(false), member(true)], [member(false), member(true)]);
        let (intruder, latecomer) = (member(true), member(true));

        let admitted = subscribers.iter().map(|(_, member, _)| member).chain(&hostiles);
        world.set_room(ROOM, "access", "private");
        world.set_room(ROOM, "subscribers", admitted.map(|it| &*it.id).collect::<Vec<_>>());
        let replies = Subscriber::mutual(&world.loopback, world.publisher_identity(ROOM), &[&world.tls]);
        let services = providers.each_ref().map(|it| it.service.clone());
        world.set_client(ROOM, "url", replies.url());
        world.set_client(ROOM, "may-call", services.to_vec());
        world.start().await;

        inboxes.replies(REPLIES, &replies);
        providers.iter().for_each(|provider| inboxes.provider(provider));
        for hostile in &hostiles {
            inboxes.hostile(hostile);
            hostile.subscribe().await;
        }
        let mut subscriptions = BTreeMap::new();
        for (mode, member, options) in subscribers {
            inboxes.subscriber(mode, &member);
            let subscription = member.open(options).await;
            witness.history().of(mode).id = subscription.id.clone();
            subscriptions.insert(mode, subscription);
        }
        let (registry, victim) = (world.publisher(ROOM).clone(), subscriptions[&Mode::Audit].clone());
        let erase = world.admin("POST", "/api/v1/erase");
        let workload = Workload { registry, erase, providers: services, intruder, victim, witness: witness.clone() };
        let (random, _inboxes) =
            (Rng::with_seed(seed), providers.map(|it| it.inbox).into_iter().chain([replies]).collect());
        Self { world, machine, inboxes, workload, witness, random, subscriptions, hostiles, latecomer, _inboxes }
    }

    /// The subscribers that fetch. It never ends.
    pub fn readers(&mut self) -> impl Future<Output = ()> + use<> {
        let [pull, notify, stream] = [Mode::Pull, Mode::Notify, Mode::Stream].map(|mode| self.reader(mode));
        let notice = self.inboxes.notice.clone();
        async move {
            tokio::join!(pull.poll_forever(), notify.heed_forever(&notice), stream.stream_forever());
        }
    }

    fn reader(&mut self, mode: Mode) -> Reader {
        let subscription = self.subscriptions[&mode].clone();
        Reader { mode, subscription, witness: self.witness.clone(), random: self.random.fork() }
    }

    /// Waits until the server has nothing more for these subscriptions, or in its queues.
    pub async fn drain(&self, modes: &[Mode]) {
        for mode in modes {
            let view = || json_of(self.subscriptions[mode].call("GET", ""));
            eventually(&format!("{mode:?} catches up"), async || view().await.is_some_and(|it| it["lag"] == 0)).await;
        }
        // Each round ends with a fan-out or just after one, so these are the last of every queue.
        let last: Vec<_> = self.witness.history().queued.iter().rev().take(3).map(|it| it.id.clone()).collect();
        for id in last {
            let status = || self.workload.request("GET", &format!("/calls/{id}/status")).send();
            eventually("the queues empty", async || status().await.json()["state"] != "pending").await;
        }
    }

    /// Searches every file of the server's for the text of each removed message, until it has had time to tidy up.
    pub async fn search_files(&self) {
        let texts: Vec<_> = self.witness.history().removed.iter().flat_map(|it| it.texts.clone()).collect();
        // By another process, since closing the database's file here would drop the locks of our own connections.
        let mut search = Command::new("grep");
        search.args(["-rlF", "--exclude=*.disk", "-e", &texts.join("\n")]);
        search.arg(self.world.state_dir()).arg(self.world.config_path().with_extension("log"));
        let mut found = String::new();
        let is_clean = async || {
            found = String::from_utf8(search.output().unwrap().stdout).unwrap();
            found.is_empty()
        };
        timeout(DEADLINE / 2, eventually("no file has a removed text", is_clean)).await.ok();
        self.witness.history().leftovers.extend(found.lines().map(str::to_owned));
    }

    /// With the faults over, lets everything arrive and gathers what the checks need.
    pub async fn finish(mut self) -> History {
        const LIVE: [Mode; 6] = [Mode::Push, Mode::Filtered, Mode::Batch, Mode::Pull, Mode::Stream, Mode::Notify];
        self.drain(&LIVE).await;

        // No time-out will end a hostile member's call now, so whoever waits for one waits for good.
        self.world.set("delivery.timeout", "10m");
        let admitted = self.world.entry("room", ROOM)["subscribers"].as_array_mut().unwrap();
        admitted.push(self.latecomer.id.clone().into());
        self.world.restart().await;
        let floor = self.witness.history().published.len() as u64;
        let _unread = open_stream(&self.hostiles[1], "unread").await.unwrap();
        let (first, second) = (self.random.fork(), self.random.fork());
        let served = timeout(DEADLINE - Duration::from_secs(1), async {
            self.workload.clone().run(first).await;
            eventually("both hang", async || self.hostiles.iter().all(|it| it.inbox.in_flight() > 0)).await;
            self.workload.clone().run(second).await;
            self.drain(&LIVE).await;
        });
        let is_served = served.await.is_ok();
        self.witness.history().is_served_beside_hostiles = is_served;

        let late = self.latecomer.open(json!({ "name": "late", "from": "earliest" })).await;
        self.subscriptions.insert(Mode::Late, late);
        self.witness.history().of(Mode::Late).floor = floor;
        for mode in [Mode::Audit, Mode::Late] {
            self.reader(mode).pull_all().await;
        }
        self.replay_dead_letters().await;
        self.fetch_replies().await;

        self.search_files().await;

        // The log is read after all that it must hold has arrived.
        let mut history = self.witness.history().clone();
        history.log = self.world.server.log(&[]).await;
        self.world.server.kill().await;
        self.world.server.run(&["log", "verify"]).await.expect_success();
        assert_eq!(self.world.sql("PRAGMA integrity_check"), "ok");
        history
    }

    async fn replay_dead_letters(&self) {
        for (mode, subscription) in &self.subscriptions {
            let letters = subscription.dead_letters().await;
            let dead = letters.iter().flat_map(|it| it["first"].as_u64().unwrap()..=it["last"].as_u64().unwrap());
            self.witness.history().of(*mode).dead = dead.collect();
            if matches!(mode, Mode::Push | Mode::Filtered | Mode::Batch) && !letters.is_empty() {
                subscription.post("/dead-letters/replay", json!({})).await.expect(200);
                eventually("the replays end", async || {
                    subscription.dead_letters().await.iter().all(|letter| letter["state"] != "replaying")
                })
                .await;
            }
        }
    }

    async fn fetch_replies(&self) {
        let ids: Vec<_> = self.witness.history().queued.iter().map(|call| call.id.clone()).collect();
        for (index, id) in ids.iter().enumerate() {
            let Some(status) = json_of(self.workload.request("GET", &format!("/calls/{id}/status"))).await else {
                continue;
            };
            let (state, reply) =
                (text(&status["state"]), self.workload.request("GET", &format!("/calls/{id}")).send().await);
            if state == "delivered" {
                eventually("its reply is pushed", async || self.witness.history().replies.contains_key(id)).await;
            }
            self.witness.history().queued[index].end = Some((state.into(), reply.body.into()));
        }
    }
}
