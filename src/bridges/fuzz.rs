//! The fuzz targets for what brokers and their producers send.

use std::time::Duration;

use bytes::Bytes;

#[cfg(feature = "amqp")]
pub use super::broker::fuzz_amqp as amqp;
use super::{Aggregate, Format, Split, shape::json};
use crate::model::{Draft, Envelope};

/// A line with a JSON pointer, then a body to split both ways. The parts are then aggregated again.
pub fn transform(bytes: &[u8]) -> Option<()> {
    let (pointer, body) = bytes.split_at(bytes.iter().position(|byte| *byte == b'\n')?);
    let envelope = Envelope::new("DEV/GOV/1001/births".parse().ok()?);
    let whole = Draft { envelope, body: Bytes::copy_from_slice(&body[1..]), idempotency_key: None };
    for line in Split::Lines.apply(&whole).iter().flatten() {
        assert!(!line.body.is_empty() && !line.body.contains(&b'\n'));
    }

    let parts = Split::Array(str::from_utf8(pointer).ok()?.into()).apply(&whole).ok()?;
    let members: Vec<_> =
        parts.iter().map(|part| (&part.envelope, Aggregate::element(part).expect("a part is JSON"))).collect();
    let join = |format| {
        let aggregate =
            Aggregate { format, count: usize::MAX, size: usize::MAX, wait: Duration::ZERO, keeps_types_apart: false };
        aggregate.join(&members, &whole.envelope.publisher)
    };
    let again = Split::Array(String::new()).apply(&join(Format::JsonArray)).expect("an aggregate splits");
    assert!(again.iter().map(|part| &part.body).eq(parts.iter().map(|part| &part.body)));
    let lines = Split::Lines.apply(&join(Format::JsonLines)).expect("an aggregate splits");
    assert!(lines.len() == parts.len() && lines.iter().all(|line| json(&line.body).is_ok()));
    Some(())
}
