use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::{Mutex, RwLock};

use crate::append::{Head, Unsynced};
use crate::checkpoint::Checkpoints;
use crate::disk::{Directory, Disk, Folder, SlowLock, io_error};
use crate::format::BATCH_HEADER_BYTES;
use crate::index::{Fresh, Part, Run};
use crate::mend::Proof;
use crate::segment::{Segment, Summary};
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
    pub(crate) upkeep: SlowLock<()>,
    /// Held by whoever gives positions to other entries, or relies on that not happening.
    pub(crate) rewinding: SlowLock<()>,
    pub(crate) checkpoints: SlowLock<Checkpoints>,
    /// The position and the anchor of the newest checkpoint, for those who cannot wait.
    pub(crate) latest: Mutex<(Position, Vec<u8>)>,
    /// A checkpoint is damaged, and the next is due at once.
    pub(crate) needs_checkpoint: AtomicBool,
    /// What the identity's two files are to hold.
    pub(crate) identity: SlowLock<Option<Vec<u8>>>,
    /// Held while syncing, since a second sync could succeed after the first has lost data.
    pub(crate) syncing: SlowLock<()>,
    pub(crate) head: SlowLock<Head>,
    /// Shared by reads through a memory map, which would fault if their file shrank.
    pub(crate) mapped_reads: RwLock<()>,
    pub(crate) unsynced: Mutex<Unsynced>,
    pub(crate) view: RwLock<Arc<View>>,
    /// Every batch below this index is synced.
    pub(crate) synced_index: AtomicU64,
    pub(crate) committed_index: AtomicU64,
    pub(crate) halted: AtomicBool,
    /// With a number that grows whenever it has to be earned anew.
    pub(crate) proof: Mutex<(Proof, u64)>,
    /// The position of the latest state by which space was freed.
    pub(crate) reclaimed_at: AtomicU64,
    /// How many index files and checkpoints were replaced because they were damaged.
    pub(crate) replaced_files: AtomicU64,
    pub(crate) writing_nanos: AtomicU64,
    /// Where the next search for free space begins.
    pub(crate) survey_from: AtomicU64,
    /// Runs here may hold messages of deleted topics, whatever their age.
    pub(crate) unsurveyed: parking_lot::Mutex<std::ops::Range<Position>>,
    /// For a stretch of a queue, picked by hash: the start of the index part that last served it.
    pub(crate) hints: Box<[AtomicU64]>,
    pub(crate) attic: Mutex<std::sync::Weak<crate::Attic>>,
    pub(crate) tier: std::sync::OnceLock<Arc<dyn crate::tier::Tier>>,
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

    pub fn push(&mut self, head: &Arc<Fresh>) {
        self.segments.push(head.segment.clone());
        self.parts.push(Part::Fresh(head.clone()));
    }

    pub fn holds(&self, segment: &Arc<Segment>) -> bool {
        self.segment_at(segment.start).is_some_and(|found| Arc::ptr_eq(found, segment))
    }

    pub fn is_head(&self, segment: &Segment) -> bool {
        self.segments.last().is_some_and(|last| last.start <= segment.start)
    }

    /// How much of its file a segment fills. The summary must be no older than the view.
    pub fn bytes_of(&self, segment: &Segment, summary: &Summary) -> u64 {
        summary.end_offset + if self.is_head(segment) { 0 } else { BATCH_HEADER_BYTES as u64 }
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

    /// How many damaged index files and checkpoints it has replaced.
    pub fn replaced_files(&self) -> u64 {
        self.replaced_files.load(std::sync::atomic::Ordering::Relaxed)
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
