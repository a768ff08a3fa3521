//! Standard output, for lines that are acknowledged once they are written.

use std::{
    fs::File,
    io::{self, Write},
    os::{fd::AsFd, unix::fs::FileTypeExt},
    thread,
    time::{Duration, Instant},
};

use rustix::io::ioctl_fionread;
use tokio::{io::Interest, net::unix::pipe::Sender, time::timeout};

/// The smallest pipe holds this much, so writing it to an empty one never blocks.
const CHUNK_BYTES: usize = 4096;
/// A reader that keeps up needs microseconds, and no timer is shorter than this.
const SPIN: Duration = Duration::from_millis(1);
const PAUSE_MAX: Duration = Duration::from_millis(50);

pub struct Stdout {
    file: File,
    kind: Kind,
}

enum Kind {
    /// The sender only watches for the reader's end. Making it non-blocking would affect all who share the pipe.
    Pipe(Sender),
    File,
    /// A terminal, a socket or a device.
    Other,
}

impl Stdout {
    pub fn open() -> io::Result<Self> {
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let kind = match file.metadata()?.file_type() {
            pipe if pipe.is_fifo() => Kind::Pipe(Sender::from_file_unchecked(file.try_clone()?)?),
            plain if plain.is_file() => Kind::File,
            _ => Kind::Other,
        };
        Ok(Self { file, kind })
    }

    /// Returns once the line has left a pipe. A pipe thus never holds two lines, which a reader could
    /// take into its buffer together and then die with.
    pub async fn print(&self, line: &str) -> io::Result<()> {
        let Kind::Pipe(pipe) = &self.kind else { return (&self.file).write_all(line.as_bytes()) };
        for chunk in line.as_bytes().chunks(CHUNK_BYTES) {
            (&self.file).write_all(chunk)?;
            until_empty(pipe).await?;
        }
        Ok(())
    }

    /// Makes what was printed to a file outlast a power cut.
    pub fn sync(&self) -> io::Result<()> {
        match self.kind {
            Kind::File => self.file.sync_data(),
            Kind::Pipe(_) | Kind::Other => Ok(()),
        }
    }
}

/// The kernel has no event for an empty pipe, so this looks again and again, ever less often.
async fn until_empty(pipe: &Sender) -> io::Result<()> {
    let start = Instant::now();
    let mut has_reader = true;
    while ioctl_fionread(pipe)? > 0 {
        if !has_reader {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        if start.elapsed() < SPIN {
            thread::yield_now();
        } else {
            let pause = (start.elapsed() / 8).min(PAUSE_MAX);
            has_reader = timeout(pause, pipe.ready(Interest::ERROR)).await.is_err();
        }
    }
    Ok(())
}
