//! Standard output, for lines that are acknowledged once they are written.

use std::{
    fs::File,
    io::{self, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{
            fs::{FileExt, FileTypeExt},
            net::UnixStream,
        },
    },
    thread,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::ioctl_fionread,
    net::sockopt::set_socket_send_buffer_size,
};
use tokio::{
    io::Interest,
    net::unix::pipe::Sender,
    time::{sleep, timeout},
};

/// The smallest pipe holds this much, so writing it to an empty one never blocks.
const CHUNK_BYTES: usize = 4096;
/// The smallest socket buffer takes this much without blocking.
const SOCKET_CHUNK_BYTES: usize = 2000;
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
    /// What Node.js, for one, gives a program that it starts.
    Socket(UnixStream),
    File,
    /// A terminal, a device or a network socket.
    Other,
}

impl Stdout {
    pub fn open() -> io::Result<Self> {
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let kind = match file.metadata()?.file_type() {
            pipe if pipe.is_fifo() => Kind::Pipe(Sender::from_file_unchecked(file.try_clone()?)?),
            socket if socket.is_socket() => local_socket(&file)?.map_or(Kind::Other, Kind::Socket),
            plain if plain.is_file() => end_last_line(&file).map(|()| Kind::File)?,
            _ => Kind::Other,
        };
        Ok(Self { file, kind })
    }

    /// Returns once the line has left a pipe. A pipe thus never holds two lines, which a reader could
    /// take into its buffer together and then die with.
    pub async fn print(&self, line: &str) -> io::Result<()> {
        match &self.kind {
            Kind::Pipe(pipe) => {
                for chunk in line.as_bytes().chunks(CHUNK_BYTES) {
                    (&self.file).write_all(chunk)?;
                    until_empty(pipe).await?;
                }
            }
            Kind::Socket(socket) => {
                // Pieces of one size, so that the last is not too small to fill the buffer.
                let pieces = line.len().div_ceil(SOCKET_CHUNK_BYTES).max(1);
                for chunk in line.as_bytes().chunks(line.len().div_ceil(pieces).max(1)) {
                    (&self.file).write_all(chunk)?;
                    until_taken(socket).await?;
                }
            }
            Kind::File | Kind::Other => (&self.file).write_all(line.as_bytes())?,
        }
        Ok(())
    }

    /// Makes what was printed to a file outlast a power cut.
    pub fn sync(&self) -> io::Result<()> {
        match self.kind {
            Kind::File => self.file.sync_data(),
            Kind::Pipe(_) | Kind::Socket(_) | Kind::Other => Ok(()),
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

/// With the smallest buffer, Linux calls a local socket writable only once a line has been read from it.
fn local_socket(file: &File) -> io::Result<Option<UnixStream>> {
    let socket = UnixStream::from(OwnedFd::from(file.try_clone()?));
    if socket.local_addr().is_err() {
        return Ok(None);
    }
    set_socket_send_buffer_size(&socket, 0)?;
    Ok(Some(socket))
}

async fn until_taken(socket: &UnixStream) -> io::Result<()> {
    let start = Instant::now();
    while poll(&mut [PollFd::new(socket, PollFlags::OUT)], Some(&Timespec::default()))? == 0 {
        if start.elapsed() < SPIN {
            thread::yield_now();
        } else {
            sleep((start.elapsed() / 8).min(PAUSE_MAX)).await;
        }
    }
    // A reader that ends with something unread resets the connection.
    socket.take_error()?.map_or(Ok(()), Err)
}

/// A full disk may have cut the last line short. The next must not be joined to it.
fn end_last_line(mut file: &File) -> io::Result<()> {
    let Some(end) = file.metadata()?.len().checked_sub(1) else { return Ok(()) };
    // Standard output itself is open only for writing, and the file may not be ours to read.
    let Ok(readable) = File::open("/proc/self/fd/1") else { return Ok(()) };
    let mut last = [0];
    readable.read_exact_at(&mut last, end)?;
    if last == *b"\n" { Ok(()) } else { file.write_all(b"\n") }
}
