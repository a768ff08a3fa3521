//! The fuzz target for AMQP.

use bytes::BytesMut;
use fe2o3_amqp::types::{
    messaging::{Body, message::DecodeIntoMessage},
    performatives::Performative,
    primitives::Value,
};
use serde_amqp::read::SliceReader;
use tokio_util::codec::Decoder;

use super::{
    message::decode,
    screen::Screen,
    values::{make_safe, number},
};

/// A broker's frames, or the sections of one message. What the screen passes must be safe to decode.
pub fn amqp(bytes: &[u8]) -> Option<()> {
    let mut screen = Screen::default();
    let mut buffer = BytesMut::from(bytes);
    while let Ok(Some(frames)) = screen.decode(&mut buffer) {
        // As the client does, which reads a performative from the whole of a frame's body.
        let frame = number(&frames, 4).and_then(|(size, _)| frames.get(..size));
        if let Some(body) = frame.and_then(|frame| frame.get(usize::from(frame[4]) * 4..)) {
            serde_amqp::from_slice::<Performative>(body).ok();
        }
    }

    let mut sections = bytes.to_vec();
    make_safe(&mut sections);
    let sections = SliceReader::new(&sections);
    decode(Body::<Value>::decode_message_from_reader(sections).ok()?, &"DEV/GOV/1001/births".parse().ok()?);
    Some(())
}
