use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::{Mutex, RwLock};

use crate::append::{Head, Unsynced};
use crate::checkpoint::Checkpoints;
use crate::disk::{Directory, Disk, Folder, io_error};
use crate::index::{Part, Run};
use crate::segment::Segment;
use crate::{LogId, Position, StoreError};

#[derive(Clone, Debug)]
pub struct Options {
    /// The id that the log gets if it is new.
    pub new_log: LogId,
    /// A segment is closed once it has this many bytes,
    pub segment_bytes: u64,
    /// or this many index rows, which are held in memory until then.
    pub segment_rows: usize,
    /// Whether a sync follows nearly every write, which makes it worth preparing the file.
    pub syncs_often: bool,
}

impl Options {
    pub fn new(new_log: LogId) -> Self {
        Self { new_log, segment_bytes: 256 << 20, segment_rows: 3 << 18, syncs_often: true }
    }
}

/// A log on a disk. One thread at a time appends; any number read, sync and tidy beside it.
///
/// Locks are taken in the order of the fields.
pub struct Store {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) options: Options,
    pub(crate) log: LogId,
    /// Held by whoever replaces or removes files.
    pub(crate) upkeep: Mutex<()>,
    pub(crate) checkpoints: Mutex<Checkpoints>,
    /// Held while syncing, since a second sync could succeed after the first has lost data.
    pub(crate) syncing: Mutex<()>,
    pub(crate) head: Mutex<Head>,
    /// Shared by reads through a memory map, which would fault if their file shrank.
    pub(crate) mapped_reads: RwLock<()>,
    pub(crate) unsynced: Mutex<Unsynced>,
    pub(crate) view: RwLock<Arc<View>>,
    /// Every batch below this index is synced.
    pub(crate) synced_index: AtomicU64,
    pub(crate) committed_index: AtomicU64,
    pub(crate) halted: AtomicBool,
    /// Where the next search for free space begins.
    pub(crate) survey_from: AtomicU64,
    /// For a stretch of a queue, picked by hash: the start of the index part that last served it.
    pub(crate) hints: Box<[AtomicU64]>,
}

/// The files of a moment, oldest first. A reader that holds one is not disturbed by upkeep.
#[derive(Clone, Default)]
pub(crate) struct View {
    pub segments: Vec<Arc<Segment>>,
    pub parts: Vec<Part>,
}

impl View {
    pub fn runs(&self) -> impl Iterator<Item = &Arc<Run>> {
        self.parts.iter().filter_map(|part| match part {
            Part::Run(run) => Some(run),
            Part::Fresh(_) => None,
        })
    }

    pub fn segments_of(&self, run: &Run) -> &[Arc<Segment>] {
        let first_from =
            |position| self.segments.partition_point(|segment| segment.start < position);
        &self.segments[first_from(run.start())..first_from(run.end())]
    }

    pub fn segment_at(&self, position: Position) -> Option<&Arc<Segment>> {
        let next = self.segments.partition_point(|segment| segment.start <= position);
        self.segments.get(next.checked_sub(1)?)
    }
}

impl Store {
    /// The position after the last written entry.
    pub fn end(&self) -> Position {
        self.unsynced.lock().written
    }

    pub fn root(&self) -> &std::path::Path {
        self.disk.root()
    }

    pub fn free_bytes(&self) -> Result<u64, StoreError> {
        self.disk.free_bytes().map_err(io_error(self.disk.root()))
    }

    pub fn capacity(&self) -> Result<u64, StoreError> {
        self.disk.capacity().map_err(io_error(self.disk.root()))
    }

    /// See [`Disk::blocks`].
    pub fn blocks(&self) -> bool {
        self.disk.blocks()
    }

    pub(crate) fn directory(&self, folder: Folder) -> Directory<'_> {
        Directory(&*self.disk, folder)
    }

    pub(crate) fn view(&self) -> Arc<View> {
        self.view.read().clone()
    }

    pub(crate) fn change_view(&self, change: impl FnOnce(&mut View)) {
        change(Arc::make_mut(&mut self.view.write()));
    }
}
