//! One file of the log.

use std::ops::Range;

use minicbor::{Decode, Encode};
use parking_lot::RwLock;

use crate::disk::NamedFile;
use crate::format::{BatchHeader, Entry, FILE_HEADER_BYTES, FileHeader, Placement};
use crate::{Millis, Position};

pub const SEGMENT_SUFFIX: &str = ".segment";

/// Segments are named for their first batch.
pub fn segment_name(first_index: u64) -> String {
    format!("{first_index:020}{SEGMENT_SUFFIX}")
}

pub struct Segment {
    pub file: NamedFile,
    pub first_index: u64,
    pub start: Position,
    pub summary: RwLock<Summary>,
}

/// What a scan of a segment finds out. The index keeps it, so that a start need not scan.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Summary {
    #[n(0)]
    pub(crate) first_index: u64,
    #[n(1)]
    pub(crate) end_index: u64,
    #[n(2)]
    pub start: Position,
    #[n(3)]
    pub end: Position,
    /// Where the next batch goes in the file.
    #[n(4)]
    pub(crate) end_offset: u64,
    /// Pairs of a position and its file offset, from which the two run in step until the next pair.
    #[n(5)]
    extents: Vec<(Position, u64)>,
    /// The least and the greatest store time.
    #[n(6)]
    pub(crate) times: Option<(Millis, Millis)>,
    /// The last time at which a timer or a cancellation here matters.
    #[n(7)]
    pub latest_due: Option<Millis>,
}

impl Segment {
    pub fn new(file: NamedFile, summary: Summary) -> Self {
        Self {
            file,
            first_index: summary.first_index,
            start: summary.start,
            summary: RwLock::new(summary),
        }
    }
}

impl Summary {
    pub(crate) fn empty(header: &FileHeader) -> Self {
        let end_offset = FILE_HEADER_BYTES as u64;
        Self {
            first_index: header.index,
            end_index: header.index,
            start: header.position,
            end: header.position,
            end_offset,
            extents: vec![(header.position, end_offset)],
            ..Self::default()
        }
    }

    pub(crate) fn note_batch(&mut self, header: &BatchHeader) {
        if header.position != self.end {
            self.extents.push((header.position, self.end_offset));
        }
        self.end_index = header.index + 1;
        self.end = header.position + header.total_bytes();
        self.end_offset += header.total_bytes();
    }

    #[inline]
    pub(crate) fn note_entry(&mut self, entry: &Entry) {
        match entry {
            Entry::Message(message) => {
                let time = message.store_time;
                let (least, greatest) = self.times.unwrap_or((time, time));
                self.times = Some((least.min(time), greatest.max(time)));
                if let Placement::Scheduled { due, .. } = message.placement {
                    self.latest_due = self.latest_due.max(Some(due));
                }
            }
            Entry::Cancellation(timer) => self.latest_due = self.latest_due.max(Some(timer.due)),
            Entry::Change(_) => {}
        }
    }

    /// The written bytes from `position` up to the next skip, as file offsets.
    pub(crate) fn locate(&self, position: Position) -> Option<Range<u64>> {
        let next = self.extents.partition_point(|extent| extent.0 <= position);
        let (extent_position, extent_offset) = self.extents.get(next.checked_sub(1)?)?;
        let end = self.extents.get(next).map_or(self.end_offset, |extent| extent.1);
        let start = extent_offset.checked_add(position - extent_position)?;
        (start < end).then_some(start..end)
    }
}
