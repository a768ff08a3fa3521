//! What a restore brings back, and what it must not.
