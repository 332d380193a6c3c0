//! Reads the log by batch index.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::format::{BATCH_HEADER_BYTES, BatchHeader, BatchKind, EntryHeader, Flaw};
use crate::scan::Window;
use crate::segment::{Place, Segment};
use crate::{Batch, Entry, LogId, Position, Store, StoreError, Term};

/// Where the last read ended, which spares the next one a search.
#[derive(Clone, Default)]
pub struct Cursor {
    segment: std::sync::Weak<Segment>,
    index: u64,
    offset: u64,
}

/// A whole, verified batch, as a segment holds it.
#[derive(Clone)]
pub struct Written {
    pub(crate) header: BatchHeader,
    pub(crate) bytes: Bytes,
}

/// They follow each other.
#[derive(Default)]
pub struct Batches(pub Vec<Written>);

impl Written {
    pub fn index(&self) -> u64 {
        self.header.index
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }
}

impl Batches {
    /// For bytes from a peer. The error says what is wrong with them.
    pub fn decode(bytes: Vec<u8>, log: LogId) -> Result<Self, &'static str> {
        let length = bytes.len();
        match Self::take(bytes.into(), log, u64::MAX) {
            (_, Some(Flaw::Corrupt(what) | Flaw::Unknown(what))) => Err(what),
            (batches, None) if batches.bytes() == length => Ok(batches),
            _ => Err("a batch is cut short"),
        }
    }

    /// As many whole batches below `end_index` as the bytes start with, and any flaw after them.
    fn take(mut bytes: Bytes, log: LogId, end_index: u64) -> (Self, Option<Flaw>) {
        let mut batches = Vec::<Written>::new();
        let mut take_all = || {
            while BATCH_HEADER_BYTES <= bytes.len() {
                let header = BatchHeader::decode(&bytes, log)?;
                let end = header.total_bytes() as usize;
                if header.index >= end_index || end > bytes.len() {
                    break;
                }
                let follows = batches.last().is_none_or(|Written { header: last, .. }| {
                    header.index == last.index + 1 && header.position >= last.end()
                });
                if header.kind != BatchKind::Entries || !follows {
                    return Err(Flaw::Corrupt("a batch is out of sequence"));
                }
                let mut entries = header.entries(&bytes[BATCH_HEADER_BYTES..end], log);
                entries.try_for_each(|entry| entry.map(drop))?;
                drop(entries);
                batches.push(Written { header, bytes: bytes.split_to(end) });
            }
            Ok(())
        };
        let flaw = take_all().err();
        (Self(batches), flaw)
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(|batch| batch.bytes.len()).sum()
    }

    /// The index and the term of each.
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = (u64, Term)> {
        self.0.iter().map(|batch| (batch.header.index, batch.header.term))
    }

    /// The position after the last entry.
    pub fn end(&self) -> Option<Position> {
        self.0.last().map(|batch| batch.header.end())
    }

    pub fn entries(&self) -> impl Iterator<Item = (Position, Entry<'_>)> {
        let each = self.0.iter().map(|it| Entry::decode_all(&it.bytes[BATCH_HEADER_BYTES..], None));
        each.flatten().flatten().map(|(EntryHeader { position, .. }, entry)| (position, entry))
    }

    /// Each batch on its own, ready for another replica's log.
    pub fn split(self) -> impl Iterator<Item = Batch> {
        self.0.into_iter().map(|batch| Batch::sealed(batch.header.position, batch.bytes.into()))
    }
}

impl Store {
    /// The first batch of these indexes, and as many more as fit in about `bytes_max`.
    pub fn batches(
        &self,
        cursor: &mut Cursor,
        indexes: Range<u64>,
        bytes_max: usize,
    ) -> Result<Batches, StoreError> {
        let segment = self.segment_of(indexes.start)?;
        let is_at_hand = cursor.index == indexes.start
            && std::ptr::eq(cursor.segment.as_ptr(), Arc::as_ptr(&segment));
        let offset = match is_at_hand {
            true => cursor.offset,
            false => self.find_batch(&segment, indexes.start)?.1,
        };
        let batches = self
            .read_batches(&segment, offset, indexes.clone(), bytes_max)
            .map_err(|error| segment.noting(error))?;
        *cursor = Cursor {
            segment: Arc::downgrade(&segment),
            index: indexes.start + batches.0.len() as u64,
            offset: offset + batches.bytes() as u64,
        };
        Ok(batches)
    }

