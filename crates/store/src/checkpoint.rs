//! Snapshots of the state that the log builds. Two are kept, so that one may be damaged.

use crate::disk::{Directory, Folder};
use crate::format::{CHECKPOINT_MAGIC, FILE_HEADER_BYTES, FileHeader, Flaw};
use crate::{LogId, Position, Store, StoreError};

pub const CHECKPOINT_SUFFIX: &str = ".checkpoint";

pub(crate) fn name(position: Position) -> String {
    format!("{position:020}{CHECKPOINT_SUFFIX}")
}

#[derive(Default)]
pub(crate) struct Checkpoints {
    /// Oldest first.
    intact: Vec<Position>,
    damaged: Vec<Position>,
}

impl Checkpoints {
    /// Verifies every checkpoint, and also returns the content of the newest intact one.
    pub fn load(directory: Directory, log: LogId) -> Result<(Self, Option<Vec<u8>>), StoreError> {
        let (mut checkpoints, mut newest) = (Self::default(), None);
        for name in directory.tidy_list(CHECKPOINT_SUFFIX)? {
            let Ok(position) = name.trim_end_matches(CHECKPOINT_SUFFIX).parse() else { continue };
            let file = directory.open(&name)?;
            match decode(file.read(0..file.size()?)?, FileHeader { log, index: 0, position }) {
                Ok(state) => {
                    checkpoints.intact.push(position);
                    newest = Some(state);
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

    /// The log from here on is needed in case the newest checkpoint is lost.
    pub fn fallback(&self) -> Position {
        self.intact.iter().nth_back(1).copied().unwrap_or(0)
    }

    /// Even a damaged checkpoint proves that the log was synced up to its name.
    pub fn synced(&self) -> Position {
        self.intact.iter().chain(&self.damaged).copied().max().unwrap_or(0)
    }
}

pub(crate) fn decode(mut bytes: Vec<u8>, expected: FileHeader) -> Result<Vec<u8>, Flaw> {
    if FileHeader::decode(&bytes, CHECKPOINT_MAGIC)? != expected {
        return Err(Flaw::Corrupt("it belongs to another log or position"));
    }
    match bytes[FILE_HEADER_BYTES..].split_first_chunk() {
        Some((checksum, state)) if *checksum == expected.log.checksum(state).to_be_bytes() => {
            Ok(bytes.split_off(FILE_HEADER_BYTES + 4))
        }
        _ => Err(Flaw::Corrupt("it fails its checksum")),
    }
}

impl Store {
    /// The position that the newest checkpoint reaches.
    pub fn checkpointed(&self) -> Position {
        self.checkpoints.lock().newest()
    }

    /// Saves the state that the entries before `position` built. They must be committed.
    pub fn checkpoint(&self, position: Position, state: &[u8]) -> Result<(), StoreError> {
        let mut checkpoints = self.checkpoints.lock();
        if position <= checkpoints.newest() {
            return Ok(());
        }
        let synced = self.sync()?;
        debug_assert!(synced >= position, "a checkpoint may not be ahead of the log");
        let directory = self.directory(Folder::Checkpoints);
        directory.publish(&name(position), |file| {
            let mut head =
                FileHeader { log: self.log, index: 0, position }.encode(CHECKPOINT_MAGIC);
            head.extend(self.log.checksum(state).to_be_bytes());
            file.write_at(&head, 0)?;
            file.write_at(state, head.len() as u64)
        })?;
        let Checkpoints { intact, damaged } = &mut *checkpoints;
        intact.push(position);
        let surplus = intact.drain(..intact.len().saturating_sub(2)).chain(damaged.drain(..));
        surplus.filter(|old| *old != position).try_for_each(|old| directory.remove(&name(old)))
    }
}
