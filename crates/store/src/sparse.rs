//! Writes a segment that holds only chosen entries of older ones, each at its old position.

use crate::disk::NamedFile;
use crate::format::{
    BATCH_HEADER_BYTES, BatchHeader, BatchKind, EntryHeader, FileHeader, SEGMENT_MAGIC,
};
use crate::segment::Summary;
use crate::{Entry, LogId, Position, StoreError};

/// An entry is found by walking its batch, so batches are small.
const BATCH_BYTES: usize = 16 << 10;
const WRITE_BYTES: usize = 1 << 20;

pub struct SparseWriter {
    pub file: NamedFile,
    log: LogId,
    summary: Summary,
    /// The entries of the open batch, and the position of the first.
    entries: Vec<u8>,
    first: Position,
    /// Whole batches that end at the summary's end offset.
    unwritten: Vec<u8>,
}

impl SparseWriter {
    /// `header` is that of the first segment that the new one replaces.
    pub fn new(file: NamedFile, header: &FileHeader) -> Self {
        let (summary, unwritten) = (Summary::empty(header), header.encode(SEGMENT_MAGIC));
        Self { file, log: header.log, summary, entries: Vec::new(), first: 0, unwritten }
    }

    pub fn bytes(&self) -> u64 {
        self.summary.end_offset + self.entries.len() as u64
    }

    /// Positions must grow.
    pub fn push(&mut self, position: Position, entry: &Entry) -> Result<EntryHeader, StoreError> {
        let start = self.entries.len();
        if start == 0 {
            self.first = position;
        }
        entry.encode(position, &mut self.entries);
        Entry::seal(&mut self.entries[start..], self.log);
        let header = EntryHeader::decode(&self.entries[start..])
            .map_err(|flaw| flaw.into_error(&self.file, self.bytes()))?;
        self.summary.note_entry(entry);
        if self.entries.len() >= BATCH_BYTES {
            self.close_batch();
        }
        if self.unwritten.len() >= WRITE_BYTES {
            self.flush()?;
        }
        Ok(header)
    }

    /// Closes the segment where the last one that it replaces ended. The file is not yet synced.
    pub fn finish(
        mut self,
        end_index: u64,
        end: Position,
    ) -> Result<(NamedFile, Summary), StoreError> {
        self.close_batch();
        self.flush()?;
        let header = BatchHeader {
            // The file gets its name only once it is synced, so a flaw in it is never a torn tail.
            synced_index: end_index,
            kind: BatchKind::SegmentEnd,
            index: end_index,
            position: end,
            ..BatchHeader::default()
        };
        self.file.write_at(&header.encode(self.log), self.summary.end_offset)?;
        self.summary.note_batch(&header);
        Ok((self.file, self.summary))
    }

    fn close_batch(&mut self) {
        if !self.entries.is_empty() {
            let (index, entry_bytes) = (self.summary.end_index, self.entries.len() as u32);
            let header = BatchHeader {
                kind: BatchKind::Sparse,
                index,
                position: self.first,
                entry_bytes,
                ..BatchHeader::default()
            };
            self.unwritten.reserve(BATCH_HEADER_BYTES + self.entries.len());
            self.unwritten.extend(header.encode(self.log));
            self.unwritten.append(&mut self.entries);
            self.summary.note_batch(&header);
        }
    }

    fn flush(&mut self) -> Result<(), StoreError> {
        self.file
            .write_at(&self.unwritten, self.summary.end_offset - self.unwritten.len() as u64)?;
        self.unwritten.clear();
        Ok(())
    }
}
