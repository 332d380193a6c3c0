//! Which thread serves a connection.
//!
//! Waking another thread costs more than a send does. So connections share one event loop with the
//! writer for as long as it keeps up, and are dealt out to the loops of the other cores while it does not.

use std::fs::File;
use std::future::poll_fn;
use std::io::{BufRead, BufReader};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::Poll;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::Handle;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

const LOOK_INTERVAL: Duration = Duration::from_millis(200);
const TURNS_TIMED: usize = 9;
/// The loop is behind if the node is this busy, in cores, and a request waits this long for its turn.
const BUSY_CORES: f64 = 0.9;
const LONG_TURN: Duration = Duration::from_micros(500);
/// A second loop makes each request dearer, which pays only on a core that has nothing else to do.
const IDLE_CORES: f64 = 0.9;
/// Connections come back once all threads together do less than this.
const CALM_CORES: f64 = 0.8;

pub struct Spread {
    home: Handle,
    /// One for each further core.
    loops: Vec<Handle>,
    turn: AtomicUsize,
    is_on: AtomicBool,
}

impl Spread {
    /// The current runtime is the home of connections.
    pub fn new(loops: Vec<Handle>) -> Self {
        Self { home: Handle::current(), loops, turn: 0.into(), is_on: false.into() }
    }

    /// Runs a connection to its end. It moves when it next has work, so an idle one costs nothing.
    pub fn spawn<F>(self: Arc<Self>, tasks: TaskTracker, mut connection: Pin<Box<F>>)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let was_on = self.is_on();
        let runtime = if was_on { self.next_loop() } else { &self.home }.clone();
        let tracker = tasks.clone();
        let stay = async move {
            let has_ended = poll_fn(|context| match self.is_on() == was_on {
                true => connection.as_mut().poll(context).map(|()| true),
                false => Poll::Ready(false),
            });
            if !has_ended.await {
                self.spawn(tasks, connection);
            }
        };
        tracker.spawn_on(stay, &runtime);
    }

    /// Connections move when they have work, so taking turns evens out the busy ones.
    pub fn next_loop(&self) -> &Handle {
        let turn = self.turn.fetch_add(1, Ordering::Relaxed);
        turn.checked_rem(self.loops.len()).map_or(&self.home, |number| &self.loops[number])
    }

    /// To be run at home, whose turns it times.
    pub async fn watch(&self) {
        let (mut looked, mut busy) = (Instant::now(), processor_time());
        let mut idle_before = None;
        loop {
            tokio::time::sleep(LOOK_INTERVAL).await;
            let before = std::mem::replace(&mut busy, processor_time());
            let interval = std::mem::replace(&mut looked, Instant::now()).elapsed();
            let cores = busy.saturating_sub(before).div_duration_f64(interval);
            let is_on = match self.is_on() {
                true => cores > CALM_CORES,
                false => {
                    let idle = (cores > BUSY_CORES).then(idle_time);
                    let has_idle_core = match (std::mem::replace(&mut idle_before, idle), idle) {
                        (Some(Some(before)), Some(Some(now))) => {
                            now.saturating_sub(before).div_duration_f64(interval) > IDLE_CORES
                        }
                        // The system does not say.
                        (_, Some(None)) => true,
                        _ => false,
                    };
                    has_idle_core && time_a_turn().await > LONG_TURN
                }
            };
            idle_before = idle_before.filter(|_| !is_on);
            self.is_on.store(is_on, Ordering::Relaxed);
        }
    }

    #[inline]
    fn is_on(&self) -> bool {
        self.is_on.load(Ordering::Relaxed)
    }
}

/// Of the whole process. A loop that is behind only because others have its core gains nothing by
/// further threads.
fn processor_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

/// Of all cores of the machine, with the time that they waited for a disk.
fn idle_time() -> Option<Duration> {
    let mut totals = String::new();
    BufReader::new(File::open("/proc/stat").ok()?).read_line(&mut totals).ok()?;
    let ticks = totals.split_whitespace().skip(4).take(2).map(|it| it.parse::<u64>().ok());
    Some(Duration::from_millis(10 * ticks.sum::<Option<u64>>()?))
}

/// A task that yields runs again after all others that are ready. The median ignores a turn in
/// which the thread was not running at all.
async fn time_a_turn() -> Duration {
    let mut turns = [Duration::ZERO; TURNS_TIMED];
    for turn in &mut turns {
        let start = Instant::now();
        tokio::task::yield_now().await;
        *turn = start.elapsed();
    }
    turns.sort_unstable();
    turns[turns.len() / 2]
}

#[cfg(test)]
mod tests {
    use std::thread;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_connection_moves_out_and_back_with_its_socket_and_its_state() {
        let pool = crate::event_loop::further_loop(1).unwrap();
        let home = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        home.block_on(async {
            let (spread, tasks) =
                (Arc::new(Spread::new(vec![pool.handle().clone()])), TaskTracker::new());
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            let mut served = apogee_remoting::Socket::from(listener.accept().await.unwrap().0);
            let home = thread::current().id();
            let connection = async move {
                let mut sum = 0;
                while let Ok(number) = served.read_u8().await {
                    sum += number;
                    served
                        .write_all(&[sum, (thread::current().id() != home).into()])
                        .await
                        .unwrap();
                }
            };
            spread.clone().spawn(tasks.clone(), Box::pin(connection));
            for (sum, is_on) in (1..).zip([false, true, true, false, true]) {
                spread.is_on.store(is_on, Ordering::Relaxed);
                // A turn that is under way may still answer the first.
                let mut reply = [0; 2];
                client.write_u8(1).await.unwrap();
                client.read_exact(&mut reply).await.unwrap();
                for _ in 0..10_000 {
                    if reply[1] != u8::from(is_on) {
                        client.write_u8(0).await.unwrap();
                        client.read_exact(&mut reply).await.unwrap();
                    }
                }
                assert_eq!(reply, [sum, is_on.into()]);
            }
            drop(client);
            tasks.close();
            tasks.wait().await;
        });
    }
}
