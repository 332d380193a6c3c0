//! Slow work on the store, one job at a time: indexes, checkpoints and retention.

use std::sync::Arc;
use std::time::Duration;

use apogee_broker::{Broker, Role, View};
use apogee_store::{Store, StoreError};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::retention::Retention;
use super::vacating::Vacating;
use super::{Cut, TICK};
use crate::reading::off_the_loop;
use crate::{Error, Node};

/// A checkpoint follows each segment's worth of log, which bounds a restart, and otherwise this long.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(60);
/// A large state is saved less often, so that saving it stays a small share of the work.
const LOG_BYTES_PER_STATE_BYTE: u64 = 64;
const SEGMENTS_PER_CHECKPOINT_MAX: u64 = 4;
/// It is also saved less often while the log hardly moves.
const STATE_BYTES_PER_SECOND: u64 = 1 << 20;
/// Light queues make small entries slow to replay, so a checkpoint follows this many changes to them.
const LIGHT_CHANGES_MAX: u64 = 600_000;

pub async fn run(node: Arc<Node>) {
    let mut upkeep = Upkeep {
        node: &node,
        checkpointed: Instant::now(),
        state_bytes: 0,
        light_changes: 0,
        retention: Retention::new(),
        vacating: Vacating::default(),
    };
    while node.pause_after("upkeep", upkeep.round().await).await {}
}

struct Upkeep<'a> {
    node: &'a Arc<Node>,
    checkpointed: Instant,
    /// The size of the last checkpoint.
    state_bytes: u64,
    /// The broker's count then.
    light_changes: u64,
    retention: Retention,
    vacating: Vacating,
}

impl Upkeep<'_> {
    /// One job's failure, as on a full disk, does not keep the others from their turn.
    async fn round(&mut self) -> Result<Duration, Error> {
        let node = self.node;
        let mut outcome = self.vacating.begin_if_due(node).await;
        outcome = outcome.and(node.move_mark_into_log().await);
        if node.store.needs_indexing() {
            outcome = outcome.and(node.on_store(Store::tidy_index).await);
        }
        let unsaved = node.watermark.committed().saturating_sub(node.store.checkpointed());
        let segment = node.config.store.segment_bytes;
        // Under a size limit, space waits for checkpoints.
        let segments =
            if node.config.retention_bytes.is_some() { 1 } else { SEGMENTS_PER_CHECKPOINT_MAX };
        let due_after =
            (self.state_bytes * LOG_BYTES_PER_STATE_BYTE).clamp(segment, segment * segments);
        let interval = Duration::from_secs(self.state_bytes / STATE_BYTES_PER_SECOND);
        let light_changes = node.inspect(Broker::light_changes);
        let is_old = unsaved > 0
            && (self.checkpointed.elapsed() >= interval.max(CHECKPOINT_INTERVAL)
                || light_changes.abs_diff(self.light_changes) >= LIGHT_CHANGES_MAX);
        let is_awaited = self.vacating.needs_checkpoint(node).await.unwrap_or(false);
        if unsaved >= due_after || is_old || is_awaited || node.store.needs_checkpoint() {
            let saved = node.checkpoint().await;
            outcome = outcome.and(saved.map(|bytes| {
                (self.checkpointed, self.state_bytes) =
                    (Instant::now(), bytes.unwrap_or(self.state_bytes));
                self.light_changes = light_changes;
            }));
        }
        outcome.and(self.retention.run_if_due(node).await).map(|()| TICK)
    }
}

impl Node {
    pub(crate) async fn on_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, Error> {
        let (store, blocks) = (self.store.clone(), self.store.blocks());
        let job = blocks.then(|| self.store_jobs.token());
        let work = move || {
            let outcome = work(&store);
            drop((store, job));
            Ok(outcome?)
        };
        off_the_loop(blocks, work).await
    }

    /// Returns its size, if it was new.
    pub(crate) async fn checkpoint(&self) -> Result<Option<u64>, Error> {
        let view = match self.as_follower(Broker::view) {
            Some(view) => view,
            // Consensus can place a checkpoint only between two batches.
            None => {
                let (taker, taken) = oneshot::channel();
                self.ask_writer(Cut::Snapshot(taker));
                taken.await.map_err(|_| Error::NotLeader)?.await?
            }
        };
        self.save_checkpoint(view).await
    }

    /// The view must be committed.
    pub(crate) async fn save_checkpoint(&self, view: View) -> Result<Option<u64>, Error> {
        let group = self.replica_group();
        self.on_store(move |store| {
            let position = view.appended();
            let anchor = match group.filter(|_| position > store.checkpointed()) {
                Some(group) => match group.anchor(position)? {
                    Some(anchor) => anchor,
                    None => return Ok(None),
                },
                // It replaces a damaged one, or is not written at all.
                None if position == store.checkpointed() => store.anchor(),
                None => Vec::new(),
            };
            store.checkpoint_with(position, &anchor, move |body| view.save(body))
        })
        .await
    }

    /// All that a follower's broker holds is committed. `None` in any other role.
    pub(crate) fn as_follower<T>(&self, look: impl FnOnce(&Broker) -> T) -> Option<T> {
        self.inspect(|broker| (broker.role() == Role::Follower).then(|| look(broker)))
    }
}
