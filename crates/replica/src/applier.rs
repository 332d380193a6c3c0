//! Feeds the machine with what is committed, and begins and ends its tenures.

use std::io;
use std::sync::Arc;

use apogee_store::replication::{Batches, Cursor};
use apogee_store::{Store, StoreError, Term};
use futures_util::{Stream, TryStreamExt};
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};

use crate::entry::Types;
use crate::group::Shared;
use crate::history::History;
use crate::recent::GRACE_BYTES;
use crate::roster::{Anchor, BatchId, LogId, StoredMembership};
use crate::storage::Storage;

/// The files travel by themselves, and are in the store when a snapshot is installed.
pub type Snapshot = SnapshotOf<Types, ()>;

const READ_BYTES: usize = 1 << 20;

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
        if let Some(batches) = self.recent.lock().get(indexes.clone(), bytes_max) {
            return Ok(batches);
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
            let batches = loop {
                match shared.read(&mut self.cursor, self.end_index..end_index, READ_BYTES).await {
                    Ok(batches) => break batches,
                    Err(error) => shared.wait_for_mending(error).await?,
                }
            };
            shared.machine.prepare(&batches).await;
            shared.machine.follow(&batches)?;
            self.end_index += batches.0.len() as u64;
            shared.recent.lock().forget(self.end_index, 0);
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
                shared.recent.lock().forget(self.end_index, GRACE_BYTES);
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
        shared.recent.lock().forget(u64::MAX, 0);
        shared.on_store(Store::install_received).await?;
        let anchor = self.restore(shared).await?;
        *shared.history.lock() = History::of(&shared.store, anchor.as_ref(), Vec::new());
        shared.store.note_committed(self.end_index);
        shared.machine.recovered();
        Ok(())
    }
}

impl Anchor {
    pub fn snapshot(&self) -> Snapshot {
        let (last_log_id, last_membership) = (Some(self.last.into()), self.roster.stored());
        Snapshot { meta: SnapshotMetaOf::<Types> { last_log_id, last_membership }, snapshot: () }
    }
}

/// The node writes checkpoints in its own time. A snapshot is just the newest of them.
impl RaftSnapshotBuilder<Types> for Storage {
    type SnapshotData = ();

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let anchor = self.0.on_store(Anchor::of_newest).await;
        anchor.map(|anchor| anchor.snapshot()).map_err(|error| self.0.fatal(error))
    }
}

impl RaftStateMachine<Types> for Storage {
    type SnapshotData = ();
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let index = self.0.applier.lock().await.end_index.checked_sub(1);
        let history = self.0.history.lock();
        let roster = index.and_then(|index| history.roster_at(index));
        let last = index.and_then(|index| history.id(index));
        Ok((last.map(Into::into), roster.map(|roster| roster.stored()).unwrap_or_default()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let (mut last, mut responders) = (None, Vec::new());
        while let Some((entry, responder)) = entries.try_next().await? {
            last = Some(entry.log_id);
            responders.extend(responder);
        }
        let Some(last) = last else { return Ok(()) };
        let committed = self.0.applier.lock().await.commit(&self.0, last.into()).await;
        committed.map_err(|error| self.0.fatal(error))?;
        responders.into_iter().for_each(|responder| responder.send(()));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        Self(Arc::clone(&self.0))
    }

    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Types>, (): ()) -> io::Result<()> {
        self.0.flush().await?;
        let installed = self.0.applier.lock().await.install(&self.0).await;
        installed.map_err(|error| self.0.fatal(error))
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        match self.0.on_store(|store| Ok(store.checkpointed())).await {
            Ok(0) => Ok(None),
            _ => self.build_snapshot().await.map(Some),
        }
    }
}
