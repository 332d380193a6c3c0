use apogee_protocol::Reader;
use bytes::BufMut;
use minicbor::{Decode, Encode};

use super::{Entry, EntryHeader, FORMAT_VERSION, Flaw, LogId};
use crate::Position;
use crate::prefetch::prefetch;
use crate::replication::Written;

pub const BATCH_MAGIC: [u8; 4] = [0xA9, b'B', b'A', b'T'];
pub const BATCH_HEADER_BYTES: usize = 68;
/// The header opens with what is this node's own: the magic, the checksum and two marks.
const LOCAL_BYTES: usize = 24;
/// The most buffer that is kept from one batch to the next.
const KEPT_BYTES_MAX: usize = 4 << 20;

/// The reign in which a batch was appended. A log that never had replicas stays in term zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Term {
    #[n(0)]
    pub number: u64,
    #[n(1)]
    pub leader: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BatchKind {
    #[default]
    Entries = 1,
    /// Entries that outlived their own batches. Their positions skip, and it uses up no index.
    Sparse = 2,
    /// Closes a segment, and says where the next one starts.
    SegmentEnd = 255,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BatchHeader {
    /// Every batch with a lower index had been synced when this one was written.
    pub synced_index: u64,
    /// Every batch with a lower index was known to be committed by its group.
    pub committed_index: u64,
    pub kind: BatchKind,
    pub term: Term,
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
        rest.put_u64(self.committed_index);
        debug_assert_eq!(rest.len(), BATCH_HEADER_BYTES - LOCAL_BYTES);
        rest.put_u16(FORMAT_VERSION);
        rest.put_u8(self.kind as u8);
        rest.put_bytes(0, 5);
        rest.put_u64(self.term.number);
        rest.put_u64(self.term.leader);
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
        let (synced_index, committed_index) = (reader.u64()?, reader.u64()?);
        let kind = match (reader.u16()?, reader.u8()?) {
            (FORMAT_VERSION, 1) => BatchKind::Entries,
            (FORMAT_VERSION, 2) => BatchKind::Sparse,
            (FORMAT_VERSION, 255) => BatchKind::SegmentEnd,
            _ => return Err(Flaw::Unknown("a kind of batch")),
        };
        reader.bytes(5)?;
        Ok(Self {
            synced_index,
            committed_index,
            kind,
            term: Term { number: reader.u64()?, leader: reader.u64()? },
            index: reader.u64()?,
            position: reader.u64()?,
            entry_bytes: reader.u32()?,
        })
    }

    /// The entries in `bytes`, which follow this header. One that is intact but belongs elsewhere
    /// is a flaw too.
    pub(crate) fn entries<'a>(
        &self,
        bytes: &'a [u8],
        log: LogId,
    ) -> impl Iterator<Item = Result<(EntryHeader, Entry<'a>), Flaw>> {
        let may_skip = self.kind == BatchKind::Sparse;
        let lead = if may_skip { 0 } else { BATCH_HEADER_BYTES as u64 };
        let mut next = self.position.saturating_add(lead);
        Entry::decode_all(bytes, Some(log)).map(move |decoded| {
            let (header, entry) = decoded?;
            if header.position < next || header.position > next && !may_skip {
                return Err(Flaw::Corrupt("an entry is out of sequence"));
            }
            next = header.position.saturating_add(if may_skip { 1 } else { header.length.into() });
            Ok((header, entry))
        })
    }

    pub fn total_bytes(&self) -> u64 {
        BATCH_HEADER_BYTES as u64 + u64::from(self.entry_bytes)
    }

    /// The position after the last entry, unless the batch is sparse.
    pub fn end(&self) -> Position {
        self.position.saturating_add(self.total_bytes())
    }
}

/// Entries on their way to the log, which keeps all of them or none.
#[derive(Debug, Default)]
pub struct Batch {
    start: Position,
    /// Empty, or room for the header followed by entries whose checksums are still blank.
    bytes: Vec<u8>,
    /// Positions to skip before the first entry.
    gap: u64,
    /// It comes from a peer, with its checksums.
    is_sealed: bool,
}

impl Batch {
    pub fn starting_at(start: Position) -> Self {
        Self { start, ..Self::default() }
    }

    /// A batch that takes its place in the log although it has no entry.
    pub fn blank(start: Position) -> Self {
        Self { start, bytes: vec![0; BATCH_HEADER_BYTES], ..Self::default() }
    }

    pub(crate) fn sealed(start: Position, bytes: Vec<u8>) -> Self {
        Self { start, bytes, gap: 0, is_sealed: true }
    }

    /// Makes an empty batch leave this many positions free, for batches that others put before it.
    pub fn leave_gap(&mut self, positions: u64) {
        self.gap += positions;
    }

    /// Gives the entries away, and keeps an empty buffer of their size.
    pub fn take(&mut self) -> Self {
        let bytes = Vec::with_capacity(self.bytes.len().min(KEPT_BYTES_MAX));
        std::mem::replace(self, Self { bytes, ..Self::starting_at(self.end()) })
    }

    /// Empties a batch that has been appended to this log.
    pub fn take_written(&mut self, log: LogId) -> Option<Written> {
        let bytes = std::mem::take(&mut self.bytes);
        Some(Written { header: BatchHeader::decode(&bytes, log).ok()?, bytes: bytes.into() })
    }

    pub fn first_entry(&self) -> Option<Entry<'_>> {
        Some(Entry::decode(self.bytes.get(BATCH_HEADER_BYTES..)?, None).ok()?.1)
    }

    pub fn start(&self) -> Position {
        self.start
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The position after the last entry.
    #[inline]
    pub fn end(&self) -> Position {
        self.start + self.bytes.len() as u64
    }

    /// The position that the next entry will get.
    #[inline]
    pub fn next_position(&self) -> Position {
        self.end() + if self.is_empty() { self.gap + BATCH_HEADER_BYTES as u64 } else { 0 }
    }

    #[inline]
    pub fn push(&mut self, entry: &Entry) -> Position {
        if self.bytes.is_empty() {
            self.start += std::mem::take(&mut self.gap);
            self.bytes.put_bytes(0, BATCH_HEADER_BYTES);
        }
        let position = self.end();
        entry.encode(position, &mut self.bytes);
        // The next entry tends to be as long, and the buffer has left the cache since its last use.
        let (length, spare) = ((self.end() - position) as usize, self.bytes.spare_capacity_mut());
        prefetch(&spare[..length.min(spare.len())]);
        position
    }

    /// Moves the entries into `spare`, and carries on after them in its buffer.
    pub fn hand_over(&mut self, spare: &mut Self) {
        (spare.start, spare.gap) = (self.end(), std::mem::take(&mut self.gap));
        spare.bytes.clear();
        spare.bytes.shrink_to(KEPT_BYTES_MAX);
        std::mem::swap(self, spare);
    }

    /// Fills in the checksums and the rest of the header, and returns the bytes to write.
    pub(crate) fn seal(&mut self, log: LogId, header: BatchHeader) -> (BatchHeader, &[u8]) {
        let (head, mut rest) = self.bytes.split_at_mut(BATCH_HEADER_BYTES);
        let header = BatchHeader { position: self.start, entry_bytes: rest.len() as u32, ..header };
        head.copy_from_slice(&header.encode(log));
        while !self.is_sealed
            && let Ok(EntryHeader { length, .. }) = EntryHeader::decode(rest)
        {
            let entry;
            (entry, rest) = rest.split_at_mut(length as usize);
            Entry::seal(entry, log);
        }
        (header, &self.bytes)
    }
}
