//! What a broker sends, screened before fe2o3-amqp decodes it. That decoder recurses without a bound,
//! so any producer could otherwise exhaust our stack with a message's annotations.

use std::{io, ops::Range};

use bytes::{Bytes, BytesMut};
use fe2o3_amqp::types::performatives::Performative;
use tokio::io::{AsyncRead, AsyncWrite, Join, ReadHalf, WriteHalf};
use tokio_util::{
    codec::{Decoder, FramedRead},
    io::StreamReader,
};

use super::FRAME_BYTES_MAX;
use crate::bridge::broker::wire::MESSAGE_BYTES_MAX;

const DEPTH_MAX: u8 = 32;
/// A value of one byte takes dozens once it is decoded.
const VALUES_MAX: usize = 10_000;
/// No type has this code, so a message that starts with it is one that cannot be read.
const NO_TYPE: u8 = 0xff;
/// It keeps the client from taking a long message for silence.
const HEARTBEAT: Bytes = Bytes::from_static(&[0, 0, 0, 8, 2, 0, 0, 0]);

type Screened<S> = Join<StreamReader<FramedRead<ReadHalf<S>, Screen>, Bytes>, WriteHalf<S>>;

pub fn screened<S: AsyncRead + AsyncWrite>(stream: S) -> Screened<S> {
    let (reader, writer) = tokio::io::split(stream);
    tokio::io::join(StreamReader::new(FramedRead::new(reader, Screen::default())), writer)
}

/// Holds a message's frames back until all of it has come.
#[derive(Debug, Default)]
pub struct Screen {
    held: usize,
    /// The link that it is coming on, and where its parts are among the frames.
    message: Option<(u32, Vec<Range<usize>>)>,
}

impl Decoder for Screen {
    type Item = Bytes;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Bytes>> {
        let Some((size, _)) = number(&buffer[self.held..], 4) else { return Ok(None) };
        let is_greeting = self.held == 0 && buffer.starts_with(b"AMQP");
        let size = if is_greeting { 8 } else { size };
        if !(8..=FRAME_BYTES_MAX as usize).contains(&size) || self.held > MESSAGE_BYTES_MAX + (1 << 20) {
            return Err(io::Error::other("a frame or a message is too large, or this is not AMQP 1.0"));
        }
        let Some(frame) = buffer.get(self.held..self.held + size) else { return Ok(None) };
        self.held += size;
        let is_whole = is_greeting || self.note(frame).ok_or_else(|| io::Error::other("a frame is malformed"))?;
        if !is_whole {
            return Ok(Some(HEARTBEAT));
        }
        if let Some((_, parts)) = self.message.take()
            && let Some(first) = parts.first()
            && !is_modest(&parts.iter().map(|part| &buffer[part.clone()]).collect::<Vec<_>>().concat())
        {
            buffer[first.start] = NO_TYPE;
        }
        Ok(Some(buffer.split_to(std::mem::take(&mut self.held)).freeze()))
    }
}

impl Screen {
    /// Takes in the frame that ends at `held`. Returns whether no message is left unfinished.
    fn note(&mut self, frame: &[u8]) -> Option<bool> {
        let body = frame.get(usize::from(frame[4]) * 4..).filter(|_| frame[4] >= 2)?;
        let payload = if body.is_empty() { body } else { Walk(VALUES_MAX).value(body, DEPTH_MAX)? };
        let Ok(Performative::Transfer(transfer)) = serde_amqp::from_slice(body) else {
            return Some(self.message.is_none());
        };
        let (link, parts) = self.message.get_or_insert((transfer.handle.0, Vec::new()));
        parts.extend((!payload.is_empty()).then_some(self.held - payload.len()..self.held));
        // Only one link ever has credit.
        (*link == transfer.handle.0).then_some(transfer.aborted || !transfer.more)
    }
}

pub fn is_modest(sections: &[u8]) -> bool {
    let mut walk = Walk(VALUES_MAX);
    std::iter::successors(Some(sections), |rest| walk.value(rest, DEPTH_MAX)).any(<[u8]>::is_empty)
}

/// Passes over encoded values (AMQP 1.0, part 1, section 1.2), and no more of them than this.
struct Walk(usize);

impl Walk {
    /// Returns what follows the value.
    fn value<'a>(&mut self, bytes: &'a [u8], depth: u8) -> Option<&'a [u8]> {
        let (code, depth, rest) = self.constructor(bytes, depth)?;
        self.data(code, rest, depth)
    }

    fn constructor<'a>(&mut self, bytes: &'a [u8], depth: u8) -> Option<(u8, u8, &'a [u8])> {
        match (bytes.split_first()?, depth.checked_sub(1)?) {
            ((0, described), depth) => self.value(described, depth).and_then(|rest| self.constructor(rest, depth)),
            ((code, rest), depth) => Some((*code, depth, rest)),
        }
    }

    fn data<'a>(&mut self, code: u8, bytes: &'a [u8], depth: u8) -> Option<&'a [u8]> {
        self.0 = self.0.checked_sub(1)?;
        let width = match code >> 4 {
            0x4 => return Some(bytes),
            class @ 0x5..=0x9 => return bytes.get(1 << (class - 5)..),
            0xa | 0xc | 0xe => 1,
            0xb | 0xd | 0xf => 4,
            _ => return None,
        };
        let (size, rest) = number(bytes, width)?;
        let (inside, rest) = rest.split_at_checked(size)?;
        if code < 0xc0 {
            return Some(rest);
        }
        let (count, inside) = number(inside, width)?;
        let left = if code < 0xe0 || inside.is_empty() {
            (0..count).try_fold(inside, |inside, _| self.value(inside, depth))
        } else {
            let (code, depth, elements) = self.constructor(inside, depth)?;
            (0..count).try_fold(elements, |elements, _| self.data(code, elements, depth))
        };
        // A decoder that goes by the count must end where one that goes by the size does.
        left?.is_empty().then_some(rest)
    }
}

fn number(bytes: &[u8], width: usize) -> Option<(usize, &[u8])> {
    let (number, rest) = bytes.split_at_checked(width)?;
    Some((number.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)), rest))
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
        let (mut buffer, mut screen) = (BytesMut::from(&frames.concat()[..]), Screen::default());
        let passed = std::iter::from_fn(|| screen.decode(&mut buffer).unwrap()).find(|bytes| *bytes != HEARTBEAT);
        passed.unwrap() == frames.concat()
    }

    #[test]
    fn a_message_is_spoilt_only_if_it_is_too_deep_has_too_many_values_or_lies_about_a_size() {
        let lists =
            |depth| (0..depth).fold(vec![0x40], |inner, _| [&[0xc0, inner.len() as u8 + 1, 1], &inner[..]].concat());
        let nulls = |count: u32| [&[0xf0, 0, 0, 0, 5], &count.to_be_bytes()[..], &[0x40]].concat();
        let data = [&[0, 0x53, 0x75, 0xb0, 0, 0, 1, 0], &[0; 256][..]].concat();
        assert!([lists(20), nulls(1000), data.clone(), data.repeat(3)].iter().all(|message| passes(message)));
        let (descriptors, short_list) = (vec![0; 100_000], vec![0xc0, 2, 2, 0x40, 0x40]);
        for message in [lists(40), nulls(u32::MAX), descriptors, short_list, data[..200].to_vec()] {
            assert!(!passes(&[&data[..], &message].concat()));
        }
    }
}
