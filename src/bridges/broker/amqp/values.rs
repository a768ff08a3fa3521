//! Encoded values (AMQP 1.0, part 1, section 1.2), kept to those that serde_amqp decodes safely.

const DEPTH_MAX: u8 = 32;
/// A value of one byte takes dozens once it is decoded.
const VALUES_MAX: usize = 10_000;
/// No type has this code, so a message that starts with it is one that cannot be read.
const NO_TYPE: u8 = 0xff;
/// An array's code is this much above that of bytes with a size as wide.
const ARRAY_OVER_BINARY: u8 = 0x40;

/// Leaves a message's sections either safe to decode or certain to be refused.
pub fn make_safe(sections: &mut [u8]) {
    mask_annotated_arrays(sections);
    let mut walk = Walk(VALUES_MAX);
    if !std::iter::successors(Some(&*sections), |rest| walk.value(rest, DEPTH_MAX)).any(<[u8]>::is_empty) {
        sections[0] = NO_TYPE;
    }
}

/// What follows the first value, if that value is safe to decode.
pub fn after_value(bytes: &[u8]) -> Option<&[u8]> {
    Walk(VALUES_MAX).value(bytes, DEPTH_MAX)
}

/// Relabels arrays as bytes in the annotations and the footer, where we read only plain values.
/// RabbitMQ puts an array of maps there, which would otherwise cost us the message.
fn mask_annotated_arrays(sections: &mut [u8]) -> Option<()> {
    let mut at = 0;
    let mut is_annotation = false;
    loop {
        let (code, rest) = sections.get(at..)?.split_first()?;
        if let (0, [0x53, section @ 0x70..=0x78, ..]) = (code, rest) {
            is_annotation = matches!(section, 0x71 | 0x72 | 0x78);
        }
        let layout = if *code == 0 { Layout::Fixed(0) } else { Layout::of(*code)? };
        let skipped = match layout {
            Layout::Fixed(size) => size,
            Layout::Compound(width) => 2 * width,
            Layout::Variable(width) | Layout::Array(width) => width + number(rest, width)?.0,
        };
        if is_annotation && matches!(layout, Layout::Array(_)) {
            sections[at] -= ARRAY_OVER_BINARY;
        }
        at += 1 + skipped;
    }
}

/// With the value's size, or else the width of the numbers that give its size and count.
#[derive(Clone, Copy)]
enum Layout {
    Fixed(usize),
    Variable(usize),
    Compound(usize),
    Array(usize),
}

impl Layout {
    fn of(code: u8) -> Option<Self> {
        let width = if code & 0x10 == 0 { 1 } else { 4 };
        match code >> 4 {
            0x4 => Some(Self::Fixed(0)),
            class @ 0x5..=0x9 => Some(Self::Fixed(1 << (class - 5))),
            0xa | 0xb => Some(Self::Variable(width)),
            0xc | 0xd => Some(Self::Compound(width)),
            0xe | 0xf => Some(Self::Array(width)),
            _ => None,
        }
    }
}

/// Passes over values, and no more of them than this.
struct Walk(usize);

impl Walk {
    /// Returns what follows the value.
    fn value<'a>(&mut self, bytes: &'a [u8], depth: u8) -> Option<&'a [u8]> {
        match (bytes.split_first()?, depth.checked_sub(1)?) {
            ((0, described), depth) => self.value(described, depth).and_then(|rest| self.value(rest, depth)),
            ((code, rest), depth) => self.data(*code, rest, depth),
        }
    }

    fn data<'a>(&mut self, code: u8, bytes: &'a [u8], depth: u8) -> Option<&'a [u8]> {
        self.0 = self.0.checked_sub(1)?;
        let layout = Layout::of(code)?;
        let width = match layout {
            Layout::Fixed(size) => return bytes.get(size..),
            Layout::Variable(width) | Layout::Compound(width) | Layout::Array(width) => width,
        };
        let (size, rest) = number(bytes, width)?;
        let (inside, rest) = rest.split_at_checked(size)?;
        let left = match (layout, number(inside, width)) {
            (Layout::Variable(_), _) => return Some(rest),
            // The decoder counts a map down in twos.
            (Layout::Compound(_), Some((count, items))) if code & 1 == 0 || count % 2 == 0 => {
                (0..count).try_fold(items, |items, _| self.value(items, depth))
            }
            (Layout::Array(_), Some((count, elements))) => self.elements(count, elements),
            _ => None,
        };
        // A decoder that goes by the count must end where one that goes by the size does.
        left?.is_empty().then_some(rest)
    }

    /// The decoder loses its place in an array of anything but plain values, and after an empty one's constructor.
    fn elements<'a>(&mut self, count: usize, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let Some((code, elements)) = bytes.split_first() else { return (count == 0).then_some(bytes) };
        let (Layout::Fixed(_) | Layout::Variable(_)) = Layout::of(*code)? else { return None };
        if count == 0 {
            self.0 = 0;
        }
        (0..count).try_fold(elements, |elements, _| self.data(*code, elements, 0))
    }
}

pub fn number(bytes: &[u8], width: usize) -> Option<(usize, &[u8])> {
    let (number, rest) = bytes.split_at_checked(width)?;
    Some((number.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    const DATA: &[u8] = &[0, 0x53, 0x75, 0xa0, 2, 0xe0, 0];
    const ARRAY_OF_MAPS: &[u8] = &[0xe0, 6, 1, 0xc1, 3, 2, 0x41, 0x42];

    fn safe(sections: &[u8]) -> Vec<u8> {
        let mut sections = sections.to_vec();
        make_safe(&mut sections);
        sections
    }

    fn lists(depth: u8) -> Vec<u8> {
        (0..depth).fold(vec![0x40], |inner, _| [&[0xc0, inner.len() as u8 + 1, 1], &inner[..]].concat())
    }

    fn nulls(count: u32) -> Vec<u8> {
        [&[0xf0, 0, 0, 0, 5], &count.to_be_bytes()[..], &[0x40]].concat()
    }

    #[test]
    fn a_modest_message_is_left_as_it_came() {
        for sections in [Vec::new(), lists(20), nulls(1000), DATA.repeat(3)] {
            assert_eq!(safe(&sections), sections);
        }
    }

    #[test]
    fn a_message_is_spoilt_if_it_would_exhaust_or_mislead_the_decoder() {
        let cases = [
            ("deep lists", lists(40)),
            ("deep descriptors", vec![0; 100_000]),
            ("too many values", nulls(u32::MAX)),
            ("a list longer than its size", vec![0xc0, 2, 2, 0x40, 0x40]),
            ("a key without a value", vec![0xc1, 2, 1, 0x41]),
            ("an array of maps", ARRAY_OF_MAPS.to_vec()),
            ("a value after an empty array", [&nulls(0), DATA].concat()),
            ("cut short", DATA[..6].to_vec()),
        ];
        for (case, sections) in cases {
            assert_eq!(safe(&[DATA, &sections].concat())[0], NO_TYPE, "{case}");
        }
    }

    #[test]
    fn an_array_in_an_annotation_becomes_bytes_and_the_body_stays() {
        let message = |code| [&[0, 0x53, 0x72, 0xc1, 12, 2, 0xa3, 1, b'x', code], &ARRAY_OF_MAPS[1..], DATA].concat();
        assert_eq!(safe(&message(0xe0)), message(0xa0));
    }
}
