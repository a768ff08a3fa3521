//! What names a message, and its place in a delivery.

use std::{
    fmt,
    ops::{Add, AddAssign, Sub},
    str::FromStr,
};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// A message's number in its channel. They count from 1 with no gaps. Counts are added to it, and never other sequences.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Sequence(pub u64);

impl Sequence {
    /// Before the first message.
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(u64::MAX);

    /// How many messages come after `earlier`, up to this one.
    pub fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    /// This one and those after it, up to `last`.
    pub fn through(self, last: Self) -> impl Iterator<Item = Self> {
        (self.0..=last.0).map(Self)
    }
}

/// It stops at the ends, so that no number from a peer can overflow.
impl Add<u64> for Sequence {
    type Output = Self;

    fn add(self, count: u64) -> Self {
        Self(self.0.saturating_add(count))
    }
}

impl AddAssign<u64> for Sequence {
    fn add_assign(&mut self, count: u64) {
        *self = *self + count;
    }
}

impl Sub<u64> for Sequence {
    type Output = Self;

    fn sub(self, count: u64) -> Self {
        Self(self.0.saturating_sub(count))
    }
}

/// A UUID. Version 7 keeps the index on it cheap; version 8 is derived, so that a repeat gets the same one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct MessageId(pub Uuid);

impl MessageId {
    pub fn random() -> Self {
        Self(Uuid::now_v7())
    }

    /// For something that is no message here, but is known by these bytes.
    pub fn standing_for(parts: &[&[u8]]) -> Self {
        let digest: [u8; 32] = super::Digest::of_parts(parts).into();
        Self(Uuid::from_bytes(std::array::from_fn(|index| digest[index])))
    }
}

/// A random token for one pass of one cursor over its channel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Run(pub Uuid);

impl Run {
    pub fn random() -> Self {
        Self(Uuid::new_v4())
    }
}

/// Each is written and read as what it wraps.
macro_rules! as_text {
    ($($type:ident($inner:ty)),*) => {$(
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $type {
            type Err = <$inner as FromStr>::Err;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self)
            }
        }
    )*};
}

as_text!(Sequence(u64), MessageId(Uuid), Run(Uuid));
