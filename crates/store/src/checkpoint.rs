//! Snapshots of the state that the log builds. Two are kept, so that one may be damaged.

use apogee_protocol::Reader;

use crate::disk::{Directory, Folder};
use crate::format::{CHECKPOINT_MAGIC, FILE_HEADER_BYTES, FileHeader, Flaw};
use crate::{LogId, Position, Store, StoreError};

pub const CHECKPOINT_SUFFIX: &str = ".checkpoint";

pub(crate) fn name(position: Position) -> String {
    format!("{position:020}{CHECKPOINT_SUFFIX}")
}

/// What the entries before a position built.
pub struct Checkpoint {
    pub position: Position,
    /// Its place in the consensus of a replica group, or else empty.
    pub anchor: Vec<u8>,
    pub state: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Checkpoints {
    /// Oldest first.
    intact: Vec<Position>,
    damaged: Vec<Position>,
    /// That of the newest.
    anchor: Vec<u8>,
}

impl Checkpoints {
    /// Verifies every checkpoint, and also returns the content of the newest intact one.
    pub fn load(
        directory: Directory,
        log: LogId,
    ) -> Result<(Self, Option<Checkpoint>), StoreError> {
        let (mut checkpoints, mut newest) = (Self::default(), None);
        for name in directory.tidy_list(CHECKPOINT_SUFFIX)? {
            let Ok(position) = name.trim_end_matches(CHECKPOINT_SUFFIX).parse() else { continue };
            let file = directory.open(&name)?;
            match decode(file.read(0..file.size()?)?, FileHeader { log, index: 0, position }) {
                Ok(checkpoint) => {
                    checkpoints.intact.push(position);
                    checkpoints.anchor.clone_from(&checkpoint.anchor);
                    newest = Some(checkpoint);
                }
                Err(Flaw::Unknown(what)) => return Err(file.unknown(what)),
                Err(Flaw::Corrupt(reason)) => {
                    tracing::warn!(path = %file.path.display(), reason, "ignoring a damaged checkpoint");
                    checkpoints.damaged.push(position);
                }
            }
        }
        Ok((checkpoints, newest))
    }

    pub fn newest(&self) -> Position {
        self.intact.last().copied().unwrap_or(0)
    }

    pub fn anchor(&self) -> &[u8] {
        &self.anchor
    }

    /// The log from here on is needed in case the newest checkpoint is lost.
    pub fn fallback(&self) -> Position {
        self.intact.iter().nth_back(1).copied().unwrap_or(0)
    }

    /// Even a damaged checkpoint proves that the log was synced up to its name.
    pub fn synced(&self) -> Position {
        self.intact.iter().chain(&self.damaged).copied().max().unwrap_or(0)
    }
}

pub(crate) fn decode(mut bytes: Vec<u8>, expected: FileHeader) -> Result<Checkpoint, Flaw> {
    if FileHeader::decode(&bytes, CHECKPOINT_MAGIC)? != expected {
        return Err(Flaw::Corrupt("it belongs to another log or position"));
    }
    let mut reader = Reader::new(&bytes[FILE_HEADER_BYTES..], "checkpoint");
    let (stored, anchor_bytes) = (reader.u32()?, reader.u32()? as usize);
    let anchor = reader.bytes(anchor_bytes)?.to_vec();
    let state = bytes.split_off(FILE_HEADER_BYTES + 8 + anchor_bytes);
    if stored != checksum(expected.log, expected.position, &anchor, &state) {
        return Err(Flaw::Corrupt("it fails its checksum"));
    }
    Ok(Checkpoint { position: expected.position, anchor, state })
}

/// Covers the position too, so that one checkpoint's content cannot pass under another's header.
fn checksum(log: LogId, position: Position, anchor: &[u8], state: &[u8]) -> u32 {
    let anchor_bytes = (anchor.len() as u32).to_be_bytes();
    log.checksum_of_pieces([&position.to_be_bytes(), &anchor_bytes, anchor, state])
}

pub(crate) fn write(
    directory: Directory,
    log: LogId,
    position: Position,
    anchor: &[u8],
    state: &[u8],
) -> Result<(), StoreError> {
    let mut head = FileHeader { log, index: 0, position }.encode(CHECKPOINT_MAGIC);
    let words = [checksum(log, position, anchor, state), anchor.len() as u32];
    head.extend(words.map(u32::to_be_bytes).as_flattened());
    head.extend(anchor);
    let published = directory.publish(&name(position), |file| {
        file.write_at(&head, 0)?;
        file.write_at(state, head.len() as u64)
    });
    published.map(drop)
}

impl Store {
    /// The position that the newest checkpoint reaches.
    pub fn checkpointed(&self) -> Position {
        self.checkpoints.lock().newest()
    }

    /// The anchor of the newest checkpoint.
    pub fn anchor(&self) -> Vec<u8> {
        self.checkpoints.lock().anchor.clone()
    }

    pub fn newest_checkpoint(&self) -> Result<Option<Checkpoint>, StoreError> {
        let checkpoints = self.checkpoints.lock();
        if checkpoints.intact.is_empty() {
            return Ok(None);
        }
        let header = FileHeader { log: self.log, index: 0, position: checkpoints.newest() };
        let file = self.directory(Folder::Checkpoints).open(&name(header.position))?;
        decode(file.read(0..file.size()?)?, header)
            .map(Some)
            .map_err(|flaw| flaw.into_error(&file, 0))
    }

    /// Saves the state that the entries before `position` built. They must be committed.
    pub fn checkpoint(
        &self,
        position: Position,
        anchor: &[u8],
        state: &[u8],
    ) -> Result<(), StoreError> {
        let mut checkpoints = self.checkpoints.lock();
        if position <= checkpoints.newest() {
            return Ok(());
        }
        let synced = self.sync()?;
        debug_assert!(synced >= position, "a checkpoint may not be ahead of the log");
        let directory = self.directory(Folder::Checkpoints);
        write(directory, self.log, position, anchor, state)?;
        checkpoints.anchor = anchor.into();
        let Checkpoints { intact, damaged, .. } = &mut *checkpoints;
        intact.push(position);
        let surplus = intact.drain(..intact.len().saturating_sub(2)).chain(damaged.drain(..));
        surplus.filter(|old| *old != position).try_for_each(|old| directory.remove(&name(old)))
    }
}
