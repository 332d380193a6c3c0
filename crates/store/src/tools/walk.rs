//! Finds all that is intact in a segment. Unlike a scan, it goes on after a flaw: checksums are
//! salted and entries hold their positions, so whatever passes for one is one.

use std::ops::Range;

use crate::format::{
    BATCH_HEADER_BYTES, BatchHeader, BatchKind, EntryHeader, FILE_HEADER_BYTES, FileHeader, Flaw,
    SEGMENT_MAGIC,
};
use crate::{Entry, Position};

/// No segment spans this many positions. Bytes that claim otherwise are not worth a checksum.
const SPAN_MAX: u64 = 1 << 48;

/// A place between two batches.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    pub index: u64,
    pub position: Position,
    pub offset: u64,
}

pub struct Gap {
    /// Empty where bytes were taken out.
    pub bytes: Range<u64>,
    /// What may have been there.
    pub positions: Range<Position>,
    pub reason: &'static str,
}

#[derive(Default)]
pub struct Walk {
    /// The position and the offset of each intact entry, by position.
    entries: Vec<(Position, usize)>,
    pub gaps: Vec<Gap>,
    /// The end of the batches before the first flaw, which is where a start would stop.
    pub whole: Mark,
    /// The end of the last intact thing.
    pub end: Mark,
    /// Where the last batch that has a header should end in the file.
    pub batch_end: u64,
    /// Only zeros follow this offset.
    pub data_end: u64,
    pub first_position: Option<Position>,
    pub synced_index: u64,
    pub is_closed: bool,
    pub is_sparse: bool,
    /// No gap was found since the last batch header.
    is_in_step: bool,
}

enum Item {
    Batch(BatchHeader),
    Entry(EntryHeader),
}

impl Walk {
    /// An error names something intact that this version does not know.
    pub fn of(bytes: &[u8], start: &FileHeader) -> Result<Self, &'static str> {
        let offset = FILE_HEADER_BYTES as u64;
        let first = Mark { index: start.index, position: start.position, offset };
        let mut walk = Self {
            whole: first,
            end: first,
            batch_end: offset,
            data_end: bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last as u64 + 1),
            is_in_step: true,
            ..Self::default()
        };
        let (mut offset, mut flaw) = (offset, None);
        // If bytes were taken out of the header, an entry may have moved into its place.
        if let Err(Flaw::Corrupt(reason)) = FileHeader::decode(bytes, SEGMENT_MAGIC) {
            (offset, walk.end.offset, flaw) = (0, 0, Some(reason));
        }
        while offset < walk.data_end && !walk.is_closed {
            let rest = &bytes[offset as usize..];
            let item = match flaw {
                None if offset == walk.batch_end => {
                    BatchHeader::decode(rest, start.log).map(Item::Batch)
                }
                None => Entry::decode(rest, Some(start.log)).map(|(header, _)| Item::Entry(header)),
                Some(_) => search(rest, start),
            };
            match item {
                Ok(item) => {
                    walk.accept(&item, offset, flaw.take());
                    offset = walk.end.offset;
                }
                Err(Flaw::Unknown(what)) => return Err(what),
                // What was not expected here is searched for at the same offset.
                Err(Flaw::Corrupt(reason)) if flaw.is_none() => flaw = Some(reason),
                Err(Flaw::Corrupt(_)) => offset += 1,
            }
        }
        if flaw.is_some() || !walk.is_closed && walk.end.offset != walk.batch_end {
            let end = walk.data_end.max(walk.batch_end).min(bytes.len() as u64);
            walk.gaps.push(Gap {
                bytes: walk.end.offset..end.max(walk.end.offset),
                positions: walk.end.position..walk.end.position,
                reason: flaw.unwrap_or("the data ends early"),
            });
        }
        walk.entries.sort_unstable();
        walk.entries.dedup_by_key(|(position, _)| *position);
        Ok(walk)
    }

    /// The intact entries within `positions`. `bytes` are those that were walked.
    pub fn entries<'a>(
        &'a self,
        bytes: &'a [u8],
        positions: Range<Position>,
    ) -> impl Iterator<Item = (Position, Entry<'a>)> {
        let wanted = self.entries.iter().filter(move |(position, _)| positions.contains(position));
        wanted.filter_map(|(position, offset)| {
            Some((*position, Entry::decode(&bytes[*offset..], None).ok()?.1))
        })
    }

    fn accept(&mut self, item: &Item, offset: u64, flaw: Option<&'static str>) {
        let (position, length, is_next) = match item {
            Item::Batch(batch) => {
                let is_next = batch.index == self.end.index
                    || batch.kind == BatchKind::SegmentEnd && batch.index > self.end.index;
                let is_next = is_next && batch.position >= self.end.position;
                (batch.position, BATCH_HEADER_BYTES as u64, is_next)
            }
            Item::Entry(entry) => {
                let is_next = self.is_sparse || entry.position == self.end.position;
                (entry.position, entry.length.into(), is_next)
            }
        };
        // After a gap, nothing is known about what should come next.
        let flaw = flaw.filter(|_| self.is_in_step || offset > self.end.offset);
        let disorder = (self.is_in_step && !is_next).then_some("it is out of sequence");
        if let Some(reason) = flaw.or(disorder) {
            let positions = self.end.position..position.max(self.end.position);
            self.gaps.push(Gap { bytes: self.end.offset..offset, positions, reason });
            self.is_in_step = false;
        }
        self.first_position.get_or_insert(position);
        self.end = Mark { position: position + length, offset: offset + length, ..self.end };
        match item {
            Item::Entry(_) => self.entries.push((position, offset as usize)),
            Item::Batch(batch) => {
                self.synced_index = self.synced_index.max(batch.synced_index);
                self.batch_end = offset + batch.total_bytes();
                self.is_in_step = true;
                self.end.index = batch.index + u64::from(batch.kind == BatchKind::Entries);
                if batch.kind != BatchKind::Entries {
                    self.end.position = position;
                }
                self.is_sparse |= batch.kind == BatchKind::Sparse;
                // Amid damage, the end of a segment may have strayed here from another file.
                self.is_closed = batch.kind == BatchKind::SegmentEnd
                    && (self.gaps.is_empty() || self.end.offset >= self.data_end);
            }
        }
        if self.gaps.is_empty() && self.end.offset == self.batch_end {
            self.whole = self.end;
        }
    }
}

/// Tries one offset amid damage, with the cheap tests first.
fn search(bytes: &[u8], start: &FileHeader) -> Result<Item, Flaw> {
    let log = start.log;
    match BatchHeader::decode(bytes, log) {
        Err(Flaw::Corrupt(_)) => {}
        decoded => return decoded.map(Item::Batch),
    }
    let distance = EntryHeader::decode(bytes)?.position.checked_sub(start.position);
    if distance.is_none_or(|distance| distance > SPAN_MAX) || Entry::decode(bytes, None).is_err() {
        return Err(Flaw::Corrupt("no entry starts here"));
    }
    Entry::decode(bytes, Some(log)).map(|(header, _)| Item::Entry(header))
}
