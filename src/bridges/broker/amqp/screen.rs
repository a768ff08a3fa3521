//! What a broker sends, screened before fe2o3-amqp decodes it. That decoder recurses without a bound,
//! so any producer could otherwise exhaust our stack with a message's annotations.

use std::{io, ops::Range, sync::Arc};

use bytes::{Buf, Bytes, BytesMut};
use fe2o3_amqp::types::performatives::Performative;
use tokio::io::{AsyncRead, AsyncWrite, Join, ReadHalf, WriteHalf};
use tokio_util::{
    codec::{Decoder, FramedRead},
    io::StreamReader,
};

use super::{
    FRAME_BYTES_MAX,
    heard::Heard,
    values::{after_value, make_safe, number},
};
use crate::bridges::broker::wire::MESSAGE_BYTES_MAX;

/// It keeps the client from taking a long message for silence.
const HEARTBEAT: Bytes = Bytes::from_static(&[0, 0, 0, 8, 2, 0, 0, 0]);

type Screened<S> = Join<StreamReader<FramedRead<ReadHalf<S>, Screen>, Bytes>, WriteHalf<S>>;

pub fn screened<S: AsyncRead + AsyncWrite>(stream: S, heard: Arc<Heard>) -> Screened<S> {
    let (reader, writer) = tokio::io::split(stream);
    tokio::io::join(StreamReader::new(FramedRead::new(reader, Screen { heard, ..Screen::default() })), writer)
}

/// Holds a message's frames back until all of it has come.
#[derive(Debug, Default)]
pub struct Screen {
    heard: Arc<Heard>,
    withheld: usize,
    /// The link that it is coming on, and where its parts are among the frames.
    message: Option<(u32, Vec<Range<usize>>)>,
}

impl Decoder for Screen {
    type Item = Bytes;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Bytes>> {
        let Some((size, _)) = number(&buffer[self.withheld..], 4) else { return Ok(None) };
        let is_greeting = self.withheld == 0 && buffer.starts_with(b"AMQP");
        let size = if is_greeting { 8 } else { size };
        if !(8..=FRAME_BYTES_MAX as usize).contains(&size) || self.withheld > MESSAGE_BYTES_MAX + (1 << 20) {
            return Err(io::Error::other("a frame or a message is too large, or this is not AMQP 1.0"));
        }
        let Some(frame) = buffer.get(self.withheld..self.withheld + size) else { return Ok(None) };
        self.withheld += size;
        let is_whole = is_greeting || self.note(frame).ok_or_else(|| io::Error::other("a frame is malformed"))?;
        if !is_whole {
            return Ok(Some(HEARTBEAT));
        }
        if let Some((_, parts)) = self.message.take() {
            let mut sections = parts.iter().map(|part| &buffer[part.clone()]).collect::<Vec<_>>().concat();
            make_safe(&mut sections);
            let mut sections = &sections[..];
            parts.into_iter().for_each(|part| sections.copy_to_slice(&mut buffer[part]));
        }
        Ok(Some(buffer.split_to(std::mem::take(&mut self.withheld)).freeze()))
    }
}

impl Screen {
    /// Takes in the frame that ends at `withheld`. Returns whether no message is left unfinished.
    fn note(&mut self, frame: &[u8]) -> Option<bool> {
        let body = frame.get(usize::from(frame[4]) * 4..).filter(|_| frame[4] >= 2)?;
        let payload = if body.is_empty() { body } else { after_value(body)? };
        let transfer = match serde_amqp::from_slice(&body[..body.len() - payload.len()]) {
            Ok(Performative::Transfer(transfer)) => transfer,
            // The decoder might read on into it, and only a message's sections are screened.
            _ if !payload.is_empty() => return None,
            other => {
                other.into_iter().for_each(|performative| self.heard.note(performative));
                return Some(self.message.is_none());
            }
        };
        let (link, parts) = self.message.get_or_insert((transfer.handle.0, Vec::new()));
        parts.extend((!payload.is_empty()).then_some(self.withheld - payload.len()..self.withheld));
        // Only one link ever has credit.
        (*link == transfer.handle.0).then_some(transfer.aborted || !transfer.more)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A transfer on link 0.
    fn frame(payload: &[u8], more: bool) -> Vec<u8> {
        let transfer = [0, 0x53, 0x14, 0xc0, 7, 6, 0x43, 0x40, 0x40, 0x40, 0x40, if more { 0x41 } else { 0x42 }];
        [&(20 + payload.len() as u32).to_be_bytes(), &[2, 0, 0, 0][..], &transfer, payload].concat()
    }

    /// Whether the message is passed on as it came, when it comes in frames of 100 bytes.
    fn passes(message: &[u8]) -> bool {
        let frames: Vec<_> = message.chunks(100).map(|part| frame(part, true)).chain([frame(&[], false)]).collect();
        let mut buffer = BytesMut::from(&frames.concat()[..]);
        let mut screen = Screen::default();
        let passed = std::iter::from_fn(|| screen.decode(&mut buffer).unwrap()).find(|bytes| *bytes != HEARTBEAT);
        passed.unwrap() == frames.concat()
    }

    #[test]
    fn only_a_transfer_may_have_bytes_after_its_first_value() {
        let endless_list = [0, 0x53, 0x70, 0xd0, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff];
        for first in [&[0x53, 0x16][..], &[0, 0x53, 0x18, 0x45]] {
            let size = 8 + first.len() + endless_list.len();
            let frame = [&[0, 0, 0, size as u8, 2, 0, 0, 0], first, &endless_list].concat();
            Screen::default().decode(&mut BytesMut::from(&frame[..])).unwrap_err();
        }
    }

    #[test]
    fn a_message_is_judged_whole_across_its_frames() {
        let data = [&[0, 0x53, 0x75, 0xb0, 0, 0, 1, 0], &[0; 256][..]].concat();
        assert!(passes(&data.repeat(3)));
        assert!(!passes(&[&data[..], &data[..200]].concat()));
    }
}
