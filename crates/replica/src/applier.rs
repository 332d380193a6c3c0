//! Feeds the machine with what is committed, and begins and ends its tenures.

use std::sync::Arc;

use apogee_store::replication::{Batches, Cursor};
use apogee_store::{Store, StoreError, Term};
use openraft::storage::RaftStateMachine;
use openraft::{RaftSnapshotBuilder, Snapshot, SnapshotMeta, StoredMembership};

use crate::entry::{Entry, Types};
use crate::group::Shared;
use crate::history::History;
use crate::roster::{Anchor, BatchId, LogId, Member, MemberId};
use crate::storage::{Storage, StorageError};

const READ_BYTES: usize = 1 << 20;
/// So few batches from the end, the log was written a moment ago and is in memory.
const RECENT_BATCHES: u64 = 32;

#[derive(Default)]
pub struct Applier {
    /// The index after the last committed batch that the machine has.
    pub end_index: u64,
    pub tenure: Option<Term>,
    cursor: Cursor,
}

impl Shared {
    pub async fn read(
        &self,
        cursor: &mut Cursor,
        indexes: std::ops::Range<u64>,
        bytes_max: usize,
    ) -> Result<Batches, StoreError> {
        if indexes.start + RECENT_BATCHES >= self.store.end_index() {
            return self.store.batches(cursor, indexes, bytes_max);
        }
        let mut moved = cursor.clone();
        let read = move |store: &Store| Ok((store.batches(&mut moved, indexes, bytes_max)?, moved));
        let batches;
        (batches, *cursor) = self.on_store(read).await?;
        Ok(batches)
    }
}

impl Applier {
    pub fn at(end_index: u64) -> Self {
        Self { end_index, ..Self::default() }
    }

    pub async fn follow_to(&mut self, shared: &Shared, end_index: u64) -> Result<(), StoreError> {
        while self.end_index < end_index {
            let batches =
                shared.read(&mut self.cursor, self.end_index..end_index, READ_BYTES).await?;
            shared.machine.follow(&batches)?;
            self.end_index += batches.ids().count() as u64;
        }
        Ok(())
    }

    /// Leaves the machine a follower that has all that is committed, and nothing else.
    pub async fn step_down(&mut self, shared: &Shared) -> Result<(), StoreError> {
        let Some(term) = self.tenure.take() else { return Ok(()) };
        shared.note_tenure(None);
        tracing::info!(term = term.number, "no longer leading");
        if shared.machine.clone().step_down().await {
            return Ok(());
        }
        let committed = self.end_index;
        self.restore(shared).await?;
        self.follow_to(shared, committed).await?;
        shared.machine.recovered();
        Ok(())
    }

    /// A replica that joined blank may have no checkpoint yet, and then has the log from its start.
    async fn restore(&mut self, shared: &Shared) -> Result<Option<Anchor>, StoreError> {
        let machine = shared.machine.clone();
        let restore = move |store: &Store| {
            let checkpoint = store.newest_checkpoint()?;
            machine.restore(checkpoint.as_ref())?;
            checkpoint.map(|checkpoint| Anchor::parse(&checkpoint.anchor, store)).transpose()
        };
        let anchor = shared.on_store(restore).await?;
        self.end_index = anchor.as_ref().map_or(0, |anchor| anchor.last.index + 1);
        Ok(anchor)
    }

    async fn commit(&mut self, shared: &Shared, last: BatchId) -> Result<(), StoreError> {
        shared.store.note_committed(last.index + 1);
        let own_end = {
            let mut own = shared.own_batches.lock();
            let passed = std::iter::from_fn(|| own.pop_front_if(|(id, _)| *id <= last));
            passed.last().filter(|(id, _)| *id == last).map(|(_, end)| end)
        };
        match own_end.filter(|_| self.tenure == Some(last.term)) {
            Some(end) => {
                self.end_index = last.index + 1;
                shared.machine.committed(end);
                Ok(())
            }
            None => {
                self.step_down(shared).await?;
                self.follow_to(shared, last.index + 1).await
            }
        }
    }

    async fn install(&mut self, shared: &Shared) -> Result<(), StoreError> {
        self.step_down(shared).await?;
        shared.on_store(Store::install_received).await?;
        let anchor = self.restore(shared).await?;
        *shared.history.lock() = History::of(&shared.store, anchor.as_ref(), Vec::new());
        shared.store.note_committed(self.end_index);
        shared.machine.recovered();
        Ok(())
    }
}

impl Anchor {
    pub fn snapshot(&self) -> Snapshot<Types> {
        let meta = SnapshotMeta {
            last_log_id: Some(self.last.into()),
            last_membership: self.roster.stored(),
            snapshot_id: self.last.index.to_string(),
        };
        Snapshot { meta, snapshot: Box::new(()) }
    }
}

/// The node writes checkpoints in its own time. A snapshot is just the newest of them.
impl RaftSnapshotBuilder<Types> for Storage {
    async fn build_snapshot(&mut self) -> Result<Snapshot<Types>, StorageError> {
        let anchor = self.0.on_store(Anchor::of_newest).await;
        anchor.map(|anchor| anchor.snapshot()).map_err(|error| self.0.fatal(error))
    }
}

impl RaftStateMachine<Types> for Storage {
    type SnapshotBuilder = Self;

    async fn applied_state(
        &mut self,
    ) -> Result<(Option<LogId>, StoredMembership<MemberId, Member>), StorageError> {
        let index = self.0.applier.lock().await.end_index.checked_sub(1);
        let history = self.0.history.lock();
        let roster = index.and_then(|index| history.roster_at(index));
        let last = index.and_then(|index| history.id(index));
        Ok((last.map(Into::into), roster.map(|roster| roster.stored()).unwrap_or_default()))
    }

    async fn apply<I>(&mut self, entries: I) -> Result<Vec<()>, StorageError>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let Some((count, last)) = (1..).zip(entries).last() else { return Ok(Vec::new()) };
        let committed = self.0.applier.lock().await.commit(&self.0, last.id.into()).await;
        committed.map(|()| vec![(); count]).map_err(|error| self.0.fatal(error))
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        Self(Arc::clone(&self.0))
    }

    async fn begin_receiving_snapshot(&mut self) -> Result<Box<()>, StorageError> {
        Ok(Box::new(()))
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMeta<MemberId, Member>,
        _: Box<()>,
    ) -> Result<(), StorageError> {
        let installed = self.0.applier.lock().await.install(&self.0).await;
        installed.map_err(|error| self.0.fatal(error))
    }

    async fn get_current_snapshot(&mut self) -> Result<Option<Snapshot<Types>>, StorageError> {
        match self.0.on_store(|store| Ok(store.checkpointed())).await {
            Ok(0) => Ok(None),
            _ => self.build_snapshot().await.map(Some),
        }
    }
}
