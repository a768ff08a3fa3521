//! What the log and the status say happened is what happened.
