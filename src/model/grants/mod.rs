//! Who may see which message, and how much of it.
//!
//! [`Rights::permit`] is the one check. It gives a [`Permit`], which makes the [`Shown`] message that a batch needs.

mod check;
mod cutting;
mod facts;
mod labels;
mod period;
mod shown;
mod tags;
mod terms;
mod view;

pub use check::{Denial, Rights};
pub use cutting::cut;
pub use facts::{Facts, Follow};
pub use labels::{LABEL_HEADERS, Labels, Traces};
pub use period::{Grant, GrantSource, RoomGrants};
pub use shown::{Basis, Part, Permit, Shown};
pub use tags::{Facet, Tag};
pub use terms::{BridgeTerms, Conditions, Keys, Terms};
pub use view::{Pointer, SEGMENTS_MAX, View};
