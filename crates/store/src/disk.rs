//! All that the store asks of a file system, so that tests can put a faulty one in its place.

mod apart;
mod local;
mod mapping;
mod memory;
mod overlay;
mod read_only;

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use apart::{
    Job, Scheduler, SlowLock, apart, pause, set_scheduler, set_sidestep, sidestep, stall,
};
pub use local::{LocalDisk, lock_directory};
pub use mapping::Resident;
pub use memory::{Fault, MemoryDisk, SkippedSync};
pub use overlay::OverlayDisk;
pub use read_only::ReadOnlyDisk;

use crate::StoreError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Folder {
    Log,
    Index,
    Checkpoints,
    Replica,
}

impl Folder {
    pub const ALL: [Self; 4] = [Self::Log, Self::Index, Self::Checkpoints, Self::Replica];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::Index => "index",
            Self::Checkpoints => "checkpoints",
            Self::Replica => "replica",
        }
    }
}

/// A change to a folder survives power loss only after `sync_folder`.
pub trait Disk: Send + Sync {
    fn root(&self) -> &Path;
    /// Replaces any file of that name with an empty one.
    fn create(&self, folder: Folder, name: &str) -> io::Result<Box<dyn File>>;
    fn open(&self, folder: Folder, name: &str) -> io::Result<Box<dyn File>>;
    fn list(&self, folder: Folder) -> io::Result<Vec<String>>;
    fn rename(&self, folder: Folder, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, folder: Folder, name: &str) -> io::Result<()>;
    fn sync_folder(&self, folder: Folder) -> io::Result<()>;
    fn free_bytes(&self) -> io::Result<u64>;
    /// The size of the file system.
    fn capacity(&self) -> io::Result<u64> {
        self.free_bytes()
    }
    /// Whether calls can stall a thread. If not, callers need no other threads, and a test repeats
    /// exactly.
    fn blocks(&self) -> bool;
}

/// A change to a file survives power loss only after `sync`.
pub trait File: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// The bytes in place, if reading them will not wait for the disk. Ask only for bytes that are
    /// written and final.
    fn cached(&self, _: Range<u64>) -> Option<Resident> {
        None
    }
    /// Gives up the memory map, and its page tables, unless it was used since the last call.
    fn unmap_if_unused(&self) {}
    /// Says that these bytes are not worth keeping in memory.
    fn forget(&self, _: Range<u64>) {}
}

const UNFINISHED_SUFFIX: &str = ".unfinished";
/// An index or a checkpoint can be a gigabyte. It is synced in such pieces, or it would hold up the
/// syncs of the log.
pub(crate) const SYNC_BYTES: usize = 4 << 20;

/// One folder of a disk, whose errors name their file.
#[derive(Clone, Copy)]
pub(crate) struct Directory<'a>(pub &'a dyn Disk, pub Folder);

