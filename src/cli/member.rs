//! `publish`, `subscribe` and `unsubscribe`.

use std::{
    fs::File,
    io::{self, Read},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use http::{HeaderMap, HeaderName, HeaderValue, Method, header::CONTENT_TYPE};
use serde_json::{Value, json};

use super::{connection::Connection, terminal::say};
use crate::{
    api, client,
    model::{Interval, Mode, printable_json},
    protocol::xroad::{ClientId, ServiceId, header},
};

#[derive(Args)]
#[command(after_long_help = "Example:
  messageroom publish birth.json --content-type application/json --event-type birth.registered \\
    --url https://127.0.0.1:8740 --client DEV/GOV/1001/births \\
    --tls-certificate registry.crt --tls-key registry.key --server-certificate tls.crt")]
pub struct Publish {
    /// The message; standard input if left out or `-`
    file: Option<PathBuf>,
    /// The room, when publishing as a guest; otherwise the room is --client
    #[arg(long, value_name = "ID", value_parser = ClientId::from_typed)]
    room: Option<ClientId>,
    /// The message's media type
    #[arg(long, value_name = "TYPE", default_value = "application/octet-stream")]
    content_type: HeaderValue,
    /// The event type, by which subscribers filter
    #[arg(long, value_name = "NAME")]
    event_type: Option<HeaderValue>,
    /// What the message is about
    #[arg(long)]
    key: Option<HeaderValue>,
    /// Makes it safe to run the command again: a repeat stores nothing
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<HeaderValue>,
    /// Another header; may be repeated
    #[arg(long, short = 'H', value_name = "NAME: VALUE", value_parser = parse_header)]
    header: Vec<(HeaderName, HeaderValue)>,
    #[command(flatten)]
    connection: Connection,
}

fn parse_header(text: &str) -> Result<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':').context("write it as NAME: VALUE")?;
    Ok((name.trim().parse()?, value.trim().parse()?))
}

impl Publish {
    pub async fn run(self) -> Result<()> {
        let client = self.connection.open()?;
        let input: Box<dyn Read> = match self.file.filter(|file| file.as_os_str() != "-") {
            Some(file) => Box::new(File::open(&file).with_context(|| format!("cannot read {}", file.display()))?),
            None => Box::new(io::stdin()),
        };
        let mut body = Vec::new();
        input.take(u64::from(api::BODY_BYTES_MAX) + 1).read_to_end(&mut body).context("cannot read the message")?;
        ensure!(body.len() <= api::BODY_BYTES_MAX as usize, "the message is larger than any room takes");

        let mut headers = HeaderMap::from_iter(self.header);
        headers.entry(CONTENT_TYPE).or_insert(self.content_type);
        let named = [
            (header::EVENT_TYPE, self.event_type),
            (header::KEY, self.key),
            (header::IDEMPOTENCY_KEY, self.idempotency_key),
        ];
        headers.extend(named.into_iter().filter_map(|(name, value)| Some((name, value?))));
        let path = self.room.map_or("/publish".into(), |room| format!("/r1/{room}/room/messages"));
        print(&client::json(&client.send(Method::POST, &path, headers, body.into()).await?)?)
    }
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Target {
    /// The service of yours that takes deliveries: its code, or its whole id
    #[arg(long)]
    service: Option<String>,
    /// A name of your choice, for a subscription that only pulls
    #[arg(long)]
    name: Option<String>,
}

impl Target {
    fn body(&self, client: &ClientId) -> Result<Value> {
        let Some(service) = &self.service else { return Ok(json!({ "name": self.name })) };
        let id = if service.contains('/') { service.clone() } else { format!("{client}/{service}") };
        Ok(
            json!({ "x-road-service": ServiceId::from_typed(&id).with_context(|| format!("{id} is not a service id"))? }),
        )
    }
}

#[derive(Args)]
#[command(after_long_help = "Example:
  messageroom subscribe --room DEV/GOV/1001/births --service inbox --batch 100 \\
    --url http://127.0.0.1:8080 --client DEV/COM/2002/benefits")]
pub struct Subscribe {
    /// The room
    #[arg(long, value_name = "ID", value_parser = ClientId::from_typed)]
    room: ClientId,
    #[command(flatten)]
    target: Target,
    /// How messages come: push with --service and pull with --name, unless set
    #[arg(long)]
    mode: Option<Mode>,
    /// The first message: now, earliest, a sequence number or an RFC 3339 time
    #[arg(long, default_value = "now")]
    from: String,
    /// Take only this event type; may be repeated
    #[arg(long, value_name = "NAME")]
    event_type: Vec<String>,
    /// Send up to this many messages in one call
    #[arg(long, value_name = "N")]
    batch: Option<u32>,
    /// Make at most this many calls a second
    #[arg(long, value_name = "N")]
    rate: Option<f64>,
    /// The first wait after a failure, such as 10s
    #[arg(long, value_name = "TIME")]
    first_retry: Option<Interval>,
    /// The longest wait after a failure
    #[arg(long, value_name = "TIME")]
    max_retry: Option<Interval>,
    /// Make a dead letter of a message that has failed for this long
    #[arg(long, value_name = "TIME")]
    give_up_after: Option<Interval>,
    /// Be sent a tombstone in place of a withdrawn message
    #[arg(long)]
    tombstones: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Subscribe {
    pub async fn run(self) -> Result<()> {
        let mut body = self.target.body(&self.connection.client)?;
        let retry = [self.first_retry, self.max_retry, self.give_up_after];
        // Only what was asked for is sent, so that a plain repeat matches any existing options.
        for (name, value) in [
            ("from", start_at(&self.from)),
            ("mode", json!(self.mode)),
            ("event_types", json!(Some(&self.event_type).filter(|types| !types.is_empty()))),
            ("batch", json!(self.batch)),
            ("rate", json!(self.rate)),
            (
                "retry",
                json!(
                    (retry != [None; 3])
                        .then(|| json!({ "first": retry[0], "max": retry[1], "give_up_after": retry[2] }))
                ),
            ),
            ("tombstones", json!(self.tombstones.then_some(true))),
        ] {
            if !value.is_null() {
                body[name] = value;
            }
        }
        print(&self.connection.open()?.post(&format!("/r1/{}/subscribe", self.room), &body).await?)
    }
}

#[derive(Args)]
pub struct Unsubscribe {
    /// The room
    #[arg(long, value_name = "ID", value_parser = ClientId::from_typed)]
    room: ClientId,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    connection: Connection,
}

impl Unsubscribe {
    pub async fn run(self) -> Result<()> {
        let body = self.target.body(&self.connection.client)?;
        print(&self.connection.open()?.post(&format!("/r1/{}/unsubscribe", self.room), &body).await?)
    }
}

/// `--from` as the server takes it: a sequence is a number, and anything else is text for it to judge.
pub fn start_at(from: &str) -> Value {
    from.parse::<u64>().map_or_else(|_| from.into(), Value::from)
}

fn print(answer: &Value) -> Result<()> {
    say!("{}", printable_json(answer))
}
