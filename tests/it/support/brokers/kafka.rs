//! Apache Kafka in KRaft mode, and kcat.

use std::{fs, net::SocketAddr, process::Command};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::sync::OnceCell;

use super::{
    super::{
        World,
        tool::{Tool, source},
    },
    Daemon, Home, PASSWORD, PATIENCE, USER, java, new_name, until_closed,
};

pub struct Kafka {
    daemon: Option<Daemon>,
    home: Home,
    cluster: String,
    controller: SocketAddr,
}

impl Kafka {
    /// For the tests that leave it running.
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<Kafka> = OnceCell::const_new();
        SHARED.get_or_init(Self::new).await
    }

    pub async fn new() -> Self {
        let home = Home::new();
        let controller = home.loopback.next_address();
        // It must not begin with a dash.
        let cluster = URL_SAFE_NO_PAD.encode(fastrand::u128(2..1 << 120).to_be_bytes());
        Self::join(home, cluster, controller, 1).await
    }

    /// Node 2 of the same cluster.
    pub async fn second_broker(&self) -> Self {
        Self::join(Home::new(), self.cluster.clone(), self.controller, 2).await
    }

    /// Node 1 is the controller too.
    async fn join(home: Home, cluster: String, controller: SocketAddr, node: u8) -> Self {
        let Home { plain, secure, .. } = home;
        let roles = if node == 1 { "broker,controller" } else { "broker" };
        let more_listeners = if node == 1 { format!(",CONTROLLER://{controller}") } else { String::new() };
        let [data, ca, keys] = ["data", "ca.crt", "server.pem"].map(|name| home.file(name));
        let read = |name| fs::read_to_string(home.file(name)).unwrap();
        fs::write(&keys, read("server.key") + &read("server.crt")).unwrap();
        let settings = format!(
            r#"process.roles={roles}
            node.id={node}
            controller.quorum.voters=1@{controller}
            controller.listener.names=CONTROLLER
            listeners=PLAINTEXT://{plain},SECURE://{secure}{more_listeners}
            listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SECURE:SASL_SSL,CONTROLLER:PLAINTEXT
            log.dirs={data}
            num.partitions=3
            offsets.topic.num.partitions=1
            offsets.topic.replication.factor=1
            transaction.state.log.num.partitions=1
            transaction.state.log.replication.factor=1
            transaction.state.log.min.isr=1
            log.cleaner.dedupe.buffer.size=4000000
            log.index.size.max.bytes=100000
            broker.heartbeat.interval.ms=500
            broker.session.timeout.ms=4000
            ssl.keystore.type=PEM
            ssl.keystore.location={keys}
            ssl.truststore.type=PEM
            ssl.truststore.location={ca}
            listener.name.secure.ssl.client.auth=required
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
            listener.name.secure.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule \
                required user_{USER}="{PASSWORD}";
            listener.name.secure.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule \
                required;
            "#
        );
        fs::write(home.file("server.properties"), settings).unwrap();
        let mut format = java("kafka");
        format.args(["kafka.tools.StorageTool", "format", "--cluster-id", &cluster, "--config"]);
        format
            .arg(home.file("server.properties"))
            .arg(format!("--add-scram=SCRAM-SHA-512=[name={USER},password={PASSWORD}]"));
        Tool::spawn(&mut format).finish(PATIENCE).await;
        let mut kafka = Self { daemon: None, home, cluster, controller };
        kafka.start().await;
        kafka
    }

    pub async fn start(&mut self) {
        let mut broker = java("kafka");
        broker.arg("kafka.Kafka").arg(self.home.file("server.properties"));
        self.daemon = Some(self.home.launch(&mut broker, "Kafka Server started").await);
    }

    /// SIGKILL.
    pub async fn kill(&mut self) {
        self.daemon = None;
        until_closed(self.home.plain).await;
    }

    /// A new one, with three partitions.
    pub async fn topic(&self) -> String {
        let topic = new_name();
        self.create(&topic).await;
        topic
    }

    pub async fn create(&self, topic: &str) {
        let mut list = self.kcat(topic);
        list.args(["-L", "-X", "allow.auto.create.topics=true"]);
        super::within(PATIENCE, "the topic is made", async {
            while Tool::spawn(&mut list).finish(PATIENCE).await.matches("leader 1,").count() < 3 {}
        })
        .await;
    }

    /// The file that holds the records of partition 0.
    pub fn first_segment(&self, topic: &str) -> String {
        self.home.file(&format!("data/{topic}-0/{:020}.log", 0))
    }

    /// A bridge's `from` or `to`.
    pub fn end(&self, topic: &str) -> toml::Table {
        toml::toml! { kafka = topic  brokers = [(self.home.plain.to_string())] }
    }

    pub fn secure_end(&self, topic: &str, world: &World) -> toml::Table {
        self.end(topic).into_iter().chain(self.home.secure_end(world)).collect()
    }

    /// Each line is a record, unless `options` for kcat say otherwise.
    pub async fn produce(&self, topic: &str, options: &[&str], lines: impl AsRef<[u8]>) {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, lines).unwrap();
        let mut kcat = self.kcat(topic);
        kcat.args(["-P", "-X", "enable.idempotence=true"]).args(options).arg("-l").arg(file.path());
        Tool::spawn(&mut kcat).finish(PATIENCE).await;
    }

    /// Every record so far, in kcat's JSON but with the headers as an object.
    pub async fn records(&self, topic: &str) -> Vec<Value> {
        let mut kcat = self.kcat(topic);
        kcat.args(["-C", "-J", "-e", "-o", "beginning", "-X", "fetch.wait.max.ms=10"]);
        let record = |line| {
            let mut record: Value = serde_json::from_str(line).unwrap();
            let flat = record["headers"].as_array().cloned().unwrap_or_default();
            record["headers"] = flat.chunks(2).map(|pair| (pair[0].as_str().unwrap(), pair[1].clone())).collect();
            record
        };
        Tool::spawn(&mut kcat).finish(PATIENCE).await.lines().map(record).collect()
    }

    /// What kcat cannot do. `KafkaAdmin.java` lists the commands.
    pub async fn admin(&self, topic: &str, commands: &[&str]) -> String {
        let mut java = java("kafka");
        java.arg(source("tests/it/support/brokers/KafkaAdmin.java")).arg(self.home.plain.to_string()).arg(topic);
        Tool::spawn(java.args(commands)).finish(PATIENCE).await
    }

    fn kcat(&self, topic: &str) -> Command {
        let mut kcat = Command::new("kcat");
        kcat.args(["-q", "-m", "60", "-b", &self.home.plain.to_string(), "-t", topic]);
        kcat
    }
}
