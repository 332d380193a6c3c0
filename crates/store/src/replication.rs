//! What a replica asks of its store beyond appending: the log by batch index, cutting off a tail
//! that lost an election, a whole copy from a peer, and one small file of its own.

mod batches;
mod copy;
pub mod identity;
mod rewind;

pub use batches::{Batches, Cursor, Written};
pub(crate) use copy::finish_install;
pub use copy::{Export, Parcel, set_aside};

use std::sync::atomic::Ordering;

use crate::disk::{Directory, Disk, Folder};
use crate::segment::SEGMENT_SUFFIX;
use crate::{LogId, Store, StoreError, Term};

/// Whether a store has ever been opened on this disk.
pub fn has_log(disk: &dyn Disk) -> Result<bool, StoreError> {
    finish_install(disk)?;
    Ok(!Directory(disk, Folder::Log).tidy_list(SEGMENT_SUFFIX)?.is_empty())
}

/// The log that the segments on this disk belong to.
pub fn log_on(disk: &dyn Disk) -> Result<Option<LogId>, StoreError> {
    crate::scan::log_of(Directory(disk, Folder::Log), SEGMENT_SUFFIX)
}

impl Store {
    pub fn log_id(&self) -> LogId {
        self.log
    }

    /// The index of the next batch.
    pub fn end_index(&self) -> u64 {
        self.unsynced.lock().written_index
    }

    /// From this index on, every batch is here as it was written.
    pub fn floor(&self) -> u64 {
        let mut floor = None;
        for segment in self.view().segments.iter().rev() {
            let summary = segment.summary.read();
            if summary.is_sparse || floor.is_some_and(|floor| floor != summary.end_index) {
                break;
            }
            floor = Some(summary.first_index);
        }
        floor.unwrap_or_else(|| self.end_index())
    }

    /// The terms of the batches from the floor on, each with the index of its first.
    pub fn terms(&self) -> Vec<(u64, Term)> {
        let (floor, view) = (self.floor(), self.view());
        let segments = view.segments.iter().filter(|segment| segment.first_index >= floor);
        let mut terms: Vec<_> = segments.flat_map(|it| it.summary.read().terms.clone()).collect();
        terms.dedup_by_key(|(_, term)| *term);
        terms
    }

    /// Every batch below this index is known to be committed.
    pub fn committed_index(&self) -> u64 {
        self.committed_index.load(Ordering::Relaxed)
    }

    /// The next batch that is written remembers it for a restart.
    pub fn note_committed(&self, end_index: u64) {
        self.committed_index.fetch_max(end_index, Ordering::Relaxed);
    }
}
