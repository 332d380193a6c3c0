//! What a node does unasked.

mod checks;
mod cohorts;
mod idleness;
mod mend;
mod notices;
mod retention;
mod retries;
mod scales;
mod scrub;
mod space;
mod timers;
mod upkeep;
mod vacating;
mod writer;

use std::sync::Arc;
use std::time::Duration;

pub use notices::Notices;
pub use timers::Alarm;
use tokio::time::Instant;
pub use writer::{Cut, write};

use crate::{Error, Node};

/// Room for consumers' offsets and retries, and for indexes and checkpoints, once sends are refused.
pub const RESERVED_BYTES: u64 = 256 << 20;
const TICK: Duration = Duration::from_millis(250);
const TICKS_PER_SECOND: u32 = 4;
const STALL: Duration = Duration::from_secs(5);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);

pub fn spawn_all(node: &Arc<Node>) {
    if let Some(group) = node.replica_group() {
        group.attend(Arc::<Node>::downgrade(node));
    }
    node.tasks.spawn(keep_house(node.clone()));
    node.tasks.spawn(notices::run(node.clone()));
    node.tasks.spawn(idleness::run(node.clone()));
    node.tasks.spawn(upkeep::run(node.clone()));
    node.tasks.spawn(crate::operations::stow_children(node.clone()));
    node.tasks.spawn(mend::run(node.clone()));
    node.tasks.spawn(scrub::run(node.clone()));
    node.tasks.spawn(crate::metrics::run(node.clone()));
    node.tasks.spawn(crate::examiner::watch(node.clone()));
    node.tasks.spawn(crate::siblings::run(node.clone()));
    crate::cluster::spawn(node);
    crate::registration::spawn_links(node);
    node.tasks.close();
}

/// What only a leader does unasked. It ends with a stop, or is dropped with the tenure.
pub async fn lead(node: Arc<Node>) {
    node.alarm.advance_to(0);
    tokio::join!(
        timers::run(node.clone()),
        checks::run(node.clone()),
        cohorts::run(node.clone()),
        retries::run(node.clone()),
        space::run(node.clone()),
        // Side by side, these would fill the stack of a debug build.
        Box::pin(crate::operations::expire_children(node.clone())),
        Box::pin(crate::archiving::lead(node.clone())),
        Box::pin(crate::cluster::lead(node.clone()))
    );
}

async fn keep_house(node: Arc<Node>) {
    let (mut was_full, mut progress) = (false, (0, Instant::now()));
    for tick in (0..10 * TICKS_PER_SECOND).cycle() {
        let is_full = node.is_disk_full();
        match (std::mem::replace(&mut was_full, is_full), is_full) {
            (false, true) => {
                tracing::error!("the disk is nearly full: refusing sends until there is room")
            }
            (true, false) => tracing::info!("the disk has room again: taking sends"),
            _ => {}
        }
        let _ = node.with_core(|core, now| {
            core.broker.set_disk_full(is_full);
            if tick % (5 * TICKS_PER_SECOND) == 0 {
                core.broker.finish_resizes(now);
            }
            Ok(())
        });
        node.core.lock().waiters.tick();
        node.watch_commits(&mut progress);
        if tick % TICKS_PER_SECOND == 0 {
            while node.with_core(|core, _| Ok(core.broker.log_some_offsets())).unwrap_or(false) {
                tokio::task::yield_now().await;
            }
        }
        node.announce_free_locks();
        if tick % TICKS_PER_SECOND == 0 && node.is_up_to_date() {
            node.end_sessions().await;
        }
        if tick == 0 {
            node.inspect(|broker| node.registrar.restore_routes(broker));
        }
        if !node.pause(TICK).await {
            break;
        }
    }
}

impl Node {
    /// `progress` is what was committed at the last look, and since when the log has waited there.
    fn watch_commits(&self, progress: &mut (apogee_store::Position, Instant)) {
        let committed = self.watermark.committed();
        let is_waiting = self.appended.load(std::sync::atomic::Ordering::Relaxed) > committed;
        if !is_waiting || committed != progress.0 {
            *progress = (committed, Instant::now());
        }
        let stalled = Some(progress.1).filter(|since| since.elapsed() >= STALL);
        self.healing.notes.lock().stalled = stalled;
    }

    /// Whether there is too little room to take sends.
    pub(crate) fn is_disk_full(&self) -> bool {
        self.store.free_bytes().is_ok_and(|free| free < RESERVED_BYTES)
    }

    /// Sleeps, but not through a stop. Returns false if the node is stopping.
    pub async fn pause(&self, duration: Duration) -> bool {
        self.stopping.run_until_cancelled(tokio::time::sleep(duration)).await.is_some()
    }

    /// Whether its state was all that is committed a moment ago.
    fn is_up_to_date(&self) -> bool {
        self.is_leader() || self.replica_group().is_some_and(|group| group.is_current())
    }

    fn is_failing(&self) -> bool {
        !self.healing.notes.lock().failing.is_empty()
    }

    /// Waits for the next round of a task, and longer if the last one failed.
    pub(crate) async fn pause_after(
        &self,
        task: &'static str,
        round: Result<Duration, Error>,
    ) -> bool {
        let earlier = self.healing.notes.lock().failing.remove(task);
        match round {
            Ok(pause) => self.pause(pause).await,
            Err(_) if self.stopping.is_cancelled() => false,
            Err(Error::NotLeader | Error::Deposed) => self.pause(TICK).await,
            // The mender has it by now.
            Err(Error::Store(error)) if self.store.may_mend(&error) => self.pause(TICK).await,
            Err(error) => {
                let error = error.to_string();
                if earlier.as_ref() != Some(&error) {
                    tracing::error!(error, "{task} failed, and will be tried again");
                }
                {
                    let mut notes = self.healing.notes.lock();
                    notes.failures += 1;
                    notes.failing.insert(task, error);
                }
                self.pause(PAUSE_AFTER_FAILURE).await
            }
        }
    }
}
