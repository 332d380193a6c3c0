use apogee_protocol::Reader;
use bytes::BufMut;

use super::{Flaw, LogId, Message, TimerKey};
use crate::Position;
use crate::prefetch::prefetch;

pub const ENTRY_HEADER_BYTES: usize = 17;

/// About how far the header and the properties of a message reach.
const LABELLED_BYTES: usize = 320;

const MESSAGE: u8 = 1;
const CANCELLATION: u8 = 2;
const CHANGE: u8 = 3;
const ROSTER: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry<'a> {
    Message(Message<'a>),
    /// This timer must not fire.
    Cancellation(TimerKey),
    /// Any other change to the broker's state. The store does not look inside.
    Change(&'a [u8]),
    /// The members of the replica group from here on. The store does not look inside.
    Roster(&'a [u8]),
}

pub struct EntryHeader {
    checksum: u32,
    /// Of the whole entry.
    pub length: u32,
    pub position: Position,
    kind: u8,
}

impl EntryHeader {
    #[inline]
    pub fn decode(bytes: &[u8]) -> Result<Self, Flaw> {
        let mut reader = Reader::new(bytes, "entry");
        Ok(Self {
            checksum: reader.u32()?,
            length: reader.u32()?,
            position: reader.u64()?,
            kind: reader.u8()?,
        })
    }
}

impl<'a> Entry<'a> {
    #[inline]
    pub(crate) fn encode(&self, position: Position, output: &mut Vec<u8>) {
        let start = output.len();
        output.put_u64(0);
        output.put_u64(position);
        match self {
            Self::Message(message) => {
                output.put_u8(MESSAGE);
                message.encode(output);
            }
            Self::Cancellation(timer) => {
                output.put_u8(CANCELLATION);
                timer.encode(output);
            }
            Self::Change(change) => {
                output.put_u8(CHANGE);
                output.put_slice(change);
            }
            Self::Roster(roster) => {
                output.put_u8(ROSTER);
                output.put_slice(roster);
            }
        }
        let length = (output.len() - start) as u32;
        (&mut output[start + 4..]).put_u32(length);
    }

    pub(crate) fn seal(bytes: &mut [u8], log: LogId) {
        let checksum = log.checksum(&bytes[4..]);
        bytes[..4].copy_from_slice(&checksum.to_be_bytes());
    }

    /// Decodes the entry that `bytes` start with. Its checksum is verified if `log` is given.
    #[inline]
    pub(crate) fn decode(bytes: &'a [u8], log: Option<LogId>) -> Result<(EntryHeader, Self), Flaw> {
        let header = EntryHeader::decode(bytes)?;
        let length = header.length as usize;
        let payload = bytes
            .get(ENTRY_HEADER_BYTES..length)
            .ok_or(Flaw::Corrupt("an entry has a wrong length"))?;
        if log.is_some_and(|log| log.checksum(&bytes[4..length]) != header.checksum) {
            return Err(Flaw::Corrupt("an entry fails its checksum"));
        }
        let mut reader = Reader::new(payload, "entry");
        let entry = match header.kind {
            MESSAGE => Self::Message(Message::decode(&mut reader)?),
            CANCELLATION => Self::Cancellation(TimerKey::decode(&mut reader)?),
            CHANGE => Self::Change(payload),
            ROSTER => Self::Roster(payload),
            _ => return Err(Flaw::Unknown("a kind of entry")),
        };
        Ok((header, entry))
    }

    /// For bytes that have been verified.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        Some(Self::decode(bytes, None).ok()?.1)
    }

    /// The entries of one batch. Iteration ends after the first flaw.
    pub(crate) fn decode_all(
        mut bytes: &'a [u8],
        log: Option<LogId>,
    ) -> impl Iterator<Item = Result<(EntryHeader, Self), Flaw>> {
        std::iter::from_fn(move || {
            let decoded = (!bytes.is_empty()).then(|| Self::decode(bytes, log))?;
            bytes = decoded.as_ref().map_or(&[], |(header, _)| &bytes[header.length as usize..]);
            prefetch(&bytes[..bytes.len().min(LABELLED_BYTES)]);
            Some(decoded)
        })
    }
}
