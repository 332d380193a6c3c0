//! Snapshots of the state that the log builds. Two are kept, so that one may be damaged.

use std::io::{self, Write};
use std::sync::atomic::Ordering;

use apogee_protocol::Reader;

use crate::disk::{Directory, Disk, Folder, NamedFile, SYNC_BYTES, io_error};
use crate::format::{CHECKPOINT_MAGIC, FILE_HEADER_BYTES, FileHeader, Flaw};
use crate::{LogId, Position, Store, StoreError};

pub const CHECKPOINT_SUFFIX: &str = ".checkpoint";

pub(crate) fn name(position: Position) -> String {
    format!("{position:020}{CHECKPOINT_SUFFIX}")
}

/// Even a damaged checkpoint proves that the log was synced and committed up to its name.
pub(crate) fn newest_name(disk: &dyn Disk) -> Result<Position, StoreError> {
    let names = Directory(disk, Folder::Checkpoints).list(CHECKPOINT_SUFFIX)?;
    let positions = names.iter().flat_map(|name| name.trim_end_matches(CHECKPOINT_SUFFIX).parse());
    Ok(positions.max().unwrap_or(0))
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
            match read(&file, log, position) {
                Ok(checkpoint) => {
                    checkpoints.intact.push(position);
                    newest = Some(checkpoint);
                }
                Err(StoreError::Damaged { reason, .. }) => {
                    tracing::warn!(path = %file.path.display(), reason, "ignoring a damaged checkpoint");
                    checkpoints.damaged.push(position);
                }
                Err(error) => return Err(error),
            }
        }
        Ok((checkpoints, newest))
    }

    pub fn newest(&self) -> Position {
        self.intact.last().copied().unwrap_or(0)
    }

    pub fn has_damage(&self) -> bool {
        !self.damaged.is_empty()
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

pub(crate) fn read(
    file: &NamedFile,
    log: LogId,
    position: Position,
) -> Result<Checkpoint, StoreError> {
    decode(file.read(0..file.size()?)?, FileHeader { log, index: 0, position })
        .map_err(|flaw| flaw.into_error(file, 0))
}

pub(crate) fn decode(mut bytes: Vec<u8>, expected: FileHeader) -> Result<Checkpoint, Flaw> {
    if FileHeader::decode(&bytes, CHECKPOINT_MAGIC)? != expected {
        return Err(Flaw::Corrupt("it belongs to another log or position"));
    }
    let mut reader = Reader::new(&bytes[FILE_HEADER_BYTES..], "checkpoint");
    let (stored, anchor_bytes) = (reader.u32()?, reader.u32()? as usize);
    let anchor = reader.bytes(anchor_bytes)?.to_vec();
    // A state may be too large to be held twice.
    bytes.drain(..FILE_HEADER_BYTES + 8 + anchor_bytes);
    let state = bytes;
    let mut hasher = hasher(expected.log, expected.position, &anchor);
    hasher.update(&state);
    if stored != hasher.finalize() {
        return Err(Flaw::Corrupt("it fails its checksum"));
    }
    Ok(Checkpoint { position: expected.position, anchor, state })
}

/// Covers the position too, so that one checkpoint's content cannot pass under another's header.
fn hasher(log: LogId, position: Position, anchor: &[u8]) -> crc32fast::Hasher {
    let anchor_bytes = (anchor.len() as u32).to_be_bytes();
    let lead = log.checksum_of_pieces([&position.to_be_bytes(), &anchor_bytes, anchor]);
    crc32fast::Hasher::new_with_initial(lead)
}

/// Takes a state on its way into a file.
struct Body<'a> {
    file: &'a NamedFile,
    start: u64,
    bytes: u64,
    hasher: crc32fast::Hasher,
}

impl Write for Body<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let unsynced = (self.bytes % SYNC_BYTES as u64) as usize;
        if unsynced == 0 && self.bytes > 0 {
            self.file.sync().map_err(io::Error::other)?;
        }
        let piece = &bytes[..bytes.len().min(SYNC_BYTES - unsynced)];
        self.file.write_at(piece, self.start + self.bytes).map_err(io::Error::other)?;
        self.hasher.update(piece);
        self.bytes += piece.len() as u64;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns the size of the state.
