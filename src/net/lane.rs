//! Work on connections that a peer can cause at will: TLS handshakes, and discarding what a refused caller still sends.
//!
//! It runs on threads of its own, at a lower priority, so that a burst of it holds up no open connection.

use std::{
    num::NonZero,
    panic::resume_unwind,
    sync::{Arc, LazyLock},
    task::{Context, Poll, Wake, Waker},
    thread::available_parallelism,
};

use tokio::{
    runtime::{Builder, Runtime},
    sync::{Notify, Semaphore},
};

/// On a busy machine, such a thread gets a third of the time that another does. Less could starve new connections.
const NICENESS: i32 = 5;

static THREAD_COUNT: LazyLock<usize> = LazyLock::new(|| available_parallelism().map_or(1, NonZero::get).div_ceil(2));
static THREADS: LazyLock<Runtime> = LazyLock::new(|| {
    let mut threads = Builder::new_current_thread();
    threads.max_blocking_threads(*THREAD_COUNT).thread_name("lanes").on_thread_start(give_way);
    threads.build().expect("it needs nothing from the system")
});
/// Twice the threads, so that each goes from one step to the next without sleeping.
static TURN_COUNT: LazyLock<usize> = LazyLock::new(|| 2 * *THREAD_COUNT);
static TURNS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(*TURN_COUNT));

/// Linux keeps a priority for each thread. If a sandbox refuses this, only latency suffers.
pub(super) fn give_way() {
    _ = rustix::process::nice(NICENESS);
}

/// The work for one address. It queues here before it queues for a thread, so that addresses take turns.
#[derive(Clone)]
pub struct Lane(Arc<Semaphore>);

impl Default for Lane {
    fn default() -> Self {
        Self(Semaphore::new(*THREAD_COUNT).into())
    }
}

impl Lane {
    /// `work` has a thread only while it is polled, so a slow peer holds up no other. Each poll must be short, and
    /// must start no timer.
    pub async fn run<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> T {
        let mut work = Box::pin(work);
        let woken = Arc::new(Woken::default());
        loop {
            let turn = (self.0.clone().acquire_owned().await, TURNS.acquire().await);
            let waker = Waker::from(woken.clone());
            let step = THREADS.spawn_blocking(move || {
                let _turn = turn;
                (work.as_mut().poll(&mut Context::from_waker(&waker)), work)
            });
            match step.await.unwrap_or_else(|error| resume_unwind(error.into_panic())) {
                (Poll::Ready(output), _) => return output,
                (Poll::Pending, unfinished) => work = unfinished,
            }
            woken.0.notified().await;
        }
    }
}

/// Keeps a wake-up that comes before its step has ended.
#[derive(Default)]
struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use std::{future::pending, iter::repeat_n, time::Duration};

    use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
    use rustix::process::getpriority_process;
    use tokio::{
        task::{unconstrained, yield_now},
        time::timeout,
    };

    use super::*;

    #[tokio::test]
    async fn work_that_waits_holds_up_no_other_from_its_address() {
        let lane = Lane::default();
        let mut stalled: FuturesUnordered<_> = (0..=*TURN_COUNT).map(|_| lane.run(pending::<()>())).collect();
        // It wakes itself within its first step.
        let prompt = lane.run(yield_now());
        tokio::select! {
            biased;
            _ = stalled.next() => panic!("work that waits for ever has ended"),
            ended = timeout(Duration::from_secs(30), prompt) => ended.expect("it was held up"),
        }
    }

    #[tokio::test]
    async fn a_flood_from_one_address_takes_turns_with_another() {
        let (flooding, other) = (Lane::default(), Lane::default());
        let all_turns = TURNS.acquire_many(u32::try_from(*TURN_COUNT).unwrap()).await;
        let mut waiting: FuturesUnordered<_> =
            repeat_n(&flooding, 10 * *TURN_COUNT).chain([&other]).map(|lane| lane.run(async {})).collect();
        assert!(unconstrained(waiting.next()).now_or_never().is_none());
        // Turns go in order, and only work that has left its lane's queue waits for one.
        let in_line = [&flooding, &other].map(|lane| *THREAD_COUNT - lane.0.available_permits());
        assert_eq!(in_line, [*THREAD_COUNT, 1]);
        drop(all_turns);
        assert_eq!(waiting.count().await, 10 * *TURN_COUNT + 1);
    }

    #[tokio::test]
    async fn only_the_work_has_a_lower_priority() {
        let niceness = || getpriority_process(None).unwrap();
        let ours = niceness();
        assert_eq!(Lane::default().run(async move { niceness() }).await, (ours + NICENESS).min(19));
        assert_eq!(niceness(), ours);
    }
}
