//! The store as openraft's log.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;
use std::time::Duration;

use apogee_store::{Batch, Store, StoreError, encode_cbor};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use tokio::time::Instant;

use crate::entry::{Content, Entry, Payload, Types};
use crate::group::Shared;
use crate::identity::{Identity, Vote};
use crate::roster::{BatchId, LogId, Roster};

const PAUSE_WHEN_FULL: Duration = Duration::from_millis(250);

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
            false => apogee_store::disk::apart(move || work(&store)).await,
        }
    }

    /// Stops the node with the real cause, of which openraft would keep only the text.
    pub fn fatal(&self, error: StoreError) -> io::Error {
        let summary = io::Error::other(error.to_string());
        self.machine.failed(error);
        summary
    }
}

impl Storage {
    async fn write(&self, Entry { log_id, payload }: Entry) -> Result<(), StoreError> {
        let Shared { store, history, .. } = &*self.0;
        let id = BatchId::from(log_id);
        let roster = payload.membership.map(|membership| Roster::of(id, &membership));
        let (is_own, batch) = match payload.content {
            Content::Received(batch) => (false, Some(batch)),
            Content::Proposed(loan) => (true, loan.keep()),
            Content::None => (true, None),
        };
        let batch = batch.map_or_else(|| batch_of(store, roster.as_ref()), |batch| *batch);
        let (end, batch) = (batch.end(), Arc::new(parking_lot::Mutex::new(batch)));
        let append = || {
            let (store, batch) = (store.clone(), batch.clone());
            apogee_store::disk::sidestep(move || store.append(id.term, &mut batch.lock()))
        };
        self.0.contacts.lock().writing_since = Some(Instant::now());
        let appended = self.with_room(append).await;
        self.0.contacts.lock().writing_since = None;
        appended?;
        if is_own {
            self.0.own_batches.lock().push_back((id, end));
        }
        let written = batch.lock().take_written(store.log_id());
        written.into_iter().for_each(|written| self.0.recent.lock().push(written));
        history.lock().push(id, roster);
        Ok(())
    }

    /// Repeats a write for as long as it finds the disk full. Any other failure is final.
    async fn with_room<F: Future<Output = Result<(), StoreError>>>(
        &self,
        mut write: impl FnMut() -> F,
    ) -> Result<(), StoreError> {
        let mut was_stuck = false;
        while let Err(error) = write().await.map_err(StoreError::or_full) {
            let pause = self.0.stopping.run_until_cancelled(tokio::time::sleep(PAUSE_WHEN_FULL));
            if !matches!(error, StoreError::Full(_)) || pause.await.is_none() {
                return Err(error);
            }
            if !std::mem::replace(&mut was_stuck, true) {
                tracing::error!(%error, "this replica waits until there is room");
                self.0.contacts.lock().is_stuck = true;
            }
        }
        if was_stuck {
            tracing::info!("this replica has room again");
            self.0.contacts.lock().is_stuck = false;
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
    ) -> io::Result<Vec<Entry>> {
        let first = match range.start_bound() {
            Bound::Included(index) => *index,
            Bound::Excluded(index) => index + 1,
            Bound::Unbounded => 0,
        };
        let history = self.0.history.lock();
        let indexes = (first..history.end_index()).take_while(|index| range.contains(index));
        let entries = indexes.filter_map(|index| history.id(index)).map(|id| {
            let roster = history.roster_at(id.index).filter(|roster| roster.since == id);
            let membership = roster.and_then(Roster::membership).map(Box::new);
            Payload { content: Content::None, membership }.at(id.into())
        });
        Ok(entries.collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(Some(self.0.contacts.lock().vote.into()))
    }
}

impl RaftLogStorage<Types> for Storage {
    type LogReader = Self;

    /// openraft needs the name of the batch before the first that it may ask for. So where the log
    /// does not start at zero, the first batch that is here counts as gone.
    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let history = self.0.history.lock();
        Ok(LogState {
            last_purged_log_id: history.first().filter(|first| first.index > 0).map(Into::into),
            last_log_id: history.last().map(Into::into),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.0.flush().await?;
        let identity = Identity { vote: (*vote).into(), ..self.0.identity };
        let save = || self.0.on_store(move |store| store.write_identity(&encode_cbor(&identity)));
        self.with_room(save).await.map_err(|error| self.0.fatal(error))?;
        self.0.contacts.lock().vote = identity.vote;
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, written: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let mut has_roster = false;
        for entry in entries {
            has_roster |= entry.payload.membership.is_some();
            self.write(entry).await.map_err(|error| self.0.fatal(error))?;
        }
        if self.0.config.waits_for_disk {
            self.0.flusher.enqueue(written);
            return Ok(());
        }
        if has_roster {
            self.0.sync().await?;
        }
        written.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let index = last.next_index();
        if index >= self.0.history.lock().end_index() {
            return Ok(());
        }
        tracing::info!(index, "dropping batches that the group did not commit");
        self.0.flush().await?;
        // A tenure may still count on them, or a reload be reading the log.
        let mut applier = self.0.applier.lock().await;
        applier.step_down(&self.0).await.map_err(|error| self.0.fatal(error))?;
        self.0.history.lock().truncate(index);
        self.0.recent.lock().forget(u64::MAX, 0);
        let truncate = || self.0.on_store(move |store| store.truncate(index));
        let truncated = self.0.despite_damage(truncate).await;
        truncated.map_err(|error| self.0.fatal(error))
    }

    /// Only retention removes anything. A purge is openraft learning that it has.
    async fn purge(&mut self, _: LogId) -> io::Result<()> {
        Ok(())
    }
}
