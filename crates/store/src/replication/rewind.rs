//! Changes to a log that are not appends. They are rare, so each works on the files and then goes
//! through recovery, the one piece of code that turns files into a store.

use std::sync::atomic::Ordering;

use crate::disk::Folder;
use crate::index::RUN_SUFFIX;
use crate::segment::segment_name;
use crate::{Store, StoreError};

impl Store {
    /// Removes the batches from this index on. None of them may be committed.
    pub fn truncate(&self, index: u64) -> Result<(), StoreError> {
        self.reopen_after(|| {
            let (view, segment) = (self.view(), self.segment_of(index)?);
            let (_, offset) = self.find_batch(&segment, index)?;
            // Whatever vouches for the tail goes before it does, or a crash would look like damage.
            let runs = self.directory(Folder::Index);
            for name in runs.tidy_list(RUN_SUFFIX)? {
                if !view.runs().any(|run| run.name == name && run.end() <= segment.start) {
                    runs.remove(&name)?;
                }
            }
            runs.sync()?;
            let log = self.directory(Folder::Log);
            for later in view.segments.iter().rev().take_while(|it| it.start > segment.start) {
                log.remove(&segment_name(later.first_index))?;
                log.sync()?;
            }
            let _unmapped = self.mapped_reads.write();
            segment.file.truncate(offset)?;
            segment.file.sync()
        })
    }

    /// Readers go on meanwhile, with the files that they had.
    pub(super) fn reopen_after(
        &self,
        change: impl FnOnce() -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let _upkeep = self.upkeep.lock();
        let mut checkpoints = self.checkpoints.lock();
        self.sync()?;
        let (_syncing, mut head) = (self.syncing.lock(), self.head.lock());
        let reopened = self.unless_halted(|| {
            change()?;
            Self::open(self.disk.clone(), self.options.clone(), &mut ())
        })?;
        self.note_committed(reopened.committed_index());
        self.synced_index.store(reopened.end_index(), Ordering::Release);
        *checkpoints = reopened.checkpoints.into_inner();
        *head = reopened.head.into_inner();
        *self.unsynced.lock() = reopened.unsynced.into_inner();
        *self.view.write() = reopened.view.into_inner();
        Ok(())
    }
}
