//! The store as openraft's log.

use std::fmt::Debug;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;
use std::time::Duration;

use apogee_store::{Batch, Store, StoreError, encode_cbor};
use openraft::storage::{LogFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader, StorageIOError, Vote};
use tokio::time::Instant;

use crate::entry::{Content, Entry, Types};
use crate::group::Shared;
use crate::identity::Identity;
use crate::roster::{BatchId, LogId, MemberId, Roster};

const PAUSE_WHEN_FULL: Duration = Duration::from_millis(250);

pub type StorageError = openraft::StorageError<MemberId>;

#[derive(Clone)]
pub struct Storage(pub Arc<Shared>);

impl Shared {
    /// Runs work that may wait for the disk.
    pub async fn on_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let store = self.store.clone();
        match store.blocks() {
            true => self
                .tasks
                .spawn_blocking(move || work(&store))
                .await
                .unwrap_or(Err(StoreError::Halted)),
            false => work(&store),
        }
    }

    pub async fn sync(&self) -> Result<(), StoreError> {
        let started = Instant::now();
        self.on_store(Store::sync).await.map(|end| self.machine.synced(end, started.elapsed()))
    }

    /// Stops the node with the real cause, of which openraft would keep only the text.
    pub fn fatal(&self, error: StoreError) -> StorageError {
        let summary = StorageIOError::write(&error).into();
        self.machine.failed(error);
        summary
    }
}

impl Storage {
    async fn write(&self, entry: Entry) -> Result<(), StoreError> {
        let Shared { store, history, .. } = &*self.0;
        let id = BatchId::from(entry.id);
        let roster = entry.membership.map(|membership| Roster::of(id, &membership));
        let is_own = !matches!(entry.content, Content::Received(_));
        let mut batch = match entry.content {
            Content::Prepared(_, batch) | Content::Received(batch) => *batch,
            Content::None => batch_of(store, roster.as_ref()),
        };
        let mut is_reported = false;
        while let Err(error) = store.append(id.term, &mut batch) {
            self.wait_for_room(error, &mut is_reported).await?;
        }
        if is_own {
            self.0.own_batches.lock().push_back((id, batch.end()));
        }
        history.lock().push(id, roster);
        Ok(())
    }

    /// Returns once a write that found the disk full is worth another try. Any other failure is final.
    async fn wait_for_room(
        &self,
        error: StoreError,
        is_reported: &mut bool,
    ) -> Result<(), StoreError> {
        let error = error.or_full();
        let pause = self.0.stopping.run_until_cancelled(tokio::time::sleep(PAUSE_WHEN_FULL));
        if !matches!(error, StoreError::Full(_)) || pause.await.is_none() {
            return Err(error);
        }
        if !std::mem::replace(is_reported, true) {
            tracing::error!(%error, "this replica waits until there is room");
        }
        Ok(())
    }
}

/// A batch of consensus's own, for the end of the log.
pub fn batch_of(store: &Store, roster: Option<&Roster>) -> Batch {
    let mut batch = Batch::blank(store.end());
    if let Some(roster) = roster {
        batch.push(&apogee_store::Entry::Roster(&encode_cbor(roster)));
    }
    batch
}

impl RaftLogReader<Types> for Storage {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> Result<Vec<Entry>, StorageError> {
        let first = match range.start_bound() {
            Bound::Included(index) => *index,
            Bound::Excluded(index) => index + 1,
            Bound::Unbounded => 0,
        };
        let history = self.0.history.lock();
        let indexes = (first..history.end_index()).take_while(|index| range.contains(index));
        let entries = indexes.filter_map(|index| history.id(index)).map(|id| {
            let roster = history.roster_at(id.index).filter(|roster| roster.since == id);
            let membership = roster.map(|roster| roster.membership().into());
            Entry { id: id.into(), content: Content::None, membership }
        });
        Ok(entries.collect())
    }
}

impl RaftLogStorage<Types> for Storage {
    type LogReader = Self;

    /// openraft needs the name of the batch before the first that it may ask for. So where the log
    /// does not start at zero, the first batch that is here counts as gone.
    async fn get_log_state(&mut self) -> Result<LogState<Types>, StorageError> {
        let history = self.0.history.lock();
        Ok(LogState {
            last_purged_log_id: history.first().filter(|first| first.index > 0).map(Into::into),
            last_log_id: history.last().map(Into::into),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote<MemberId>) -> Result<(), StorageError> {
        let identity = Identity { vote: (*vote).into(), ..self.0.identity };
        let mut is_reported = false;
        loop {
            let disk = self.0.disk.clone();
            let Err(error) = self.0.on_store(move |_| identity.save(&*disk)).await else {
                return Ok(());
            };
            self.wait_for_room(error, &mut is_reported)
                .await
                .map_err(|error| self.0.fatal(error))?;
        }
    }

    /// A leader that restarts has to be elected again. It may have lost the end of its log, and must
    /// not give the names of those batches to others.
    async fn read_vote(&mut self) -> Result<Option<Vote<MemberId>>, StorageError> {
        let Identity { member, vote, .. } = self.0.identity;
        Ok(Some(Vote { committed: vote.is_won && vote.term.leader != member, ..vote.into() }))
    }

    async fn append<I>(
        &mut self,
        entries: I,
        callback: LogFlushed<Types>,
    ) -> Result<(), StorageError>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let mut needs_sync = self.0.config.waits_for_disk;
        for entry in entries {
            needs_sync |= entry.membership.is_some();
            self.write(entry).await.map_err(|error| self.0.fatal(error))?;
        }
        if needs_sync {
            self.0.sync().await.map_err(|error| self.0.fatal(error))?;
        }
        callback.log_io_completed(Ok(()));
        Ok(())
    }

    async fn truncate(&mut self, from: LogId) -> Result<(), StorageError> {
        tracing::info!(index = from.index, "dropping batches that the group did not commit");
        // A tenure may still count on them, or a reload be reading the log.
        let mut applier = self.0.applier.lock().await;
        applier.step_down(&self.0).await.map_err(|error| self.0.fatal(error))?;
        self.0.history.lock().truncate(from.index);
        let truncated = self.0.on_store(move |store| store.truncate(from.index)).await;
        truncated.map_err(|error| self.0.fatal(error))
    }

    /// Only retention removes anything. A purge is openraft learning that it has.
    async fn purge(&mut self, _: LogId) -> Result<(), StorageError> {
        Ok(())
    }
}
