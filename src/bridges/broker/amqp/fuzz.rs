//! The fuzz target for AMQP.

use bytes::BytesMut;
use fe2o3_amqp::types::{
    messaging::{Body, message::DecodeIntoMessage},
    primitives::Value,
};
use serde_amqp::read::SliceReader;
use tokio_util::codec::Decoder;

use super::{message::decode, screen::Screen, values::make_safe};

/// A broker's frames, or the sections of one message. What the screen passes must be safe to decode.
pub fn amqp(bytes: &[u8]) -> Option<()> {
    let mut screen = Screen::default();
    let mut buffer = BytesMut::from(bytes);
    while let Ok(Some(_)) = screen.decode(&mut buffer) {}

    let mut sections = bytes.to_vec();
    make_safe(&mut sections);
    let sections = SliceReader::new(&sections);
    decode(Body::<Value>::decode_message_from_reader(sections).ok()?, &"DEV/GOV/1001/births".parse().ok()?);
    Some(())
}
