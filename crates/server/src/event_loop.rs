//! An event loop that a stalled write does not stop.
//!
//! Handing each write to another thread would cost more than the write. So the thread that runs the
//! loop puts it down, writes, and picks it up again. If that takes long, a second thread picks the
//! loop up first, and the two have swapped roles.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, Thread};
use std::time::Duration;

use apogee_store::disk::{Job, set_sidestep};
use parking_lot::Mutex;
use tokio::runtime::{self, Runtime};
use tokio::sync::mpsc;

/// A write that is under way at two looks in a row loses the loop.
const LOOK_INTERVAL: Duration = Duration::from_millis(4);
/// With no write for this many looks, the second thread sleeps until there is one.
const IDLE_LOOKS: u32 = 100;

/// The loop can be put down only between runs of at most this many tasks.
const TASKS_BEFORE_A_WRITE: u32 = 16;

struct EventLoop {
    runtime: Runtime,
    /// `None` ends the loop.
    post: mpsc::UnboundedSender<Option<Job>>,
    jobs: Mutex<mpsc::UnboundedReceiver<Option<Job>>>,
    /// Odd while the loop is put down. Whoever makes it even again has picked the loop up.
    steps: AtomicU64,
    sleeper: Mutex<Option<Thread>>,
}

const ENDED: u64 = u64::MAX - 1;

/// Runs `main` on this thread, and the tasks that it spawns on an event loop.
pub fn run_event_loop<T>(main: impl Future<Output = T>) -> io::Result<T> {
    let (post, jobs) = mpsc::unbounded_channel();
    let mut runtime = runtime::Builder::new_current_thread();
    // The writer's wake-up comes from outside the loop, and must not wait behind its tasks.
    runtime.enable_all().global_queue_interval(1).event_interval(TASKS_BEFORE_A_WRITE);
    let event_loop = &EventLoop {
        runtime: runtime.build()?,
        post,
        jobs: jobs.into(),
        steps: 1.into(),
        sleeper: Mutex::default(),
    };
    thread::scope(|scope| {
        let _ending = Ending(event_loop);
        for is_first in [true, false] {
            let thread = thread::Builder::new().name("event-loop".into());
            thread.spawn_scoped(scope, move || event_loop.take_turns(is_first))?;
        }
        Ok(event_loop.runtime.handle().block_on(main))
    })
}

/// A loop for each core but the first, each with a thread and an epoll of its own.
pub fn further_loops() -> io::Result<Vec<Runtime>> {
    (1..thread::available_parallelism()?.get()).map(further_loop).collect()
}

pub(crate) fn further_loop(number: usize) -> io::Result<Runtime> {
    let mut runtime = runtime::Builder::new_multi_thread();
    runtime.worker_threads(1).on_thread_start(move || apogee_remoting::name_event_loop(number));
    runtime.thread_name(format!("event-loop-{number}")).enable_all().build()
}

struct Ending<'a>(&'a EventLoop);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        let _ = self.0.post.send(None);
    }
}

impl EventLoop {
    fn take_turns(&self, is_first: bool) {
        let post = self.post.clone();
        set_sidestep(Box::new(move |job| drop(post.send(Some(job)))));
        let mut has_loop = is_first && self.pick_up(1);
        while has_loop || self.stand_by() {
            let Some(job) = self.runtime.block_on(self.jobs.lock().recv()).flatten() else {
                self.steps.store(ENDED, Ordering::SeqCst);
                return self.wake_sleeper();
            };
            let step = self.steps.fetch_add(1, Ordering::SeqCst) + 1;
            self.wake_sleeper();
            job();
            has_loop = self.pick_up(step);
        }
    }

    fn pick_up(&self, step: u64) -> bool {
        self.steps.compare_exchange(step, step + 1, Ordering::SeqCst, Ordering::SeqCst).is_ok()
    }

    /// Returns true once this thread has picked the loop up, and false at the end.
    fn stand_by(&self) -> bool {
        let mut idle_looks = 0;
        loop {
            let step = self.steps.load(Ordering::SeqCst);
            if step == ENDED {
                return false;
            }
            if idle_looks < IDLE_LOOKS {
                thread::sleep(LOOK_INTERVAL);
            } else {
                *self.sleeper.lock() = Some(thread::current());
                while self.steps.load(Ordering::SeqCst) == step {
                    thread::park();
                }
            }
            if step % 2 == 1 && self.pick_up(step) {
                return true;
            }
            idle_looks = if self.steps.load(Ordering::SeqCst) == step { idle_looks + 1 } else { 0 };
        }
    }

    fn wake_sleeper(&self) {
        self.sleeper.lock().take().inspect(Thread::unpark);
    }
}

#[cfg(test)]
mod tests {
    use apogee_store::disk::sidestep;

    use super::*;

    #[test]
    fn tasks_and_timers_run_while_a_write_is_held_up() {
        let outcome = run_event_loop(async {
            for round in 0..3 {
                let (release, released) = std::sync::mpsc::channel();
                let write = tokio::spawn(sidestep(move || released.recv().unwrap()));
                // Only the loop can end the write.
                tokio::spawn(async move {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                    release.send(round).unwrap();
                });
                assert_eq!(write.await.unwrap(), round);
                assert_eq!(tokio::spawn(sidestep(move || round)).await.unwrap(), round);
            }
            "done"
        });
        assert_eq!(outcome.unwrap(), "done");
    }
}
