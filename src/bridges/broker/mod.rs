//! Kafka and AMQP 1.0. Their settings are in every build, so that `check` can say what a build lacks.

#[cfg(not(all(feature = "kafka", feature = "amqp")))]
mod absent;
#[cfg(feature = "amqp")]
mod amqp;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(any(feature = "kafka", feature = "amqp"))]
mod wire;

use std::fmt;

#[cfg(all(feature = "amqp", any(test, fuzzing)))]
pub use amqp::fuzz::amqp as fuzz_amqp;

use super::{Bridge, Mode, Start, outward::Outward, source::Source};
use crate::{
    delivery::Sink,
    protocol::{Digest, xroad::ClientId},
};

/// It holds secrets, so it has no `Debug`.
#[derive(Clone, PartialEq, Eq)]
pub struct Broker {
    pub protocol: Protocol,
    /// The topic or the address.
    pub name: String,
    pub addresses: Vec<Address>,
    pub tls: Option<Tls>,
    pub login: Option<Login>,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Protocol {
    Kafka { start: Start, group: Option<String> },
    Amqp { virtual_host: Option<String> },
}

#[derive(Clone, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

/// All in PEM, which both clients read.
#[derive(Clone, PartialEq, Eq)]
pub struct Tls {
    pub authorities: String,
    /// Our certificates and key.
    pub identity: Option<(String, String)>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Login {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    Scram256,
    Scram512,
}

/// A broker as one bridge sees it.
#[derive(Clone)]
#[cfg_attr(not(all(feature = "kafka", feature = "amqp")), allow(dead_code))]
struct Link {
    broker: Broker,
    bridge: String,
    mode: Mode,
    room: ClientId,
    place: String,
    /// It only serves `check`.
    is_check: bool,
}

impl Protocol {
    pub fn is_built_in(&self) -> bool {
        let has_kafka = cfg!(feature = "kafka");
        let has_amqp = cfg!(feature = "amqp");
        if matches!(self, Self::Kafka { .. }) { has_kafka } else { has_amqp }
    }
}

impl Broker {
    pub(super) fn source(&self, bridge: &Bridge, room: &ClientId) -> Box<dyn Source> {
        let link = self.link(bridge, room);
        match &self.protocol {
            #[cfg(feature = "kafka")]
            Protocol::Kafka { start, group } => Box::new(kafka::Topic::new(link, *start, group.clone())),
            #[cfg(feature = "amqp")]
            Protocol::Amqp { .. } => Box::new(amqp::Queue::new(link, bridge)),
            #[cfg(not(all(feature = "kafka", feature = "amqp")))]
            _ => Box::new(absent::Absent(link)),
        }
    }

    pub(super) fn sink(&self, bridge: &Bridge, room: &ClientId) -> Outward {
        let link = self.link(bridge, room);
        let place = link.place.clone();
        Outward::new(self.producer(link), place, bridge.mode)
    }

    fn producer(&self, link: Link) -> Box<dyn Sink> {
        match self.protocol {
            #[cfg(feature = "kafka")]
            Protocol::Kafka { .. } => Box::new(kafka::Producer::new(link)),
            #[cfg(feature = "amqp")]
            Protocol::Amqp { .. } => Box::new(amqp::Producer::new(link)),
            #[cfg(not(all(feature = "kafka", feature = "amqp")))]
            _ => Box::new(absent::Absent(link)),
        }
    }

    /// Connects as the bridge would, and takes or sends nothing.
    pub async fn probe(&self, bridge: &Bridge, room: &ClientId, is_source: bool) -> Result<(), String> {
        let link = Link { is_check: true, ..self.link(bridge, room) };
        let probed = match self.protocol {
            #[cfg(feature = "amqp")]
            Protocol::Amqp { .. } if is_source => amqp::Queue::new(link, bridge).probe().await,
            _ => self.producer(link).ready().await,
        };
        probed.map_err(|unavailable| {
            format!("cannot {} {self}: {unavailable}", if is_source { "read" } else { "write to" })
        })
    }

    /// The place names the room and the brokers too, though only by a hash: two sites may well each
    /// have an `orders` at `localhost:9092`, and a message from the one must still reach the other.
    fn link(&self, bridge: &Bridge, room: &ClientId) -> Link {
        let (scheme, host) = match &self.protocol {
            Protocol::Kafka { .. } => ("kafka", None),
            Protocol::Amqp { virtual_host } => ("amqp", virtual_host.as_deref()),
        };
        let mut addresses: Vec<_> = self.addresses.iter().map(Address::to_string).collect();
        addresses.sort();
        let whole = [room.as_str(), &addresses.join(","), host.unwrap_or_default(), &self.name].join("\n");
        let place = format!("{scheme}:{}", hex::encode(&Digest::of(whole.as_bytes()).as_bytes()[..8]));
        Link {
            broker: self.clone(),
            bridge: bridge.name.clone(),
            mode: bridge.mode,
            room: room.clone(),
            place,
            is_check: false,
        }
    }
}

impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.protocol {
            Protocol::Kafka { .. } => write!(f, "Kafka topic {}", self.name),
            Protocol::Amqp { .. } => write!(f, "AMQP address {}", self.name),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
