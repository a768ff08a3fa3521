//! What a message is known by along bridges. Its id will not do, since every copy and every erasure changes that.

use super::MessageId;
use crate::protocol::Digest;

/// A message that was not put together by a bridge here, or a part of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Original {
    pub id: MessageId,
    /// The splits that led to it, from the first on.
    pub cuts: Vec<Cut>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cut {
    pub whole: MessageId,
    /// Two parts of one whole that have the same way are the same part, or have nothing in common.
    pub way: Digest,
}

/// Tells a part from the others of its whole.
pub struct PartName {
    pub way: Digest,
    pub content: Digest,
    /// How many earlier parts have the same content. Not its number, which changes if the whole loses an event.
    pub repeat: u64,
}

impl Original {
    pub fn uncut(id: MessageId) -> Self {
        Self { id, cuts: Vec::new() }
    }

    pub fn part(&self, PartName { way, content, repeat }: &PartName) -> Self {
        let id =
            MessageId::standing_for(&[self.id.0.as_bytes(), way.as_bytes(), content.as_bytes(), &repeat.to_be_bytes()]);
        Self { id, cuts: [&self.cuts[..], &[Cut { whole: self.id, way: *way }]].concat() }
    }

    /// Its own id, and those of all that it was cut from.
    pub fn lineage(&self) -> impl Iterator<Item = MessageId> {
        self.cuts.iter().map(|cut| cut.whole).chain([self.id])
    }
}
