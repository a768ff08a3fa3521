//! Bridges. Those to brokers need the cargo features, and real brokers.

#[cfg(feature = "amqp")]
mod amqp;
#[cfg(all(feature = "kafka", feature = "amqp"))]
mod chain;
mod config;
#[cfg(all(feature = "kafka", feature = "amqp"))]
mod crashes;
#[cfg(feature = "kafka")]
mod kafka;
mod local;
#[cfg(feature = "kafka")]
mod outages;
