//! The bytes of the log. A release must read all that earlier releases wrote.

mod batch;
mod entry;
mod message;

pub use batch::{BATCH_HEADER_BYTES, BATCH_MAGIC, Batch, BatchHeader, BatchKind, Term};
pub use entry::{ENTRY_HEADER_BYTES, Entry, EntryHeader};
pub use message::{Message, Origin, Placement, QueueKey, TimerKey, TopicId};

use apogee_protocol::{DecodeError, Reader};
use bytes::BufMut;

use crate::Position;

pub const FORMAT_VERSION: u16 = 1;

/// Why stored bytes cannot be used.
#[derive(Debug, PartialEq, Eq)]
pub enum Flaw {
    /// They are not what was written.
    Corrupt(&'static str),
    /// They are intact, but from a newer release.
    Unknown(&'static str),
}

impl Flaw {
    pub fn into_error(self, file: &crate::disk::NamedFile, offset: u64) -> crate::StoreError {
        match self {
            Self::Corrupt(reason) => file.damaged(offset, reason),
            Self::Unknown(what) => file.unknown(what),
        }
    }
}

impl From<DecodeError> for Flaw {
    fn from(_: DecodeError) -> Self {
        Self::Corrupt("a field is cut short or malformed")
    }
}

/// Chosen at random when a log is created, and shared by its replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogId(pub u128);

impl LogId {
    /// A CRC-32 that starts from the id, so that neither another log's bytes nor a message body
    /// made to look like an entry can pass for this log's own.
    #[inline]
    pub(crate) fn checksum(self, bytes: &[u8]) -> u32 {
        self.checksum_of_pieces([bytes])
    }

    #[inline]
    pub(crate) fn checksum_of_pieces<const COUNT: usize>(self, pieces: [&[u8]; COUNT]) -> u32 {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.0 as u32);
        pieces.into_iter().for_each(|piece| hasher.update(piece));
        hasher.finalize()
    }
}

pub const FILE_HEADER_BYTES: usize = 48;
pub const SEGMENT_MAGIC: [u8; 8] = *b"APOGEELG";
pub const CHECKPOINT_MAGIC: [u8; 8] = *b"APOGEECP";

/// Opens a segment or a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileHeader {
    pub log: LogId,
    /// A segment's first batch. Zero in a checkpoint.
    pub index: u64,
    /// Where a segment starts, or how far a checkpoint reaches.
    pub position: Position,
}

impl FileHeader {
    pub fn encode(&self, magic: [u8; 8]) -> Vec<u8> {
        let mut bytes = magic.to_vec();
        bytes.put_u16(FORMAT_VERSION);
        bytes.put_u16(0);
        bytes.put_u128(self.log.0);
        bytes.put_u64(self.index);
        bytes.put_u64(self.position);
        bytes.put_u32(crc32fast::hash(&bytes));
        bytes
    }

    pub fn decode(bytes: &[u8], magic: [u8; 8]) -> Result<Self, Flaw> {
        let mut reader = Reader::new(bytes, "file header");
        let (found_magic, version, _reserved) = (reader.array()?, reader.u16()?, reader.u16()?);
        let log = LogId(u128::from_be_bytes(reader.array()?));
        let header = Self { log, index: reader.u64()?, position: reader.u64()? };
        if reader.u32()? != crc32fast::hash(&bytes[..FILE_HEADER_BYTES - 4]) || found_magic != magic
        {
            return Err(Flaw::Corrupt("the file header fails its checksum"));
        }
        if version != FORMAT_VERSION {
            return Err(Flaw::Unknown("a format version"));
        }
        Ok(header)
    }
}