impl Directory<'_> {
    pub fn path(self) -> PathBuf {
        self.0.root().join(self.1.name())
    }

    pub fn create(self, name: &str) -> Result<NamedFile, StoreError> {
        self.named(name, self.0.create(self.1, name))
    }

    pub fn open(self, name: &str) -> Result<NamedFile, StoreError> {
        self.named(name, self.0.open(self.1, name))
    }

    /// Makes a file that is, even after power loss, either absent or whole.
    pub fn publish(
        self,
        name: &str,
        write: impl FnOnce(&NamedFile) -> Result<(), StoreError>,
    ) -> Result<NamedFile, StoreError> {
        self.finish(self.prepare(name, write)?, name)
    }

    /// Writes and syncs a file, which stays unfinished.
    pub fn prepare(
        self,
        name: &str,
        write: impl FnOnce(&NamedFile) -> Result<(), StoreError>,
    ) -> Result<NamedFile, StoreError> {
        let file = self.create_unfinished(name)?;
        // On a full disk, the piece that was written would keep it full.
        write(&file)
            .and_then(|()| file.sync())
            .inspect_err(|_| _ = self.remove_unfinished(name))?;
        Ok(file)
    }

    pub fn create_unfinished(self, name: &str) -> Result<NamedFile, StoreError> {
        self.create(&format!("{name}{UNFINISHED_SUFFIX}"))
    }

    pub fn remove_unfinished(self, name: &str) -> Result<(), StoreError> {
        self.remove(&format!("{name}{UNFINISHED_SUFFIX}"))
    }

    /// Gives an unfinished file, which must be synced, its name.
    pub fn finish(self, file: NamedFile, name: &str) -> Result<NamedFile, StoreError> {
        self.0
            .rename(self.1, &format!("{name}{UNFINISHED_SUFFIX}"), name)
            .map_err(io_error(&file.path))?;
        self.sync()?;
        Ok(NamedFile { path: self.path().join(name), ..file })
    }

    pub fn remove_all_unfinished(self) -> Result<(), StoreError> {
        self.list(UNFINISHED_SUFFIX)?.iter().try_for_each(|name| self.remove(name))
    }

    /// Like `list`, and removes what `publish` left unfinished.
    pub fn tidy_list(self, suffix: &str) -> Result<Vec<String>, StoreError> {
        self.remove_all_unfinished()?;
        self.list(suffix)
    }

    /// The sorted names that end in `suffix`.
    pub fn list(self, suffix: &str) -> Result<Vec<String>, StoreError> {
        let mut names = self.0.list(self.1).map_err(io_error(&self.path()))?;
        names.retain(|name| name.ends_with(suffix));
        names.sort();
        Ok(names)
    }

    /// A file that is already gone is no error.
    pub fn remove(self, name: &str) -> Result<(), StoreError> {
        match self.0.remove(self.1, name) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(io_error(&self.path().join(name))),
        }
    }

    pub fn rename(self, from: &str, to: &str) -> Result<(), StoreError> {
        self.0.rename(self.1, from, to).map_err(io_error(&self.path().join(from)))
    }

    pub fn sync(self) -> Result<(), StoreError> {
        self.0.sync_folder(self.1).map_err(io_error(&self.path()))
    }

    fn named(self, name: &str, file: io::Result<Box<dyn File>>) -> Result<NamedFile, StoreError> {
        let path = self.path().join(name);
        Ok(NamedFile { file: file.map_err(io_error(&path))?.into(), path })
    }
}

/// A file whose errors name it.
#[derive(Clone)]
pub(crate) struct NamedFile {
    pub path: PathBuf,
    file: Arc<dyn File>,
}

impl NamedFile {
    pub fn size(&self) -> Result<u64, StoreError> {
        self.file.size().map_err(io_error(&self.path))
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<(), StoreError> {
        self.file.read_at(buffer, offset).map_err(|cause| match cause.raw_os_error() {
            Some(libc::EIO) => self.damaged(offset, "the disk cannot read it"),
            _ if cause.kind() == io::ErrorKind::UnexpectedEof => {
                self.damaged(offset, "the file ends early")
            }
            _ => io_error(&self.path)(cause),
        })
    }

    /// For a read that should not push what consumers need out of memory.
    pub fn read_once<T>(&self, range: Range<u64>, read: impl FnOnce() -> T) -> T {
        let was_cached = self.cached(range.clone()).is_some();
        let result = read();
        if !was_cached {
            self.file.forget(range);
        }
        result
    }

    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>, StoreError> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.read_at(&mut bytes, range.start)?;
        Ok(bytes)
    }

    pub fn write_at(&self, bytes: &[u8], offset: u64) -> Result<(), StoreError> {
        self.file.write_at(bytes, offset).map_err(io_error(&self.path))
    }

    pub fn truncate(&self, size: u64) -> Result<(), StoreError> {
        self.file.truncate(size).map_err(io_error(&self.path))
    }

    pub fn sync(&self) -> Result<(), StoreError> {
        self.file.sync().map_err(io_error(&self.path))
    }

    pub fn cached(&self, range: Range<u64>) -> Option<Resident> {
        self.file.cached(range)
    }

    pub fn unmap_if_unused(&self) {
        self.file.unmap_if_unused();
    }

    pub fn damaged(&self, offset: u64, reason: &'static str) -> StoreError {
        StoreError::Damaged { path: self.path.clone(), offset, reason }
    }

    pub fn unknown(&self, what: impl ToString) -> StoreError {
        StoreError::Unknown { path: self.path.clone(), what: what.to_string() }
    }
}

pub(crate) fn io_error(path: &Path) -> impl FnOnce(io::Error) -> StoreError {
    move |cause| StoreError::Io { path: path.to_owned(), cause }
}
