//! Slow work on the store, one job at a time: indexes, checkpoints and retention.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use apogee_store::{Millis, Patience, Position, Store, StoreError, Threshold};
use tokio::time::Instant;

use super::TICK;
use crate::reading::off_the_loop;
use crate::{Error, Node};

/// A checkpoint follows each segment's worth of log, which bounds a restart, and otherwise this long.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(60);
const RETENTION_INTERVAL_MAX: Duration = Duration::from_secs(60);
/// Segments expire whole, so none may span more than this part of the retention time.
const SEGMENTS_PER_RETENTION: u32 = 16;

pub async fn run(node: Arc<Node>) {
    let mut upkeep = Upkeep { node: &node, checkpointed: Instant::now(), retained: Instant::now() };
    while node.pause_after("upkeep", upkeep.round().await).await {}
}

struct Upkeep<'a> {
    node: &'a Arc<Node>,
    checkpointed: Instant,
    retained: Instant,
}

impl Upkeep<'_> {
    /// One job's failure, as on a full disk, does not keep the others from their turn.
    async fn round(&mut self) -> Result<Duration, Error> {
        let node = self.node;
        let mut outcome = Ok(());
        if node.store.needs_indexing() {
            outcome = node.on_store(Store::tidy_index).await;
        }
        let unsaved = node.watermark.committed().saturating_sub(node.store.checkpointed());
        if unsaved >= node.config.store.segment_bytes
            || unsaved > 0 && self.checkpointed.elapsed() >= CHECKPOINT_INTERVAL
        {
            self.checkpointed = Instant::now();
            outcome = outcome.and(node.checkpoint().await);
        }
        if self.retained.elapsed()
            >= (node.config.retention / SEGMENTS_PER_RETENTION).min(RETENTION_INTERVAL_MAX)
        {
            self.retained = Instant::now();
            outcome = outcome.and(node.expire().await).and(node.reclaim().await);
        }
        outcome.map(|()| TICK)
    }
}

impl Node {
    async fn on_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, Error> {
        let store = self.store.clone();
        off_the_loop(store.blocks(), move || Ok(work(&store)?)).await
    }

    async fn checkpoint(&self) -> Result<(), Error> {
        let (position, state) =
            self.with_core(|core, _| Ok((core.broker.appended(), core.broker.snapshot())))?;
        self.save_checkpoint(position, state).await
    }

    pub(crate) async fn save_checkpoint(
        &self,
        position: Position,
        state: Vec<u8>,
    ) -> Result<(), Error> {
        self.watermark.hold((), position).await?;
        self.on_store(move |store| store.checkpoint(position, &state)).await
    }

    async fn expire(&self) -> Result<(), Error> {
        let (now, retention) = (self.clock.time(), self.config.retention);
        let ago =
            |span: Duration| now.saturating_sub(span.as_millis().try_into().unwrap_or(Millis::MAX));
        let roll_before = ago(retention / SEGMENTS_PER_RETENTION);
        self.on_store(move |store| store.roll_if_older_than(roll_before)).await?;

        let through = self.store.end_of_older_than(ago(retention));
        if through <= self.inspect(|broker| broker.expired_through()) {
            return Ok(());
        }
        self.watermark.hold((), through).await?;
        let queues = self.inspect(|broker| broker.occupied_queues());
        let find = move |store: &Store| {
            let mut min_offsets = BTreeMap::new();
            for range in queues {
                let first_kept =
                    store.first_slot(range.queue, range.min, Threshold::Position(through))?;
                let min = first_kept.map_or(range.end, |slot| slot.offset);
                min_offsets.extend((min > range.min).then_some((range.queue, min)));
            }
            Ok(min_offsets)
        };
        let min_offsets = self.read_slowly(None, find).await?;
        let expired = self.decide(|broker, _| {
            broker.expire(through, min_offsets);
            Ok(())
        });
        expired?.await?;
        self.checkpoint().await
    }

    /// Deletes the expired segments that hold no pending timer and no undecided transaction.
    async fn reclaim(&self) -> Result<(), Error> {
        let live = self.decide(|broker, _| {
            Ok((broker.expired_through(), broker.timer_cursors(), broker.undecided()))
        })?;
        let (through, cursors, undecided) = live.await?;
        let earliest_due = move |store: &Store| {
            cursors.iter().try_fold(Millis::MAX, |earliest, cursor| {
                let next = store.timers(*cursor, 0, 1, Patience::Blocking)?;
                Ok(next.first().map_or(earliest, |timer| earliest.min(timer.key.due)))
            })
        };
        let earliest_due = self.read_slowly(None, earliest_due).await?;
        let reclaim = move |store: &Store| {
            store.reclaim(|segment| {
                let next_undecided =
                    undecided.get(undecided.partition_point(|half| *half < segment.start));
                segment.end <= through
                    && segment.latest_due < Some(earliest_due)
                    && next_undecided.is_none_or(|half| *half >= segment.end)
            })
        };
        match self.on_store(reclaim).await? {
            0 => {}
            segments => tracing::info!(segments, "deleted expired segments"),
        }
        Ok(())
    }
}
