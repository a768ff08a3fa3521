//! Debian's nats-server as a peer: JetStream with its file store, which does not sync before it acknowledges.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
    time::Duration,
};

use tempfile::TempDir;
use tokio::{net::TcpStream, task::block_in_place};

use crate::{
    support::{
        Loopback, eventually,
        tool::{Tool, source},
    },
    workload::BODY,
};

pub struct Nats {
    /// The program in `benches/nats-client`.
    client: Child,
    answers: BufReader<ChildStdout>,
    _server: Tool,
    _folder: TempDir,
    _loopback: Loopback,
}

impl Nats {
    pub async fn with_consumers(count: usize, window: usize, retention: Duration) -> Self {
        let folder = TempDir::new().unwrap();
        let loopback = Loopback::claim();
        let address = loopback.next_address();
        let mut command = Command::new("/usr/sbin/nats-server");
        command.args(["--addr", &address.ip().to_string(), "--port", &address.port().to_string()]);
        let server = Tool::spawn(command.args(["--jetstream", "--store_dir"]).arg(folder.path()));
        eventually("NATS listens", async || TcpStream::connect(address).await.is_ok()).await;

        let mut client = Command::new(env!("CARGO"))
            .args(["run", "--locked", "--profile", "bench", "--manifest-path"])
            .arg(source("benches/nats-client/Cargo.toml"))
            .args(["--", &address.to_string(), &count.to_string(), &window.to_string()])
            .args([retention.as_secs().to_string(), BODY.len().to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let answers = BufReader::new(client.stdout.take().unwrap());
        let mut nats = Self { client, answers, _server: server, _folder: folder, _loopback: loopback };
        assert_eq!(nats.answer(), "ready");
        nats
    }

    /// Deliveries a second.
    pub fn fan_out(&mut self, messages: usize, at_once: usize) -> f64 {
        writeln!(self.client.stdin.as_mut().unwrap(), "{messages} {at_once}").unwrap();
        self.answer().parse().expect("the NATS client prints a rate")
    }

    fn answer(&mut self) -> String {
        let mut line = String::new();
        block_in_place(|| self.answers.read_line(&mut line)).unwrap();
        line.trim().to_owned()
    }
}

impl Drop for Nats {
    fn drop(&mut self) {
        let _ = self.client.kill();
        let _ = self.client.wait();
    }
}
