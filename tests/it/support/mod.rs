//! The harness. It knows the product only as a binary, so benchmarks can include it by path.

// Each crate that includes the harness uses a different part of it.
#![allow(dead_code, unused_imports)]

pub mod authority;
pub mod bridge;
pub mod brokers;
pub mod capture;
pub mod database;
pub mod events;
pub mod gateway;
pub mod grant_model;
pub mod http;
pub mod listener;
pub mod loopback;
pub mod member;
pub mod old_log;
pub mod owner;
pub mod partition;
pub mod pki;
pub mod postgres;
pub mod scenario;
pub mod seeds;
pub mod server;
pub mod site;
pub mod stream;
pub mod subscriber;
pub mod tls;
pub mod tool;
pub mod wait;
pub mod wire;
pub mod world;

pub use self::authority::{Behaviour, TimeAuthority};
pub use self::events::event_about;
pub use self::gateway::{Fault, Gateway, Service, Spelling};
pub use self::http::{Answer, Client, Request};
pub use self::loopback::{Loopback, raise_file_limit};
pub use self::member::Member;
pub use self::pki::{Identity, Kind};
pub use self::scenario::{BENEFITS, Subscription, TAX, column, entries, sequences, text};
pub use self::seeds::seeds;
pub use self::server::{Server, Signal};
pub use self::site::Site;
pub use self::stream::Stream;
pub use self::subscriber::{Received, Reply, Subscriber};
pub use self::tls::Pins;
pub use self::wait::{DEADLINE, LONG_DEADLINE, eventually, eventually_within, within};
pub use self::world::{DEATHS, OWNER, ROOM, World};
