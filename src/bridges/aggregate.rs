//! Many messages into one.

use std::time::Duration;

use super::shape::{json, plain_body};
pub use crate::model::aggregate::Format;
use crate::{
    delivery::Portion,
    model::{Draft, Envelope, Member},
    protocol::xroad::{
        ClientId,
        header::{PART, RESTRICTION, VIA},
    },
};

/// An aggregate is closed by whichever limit it meets first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Aggregate {
    pub format: Format,
    pub count: usize,
    /// A first message is taken whatever its size.
    pub size: usize,
    /// From its first message.
    pub wait: Duration,
    /// A mixed aggregate has no type, so in a room every filter would drop it.
    pub keeps_types_apart: bool,
}

/// A message, as far as the limits care.
pub struct Waiting<'a> {
    pub envelope: &'a Envelope,
    pub size: usize,
    pub waited: Duration,
}

impl Aggregate {
    /// How many go into the first aggregate. They must have come the same way, since an aggregate has
    /// one `X-Road-Room-Via`: a mixed one would either loop, or be kept from where some of it is due.
    pub(super) fn first_group<'a>(&self, messages: impl Iterator<Item = (&'a Envelope, usize)>) -> usize {
        let mut messages = messages.take(self.count);
        let Some((first, length)) = messages.next() else { return 0 };
        let mut size = length + 2;
        let fits = |(envelope, length): &(&Envelope, usize)| {
            size += length + 1;
            size <= self.size && self.may_join(first, envelope)
        };
        1 + messages.take_while(fits).count()
    }

    fn may_join(&self, first: &Envelope, other: &Envelope) -> bool {
        !goes_alone(first)
            && !goes_alone(other)
            && first.header(&VIA) == other.header(&VIA)
            && first.view == other.view
            && (first.event_type == other.event_type || !self.keeps_types_apart)
    }

    /// How many of `waiting` make whole aggregates, or have waited long enough.
    pub(super) fn ripe(&self, waiting: &[Waiting<'_>]) -> Portion {
        let mut rest = waiting;
        while let Some(first) = rest.first() {
            let group = self.first_group(rest.iter().map(|message| (message.envelope, message.size)));
            let is_full = group == self.count || first.size + 2 >= self.size || goes_alone(first.envelope);
            let is_closed = is_full || group < rest.len();
            if !is_closed && first.waited < self.wait {
                let taken = waiting.len() - rest.len();
                return if taken == 0 { Portion::Later(self.wait - first.waited) } else { Portion::First(taken) };
            }
            rest = &rest[group..];
        }
        Portion::First(waiting.len())
    }

    /// A message's JSON, without the white space around it.
    pub(super) fn element(message: &Draft) -> Result<&str, String> {
        Ok(json(plain_body(message)?)?.get())
    }

    /// The result keeps what all its members agree on, so a grant that matches it matches each of them.
    /// Mixed publishers give way to `fallback`.
    pub(super) fn join(&self, members: &[(&Envelope, &str)], fallback: &ClientId) -> Draft {
        let mut envelope =
            members.first().map_or_else(|| Envelope::new(fallback.clone()), |(first, _)| (*first).clone());
        // These describe one message, and would be untrue of several.
        envelope.headers.retain(|name, _| !name.starts_with("ce-") && name != PART.as_str());
        envelope.original = None;
        for (member, _) in members {
            envelope.event_type.take_if(|common| member.event_type.as_ref() != Some(common));
            envelope.key.take_if(|common| member.key.as_ref() != Some(common));
            envelope.related_keys.retain(|common| member.related_keys.contains(common));
            envelope.headers.retain(|name, value| member.headers.get(name) == Some(value));
            envelope.labels.join(&member.labels);
            if member.publisher != envelope.publisher {
                envelope.publisher = fallback.clone();
            }
        }
        envelope.members = members.iter().map(|(envelope, element)| Member::of(envelope, element)).collect();
        self.format.join(envelope, members.iter().map(|(_, element)| *element))
    }
}

/// A restricted message would keep the others from ordinary readers. One from outside still has the header.
fn goes_alone(envelope: &Envelope) -> bool {
    let labels = &envelope.labels;
    !labels.restrictions.is_empty() || !labels.key_restrictions.is_empty() || envelope.header(&RESTRICTION).is_some()
}

#[cfg(test)]
mod tests {
    use super::{super::shape::draft, *};
    use crate::model::via;

    const SECOND: Duration = Duration::from_secs(1);
    const LIMITS: Aggregate =
        Aggregate { format: Format::JsonArray, count: 3, size: 20, wait: SECOND, keeps_types_apart: false };

    /// `None` means that it waits.
    fn ripe(messages: &[(&Envelope, usize)], waited: Duration) -> Option<usize> {
        let waiting: Vec<_> = messages.iter().map(|&(envelope, size)| Waiting { envelope, size, waited }).collect();
        if let Portion::First(count) = LIMITS.ripe(&waiting) { Some(count) } else { None }
    }

    #[test]
    fn count_size_time_or_another_way_closes_an_aggregate() {
        let here = &draft("").envelope;
        let mut afar = draft("").envelope;
        let now = Duration::ZERO;
        via::leave(&mut afar, "elsewhere").unwrap();
        assert_eq!(ripe(&[(here, 1); 2], now), None);
        assert_eq!(ripe(&[(here, 1); 2], SECOND), Some(2));
        assert_eq!(ripe(&[(here, 1); 7], now), Some(6));
        assert_eq!(ripe(&[(here, 8), (here, 9)], now), None);
        assert_eq!(ripe(&[(here, 9), (here, 9)], now), Some(1));
        assert_eq!(ripe(&[(here, 500)], now), Some(1));
        assert_eq!(ripe(&[(here, 1), (&afar, 1)], now), Some(1));
    }

    #[test]
    fn members_are_the_same_however_they_were_saved() {
        let members = [draft("\u{feff}{\"a\":\r\n 1.10}\r\n"), draft("\"b\\n\"")];
        let members = members.each_ref().map(|member| (&member.envelope, Aggregate::element(member).unwrap()));
        let body = |format| Aggregate { format, ..LIMITS }.join(&members, &members[0].0.publisher).body;
        assert_eq!(body(Format::JsonArray), "[{\"a\":\r\n 1.10},\"b\\n\"]");
        assert_eq!(body(Format::JsonLines), "{\"a\": 1.10}\n\"b\\n\"\n");
        assert!(["", "1,2", "1\n2", "{"].iter().all(|body| Aggregate::element(&draft(body)).is_err()));
    }
}
