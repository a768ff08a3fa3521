//! The `messageroom` command.

fn main() {}
