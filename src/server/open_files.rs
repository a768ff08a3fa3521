//! Room for the file descriptors of all our connections.

use std::io::stderr;

use rustix::{
    io::fcntl_dupfd_cloexec,
    process::{Resource, Rlimit, getrlimit, setrlimit},
};

/// Enough for a full server. Each takes 8 bytes of the kernel's memory.
const TABLE_SIZE: i32 = 16_384;

pub fn make_room() {
    // The usual soft limit of 1024 is below our own limit on connections.
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    // Each time that Linux doubles the table, all who open a socket wait for milliseconds. It never shrinks it.
    fcntl_dupfd_cloexec(stderr(), TABLE_SIZE - 1).ok();
}