    fn read_batches(
        &self,
        segment: &Segment,
        offset: u64,
        indexes: Range<u64>,
        bytes_max: usize,
    ) -> Result<Batches, StoreError> {
        let (file, end) = (&segment.file, segment.bytes());
        let flawed = |flaw: Flaw| flaw.into_error(file, offset);
        // The start of a file that was cut short is still of use.
        let readable = end.min(offset + bytes_max as u64);
        let mut bytes = file
            .read(offset..readable)
            .or_else(|_| file.read(offset..readable.min(offset + BATCH_HEADER_BYTES as u64)))?;
        let first = BatchHeader::decode(&bytes, self.log).map_err(flawed)?;
        if first.total_bytes() > bytes.len() as u64 {
            bytes = file.read(offset..end.min(offset + first.total_bytes()))?;
        }
        // A flaw further on is met when its batch comes first.
        match Batches::take(bytes.into(), self.log, indexes.end) {
            (batches, _) if first.index == indexes.start && !batches.0.is_empty() => Ok(batches),
            (_, flaw) => Err(flawed(flaw.unwrap_or(Flaw::Corrupt("a batch is out of sequence")))),
        }
    }

    /// The index of the batch that holds the last byte before this position.
    pub fn index_before(&self, position: Position) -> Result<u64, StoreError> {
        let (view, last_byte) = (self.view(), position.saturating_sub(1));
        let segment = view.segment_at(last_byte).ok_or_else(|| self.missing_batch())?;
        let Some(Place::Dense(bytes)) = segment.summary.read().locate(last_byte) else {
            return Err(self.missing_batch());
        };
        let (_, from) = segment.summary.read().last_mark(|(_, offset)| offset <= bytes.start);
        Ok(self.walk(segment, from, |header| header.end() >= position)?.0.index)
    }

    pub(super) fn segment_of(&self, index: u64) -> Result<Arc<Segment>, StoreError> {
        let view = self.view();
        let later = view.segments.partition_point(|segment| segment.first_index <= index);
        let holds = |segment: &&Arc<Segment>| {
            let summary = segment.summary.read();
            index < summary.end_index && !summary.is_sparse
        };
        view.segments[..later].last().filter(holds).cloned().ok_or_else(|| self.missing_batch())
    }

    /// A batch's header and its offset in the file.
    pub(super) fn find_batch(
        &self,
        segment: &Segment,
        index: u64,
    ) -> Result<(BatchHeader, u64), StoreError> {
        let (_, from) = segment.summary.read().last_mark(|(marked, _)| marked <= index);
        self.walk(segment, from, |header| header.index >= index)
    }

    fn walk(
        &self,
        segment: &Segment,
        mut offset: u64,
        is_wanted: impl Fn(&BatchHeader) -> bool,
    ) -> Result<(BatchHeader, u64), StoreError> {
        let mut window = Window::new(&segment.file)?;
        loop {
            let header = window.at(offset, BATCH_HEADER_BYTES).and_then(|bytes| {
                BatchHeader::decode(bytes, self.log)
                    .map_err(|it| it.into_error(&segment.file, offset))
            });
            let header = header.map_err(|error| segment.noting(error))?;
            if is_wanted(&header) {
                return Ok((header, offset));
            }
            offset += header.total_bytes();
        }
    }

    fn missing_batch(&self) -> StoreError {
        let path = self.directory(crate::disk::Folder::Log).path();
        StoreError::Incomplete { path, missing: "a batch that was asked for" }
    }
}
