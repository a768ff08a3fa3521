//! RabbitMQ's addresses, and its streams, which leave it to the reader to keep its place.

use fe2o3_amqp::types::{
    messaging::{Body, Source},
    primitives::Value,
};
use futures_util::{FutureExt, future::BoxFuture};
use serde_amqp::{described::Described, descriptor::Descriptor};
use tokio::time::timeout;

use super::{ANSWER_WAIT, Peer, message, unavailable};
use crate::{
    bridges::{
        broker::{Link, Protocol, wire::Seen},
        source::{Arrival, Content, Marks},
    },
    delivery::Unavailable,
};

const OFFSET_FILTER: &str = "rabbitmq:stream-offset-spec";
/// The mark of a stream that is to be read from its start.
const UNREAD: &str = "";

/// Given only a name, RabbitMQ would create a queue that its next restart empties. This form creates none.
pub fn address(link: &Link) -> String {
    let address = &link.broker.name;
    match address.strip_prefix("/queue/") {
        Some(queue) => format!("/amq/queue/{queue}"),
        None if address.starts_with('/') => address.clone(),
        None => format!("/amq/queue/{}", address.replace('/', "%2F")),
    }
}

/// A stream is read from `offset`, or else from its oldest message. Other queues ignore that.
pub fn source(link: &Link, offset: Option<i64>) -> Result<Source, Unavailable> {
    let address = address(link);
    if ["/exchange/", "/exchanges/", "/topic/"].iter().any(|prefix| address.starts_with(prefix)) {
        return Err(unavailable(
            "an exchange keeps nothing while the bridge is away; bind a queue, and read /queues/NAME",
        ));
    }
    let value = offset.map_or_else(|| Value::from("first"), |offset| Value::Ulong(offset.unsigned_abs()));
    let filter = Described { descriptor: Descriptor::Name(OFFSET_FILTER.into()), value };
    Ok(Source::builder().address(address).add_to_filter(OFFSET_FILTER, filter).build())
}

/// How far a stream has been read. For any other queue it stays empty.
pub struct Stream {
    link: Link,
    lane: String,
    last: Option<i64>,
    /// Offsets that were passed over, first and last, and are not yet explained.
    gaps: Vec<(i64, i64)>,
}

impl Stream {
    /// With a dead letter, if the stream is no longer the one that was read.
    pub async fn resume(link: &Link, marks: &Marks) -> Result<(Self, Option<Arrival>), Unavailable> {
        let host = if let Protocol::Amqp { virtual_host: Some(host) } = &link.broker.protocol { host } else { "" };
        let lane = format!("stream {host} {}", link.broker.name);
        let mut stream = Self { link: link.clone(), lane, last: None, gaps: Vec::new() };
        let Some(last) = marks.get(&stream.lane).and_then(|mark| Seen::parse(mark)) else { return Ok((stream, None)) };
        // An offset that has expired gives the oldest message, and one beyond the end gives nothing.
        if peek(link, Some(last.offset)).await?.is_some_and(|found| found == last || found.offset > last.offset) {
            stream.last = Some(last.offset);
            return Ok((stream, None));
        }
        let reason = format!(
            "the stream no longer has what was read at offset {}; it was made anew, and is read from its start",
            last.offset
        );
        let mark = Some((stream.lane.clone(), UNREAD.into()));
        Ok((stream, Some(Arrival { mark, ..Content::Lost { reason, count: 1 }.into() })))
    }

    pub fn source(&self) -> Result<Source, Unavailable> {
        source(&self.link, self.last.map(|last| last.saturating_add(1)))
    }

    pub fn has_offsets(&self) -> bool {
        self.last.is_some()
    }

    /// Gives a message of the stream its mark.
    pub fn pass(&mut self, offset: i64, arrival: &mut Arrival) {
        if let Some(last) = self.last.replace(offset).filter(|last| offset - last > 1) {
            self.gaps.push((last + 1, offset - 1));
        }
        let seen = Seen::of(offset, &[], arrival);
        arrival.origin = Some(format!("{} {} {seen}", self.link.bridge, self.lane));
        arrival.mark = Some((self.lane.clone(), seen.to_string()));
    }

    /// Finds out which of the gaps so far were losses. RabbitMQ's own bookkeeping takes offsets too, but
    /// retention removes only the oldest, so a gap is harmless if something older is still there.
    pub fn explain_gaps(&mut self) -> Option<BoxFuture<'static, Result<Vec<Arrival>, Unavailable>>> {
        if self.gaps.is_empty() {
            return None;
        }
        let gaps = std::mem::take(&mut self.gaps);
        let link = self.link.clone();
        let explain = async move {
            let oldest = peek(&link, None).await?.map_or(i64::MAX, |oldest| oldest.offset);
            let loss = |(first, last): (i64, i64)| {
                let reason = format!("RabbitMQ removed offsets {first} to {last} of the stream before they were read");
                Content::Lost { reason, count: last.abs_diff(first) + 1 }.into()
            };
            Ok(gaps.into_iter().filter(|(_, last)| *last < oldest).map(loss).collect())
        };
        Some(explain.boxed())
    }
}

/// The message that a reader from `offset` gets first, if one comes soon.
async fn peek(link: &Link, offset: Option<i64>) -> Result<Option<Seen>, Unavailable> {
    let mut peer = Peer::connect(link).await?;
    let mut receiver = peer.attach(link, source(link, offset)?).await?;
    peer.heard.answered(receiver.set_credit(1)).await?;
    let Ok(received) = timeout(ANSWER_WAIT, receiver.recv::<Body<Value>>()).await else {
        // Silence must mean that there is no message, not that there is no broker.
        return peer.heard.answered(receiver.close()).await.map(|()| None);
    };
    let taken = message::read(received, &link.room).map_err(|error| peer.heard.explain(error))?;
    Ok(match (taken.offset, &taken.arrival.content) {
        (Some(offset), _) => Some(Seen::of(offset, &[], &taken.arrival)),
        // A malformed message shows no offset. It lies after the last that did.
        (None, Content::Lost { .. }) => Some(Seen::unknown(offset.map_or(i64::MAX, |offset| offset.saturating_add(1)))),
        (None, _) => None,
    })
}