pub(crate) fn write(
    directory: Directory,
    log: LogId,
    position: Position,
    anchor: &[u8],
    save: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<u64, StoreError> {
    let mut bytes = 0;
    directory.publish(&name(position), |file| {
        let start = (FILE_HEADER_BYTES + 8 + anchor.len()) as u64;
        let mut body = Body { file, start, bytes, hasher: hasher(log, position, anchor) };
        save(&mut body).map_err(|error| error.downcast().unwrap_or_else(io_error(&file.path)))?;
        bytes = body.bytes;
        let mut head = FileHeader { log, index: 0, position }.encode(CHECKPOINT_MAGIC);
        let words = [body.hasher.finalize(), anchor.len() as u32];
        head.extend(words.map(u32::to_be_bytes).as_flattened());
        head.extend(anchor);
        file.write_at(&head, 0)
    })?;
    Ok(bytes)
}

impl Store {
    /// The position that the newest checkpoint reaches, even if it has decayed since.
    pub fn checkpointed(&self) -> Position {
        self.latest.lock().0
    }

    /// The anchor of that checkpoint.
    pub fn anchor(&self) -> Vec<u8> {
        self.latest.lock().1.clone()
    }

    /// Whether one is damaged, so that the next is due even if the log has not moved.
    pub fn needs_checkpoint(&self) -> bool {
        self.needs_checkpoint.load(Ordering::Relaxed)
    }

    /// The newest that is intact. `None` if the log has to be replayed from its start.
    pub fn newest_checkpoint(&self) -> Result<Option<Checkpoint>, StoreError> {
        let mut checkpoints = self.checkpoints.lock();
        while let Some(&position) = checkpoints.intact.last() {
            if let Some((_, checkpoint)) = self.open_checkpoint(&mut checkpoints, position)? {
                return Ok(Some(checkpoint));
            }
        }
        let path = self.directory(Folder::Checkpoints).path();
        match self.view().is_as_written() {
            true => Ok(None),
            false => Err(StoreError::Incomplete { path, missing: "an intact checkpoint" }),
        }
    }

    /// Reads them all. A damaged one is noted.
    pub fn verify_checkpoints(&self) -> Result<(), StoreError> {
        let mut checkpoints = self.checkpoints.lock();
        let mut positions = checkpoints.intact.clone().into_iter();
        positions.try_for_each(|at| self.open_checkpoint(&mut checkpoints, at).map(drop))
    }

    pub(crate) fn check_checkpoint_names(&self) -> Result<(), StoreError> {
        let mut checkpoints = self.checkpoints.lock();
        let names = self.directory(Folder::Checkpoints).list(CHECKPOINT_SUFFIX)?;
        for position in checkpoints.intact.clone() {
            if !names.contains(&name(position)) {
                self.condemn_checkpoint(&mut checkpoints, position);
            }
        }
        Ok(())
    }

    /// `None` if it is damaged or gone.
    pub(crate) fn open_checkpoint(
        &self,
        checkpoints: &mut Checkpoints,
        position: Position,
    ) -> Result<Option<(NamedFile, Checkpoint)>, StoreError> {
        let file = self.directory(Folder::Checkpoints).open(&name(position));
        match file.and_then(|file| read(&file, self.log, position).map(|read| (file, read))) {
            Ok(opened) => return Ok(Some(opened)),
            Err(StoreError::Damaged { .. }) => {}
            Err(StoreError::Io { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        self.condemn_checkpoint(checkpoints, position);
        Ok(None)
    }

    fn condemn_checkpoint(&self, checkpoints: &mut Checkpoints, position: Position) {
        tracing::warn!(file = name(position), "replacing a checkpoint that is damaged or gone");
        checkpoints.intact.retain(|other| *other != position);
        checkpoints.damaged.push(position);
        self.needs_checkpoint.store(true, Ordering::Relaxed);
    }

    /// Gives up the checkpoints whose replay would need the log before this position. Returns
    /// false, and gives up none, unless a later one is intact.
    pub(crate) fn replay_only_from(&self, position: Position) -> Result<bool, StoreError> {
        let mut checkpoints = self.checkpoints.lock();
        let (directory, newest) = (self.directory(Folder::Checkpoints), checkpoints.newest());
        if newest < position || self.open_checkpoint(&mut checkpoints, newest)?.is_none() {
            return Ok(false);
        }
        while checkpoints.intact[0] < position {
            directory.remove(&name(checkpoints.intact[0]))?;
            directory.sync()?;
            checkpoints.intact.remove(0);
        }
        Ok(true)
    }

    /// Saves the state that the entries before `position` built. They must be committed.
    pub fn checkpoint(
        &self,
        position: Position,
        anchor: &[u8],
        state: &[u8],
    ) -> Result<(), StoreError> {
        self.checkpoint_with(position, anchor, |body| body.write_all(state)).map(drop)
    }

    /// The same for a state that may be too large to be held twice. Returns its size, if it was new.
    pub fn checkpoint_with(
        &self,
        position: Position,
        anchor: &[u8],
        save: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<Option<u64>, StoreError> {
        let (mut checkpoints, mut bytes) = (self.checkpoints.lock(), None);
        let directory = self.directory(Folder::Checkpoints);
        if position < self.checkpointed() {
            return Ok(None);
        }
        if position > checkpoints.newest() {
            let synced = self.sync()?;
            debug_assert!(synced >= position, "a checkpoint may not be ahead of the log");
            bytes = Some(write(directory, self.log, position, anchor, save)?);
            *self.latest.lock() = (position, anchor.into());
            checkpoints.intact.push(position);
        }
        let Checkpoints { intact, damaged } = &mut *checkpoints;
        self.replaced_files.fetch_add(damaged.len() as u64, Ordering::Relaxed);
        self.needs_checkpoint.store(false, Ordering::Relaxed);
        let surplus = intact.drain(..intact.len().saturating_sub(2)).chain(damaged.drain(..));
        surplus.filter(|old| *old != position).try_for_each(|old| directory.remove(&name(old)))?;
        // One that came back after a power cut would replay a log that has been compacted since.
        directory.sync().map(|()| bytes)
    }
}
