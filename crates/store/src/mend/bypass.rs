//! Ways around damage that keeps a log from opening, where no patch is to be had. A start needs
//! nothing before its checkpoint, and a hole there is filled once the store is open.

use super::{Closed, spares};
use crate::checkpoint::{self, CHECKPOINT_SUFFIX, Checkpoints};
use crate::disk::{Directory, Disk, Folder};
use crate::format::{CHECKPOINT_MAGIC, FileHeader};
use crate::segment::SEGMENT_SUFFIX;
use crate::{LogId, Position, Store, StoreError};

/// The file of the newest intact checkpoint that reaches no further than `limit`, or nothing.
fn ship(disk: &dyn Disk, log: LogId, limit: Position) -> Result<Vec<u8>, StoreError> {
    let directory = Directory(disk, Folder::Checkpoints);
    let names = directory.list(CHECKPOINT_SUFFIX)?;
    let read = |name: &String| {
        let position = name.trim_end_matches(CHECKPOINT_SUFFIX).parse().ok()?;
        let file = directory.open(name).ok().filter(|_| position <= limit)?;
        checkpoint::read(&file, log, position).ok()?;
        file.read(0..file.size().ok()?).ok()
    };
    Ok(names.iter().rev().find_map(read).unwrap_or_default())
}

impl Store {
    pub fn ship_checkpoint(&self, limit: Position) -> Result<Vec<u8>, StoreError> {
        ship(&*self.disk, self.log, limit)
    }
}

impl Closed {
    pub fn ship_checkpoint(&self, limit: Position) -> Result<Vec<u8>, StoreError> {
        ship(&*self.disk, self.log, limit)
    }

    /// How far its own files show the log to be committed.
    pub fn committed(&self) -> Position {
        self.evidence.trust.committed
    }

    /// Makes the damaged segment a spare, if no start would replay it. Returns whether it did.
    pub fn set_aside(&self, error: &StoreError) -> Result<bool, StoreError> {
        let (names, checkpointed) = (self.directory().list(SEGMENT_SUFFIX)?, self.checkpointed()?);
        let Some(place) = self.place_of(error, &names) else { return Ok(false) };
        let next = names.get(place + 1).map(|next| self.start_of(next)).transpose()?.flatten();
        if next.is_none_or(|(_, start)| start > checkpointed) {
            return Ok(false);
        }
        self.forget_checkpoints_before(checkpointed)?;
        spares::keep_one(self.directory(), &names[place], self.committed())?;
        self.directory().sync().map(|()| true)
    }

    /// Takes a peer's checkpoint if it is intact, newer than its own, and within what this log
    /// shares with every other. Returns whether it did.
    pub fn adopt_checkpoint(&self, file: Vec<u8>) -> Result<bool, StoreError> {
        let Ok(FileHeader { position, .. }) = FileHeader::decode(&file, CHECKPOINT_MAGIC) else {
            return Ok(false);
        };
        let is_of_use = self.checkpointed()? < position && position <= self.committed();
        let decoded = checkpoint::decode(file, FileHeader { log: self.log, index: 0, position });
        let Some(adopted) = decoded.ok().filter(|_| is_of_use) else { return Ok(false) };
        let directory = Directory(&*self.disk, Folder::Checkpoints);
        checkpoint::write(directory, self.log, position, &adopted.anchor, |body| {
            body.write_all(&adopted.state)
        })?;
        self.forget_checkpoints_before(position).map(|()| true)
    }

    /// The position of the newest intact checkpoint.
    pub(super) fn checkpointed(&self) -> Result<Position, StoreError> {
        Ok(Checkpoints::load(Directory(&*self.disk, Folder::Checkpoints), self.log)?.0.newest())
    }

    fn forget_checkpoints_before(&self, position: Position) -> Result<(), StoreError> {
        let (directory, kept) =
            (Directory(&*self.disk, Folder::Checkpoints), checkpoint::name(position));
        let names = directory.list(CHECKPOINT_SUFFIX)?;
        names.iter().filter(|name| **name < kept).try_for_each(|name| directory.remove(name))?;
        directory.sync()
    }
}
