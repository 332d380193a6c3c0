use apogee_protocol::Reader;
use bytes::BufMut;

use super::{Entry, EntryHeader, FORMAT_VERSION, Flaw, LogId};
use crate::Position;

pub const BATCH_MAGIC: [u8; 4] = [0xA9, b'B', b'A', b'T'];
pub const BATCH_HEADER_BYTES: usize = 68;
/// The header opens with what is this node's own: the magic, the sync mark and the checksum.
const LOCAL_BYTES: usize = 16;
/// The most buffer that is kept from one batch to the next.
const KEPT_BYTES_MAX: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchKind {
    Entries = 1,
    /// Entries that outlived their own batches. Their positions skip, and it uses up no index.
    Sparse = 2,
    /// Closes a segment, and says where the next one starts.
    SegmentEnd = 255,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    /// Every batch with a lower index had been synced when this one was written.
    pub synced_index: u64,
    pub kind: BatchKind,
    /// Batches are numbered from zero without gaps.
    pub index: u64,
    pub position: Position,
    pub entry_bytes: u32,
}

impl BatchHeader {
    pub fn encode(&self, log: LogId) -> [u8; BATCH_HEADER_BYTES] {
        let mut bytes = [0; BATCH_HEADER_BYTES];
        let mut rest = &mut bytes[8..];
        rest.put_u64(self.synced_index);
        debug_assert_eq!(rest.len(), BATCH_HEADER_BYTES - LOCAL_BYTES);
        rest.put_u16(FORMAT_VERSION);
        rest.put_u8(self.kind as u8);
        rest.put_bytes(0, 5);
        // The term it was prepared in, the term it was appended in, and that term's leader. A node
        // with no replicas holds no elections.
        rest.put_bytes(0, 3 * 8);
        rest.put_u64(self.index);
        rest.put_u64(self.position);
        rest.put_u32(self.entry_bytes);
        let checksum = log.checksum(&bytes[8..]);
        bytes[..4].copy_from_slice(&BATCH_MAGIC);
        bytes[4..8].copy_from_slice(&checksum.to_be_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8], log: LogId) -> Result<Self, Flaw> {
        let bytes = bytes.get(..BATCH_HEADER_BYTES).ok_or(Flaw::Corrupt("the file ends early"))?;
        let mut reader = Reader::new(bytes, "batch header");
        if reader.array()? != BATCH_MAGIC || reader.u32()? != log.checksum(&bytes[8..]) {
            return Err(Flaw::Corrupt("a batch header fails its checksum"));
        }
        let synced_index = reader.u64()?;
        let kind = match (reader.u16()?, reader.u8()?) {
            (FORMAT_VERSION, 1) => BatchKind::Entries,
            (FORMAT_VERSION, 2) => BatchKind::Sparse,
            (FORMAT_VERSION, 255) => BatchKind::SegmentEnd,
            _ => return Err(Flaw::Unknown("a kind of batch")),
        };
        reader.bytes(5 + 3 * 8)?;
        Ok(Self {
            synced_index,
            kind,
            index: reader.u64()?,
            position: reader.u64()?,
            entry_bytes: reader.u32()?,
        })
    }

    pub fn total_bytes(&self) -> u64 {
        BATCH_HEADER_BYTES as u64 + u64::from(self.entry_bytes)
    }
}

/// Entries on their way to the log, which keeps all of them or none.
#[derive(Debug, Default)]
pub struct Batch {
    start: Position,
    /// Empty, or room for the header followed by entries whose checksums are still blank.
    bytes: Vec<u8>,
}

impl Batch {
    pub fn starting_at(start: Position) -> Self {
        Self { start, bytes: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The position after the last entry.
    pub fn end(&self) -> Position {
        self.start + self.bytes.len() as u64
    }

    #[inline]
    pub fn push(&mut self, entry: &Entry) -> Position {
        if self.bytes.is_empty() {
            self.bytes.put_bytes(0, BATCH_HEADER_BYTES);
        }
        let position = self.end();
        entry.encode(position, &mut self.bytes);
        position
    }

    /// Moves the entries into `spare`, and carries on after them in its buffer.
    pub fn hand_over(&mut self, spare: &mut Self) {
        spare.start = self.end();
        spare.bytes.clear();
        spare.bytes.shrink_to(KEPT_BYTES_MAX);
        std::mem::swap(self, spare);
    }

    /// Fills in the header and the checksums, and returns the bytes to write.
    pub(crate) fn seal(
        &mut self,
        log: LogId,
        index: u64,
        synced_index: u64,
    ) -> (BatchHeader, &[u8]) {
        let (head, mut rest) = self.bytes.split_at_mut(BATCH_HEADER_BYTES);
        let entry_bytes = rest.len() as u32;
        let header = BatchHeader {
            synced_index,
            kind: BatchKind::Entries,
            index,
            position: self.start,
            entry_bytes,
        };
        head.copy_from_slice(&header.encode(log));
        while let Ok(EntryHeader { length, .. }) = EntryHeader::decode(rest) {
            let entry;
            (entry, rest) = rest.split_at_mut(length as usize);
            Entry::seal(entry, log);
        }
        (header, &self.bytes)
    }
}
