//! Qpid Proton, an independent AMQP 1.0 client.

use std::{fs, net::SocketAddr, process::Command};

use serde_json::Value;
use tempfile::NamedTempFile;

use super::{
    super::tool::{Tool, source},
    PATIENCE,
};

/// Each is an object of a Proton message's attributes. A `body` that is a string goes as bytes, a
/// `text` as a string, and `encoded` is a whole message in hex.
pub async fn send(broker: SocketAddr, address: &str, messages: &[Value]) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, Value::from(messages).to_string()).unwrap();
    run(broker, address, &["send", file.path().to_str().unwrap()]).await;
}

pub async fn drain(broker: SocketAddr, address: &str) -> Vec<Value> {
    serde_json::from_str(&run(broker, address, &["drain"]).await).unwrap()
}

/// `amqp_client.py` lists the commands.
pub async fn run(broker: SocketAddr, address: &str, words: &[&str]) -> String {
    // Debian's package is for Debian's Python.
    let mut python = Command::new("/usr/bin/python3");
    python.arg(source("tests/it/support/brokers/amqp_client.py")).arg(broker.to_string()).arg(address).args(words);
    Tool::spawn(&mut python).finish(PATIENCE).await
}
