//! What a restore brings back, and what it must not.

mod copies;
mod gone_back;
mod grants;
mod recalls;
mod recut;
mod regrouped;
mod release;
mod reworded;
mod row;
mod undone;
