//! Accepting connections, and keeping each until it has said something.
//!
//! Anyone can open and close thousands at once. So this has a thread of its own, or their tasks would queue up in front
//! of the open connections.

use std::{
    io,
    mem::MaybeUninit,
    net::{self, SocketAddr},
    sync::{Arc, LazyLock},
    time::Duration,
};

use socket2::SockRef;
use tokio::{
    net::{TcpListener, TcpStream},
    runtime::{Builder, Runtime},
    sync::mpsc,
    time::{Instant, sleep, timeout_at},
};
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};

use super::Strangers;
use crate::net::lane::give_way;

/// For the first bytes and any handshake together.
const OPENING_TIMEOUT: Duration = Duration::from_secs(10);
/// A flood that does speak is let through only as fast as the server takes it.
const HANDED_OVER_AT_ONCE: usize = 4;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

static THREAD: LazyLock<Runtime> = LazyLock::new(|| {
    let mut thread = Builder::new_multi_thread();
    thread.worker_threads(1).enable_all().thread_name("lobby").on_thread_start(give_way);
    thread.build().expect("the process has only just begun to listen")
});

/// A connection whose first bytes have come.
pub struct Arrival<Tcp = TcpStream> {
    pub tcp: Tcp,
    pub from: SocketAddr,
    /// For its handshake.
    pub deadline: Instant,
}

/// Gives each connection that speaks a task until `stop`, then waits for those.
pub async fn accept<F>(listener: TcpListener, stop: &CancellationToken, connection: impl Fn(Arrival) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let (exit, mut arrivals) = mpsc::channel(HANDED_OVER_AT_ONCE);
    let lobby = Arc::new(Lobby { silent: Strangers::default(), exit, stop: stop.clone() });
    let listener = listener.into_std();
    let _accepting = AbortOnDropHandle::new(THREAD.spawn(async {
        match listener.and_then(TcpListener::from_std) {
            Ok(listener) => lobby.run(listener).await,
            Err(error) => tracing::error!("cannot listen: {error}"),
        }
    }));

    let connections = TaskTracker::new();
    while let Some(Arrival { tcp, from, deadline }) = arrivals.recv().await {
        match TcpStream::from_std(tcp) {
            Ok(tcp) => drop(connections.spawn(connection(Arrival { tcp, from, deadline }))),
            Err(error) => tracing::warn!("cannot accept a connection: {error}"),
        }
    }
    connections.close();
    connections.wait().await;
}

struct Lobby {
    silent: Strangers,
    /// A socket must leave this thread's runtime to enter the server's.
    exit: mpsc::Sender<Arrival<net::TcpStream>>,
    stop: CancellationToken,
}

impl Lobby {
    async fn run(self: Arc<Self>, listener: TcpListener) {
        while let Some(accepted) = self.stop.run_until_cancelled(self.next(&listener)).await {
            let deadline = Instant::now() + OPENING_TIMEOUT;
            match accepted {
                Ok((tcp, from)) if has_spoken(&tcp) => self.hand_over(Arrival { tcp, from, deadline }).await,
                Ok((tcp, from)) => drop(tokio::spawn(self.clone().keep(Arrival { tcp, from, deadline }))),
                Err(error) => {
                    // Most likely out of file descriptors, which closing connections will give back.
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }

    /// It queues behind those that wait for the exit, which bounds their number.
    async fn next(&self, listener: &TcpListener) -> io::Result<(TcpStream, SocketAddr)> {
        drop(self.exit.reserve().await);
        listener.accept().await
    }

    async fn keep(self: Arc<Self>, arrival: Arrival) {
        let stranger = self.silent.arrive(arrival.from.ip(), &self.stop);
        let peeked = stranger.unless_evicted(timeout_at(arrival.deadline, arrival.tcp.peek(&mut [0]))).await;
        drop(stranger);
        if let Some(Ok(Ok(1..))) = peeked {
            self.hand_over(arrival).await;
        }
    }

    async fn hand_over(&self, Arrival { tcp, from, deadline }: Arrival) {
        match tcp.into_std() {
            // It fails only once the server has stopped.
            Ok(tcp) => drop(self.exit.send(Arrival { tcp, from, deadline }).await),
            Err(error) => tracing::warn!("cannot accept a connection: {error}"),
        }
    }
}

/// An honest caller's first bytes are often here already, before the runtime has noticed.
fn has_spoken(tcp: &TcpStream) -> bool {
    matches!(SockRef::from(tcp).peek(&mut [MaybeUninit::uninit()]), Ok(1..))
}

#[cfg(test)]
mod tests {
    use std::{
        io::{Read, Write},
        net::Shutdown,
        pin::pin,
    };

    use futures_util::FutureExt;
    use tokio::{io::AsyncReadExt, time::timeout};

    use super::*;
    use crate::net::inbound::bind;

    const PATIENCE: Duration = Duration::from_secs(30);

    #[tokio::test]
    async fn a_connection_that_leaves_in_silence_costs_the_server_no_work() {
        let listener = bind(([127, 0, 0, 1], 0).into()).unwrap();
        let mut silent = net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let stop = CancellationToken::new();
        let mut serving = pin!(accept(listener, &stop, |_| -> std::future::Ready<()> { panic!("it was let in") }));
        assert!(serving.as_mut().now_or_never().is_none());

        // This blocks the only thread that the server has.
        silent.shutdown(Shutdown::Write).unwrap();
        silent.set_read_timeout(Some(PATIENCE)).unwrap();
        assert_eq!(silent.read(&mut [0]).unwrap(), 0);
        stop.cancel();
        timeout(PATIENCE, serving).await.unwrap();
    }

    #[tokio::test]
    async fn those_that_speak_are_served_with_all_their_bytes_and_a_silent_one_does_not_delay_the_stop() {
        let listener = bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = listener.local_addr().unwrap();
        let [_silent, mut late, mut early] = [(); 3].map(|()| net::TcpStream::connect(address).unwrap());
        early.write_all(b"early").unwrap();
        let (stop, (heard, mut words)) = (CancellationToken::new(), mpsc::unbounded_channel());
        let listen = |Arrival { mut tcp, .. }: Arrival| {
            let heard = heard.clone();
            async move {
                let mut word = [0; 5];
                tcp.read_exact(&mut word).await.unwrap();
                heard.send(word).unwrap();
            }
        };
        let call = async {
            assert_eq!(words.recv().await, Some(*b"early"));
            late.write_all(b"later").unwrap();
            assert_eq!(words.recv().await, Some(*b"later"));
            stop.cancel();
        };
        let both = async { tokio::join!(accept(listener, &stop, listen), call) };
        timeout(OPENING_TIMEOUT, both).await.unwrap();
    }
}
