//! The write path: append, close a full segment, sync.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crate::disk::{Directory, Folder};
use crate::format::{BATCH_HEADER_BYTES, BatchHeader, BatchKind, Entry, FileHeader, SEGMENT_MAGIC};
use crate::index::Fresh;
use crate::segment::{Segment, Summary, segment_name};
use crate::{Batch, Millis, Position, Store, StoreError, Term};

/// A sync that grows a file must also commit the file system's journal, which nearly doubles its
/// time. So while syncs are small, writes go over zeros that were written ahead of them in bulk.
/// Large syncs would gain little, and send every byte to the disk twice.
const SMALL_SYNC_BYTES: usize = 128 << 10;
const ZEROS_AHEAD_BYTES: u64 = 1 << 20;
static ZEROS: [u8; 64 << 10] = [0; 64 << 10];

/// The segment that takes new batches.
pub(crate) struct Head {
    pub index: Arc<Fresh>,
    /// The size of the file, zeros included.
    pub file_bytes: u64,
    /// Closing it has begun, and has to be finished before anything else is written.
    pub is_closing: bool,
}

impl Head {
    pub fn create(log: Directory, header: FileHeader) -> Result<Self, StoreError> {
        let file = log.create(&segment_name(header.index))?;
        file.write_at(&header.encode(SEGMENT_MAGIC), 0)?;
        let summary = Summary::empty(&header);
        let file_bytes = summary.end_offset;
        Ok(Self {
            index: Fresh::new(Segment::new(file, summary), Default::default()),
            file_bytes,
            is_closing: false,
        })
    }
}

/// What the next sync has to cover.
#[derive(Default)]
pub(crate) struct Unsynced {
    pub written: Position,
    pub written_index: u64,
    pub segments: Vec<Arc<Segment>>,
    pub has_new_file: bool,
    pub bytes: usize,
    /// What the last sync that had any work covered.
    pub previous_bytes: usize,
}

impl Unsynced {
    fn take(&mut self) -> Self {
        let previous_bytes = if self.bytes > 0 { self.bytes } else { self.previous_bytes };
        let rest =
            Self { segments: Vec::new(), has_new_file: false, bytes: 0, previous_bytes, ..*self };
        std::mem::replace(self, rest)
    }

    fn stays_small_with(&self, bytes: usize) -> bool {
        self.previous_bytes.max(self.bytes + bytes) < SMALL_SYNC_BYTES
    }

    fn add_new(&mut self, segment: &Arc<Segment>) {
        self.add(segment);
        self.has_new_file = true;
    }

    fn add(&mut self, segment: &Arc<Segment>) {
        if !self.segments.last().is_some_and(|last| Arc::ptr_eq(last, segment)) {
            self.segments.push(segment.clone());
        }
    }
}

impl Store {
    /// Writes a batch with one system call and indexes it. It is not yet synced.
    ///
    /// After [`StoreError::Full`] the same batch has to be tried again.
    pub fn append(&self, term: Term, batch: &mut Batch) -> Result<(), StoreError> {
        if batch.is_empty() {
            return Ok(());
        }
        let (head, began) = (&mut *self.head.lock(), Instant::now());
        let written = self.writing(|| {
            let is_full = head.is_closing
                || head.index.segment.summary.read().end_offset >= self.options.segment_bytes
                || head.index.rows.read().count() >= self.options.segment_rows;
            if is_full {
                self.roll(head)?;
            }
            self.write(head, term, batch)
        });
        self.writing_nanos.fetch_add(began.elapsed().as_nanos() as u64, Ordering::Relaxed);
        written
    }

    /// What all appends have taken.
    pub fn writing_time(&self) -> Duration {
        Duration::from_nanos(self.writing_nanos.load(Ordering::Relaxed))
    }

    /// Closes the newest segment if it has a message from before `time`, so that it can expire.
    pub fn roll_if_older_than(&self, time: Millis) -> Result<(), StoreError> {
        let head = &mut *self.head.lock();
        let times = head.index.segment.summary.read().times;
        match times {
            Some((oldest, _)) if oldest < time => self.writing(|| self.roll(head)),
            _ => Ok(()),
        }
    }

    /// Closes the segment if it is the newest, so that it can be indexed and replaced.
    pub fn close_segment(&self, damage: &crate::mend::Damage) -> Result<(), StoreError> {
        let head = &mut *self.head.lock();
        let positions = damage.positions();
        match head.index.segment.start == positions.start && !positions.is_empty() {
            true => self.writing(|| self.roll(head)),
            false => Ok(()),
        }
    }

