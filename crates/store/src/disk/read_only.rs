use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::local::LocalFile;
use super::{Disk, File, Folder};
use crate::checkpoint::CHECKPOINT_SUFFIX;
use crate::segment::SEGMENT_SUFFIX;

/// A data directory that a node may be using. Nothing is locked, created or changed.
pub struct ReadOnlyDisk(PathBuf);

impl ReadOnlyDisk {
    /// `None` if the path is not a data directory.
    pub fn open(root: &Path) -> Option<Self> {
        let disk = Self(root.into());
        let has = |folder, suffix: &str| {
            disk.list(folder).map(|names| names.iter().any(|name| name.ends_with(suffix)))
        };
        let is_data = match has(Folder::Log, SEGMENT_SUFFIX) {
            Ok(false) => has(Folder::Checkpoints, CHECKPOINT_SUFFIX).unwrap_or(true),
            Ok(true) => true,
            // Any other failure is reported, with its cause, by the first use.
            Err(cause) => cause.kind() != io::ErrorKind::NotADirectory,
        };
        is_data.then_some(disk)
    }
}

#[rustfmt::skip]
impl Disk for ReadOnlyDisk {
    fn root(&self) -> &Path { &self.0 }

    fn open(&self, folder: Folder, name: &str) -> io::Result<Box<dyn File>> {
        let file = fs::File::open(self.0.join(folder.name()).join(name))?;
        Ok(Box::new(LocalFile { file, mapping: Default::default() }))
    }

    /// A folder that is missing is empty.
    fn list(&self, folder: Folder) -> io::Result<Vec<String>> {
        match fs::read_dir(self.0.join(folder.name())) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries?.map(|it| Ok(it?.file_name().to_string_lossy().into())).collect(),
        }
    }

    fn create(&self, _: Folder, _: &str) -> io::Result<Box<dyn File>> { refuse() }
    fn rename(&self, _: Folder, _: &str, _: &str) -> io::Result<()> { refuse() }
    fn remove(&self, _: Folder, _: &str) -> io::Result<()> { refuse() }
    fn sync_folder(&self, _: Folder) -> io::Result<()> { refuse() }
    fn free_bytes(&self) -> io::Result<u64> { Ok(0) }
    fn blocks(&self) -> bool { true }
}

fn refuse<T>() -> io::Result<T> {
    Err(io::ErrorKind::ReadOnlyFilesystem.into())
}
