//! Keeps small pieces of the state off the heap while nobody uses them. The file has no name and goes
//! with its last piece, so the log and its checkpoints stay the only truth.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::disk::{Folder, NamedFile};
use crate::{Store, StoreError};

const NAME: &str = "attic";

pub struct Attic {
    file: NamedFile,
    slots: Mutex<Slots>,
}

#[derive(Default)]
struct Slots {
    free: Vec<u32>,
    end: u32,
}

/// A piece in the attic. Dropping it frees its slot.
pub struct Stowed {
    attic: Arc<Attic>,
    slot: u32,
    checksum: u32,
    length: u16,
}

impl Store {
    pub fn attic(&self) -> Result<Arc<Attic>, StoreError> {
        if let Some(attic) = self.attic.lock().upgrade() {
            return Ok(attic);
        }
        let directory = self.directory(Folder::Index);
        let file = directory.create_unfinished(NAME)?;
        directory.remove_unfinished(NAME)?;
        let attic = Arc::new(Attic { file, slots: Mutex::default() });
        *self.attic.lock() = Arc::downgrade(&attic);
        Ok(attic)
    }
}

impl Attic {
    pub const PIECE_BYTES_MAX: usize = 768;

    /// `None` for a piece that is too large. Keep the original until a [`sync`](Self::sync).
    pub fn stow(self: &Arc<Self>, piece: &[u8]) -> Result<Option<Stowed>, StoreError> {
        if piece.len() > Self::PIECE_BYTES_MAX {
            return Ok(None);
        }
        let slot = {
            let Slots { free, end } = &mut *self.slots.lock();
            free.pop().unwrap_or_else(|| std::mem::replace(end, *end + 1))
        };
        let (checksum, length) = (crc32fast::hash(piece), piece.len() as u16);
        let stowed = Stowed { attic: self.clone(), slot, checksum, length };
        self.file.write_at(piece, stowed.range().start)?;
        Ok(Some(stowed))
    }

    /// Only a sync tells whether the disk has taken the writes.
    pub fn sync(&self) -> Result<(), StoreError> {
        self.file.sync()
    }
}

impl Stowed {
    /// Whether a read would not wait for the disk.
    pub fn is_cached(&self) -> bool {
        self.attic.file.cached(self.range()).is_some()
    }

    pub fn read(&self) -> Result<Vec<u8>, StoreError> {
        let (file, range) = (&self.attic.file, self.range());
        let piece = file.read(range.clone())?;
        match crc32fast::hash(&piece) == self.checksum {
            true => Ok(piece),
            false => Err(file.damaged(range.start, "a piece of the state fails its checksum")),
        }
    }

    fn range(&self) -> Range<u64> {
        let start = u64::from(self.slot) * Attic::PIECE_BYTES_MAX as u64;
        start..start + u64::from(self.length)
    }
}

impl Drop for Stowed {
    fn drop(&mut self) {
        self.attic.slots.lock().free.push(self.slot);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::{Directory, MemoryDisk};

    #[test]
    fn a_slot_is_used_again_and_decay_is_never_taken_for_a_piece() {
        let disk = MemoryDisk::default();
        let file = Directory(&disk, Folder::Index).create(NAME).unwrap();
        let attic = Arc::new(Attic { file, slots: Mutex::default() });
        let stow = |piece: &[u8]| attic.stow(piece).unwrap();
        let (first, second) = (stow(b"first").unwrap(), stow(&[7; 768]).unwrap());
        assert!(stow(&[7; 769]).is_none());
        drop(first);
        let third = stow(b"third").unwrap();
        assert_eq!(attic.file.size().unwrap(), 2 * 768);
        assert_eq!(third.read().unwrap(), b"third");
        attic.sync().unwrap();
        disk.decay(Folder::Index, NAME, |bytes| bytes[1] ^= 1);
        assert!(third.read().unwrap_err().is_damage());
        assert_eq!(second.read().unwrap(), [7; 768]);
    }
}
