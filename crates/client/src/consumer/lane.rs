//! One queue while it is this member's: what its tasks share, and the order in which it is let go.

use std::sync::Arc;
use std::time::Duration;

use apogee_protocol::body::RequestMode;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::statistics::Meter;
use super::window::{Epoch, Limits, Window};
use super::{Group, fetch, lock, popping};
use crate::{Error, Queue, Received};

/// After any failure to reach a broker or a store.
pub(super) const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// An offset is saved again after this long, because a broker that crashes may forget it.
const SAVED_OFFSET_LIFETIME: Duration = Duration::from_secs(30);

pub(crate) struct Lane {
    pub(super) queue: Queue,
    pub(super) mode: RequestMode,
    pub(super) meter: Arc<Meter>,
    pub(super) state: Mutex<State>,
    /// Told when the pull that is under way, or that waits for room, should be thought over.
    pub(super) changed: Notify,
    pub(super) stop: CancellationToken,
    pub(super) runners: TaskTracker,
    /// Held during a save, so that saves cannot overtake each other.
    saved: tokio::sync::Mutex<Option<(u64, Instant)>>,
}

#[derive(Default)]
pub(super) struct State {
    pub window: Window,
    pub is_closed: bool,
    pub is_paused: bool,
    /// No offset was saved for the queue when the lane began.
    pub is_new: bool,
    /// Set while the next pull waits for room.
    pub awaited_room: Option<Limits>,
    pub runners: usize,
    /// Whether a runner has been spawned and has not had its first turn.
    pub has_new_runner: bool,
    pub locked_until: Option<Instant>,
    /// The queue's end, and the time, at the last pull.
    pub end: u64,
    pub pull_time: i64,
}

pub(super) struct Status {
    pub offset: Option<u64>,
    pub next: Option<u64>,
    pub messages: usize,
    pub bytes: usize,
    pub lag: u64,
    pub pull_time: i64,
}

impl Lane {
    pub(super) fn new(queue: Queue, mode: RequestMode, meter: Arc<Meter>) -> Arc<Self> {
        let (state, changed, stop, runners, saved) = Default::default();
        Arc::new(Self { queue, mode, meter, state, changed, stop, runners, saved })
    }

    /// From now on no handler starts.
    pub(super) fn close(&self) {
        self.state.lock().is_closed = true;
        self.stop.cancel();
    }

    pub(super) fn interrupt(&self) {
        self.changed.notify_waiters();
    }

    /// Forgets what was pulled, and goes on from this offset.
    pub fn reset(&self, offset: u64) {
        self.state.lock().window.reset(offset);
        self.interrupt();
    }

    pub(super) fn finish(&self, epoch: Epoch, messages: &[Received]) {
        let state = &mut *self.state.lock();
        messages.iter().for_each(|message| state.window.finish(epoch, message.offset()));
        if state.awaited_room.take_if(|limits| state.window.has_room(*limits)).is_some() {
            self.interrupt();
        }
    }

    pub(super) fn status(&self) -> Status {
        let State { window, end, pull_time, .. } = &*self.state.lock();
        let offset = window.committable();
        Status {
            offset,
            next: window.next(),
            messages: window.messages,
            bytes: window.bytes,
            lag: offset.map_or(0, |offset| end.saturating_sub(offset)),
            pull_time: *pull_time,
        }
    }

    /// Sleeps, and returns whether the lane is still open.
    pub(super) async fn rest(&self, duration: Duration) -> bool {
        timeout(duration, self.stop.cancelled()).await.is_err()
    }

    /// Saves this offset, or else the one up to which everything is finished.
    pub(super) async fn save(&self, group: &Group, offset: Option<u64>) -> Result<(), Error> {
        let mut saved = self.saved.lock().await;
        let Some(offset) = offset.or_else(|| self.status().offset) else { return Ok(()) };
        if saved
            .is_some_and(|(last, time)| last == offset && time.elapsed() < SAVED_OFFSET_LIFETIME)
        {
            return Ok(());
        }
        if !lock::is_held(group, self) {
            return Err(lock::lost(&self.queue));
        }
        *saved = None;
        group.offsets.save(group, &self.queue, offset).await?;
        *saved = Some((offset, Instant::now()));
        Ok(())
    }

    /// Starts the window at the saved offset, or else where the subscription says.
    async fn find_start(&self, group: &Group) -> Result<(), Error> {
        let beginning = group.earlier_beginning(self.queue.topic()).await;
        let offset = match group.offsets.load(group, &self.queue).await? {
            Some(offset) => {
                *self.saved.lock().await = Some((offset, Instant::now()));
                offset
            }
            None => {
                self.state.lock().is_new = true;
                let position = beginning?.unwrap_or_else(|| group.first_position(&self.queue));
                let offset = group.client().offset_at(&self.queue, position).await?;
                // At once, or the queue's next owner could choose a later start.
                if !group.settings.assigned_by_user {
                    self.save(group, Some(offset)).await?;
                }
                offset
            }
        };
        let window = &mut self.state.lock().window;
        // A seek may have come first.
        if window.next().is_none() {
            window.reset(offset);
        }
        Ok(())
    }
}

/// The lane's task. If it ends while the queue is still wanted, a new lane takes its place.
pub(super) async fn run(group: Arc<Group>, lane: Arc<Lane>) {
    let result = match lane.mode {
        RequestMode::Pop => {
            popping::run(&group, &lane).await;
            Ok(())
        }
        RequestMode::Pull if group.settings.locks_queues() => {
            lock::hold(&group, &lane, pull(&group, &lane)).await
        }
        RequestMode::Pull => pull(&group, &lane).await,
    };
    if let Err(error) = result {
        group.note_failure(
            error.context(format_args!("the offset of {} was not saved", lane.queue)),
        );
    }
    group.lanes.write().remove(&lane.queue);
    group.reconcile();
}

/// Returns once the lane is closed, its handlers have ended, and its offset is saved.
async fn pull(group: &Arc<Group>, lane: &Arc<Lane>) -> Result<(), Error> {
    let fetching = lane.stop.run_until_cancelled(async {
        while let Err(error) = lane.find_start(group).await {
            fetch::recover(group, lane, error).await;
        }
        fetch::run(group, lane).await;
    });
    if !group.settings.auto_commit {
        fetching.await;
        return Ok(());
    }
    let saving = async {
        loop {
            // Once more on closing: the next owner starts from it, and does not wait for handlers.
            let is_open = lane.rest(group.settings.commit_interval).await;
            if let Err(error) = lane.save(group, None).await {
                tracing::debug!(queue = %lane.queue, %error, "an offset was not saved");
            }
            if !is_open {
                break;
            }
        }
    };
    tokio::join!(fetching, saving);
    lane.runners.close();
    lane.runners.wait().await;
    lane.save(group, None).await
}