    /// Sends no more writes to a file that has lost its name. Returns true if it held no batch,
    /// and a new file has taken its place.
    pub(crate) fn leave(&self, deleted: &Arc<Segment>) -> Result<bool, StoreError> {
        let head = &mut *self.head.lock();
        if !Arc::ptr_eq(&head.index.segment, deleted) {
            return Ok(false);
        }
        if deleted.summary.read().end_index > deleted.first_index {
            return self.writing(|| self.roll(head)).map(|()| false);
        }
        *head = Head::create(self.directory(Folder::Log), deleted.header(self.log))?;
        self.change_view(|view| {
            view.segments.pop();
            view.parts.pop();
            view.push(&head.index);
        });
        self.unsynced.lock().add_new(&head.index.segment);
        Ok(true)
    }

    /// Makes all that is written safe from power loss, and returns how far that reaches.
    pub fn sync(&self) -> Result<Position, StoreError> {
        let _syncing = self.syncing.lock();
        let work = self.unsynced.lock().take();
        self.unless_halted(|| {
            work.segments.iter().try_for_each(|segment| segment.file.sync())?;
            if work.has_new_file {
                self.directory(Folder::Log).sync()?;
            }
            Ok(())
        })?;
        self.synced_index.store(work.written_index, Ordering::Release);
        Ok(work.written)
    }

    /// After a failed write or sync nobody knows what the file holds, so none may follow it.
    pub(crate) fn unless_halted<T>(
        &self,
        work: impl FnOnce() -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        if self.halted.load(Ordering::Acquire) {
            return Err(StoreError::Halted);
        }
        work().inspect_err(|error| {
            _ = self.halted.fetch_or(!matches!(error, StoreError::Full(_)), Ordering::Release)
        })
    }

    /// A write that finds no room is the exception: it can simply be done again.
    fn writing(&self, work: impl FnOnce() -> Result<(), StoreError>) -> Result<(), StoreError> {
        self.unless_halted(|| work().map_err(StoreError::or_full))
    }

    fn write(&self, head: &mut Head, term: Term, batch: &mut Batch) -> Result<(), StoreError> {
        let Fresh { segment, rows } = &*head.index;
        let (index, offset, end) = {
            let summary = segment.summary.read();
            (summary.end_index, summary.end_offset, summary.end)
        };
        if batch.start() < end {
            return Err(StoreError::Overlap { position: batch.start(), end });
        }
        let synced_index = self.synced_index.load(Ordering::Acquire);
        let committed_index = self.committed_index();
        let header =
            BatchHeader { synced_index, committed_index, term, index, ..Default::default() };
        let (header, bytes) = batch.seal(self.log, header);
        segment.file.write_at(bytes, offset)?;
        let end_offset = offset + bytes.len() as u64;
        if end_offset > head.file_bytes {
            head.file_bytes = end_offset;
            if self.options.syncs_often && self.unsynced.lock().stays_small_with(bytes.len()) {
                let zeros_end = (end_offset + ZEROS_AHEAD_BYTES).min(self.options.segment_bytes);
                write_zeros(segment, &mut head.file_bytes, zeros_end)?;
            }
        }

        let (mut summary, mut rows) = (segment.summary.write(), rows.write());
        summary.note_batch(&header);
        for decoded in Entry::decode_all(&bytes[BATCH_HEADER_BYTES..], None) {
            let (entry_header, entry) =
                decoded.map_err(|flaw| flaw.into_error(&segment.file, offset))?;
            summary.note_entry(&entry);
            rows.add(&entry_header, &entry);
        }
        let mut unsynced = self.unsynced.lock();
        (unsynced.written, unsynced.written_index) = (summary.end, summary.end_index);
        unsynced.bytes += bytes.len();
        unsynced.add(segment);
        Ok(())
    }

    /// Waits for no sync: recovery copes with a new segment that outlives the end of the old one.
    fn roll(&self, head: &mut Head) -> Result<(), StoreError> {
        head.is_closing = true;
        let closed = head.index.segment.clone();
        let Summary { end_index: index, end: position, end_offset, .. } = *closed.summary.read();
        let synced_index = self.synced_index.load(Ordering::Acquire);
        let end = BatchHeader {
            synced_index,
            kind: BatchKind::SegmentEnd,
            index,
            position,
            ..BatchHeader::default()
        };
        closed.file.write_at(&end.encode(self.log), end_offset)?;
        closed.file.truncate(end_offset + end.total_bytes())?;

        *head = Head::create(
            self.directory(Folder::Log),
            FileHeader { log: self.log, index, position },
        )?;
        let mut unsynced = self.unsynced.lock();
        unsynced.add(&closed);
        unsynced.add_new(&head.index.segment);
        self.change_view(|view| view.push(&head.index));
        Ok(())
    }
}

fn write_zeros(segment: &Segment, file_bytes: &mut u64, end: u64) -> Result<(), StoreError> {
    while *file_bytes < end {
        let to_boundary = ZEROS.len() - *file_bytes as usize % ZEROS.len();
        let length = to_boundary.min((end - *file_bytes) as usize);
        segment.file.write_at(&ZEROS[..length], *file_bytes)?;
        *file_bytes += length as u64;
    }
    Ok(())
}
